//! What holds work back until a script lets it go. To the reference, each of these is a promise.

use greenroom::{Error, ErrorKind, Promise, Result, TransferManager};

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
    /// Its one buffer lacks only its first word, whose bytes are all this one.
    LastChunk(TransferManager, u8),
}

impl Gate {
    /// The error of the gate with this number, if it fails.
    pub fn error(number: usize) -> Error {
        Error::new(ErrorKind::DeadlineExceeded, format!("promise {number}"))
    }

    pub fn is_promise(&self) -> bool {
        matches!(self.latch, Latch::Promise(_))
    }

    pub fn open(self) -> Result<()> {
        let error = Self::error(self.number);
        match self.latch {
            Latch::Promise(promise) => {
                promise.resolve(if self.succeeds { Ok(()) } else { Err(error) });
                Ok(())
            }
            Latch::Array(manager, _) | Latch::LastChunk(manager, _) if !self.succeeds => {
                manager.fail(0, error)
            }
            Latch::Array(manager, word) => manager.write_array(0, [word; LEN]).map(drop),
            Latch::LastChunk(manager, byte) => manager.write_last_chunk(0, 0, [byte; 4]).map(drop),
        }
    }
}
