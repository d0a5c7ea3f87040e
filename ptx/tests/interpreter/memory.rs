//! `Memory` against a plain model.

use greenroom_ptx::Memory;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

#[test]
fn random_operations_agree_with_a_flag_for_each_byte() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for len in [0, 1, 63, 64, 300, 4096, 4097, 13_000] {
        let (mut memory, mut model) = (Memory::new(len), vec![(0u8, false); len]);
        for step in 0..400u32 {
            let size = rng.random_range(0..=len) >> (rng.random_range(0..4) * 3);
            let (start, to) = (rng.random_range(0..=len - size), rng.random_range(0..=len - size));
            let (range, pattern) = (start..start + size, [step as u8, 1, 2]);
            match rng.random_range(0..5) {
                0 => {
                    memory.fill(range.clone(), &pattern);
                    model[range]
                        .iter_mut()
                        .zip(pattern.iter().cycle())
                        .for_each(|(it, &byte)| *it = (byte, true));
                }
                1 => {
                    memory.discard(range.clone());
                    model[range].iter_mut().for_each(|it| it.1 = false);
                }
                2 => {
                    memory.mark_initialised(range.clone());
                    model[range].iter_mut().for_each(|it| it.1 = true);
                }
                kind => {
                    if kind == 3 {
                        memory.copy_within(range.clone(), to)
                    } else {
                        memory.copy_from(to, &memory.clone(), range.clone())
                    }
                    model.copy_within(range, to);
                }
            }
            let unset = |range: std::ops::Range<usize>| range.filter(|&at| !model[at].1);
            assert!(memory.uninitialised(0..len).flatten().eq(unset(0..len)));
            assert_eq!(memory.first_uninitialised(to..to + size), unset(to..to + size).next());
            assert_eq!(memory.is_initialised(), unset(0..len).next().is_none());
            assert!(memory.bytes().iter().eq(model.iter().map(|it| &it.0)));
        }
    }
}

#[test]
fn an_allocation_that_no_host_holds_is_refused() {
    assert!(Memory::try_new(usize::MAX).is_none());
    assert!(Memory::try_new(1 << 60).is_none());
}
