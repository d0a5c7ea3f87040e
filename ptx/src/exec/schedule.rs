//! The choices that come from the seed.

/// SplitMix64. A seed must replay a finding on any version, and costs nothing to set up.
#[derive(Default)]
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// For a cluster that runs in isolation, whose choices must not depend on those of others.
    pub fn of_cluster(seed: u64, serial: u64) -> Self {
        Self(seed ^ serial.wrapping_mul(0xd129_2a95_5f0c_4e6d))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((mixed >> 32) * bound as u64) >> 32) as usize
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for end in (1..items.len()).rev() {
            items.swap(end, self.below(end + 1));
        }
    }
}

/// The order in which clusters start: ascending waves, each shuffled.
///
/// A GPU also starts blocks roughly in order, and scans that look back at earlier blocks count on it.
#[derive(Default)]
pub struct BlockOrder {
    pub count: u64,
    /// No more than are resident at once, or a block could wait for an earlier one that has no room.
    wave_len: usize,
    seed: u64,
    /// The number of a wave, and its order.
    wave: (u64, smallvec::SmallVec<[u8; WAVE]>),
}

const WAVE: usize = 128;

impl BlockOrder {
    pub fn new(count: u64, resident: usize, seed: u64) -> Self {
        Self { count, wave_len: WAVE.min(resident), seed, wave: (u64::MAX, Default::default()) }
    }

    /// The index in the grid of the block that starts as number `serial`, from 1.
    pub fn index(&mut self, serial: u64) -> u64 {
        if self.count == 1 {
            return 0;
        }
        let (wave, place) = ((serial - 1) / self.wave_len as u64, (serial - 1) as usize % self.wave_len);
        let first = wave * self.wave_len as u64;
        if self.wave.0 != wave {
            self.wave = (wave, (0..(self.count - first).min(self.wave_len as u64) as u8).collect());
            Rng::new(!self.seed ^ wave.rotate_left(32)).shuffle(&mut self.wave.1);
        }
        first + u64::from(self.wave.1[place])
    }
}
