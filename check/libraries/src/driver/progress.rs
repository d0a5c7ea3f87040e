//! Running work, waiting for it, and passing on what it has done.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use greenroom_check::protocol::{Message, Span};
use greenroom_sim::raw::Marker;

use super::lines::LineFile;
use super::{DRIVER, Driver, callback, is_forked, is_locked_here, lock};
use crate::status::Result;
use crate::{guard, report};

/// How often work that waits for something outside the devices is tried again.
const TICK: Duration = Duration::from_millis(1);
/// A graph's loop runs so many iterations for one hold of the lock.
const MOST_ROUNDS: usize = 1024;
/// How long the end of the process waits for work that others hold up.
const LAST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct State {
    /// The launches that have yet to be reported to `greenroom check`.
    pub launches: u64,
    has_told_of_launches: bool,
    /// How many streams the program has made.
    pub streams: u64,
    /// What the host knew when pages were last opened.
    host_version: u64,
    has_ticker: bool,
    lines: Option<Arc<Mutex<LineFile>>>,
    /// The process that it belongs to.
    process: u32,
}

impl State {
    pub fn new(line_counts: Option<greenroom_sim::LineCounts>) -> Self {
        Self { lines: line_counts.map(LineFile::start), process: std::process::id(), ..Self::default() }
    }
}

impl Driver {
    /// Runs work until a marker has passed, or with none, until nothing can run. Says whether anything did.
    pub(super) fn run(&mut self, until: Option<&Marker>) -> bool {
        let mut has_moved = false;
        for _ in 0..MOST_ROUNDS {
            let moves = self.machine.run(until) | self.start_bodies();
            has_moved |= moves;
            if !moves || until.is_some_and(|it| self.machine.has_passed(it)) || !self.machine.is_stalled() {
                break;
            }
        }
        has_moved
    }

    /// Whether the work before a marker has ended, for a host that polls.
    pub(super) fn poll(&mut self, marker: &Marker) -> bool {
        // Work that we have run early must still be able to seem unfinished.
        if self.machine.known_tick(marker.queue()) < marker.tick() && !self.machine.moves_for_poll() {
            return false;
        }
        self.held.release_before(marker);
        if !self.machine.has_passed(marker) && !self.run(Some(marker)) {
            self.machine.spin(!self.machine.waits_for_host());
        }
        self.machine.observe(marker)
    }

    /// Passes on what the machine has done: findings, pages to protect or open, spans and counts. Every unlock calls it.
    pub(super) fn settle(&mut self) {
        self.machine.take_findings().into_iter().for_each(report::finding);
        if guard::is_in_use() {
            let (touches, version) = (self.machine.take_host_touches(), self.machine.host_version());
            let known = |queue| self.machine.known_tick(queue);
            guard::with(|guard| {
                touches
                    .into_iter()
                    .filter(|it| it.tick > known(it.queue))
                    .for_each(|touch| guard.begin(touch));
                if version != self.progress.host_version {
                    guard.end(known);
                }
                guard.lower();
            });
            self.progress.host_version = version;
        }
        self.send_spans();
        // A process may end with no notice, so the count is sent in parts.
        if self.progress.launches >= if self.progress.has_told_of_launches { 1024 } else { 1 } {
            self.send_launches();
        }
        self.progress.lines.iter().for_each(|file| crate::lock(file).update());
        if !self.progress.has_ticker && self.needs_ticker() {
            self.progress.has_ticker =
                thread::Builder::new().name("greenroom-tick".into()).spawn(tick).is_ok();
        }
    }

    fn needs_ticker(&self) -> bool {
        self.machine.is_stalled() || !self.held.is_empty()
    }

    fn send_launches(&mut self) {
        report::send(&Message::Launches(std::mem::take(&mut self.progress.launches)));
        self.progress.has_told_of_launches = true;
    }

    fn send_spans(&mut self) {
        let spans = Vec::from_iter(self.machine.take_spans().into_iter().map(|it| Span {
            process: std::process::id(),
            device: self.devices[it.device].ordinal,
            queue: it.queue.index(),
            place: it.place.to_string(),
            what: greenroom_sim::raw::demangled(it.what.to_string()),
            time: it.time,
        }));
        if !spans.is_empty() {
            report::send(&Message::Spans(spans));
        }
    }
}

/// Keeps work going that waits for the host or for other processes, whether or not the program makes calls.
fn tick() {
    loop {
        thread::sleep(TICK);
        let Ok(mut driver) = lock() else { return };
        driver.held.tick();
        driver.run(None);
        if !driver.needs_ticker() {
            driver.progress.has_ticker = false;
            return;
        }
        driver.machine.spin(false);
    }
}

/// Waits for the work before some markers, and gives the device's fault if it has one.
pub(crate) fn wait(device: usize, markers: &[Marker]) -> Result {
    let mut unpassed = markers.iter().peekable();
    loop {
        let (mut driver, mut has_moved) = (lock()?, false);
        while let Some(marker) = unpassed.peek() {
            driver.held.release_before(marker);
            has_moved |= driver.run(Some(marker));
            if !driver.machine.has_passed(marker) {
                break;
            }
            unpassed.next();
        }
        if unpassed.peek().is_none() {
            // Only now, so that a host function still races with the work of the other markers.
            markers.iter().for_each(|marker| _ = driver.machine.observe(marker));
            let (outcome, output) = (driver.notice_fault(device), driver.machine.take_output());
            drop(driver);
            print(&output);
            return outcome;
        }
        let is_alone = !driver.machine.has_blocked_task();
        has_moved |= driver.machine.spin(is_alone);
        let needs_others = !has_moved && driver.machine.waits_for_host();
        drop(driver);
        if needs_others { callback::pause(TICK) } else { thread::yield_now() }
    }
}

/// Waits for all work on a device.
pub(super) fn synchronize(device: usize) -> Result {
    let markers = lock()?.machine.mark_device(device);
    wait(device, &markers)
}

/// Through C's own buffer, to keep the order with what the program prints.
fn print(output: &str) {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    if !output.is_empty() {
        // SAFETY: the stream is the C library's, and the bytes are valid.
        unsafe {
            libc::fwrite(output.as_ptr().cast(), 1, output.len(), stdout);
            libc::fflush(stdout);
        }
    }
}

/// Checks the work that the program never waited for, and if it has run its destructors, what it never freed.
pub(crate) fn end_process(has_cleaned_up: bool) {
    let Some(Ok(mutex)) = DRIVER.get().filter(|_| !is_forked() && !is_locked_here()) else {
        return;
    };
    let deadline = Instant::now() + LAST_WAIT;
    // Another thread may be in a kernel that never ends.
    while matches!(mutex.try_lock(), Err(std::sync::TryLockError::WouldBlock)) {
        if Instant::now() > deadline {
            return;
        }
        thread::sleep(TICK);
    }
    let Ok(mut driver) = lock() else { return };
    // The child of a `vfork` shares our memory.
    if driver.progress.process != std::process::id() {
        return;
    }
    driver.held.skip_all();
    while driver.run(None) && Instant::now() < deadline {}
    if has_cleaned_up {
        driver.report_leaks();
    }
    driver.send_launches();
    driver.progress.lines.iter().for_each(|file| crate::lock(file).update());
}
