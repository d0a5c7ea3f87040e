//! What holds work back until a script lets it go. To the reference, each of these is a promise.

use greenroom::{Error, ErrorKind, Event, Promise, Result, TransferManager};

use super::LEN;

pub(super) struct Gate {
    pub number: usize,
    pub succeeds: bool,
    pub latch: Latch,
}

pub(super) enum Latch {
    Promise(Promise),
    /// Its one buffer is to be filled with this word, as one array.
    Array(TransferManager, i32),
    /// Its one buffer lacks only its first word, whose bytes are all this one. The event is the other chunk's.
    LastChunk(TransferManager, u8, Event),
}

impl Gate {
    /// The error of the gate with this number, if it fails.
    pub fn error(number: usize) -> Error {
        Error::new(ErrorKind::DeadlineExceeded, format!("promise {number}"))
    }

    pub fn is_promise(&self) -> bool {
        matches!(self.latch, Latch::Promise(_))
    }

    /// Whether a fault has opened it already: a piece that fails poisons its buffer at once.
    pub fn is_broken(&self) -> bool {
        matches!(&self.latch, Latch::LastChunk(_, _, first) if first.wait().is_err())
    }

    pub fn open(self) -> Result<()> {
        let error = Self::error(self.number);
        let (manager, given) = match self.latch {
            Latch::Promise(promise) => {
                promise.resolve(if self.succeeds { Ok(()) } else { Err(error) });
                return Ok(());
            }
            Latch::Array(manager, _) | Latch::LastChunk(manager, ..) if !self.succeeds => {
                return manager.fail(0, error);
            }
            Latch::Array(manager, word) => {
                let given = manager.write_array(0, [word; LEN]);
                (manager, given)
            }
            Latch::LastChunk(manager, byte, _) => {
                let given = manager.write_last_chunk(0, 0, [byte; 4]);
                (manager, given)
            }
        };
        // A lost device refuses the piece. Its readers should hear that, and not of a dropped manager.
        given.map(drop).inspect_err(|refusal| _ = manager.fail(0, refusal.clone()))
    }
}
