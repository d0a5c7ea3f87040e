//! Tells the user that a long run is alive.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// A run shorter than this says nothing.
const QUIET: Duration = Duration::from_secs(2);

/// Reports on standard error until it is dropped.
pub struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub fn start(runs: u64) -> Self {
        let (sender, finished_runs) = mpsc::channel();
        let report = move || {
            // A terminal gets one line that is rewritten, and a log a new line now and then.
            let rewrites = io::stderr().is_terminal();
            let period = Duration::from_secs(if rewrites { 1 } else { 10 });
            let (start, mut next, mut done) = (Instant::now(), QUIET, 0);
            loop {
                match finished_runs.recv_timeout(next.saturating_sub(start.elapsed())) {
                    Ok(()) => done += 1,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
                if start.elapsed() >= next {
                    let count =
                        if runs > 1 { format!(", {done} of {runs} seeds done") } else { String::new() };
                    let end = if rewrites { '\r' } else { '\n' };
                    _ = write!(io::stderr(), "running for {} s{count}{end}", start.elapsed().as_secs());
                    next = start.elapsed() + period;
                }
            }
            if rewrites && next > QUIET {
                _ = write!(io::stderr(), "\x1b[2K");
            }
        };
        // The run matters more than its progress, so a thread that cannot start is no error.
        Self(thread::Builder::new().spawn(report).ok().map(|thread| (sender, thread)))
    }

    pub fn count_run(&self) {
        self.0.iter().for_each(|(sender, _)| _ = sender.send(()));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            _ = thread.join();
        }
    }
}
