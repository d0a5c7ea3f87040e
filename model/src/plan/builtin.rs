//! The kernels that lowering adds. They are PTX like any other, so every backend runs the same ones.

use std::sync::LazyLock;

use crate::program::Param::{ByValue, In, InOut, Out, Scalar};
use crate::program::{Grid, Kernel, Module, Param};

/// The dimensions that `strided_copy` takes, the first being a run of bytes.
pub(super) const STRIDED_DIMS: usize = 8;
/// The addresses that one launch of `write_table` takes, within the least limit on parameters.
pub(crate) const TABLE_ENTRIES: usize = 496;
const THREADS: usize = 256;
/// Enough to fill any GPU several times.
pub(super) const MOST_BLOCKS: usize = 4096;

/// Each takes its pointers first, and then 64-bit integers. Their PTX says what they do.
pub(crate) struct Builtins {
    pub copy: Kernel,
    pub fill: Kernel,
    pub test: Kernel,
    pub loop_start: Kernel,
    pub loop_advance: Kernel,
    pub check_count: Kernel,
    pub strided_copy: Kernel,
    pub store_least: Kernel,
    pub write_table: Kernel,
}

pub(crate) static BUILTINS: LazyLock<Builtins> = LazyLock::new(|| {
    // A program loads only the modules that it needs.
    let [common, rare, strided, table] = [
        include_str!("builtin.ptx"),
        include_str!("counter.ptx"),
        include_str!("strided.ptx"),
        include_str!("table.ptx"),
    ]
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
        strided_copy: find(
            &strided,
            "strided_copy",
            &[&[In, Out][..], &[Scalar; 4 + 2 * STRIDED_DIMS]].concat(),
        ),
        store_least: find(&strided, "store_least", &[Out, Scalar, Scalar]),
        write_table: find(&table, "write_table", &[Out, ByValue]),
    }
});

/// The state of a counted loop: its counter is the first 8 bytes.
pub(super) const LOOP_STATE_BYTES: usize = 17;
pub(super) const LOOP_FLAG_OFFSET: usize = 16;

/// A grid for a kernel that strides over `items`.
pub(crate) fn grid_for(items: usize) -> Grid {
    Grid::new(items.div_ceil(THREADS).min(MOST_BLOCKS), threads_for(items))
}

pub(super) fn threads_for(items: usize) -> usize {
    items.clamp(1, THREADS)
}
