//! The devices that may have work, so that a turn of inline progress does not visit the idle ones.

use crate::sync::atomic::{AtomicUsize, Ordering};

const BITS: usize = usize::BITS as usize;

/// A bit for each device. It changes only under that device's lock: it is set before the lock is
/// released on a busy device, and may stay set on an idle one.
pub(super) struct ActiveDevices(Box<[AtomicUsize]>);

impl ActiveDevices {
    pub fn new(count: usize) -> Self {
        Self((0..count.div_ceil(BITS)).map(|_| AtomicUsize::new(0)).collect())
    }

    pub fn set(&self, device: usize, is_active: bool) {
        let (word, bit) = (&self.0[device / BITS], 1 << (device % BITS));
        if (word.load(Ordering::SeqCst) & bit != 0) != is_active {
            word.fetch_xor(bit, Ordering::SeqCst);
        }
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(index, word)| {
            let without_lowest = |bits: &usize| Some(bits & bits.wrapping_sub(1));
            let remaining = std::iter::successors(Some(word.load(Ordering::SeqCst)), without_lowest);
            remaining
                .take_while(|&bits| bits != 0)
                .map(move |bits| index * BITS + bits.trailing_zeros() as usize)
        })
    }
}
