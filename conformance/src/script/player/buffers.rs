//! The ways in which a script makes a buffer, and reads one.

use greenroom::{Buffer, Event, ForeignMemory, MemorySpace, RawBuffer, Result, Transfer, sim};

use super::{Player, word};
use crate::kernels::vector;
use crate::script::LEN;
use crate::script::gate::Gate;
use crate::script::reference::Fate;
use crate::script::step::{Place, Sink, Source};

/// A download, in the form that its call gives.
pub(super) enum Download {
    Words(Transfer<Vec<i32>>),
    Awaited(Transfer<Vec<i32>>),
    Bytes(Transfer<Vec<u8>>),
}

impl Download {
    fn start(buffer: &Buffer, sink: Sink) -> Self {
        match sink {
            Sink::NewVec | Sink::Blocking => Self::Words(buffer.to_vec()),
            Sink::Given => Self::Awaited(buffer.download_into(vec![0; LEN])),
            Sink::Lazy => Self::Words(buffer.download_lazily(|_| std::future::ready(Ok(vec![0; LEN])))),
            Sink::Bytes => Self::Bytes(buffer.read_bytes(0, 4 * LEN)),
        }
    }

    fn done(&self) -> &Event {
        match self {
            Self::Words(words) | Self::Awaited(words) => words.done(),
            Self::Bytes(bytes) => bytes.done(),
        }
    }

    fn wait(self) -> Result<Vec<i32>> {
        match self {
            Self::Words(words) => words.wait(),
            Self::Awaited(words) => sim::block_on(words),
            Self::Bytes(bytes) => bytes.wait().map(|bytes| bytemuck::pod_collect_to_vec(&bytes)),
        }
    }
}

fn filled_raw(space: &MemorySpace, value: u8) -> Result<(RawBuffer, Event)> {
    let raw = space.allocate_raw(4 * LEN)?;
    raw.write_bytes(0, [value; 4 * LEN]).map(|written| (raw, written))
}

/// Raw memory stands in for another library's, so it outlives the shutdown unless the view lets go.
fn view(space: &MemorySpace, value: u8, read_only: bool) -> Result<Buffer> {
    let (raw, written) = filled_raw(space, value)?;
    written.wait()?;
    let memory = ForeignMemory::new(raw.address()?, vector(LEN)).owned_by(raw);
    // SAFETY: the memory is of this space and is filled, and only the view can reach it now.
    unsafe { space.view(if read_only { memory.read_only() } else { memory }) }
}

impl Player<'_> {
    pub(super) fn create(&mut self, place: Place, value: u8, source: Source) -> Option<()> {
        let (space, words) = (self.stage.space(place), vec![word(value); LEN]);
        let upload = || space.upload_as(&vector(LEN));
        let (mut fate, mut read_only) = (Fate::default(), false);
        let made = match source {
            Source::Copied => space.upload(&words, [LEN]),
            Source::Borrowed => {
                let (promise, released) = self.stage.client.promise();
                self.events.push((released, Fate::default()));
                upload().named("borrowed").on_done(|| promise.succeed()).take(words)
            }
            Source::Strided => {
                let spaced: Vec<_> = words.iter().flat_map(|&word| [!word, word]).collect();
                upload().strides(8 * LEN - 4, [-8]).copy(&spaced)
            }
            Source::Shared => {
                read_only = upload().would_share(&words);
                upload().share(words)
            }
            Source::Filled => {
                space.zeros(vector(LEN)).and_then(|zeros| zeros.fill(word(value)).map(|_| zeros))
            }
            Source::Raw => filled_raw(&space, value).and_then(|(raw, _)| raw.define(&vector(LEN), &[])),
            Source::View { read_only: is_so } => {
                read_only = is_so;
                view(&space, value, read_only)
            }
            Source::Poisoned => {
                self.gates_made += 1;
                fate.poisoned_by.insert(self.gates_made);
                space.poisoned(&vector(LEN), Gate::error(self.gates_made))
            }
        };
        let buffer = self.accepted(made, [])?;
        let id = self.reference.create(place, word(value), fate);
        if read_only {
            self.reference.make_read_only(id);
        }
        self.buffers.push((buffer, id));
        Some(())
    }

    pub(super) fn write(&mut self, (buffer, id): &(Buffer, usize), value: u8) -> Option<()> {
        let refusal = self.reference.check_writable(*id).err();
        let written = self.accepted(buffer.write_bytes(0, [value; 4 * LEN]), refusal)?;
        self.events.push((written, self.reference.write(*id, word(value))));
        Some(())
    }

    pub(super) fn download(&mut self, (buffer, id): (Buffer, usize), sink: Sink) -> Option<()> {
        self.refused_if_ended(id, || Download::start(&buffer, sink).wait().map(drop))?;
        let (value, fate) = self.reference.read(id);
        if sink == Sink::Blocking && !self.is_gated(&fate) {
            let mut words = [0; LEN];
            self.check_outcome(buffer.download_to_slice(&mut words), &fate)?;
            assert_eq!(words, [value; LEN]);
        } else {
            self.downloads.push((Download::start(&buffer, sink), value, fate));
        }
        Some(())
    }

    /// Checks a download. One that must still wait is dropped instead.
    pub(super) fn collect(&mut self, index: usize) {
        let (download, value, fate) = self.downloads.remove(index);
        if self.check_event(download.done(), &fate).is_some() {
            assert_eq!(download.wait(), Ok(vec![value; LEN]));
        }
    }
}
