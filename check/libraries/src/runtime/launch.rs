//! Kernel launches.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use smallvec::SmallVec;

use super::registry::function;
use crate::driver;
use crate::pointer::{In, Out};
use crate::status::{Result, Status};

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Dim3(pub [u32; 3]);

/// `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Config {
    grid: Dim3,
    block: Dim3,
    shared: usize,
    stream: u64,
    attributes: u64,
    attribute_count: u32,
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
struct DriverConfig {
    grid: Dim3,
    block: Dim3,
    shared: u32,
    stream: u64,
    attributes: u64,
    attribute_count: u32,
}

impl Config {
    fn for_driver(self) -> DriverConfig {
        let Self { grid, block, shared, stream, attributes, attribute_count } = self;
        DriverConfig { grid, block, shared: shared_bytes(shared), stream, attributes, attribute_count }
    }
}

/// What one `<<<...>>>` said.
type Pushed = (Dim3, Dim3, usize, u64);

thread_local! {
    /// A stack, because evaluating a launch's arguments may launch too. It has no destructor, so that the
    /// program's own destructors can still launch.
    static PUSHED: RefCell<ManuallyDrop<SmallVec<[Pushed; 4]>>> =
        const { RefCell::new(ManuallyDrop::new(SmallVec::new_const())) };
}

/// CUDA 12 has an error of its own for a launch beyond the device's limits.
fn check_shape(grid: Dim3, block: Dim3) -> Result {
    Status::INVALID_CONFIGURATION.unless(driver::is_within_limits(grid.0, block.0))
}

fn shared_bytes(shared: usize) -> u32 {
    shared.try_into().unwrap_or(u32::MAX)
}

exports! {
    Result => u32, super::finish;

    fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared: usize, stream: u64) {
        PUSHED.with_borrow_mut(|pushed| pushed.push((grid, block, shared, stream)));
        Ok(())
    }

    fn __cudaPopCallConfiguration(
        grid: Out<'_, Dim3>,
        block: Out<'_, Dim3>,
        shared: Out<'_, usize>,
        stream: Out<'_, u64>,
    ) {
        let pushed = PUSHED.with_borrow_mut(|pushed| pushed.pop()).ok_or(Status::MISSING_CONFIGURATION)?;
        grid.set(pushed.0)?;
        block.set(pushed.1)?;
        shared.set(pushed.2)?;
        stream.set(pushed.3)
    }

    fn __cudaLaunchKernel(stub: u64, grid: Dim3, block: Dim3, arguments: In<'_, u64>, shared: usize, stream: u64) {
        cudaLaunchKernel(stub, grid, block, arguments, shared, stream)
    }

    fn cudaLaunchKernel(stub: u64, grid: Dim3, block: Dim3, arguments: In<'_, u64>, shared: usize, stream: u64) {
        let (function, shared) = (function(stub)?, shared_bytes(shared));
        let ([gx, gy, gz], [bx, by, bz]) = (grid.0, block.0);
        driver::cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, arguments.cast(), In::null())
    }

    fn cudaLaunchKernel_12(stub: u64, grid: Dim3, block: Dim3, arguments: In<'_, u64>, shared: usize, stream: u64) {
        check_shape(grid, block).and_then(|()| cudaLaunchKernel(stub, grid, block, arguments, shared, stream))
    }

    fn cudaLaunchCooperativeKernel(
        stub: u64,
        grid: Dim3,
        block: Dim3,
        arguments: In<'_, u64>,
        shared: usize,
        stream: u64,
    ) {
        let (function, shared) = (function(stub)?, shared_bytes(shared));
        let ([gx, gy, gz], [bx, by, bz]) = (grid.0, block.0);
        driver::cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared, stream, arguments.cast())
    }

    fn cudaLaunchKernelExC(config: In<'_, Config>, stub: u64, arguments: In<'_, u64>) {
        let config = config.get()?.for_driver();
        driver::cuLaunchKernelEx(In::from(&config).cast(), function(stub)?, arguments.cast(), In::null())
    }

    fn cudaOccupancyMaxPotentialClusterSize(size: Out<'_, i32>, stub: u64, config: In<'_, Config>) {
        driver::cuOccupancyMaxPotentialClusterSize(size, function(stub)?, In::from(&config.get()?.for_driver()).cast())
    }

    fn cudaOccupancyMaxActiveClusters(count: Out<'_, i32>, stub: u64, config: In<'_, Config>) {
        driver::cuOccupancyMaxActiveClusters(count, function(stub)?, In::from(&config.get()?.for_driver()).cast())
    }
}
