//! What a device says of itself: its GPU's limits, less the features that we lack. Clocks and caches are an A100's.

use crate::report::gpu;

pub(super) const MAJOR: u32 = 75;
pub(super) const MINOR: u32 = 76;
/// What a kernel may have without asking for more.
pub(super) const PLAIN_SHARED_BYTES: i32 = 48 * 1024;
pub(super) const MOST_THREADS: u32 = 1024;
pub(super) const MOST_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const MOST_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

pub(super) fn cores() -> i32 {
    gpu().hardware().cores as i32
}

pub(super) fn most_shared_bytes() -> i32 {
    gpu().hardware().shared_bytes_per_block as i32
}

/// Clusters and tensor maps came together.
pub(super) fn has_clusters() -> bool {
    crate::report::architecture() >= 90
}

/// Clients that were built with later headers ask for more attributes, all of them features that we lack.
const LAST: u32 = 200;

pub(super) fn of_device(attribute: u32, ordinal: usize) -> Option<i32> {
    let hardware = gpu().hardware();
    Some(match attribute {
        1 => MOST_THREADS as i32,
        2..=4 => MOST_BLOCK[attribute as usize - 2] as i32,
        5..=7 => MOST_GRID[attribute as usize - 5] as i32,
        8 => PLAIN_SHARED_BYTES,
        9 => 65536,       // constant memory
        10 => 32,         // warp size
        11 => i32::MAX,   // pitch
        12 | 82 => 65536, // registers of a block and of a multiprocessor
        13 => 1_410_000,  // clock, in kHz
        14 | 30 => 512,   // alignment of textures and surfaces
        16 => cores(),
        // The largest textures and surfaces.
        21 | 22 | 55 | 56 | 70 => 131_072,
        23 | 57 => 65_536,
        24..=26 | 58..=60 => 16_384,
        27 | 28 | 42 | 45 | 46 | 52 | 53 | 61 | 63 | 64 | 66 | 67 | 73 | 74 | 77 => 32_768,
        29 | 43 | 62 | 65 => 2048,
        54 | 68 => 2046,
        69 => 1 << 28,
        71 => 65_000,
        72 => (1 << 21) - 32,
        33 => 1 + ordinal as i32 % 255, // PCI bus
        36 => 1_215_000,                // memory clock, in kHz
        37 => 5120,                     // memory bus, in bits
        38 => 40 << 20,                 // L2 cache
        39 => hardware.threads_per_core as i32,
        40 => 3,                    // copy engines
        50 => ordinal as i32 / 255, // PCI domain
        51 => 32,                   // alignment of a texture's pitch
        MAJOR => hardware.compute_capability.0 as i32,
        MINOR => hardware.compute_capability.1 as i32,
        81 => most_shared_bytes() + 1024, // shared memory of a multiprocessor
        85 => ordinal as i32,             // board
        87 => 2,                          // single over double precision
        97 => most_shared_bytes(),
        106 => hardware.blocks_per_core as i32,
        120 | 127 => has_clusters().into(),
        108 => 30 << 20,  // persisting L2 cache
        109 => 128 << 20, // access policy window
        111 => 1024,      // shared memory that the driver keeps
        126 => 1,         // memory synchronisation domains
        131 | 134 => -1,  // NUMA nodes
        // Overlap, mapped memory, concurrent kernels, unified addresses, priorities, both L1 caches, managed memory
        // and its concurrent use, preemption, host pointers, cooperative launches, registering, pools, stream memory
        // operations.
        15 | 19 | 31 | 41 | 78..=80 | 83 | 89..=91 | 95 | 99 | 113 | 115 | 122 | 123 => 1,
        17..=LAST => 0,
        _ => return None,
    })
}
