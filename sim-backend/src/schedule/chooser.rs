//! The one source of the simulator's choices.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// Makes every choice of a simulation, from a seed or from a fuzzer's bytes.
#[derive(Clone, Debug)]
pub struct Chooser(Source);

#[derive(Clone, Debug)]
enum Source {
    Seed(u64, Box<ChaCha8Rng>),
    Bytes(std::vec::IntoIter<u8>),
}

impl Chooser {
    /// Choices that depend on `seed` alone, on any machine.
    pub fn from_seed(seed: u64) -> Self {
        Self::from_stream(seed, 0)
    }

    /// One of a seed's independent sequences of choices.
    pub(crate) fn from_stream(seed: u64, stream: u64) -> Self {
        let mut key = [0; 32];
        key[8..16].copy_from_slice(&stream.to_le_bytes());
        key[..8].copy_from_slice(&seed.to_le_bytes());
        Self(Source::Seed(seed, Box::new(ChaCha8Rng::from_seed(key))))
    }

    /// Choices read from `bytes`, each taking as few as it needs. After the last, every choice is 0.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Source::Bytes(bytes.into().into_iter()))
    }

    /// Picks one of `count` options. With fewer than two, it gives 0 and draws nothing.
    pub fn below(&mut self, count: usize) -> usize {
        if count < 2 {
            return 0;
        }
        match &mut self.0 {
            Source::Seed(_, stream) => ((u128::from(stream.next_u64()) * count as u128) >> 64) as usize,
            Source::Bytes(bytes) => {
                let needed = (count - 1).ilog2() as usize / 8 + 1;
                bytes.take(needed).fold(0, |value, byte| value << 8 | usize::from(byte)) % count
            }
        }
    }

    pub(crate) fn has_run_out(&self) -> bool {
        matches!(&self.0, Source::Bytes(bytes) if bytes.len() == 0)
    }

    pub(crate) fn seed(&self) -> Option<u64> {
        match self.0 {
            Source::Seed(seed, _) => Some(seed),
            Source::Bytes(_) => None,
        }
    }
}
