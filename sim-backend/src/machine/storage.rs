//! The bytes of an allocation, and which of them are initialised.

use std::ops::Range;

use greenroom_model::host_memory;
use greenroom_ptx::Memory;

use super::pinned::Pinned;
use crate::execute::out_of_memory;
use crate::finding::Checked;

/// What uninitialised pinned memory holds, over and over. It has no byte that is common in real data.
const POISON: [u8; 64] = {
    let (mut bytes, mut at) = ([0; 64], 0);
    while at < bytes.len() {
        bytes[at] = 0x89 + (at * 37 % 101) as u8;
        at += 1;
    }
    bytes
};
/// The host may write a byte of the poison by chance, so one this near to a changed byte counts as written.
const NEAR: usize = 2;
/// Bytes that are compared with the poison at a time.
const PIECE: usize = 256;

pub(super) enum Storage {
    Device(Box<Memory>),
    Host(HostStorage),
}

/// Pinned memory. The bytes are the host's own, so a kernel works on a mirror, which is brought up to date
/// access by access.
///
/// The mirror also says which bytes are initialised; without one, all are. The host writes through plain
/// pointers, so uninitialised bytes hold [`POISON`], and count as written once they no longer do.
pub(super) struct HostStorage {
    pinned: Pinned,
    mirror: Option<Box<Memory>>,
}

impl HostStorage {
    fn mirror(&mut self) -> Checked<&mut Memory> {
        let len = self.pinned.len();
        let mirror = self.mirror.take().or_else(|| {
            let mut mirror = Box::new(Memory::try_new(len)?);
            mirror.mark_initialised(0..len);
            Some(mirror)
        });
        Ok(self.mirror.insert(mirror.ok_or_else(|| out_of_memory(host_memory::exhausted(len)))?))
    }

    fn notice_writes(&mut self, range: Range<usize>) {
        let Some(mirror) = &mut self.mirror else { return };
        if mirror.first_uninitialised(range.clone()).is_none() {
            return;
        }
        let around = range.start.saturating_sub(NEAR)..mirror.len().min(range.end + NEAR);
        for gap in Vec::from_iter(mirror.uninitialised(around)) {
            let mut written = 0..0;
            for start in gap.clone().step_by(PIECE) {
                let piece = &mut [0; PIECE][..PIECE.min(gap.end - start)];
                self.pinned.load(start, piece);
                for (at, _) in (start..).zip(&*piece).filter(|&(at, &byte)| byte != POISON[at % POISON.len()])
                {
                    if at > written.end + NEAR || written.is_empty() {
                        mirror.mark_initialised(written.clone());
                        written.start = at.saturating_sub(NEAR).max(gap.start);
                    }
                    written.end = gap.end.min(at + 1 + NEAR);
                }
            }
            mirror.mark_initialised(written);
        }
    }

    fn discard(&mut self, range: Range<usize>) -> Checked {
        self.mirror()?.discard(range.clone());
        let mut poison = POISON;
        poison.rotate_left(range.start % POISON.len());
        self.pinned
            .bytes_mut(range)
            .chunks_mut(POISON.len())
            .for_each(|it| it.copy_from_slice(&poison[..it.len()]));
        Ok(())
    }
}

impl Storage {
    pub fn of_host(pinned: Pinned) -> Self {
        Self::Host(HostStorage { pinned, mirror: None })
    }

    /// What the interpreter works on. Of pinned memory, only what was [fetched](Self::fetch) is up to date.
    #[inline]
    pub fn memory(&mut self) -> Checked<&mut Memory> {
        match self {
            Self::Device(memory) => Ok(memory),
            Self::Host(host) => host.mirror(),
        }
    }

    /// [`Self::memory`], if anything has needed it.
    pub fn existing_memory(&mut self) -> Option<&mut Memory> {
        match self {
            Self::Device(memory) => Some(memory),
            Self::Host(host) => host.mirror.as_deref_mut(),
        }
    }

    /// Brings [`Self::memory`] up to date with the host.
    pub fn fetch(&mut self, range: Range<usize>) {
        if let Self::Host(HostStorage { pinned, mirror: Some(mirror) }) = self {
            pinned.load(range.start, &mut mirror.bytes_mut()[range.clone()]);
            self.tracker(range);
        }
    }

    /// Shows the host what was stored to [`Self::memory`].
    pub fn flush(&mut self, range: Range<usize>) {
        if let Self::Host(HostStorage { pinned, mirror: Some(mirror) }) = self {
            pinned.store(range.start, &mirror.bytes()[range]);
        }
    }

    /// What knows which bytes of `range` are initialised, unless they all are.
    pub fn tracker(&mut self, range: Range<usize>) -> Option<&Memory> {
        if let Self::Host(host) = self {
            host.notice_writes(range);
        }
        self.existing_memory().map(|memory| &*memory)
    }

    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        match self {
            Self::Device(memory) => &memory.bytes()[range],
            Self::Host(host) => host.pinned.bytes(range),
        }
    }

    /// Bytes to overwrite, which count as initialised from now on.
    pub fn overwrite(&mut self, range: Range<usize>) -> &mut [u8] {
        self.mark_initialised(range.clone());
        match self {
            Self::Device(memory) => &mut memory.bytes_mut()[range],
            Self::Host(host) => host.pinned.bytes_mut(range),
        }
    }

    pub fn mark_initialised(&mut self, range: Range<usize>) {
        if let Some(memory) = self.existing_memory() {
            memory.mark_initialised(range);
        }
    }

    pub fn discard(&mut self, range: Range<usize>) -> Checked {
        match self {
            Self::Device(memory) => memory.discard(range),
            Self::Host(host) => host.discard(range)?,
        }
        Ok(())
    }

    /// Copies `from` of `source` to `to`. Uninitialised bytes stay so, unless they leave a device for the
    /// host: there they are `filler`, if there is one.
    pub fn copy_from(
        &mut self,
        to: usize,
        source: &mut Self,
        from: Range<usize>,
        filler: Option<u8>,
    ) -> Checked {
        if let (Self::Device(target), Self::Device(source)) = (&mut *self, &*source) {
            target.copy_from(to, source, from);
            return Ok(());
        }
        let leaves_device = matches!(source, Self::Device(_));
        self.overwrite(to..to + from.len()).copy_from_slice(source.bytes(from.clone()));
        let Some(source) = source.tracker(from.clone()) else { return Ok(()) };
        for gap in source.uninitialised(from.clone()) {
            let gap = gap.start - from.start + to..gap.end - from.start + to;
            match filler {
                Some(filler) if leaves_device => self.overwrite(gap).fill(filler),
                Some(_) => self.discard(gap)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Like [`Self::copy_from`], within one allocation.
    pub fn copy_within(&mut self, from: Range<usize>, to: usize) -> Checked {
        let target = to..to + from.len();
        self.memory()?;
        self.fetch(from.clone());
        self.memory()?.copy_within(from, to);
        self.flush(target);
        Ok(())
    }
}
