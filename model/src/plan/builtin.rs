//! The kernels that lowering adds. They are PTX like any other, so every backend runs the same ones.

use std::sync::LazyLock;

use crate::program::Param::{In, InOut, Out, Scalar};
use crate::program::{Grid, Kernel, Module, Param};

/// Each takes its pointers first, and then 64-bit integers. `builtin.ptx` says what they do.
pub(super) struct Builtins {
    pub copy: Kernel,
    pub fill: Kernel,
    pub test: Kernel,
    pub loop_start: Kernel,
    pub loop_advance: Kernel,
    pub check_count: Kernel,
}

pub(super) static BUILTINS: LazyLock<Builtins> = LazyLock::new(|| {
    let [common, rare] = [include_str!("builtin.ptx"), include_str!("counter.ptx")]
        .map(|text| Module::from_ptx(text).expect("the built-in PTX is well formed"));
    let find = |module: &Module, name, params: &[Param]| {
        module.kernel(&format!("greenroom_{name}"), params.to_vec()).expect("the built-in signatures match")
    };
    let kernel = |name, params: &[Param]| find(&common, name, params);
    Builtins {
        copy: kernel("copy", &[In, Out, Scalar, Scalar]),
        fill: kernel("fill", &[Out, Scalar, Scalar, Scalar]),
        test: kernel("test", &[In, Out, Scalar]),
        loop_start: kernel("loop_start", &[Out, Scalar, Scalar]),
        loop_advance: kernel("loop_advance", &[InOut, Scalar, Scalar]),
        check_count: find(&rare, "check_count", &[InOut, Scalar]),
    }
});

/// The state of a counted loop: its counter is the first 8 bytes.
pub(super) const LOOP_STATE_BYTES: usize = 17;
pub(super) const LOOP_FLAG_OFFSET: usize = 16;

/// A grid for a kernel that strides over `items`.
pub(super) fn grid_for(items: usize) -> Grid {
    const THREADS: usize = 256;
    /// Enough to fill any GPU several times.
    const MOST_BLOCKS: usize = 4096;
    Grid::new(items.div_ceil(THREADS).min(MOST_BLOCKS), items.min(THREADS))
}
