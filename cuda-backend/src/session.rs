//! Everything that a device holds in its context, which exists from the device's first use.

use std::fmt;
use std::sync::{Mutex, OnceLock};

use greenroom_model::backend::{Action, Command, ForeignStream, Region};
use greenroom_model::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::driver::sys::{CUdevice, CUstream};
use crate::driver::{Version, call};
use crate::graph::{Builtins, Graph};
use crate::kernel::{Kernel, Module};
use crate::matmul::{Blas, Product};
use crate::memory::Memory;
use crate::nccl::Communicator;
use crate::queue::Queue;
use crate::table::{ExclusiveTable, ReadMostlyTable, Table, lock};
use crate::timestamp::Clock;

/// A value that is made on first use, by one thread. A failure is not remembered.
pub(crate) struct Lazy<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
}

impl<T> Lazy<T> {
    pub const fn new() -> Self {
        Self { value: OnceLock::new(), making: Mutex::new(()) }
    }

    #[inline]
    pub fn get_or_make(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let _turn = lock(&self.making);
        match self.value.get() {
            Some(value) => Ok(value),
            None => make().map(|value| self.value.get_or_init(|| value)),
        }
    }

    pub fn take(&mut self) -> Option<T> {
        self.value.take()
    }
}

/// Fields drop in order, so each stands before what it uses.
pub(crate) struct Session {
    pub context: Context,
    pub version: Version,
    /// The runtime uses a device's graphs one at a time in any case.
    pub graphs: ExclusiveTable<Graph>,
    pub communicators: Table<Communicator>,
    pub products: Table<Product>,
    pub blas: Lazy<&'static Blas>,
    pub kernels: Table<Kernel>,
    pub modules: Table<Module>,
    pub builtins: Builtins,
    pub clock: Lazy<Clock>,
    pub queues: ReadMostlyTable<Queue>,
    pub memory: Memory,
}

impl Session {
    pub fn open(context: Context, device: CUdevice, version: Version) -> Result<Self> {
        let _current = context.enter()?;
        Ok(Self {
            context,
            version,
            graphs: ExclusiveTable::new("graph"),
            communicators: Table::new("communicator"),
            products: Table::new("matrix product"),
            blas: Lazy::new(),
            kernels: Table::new("kernel"),
            modules: Table::new("module"),
            // Loading a module may wait for running kernels, so it is not left to the first graph.
            builtins: Builtins::load(version)?,
            clock: Lazy::new(),
            queues: ReadMostlyTable::new("queue"),
            memory: Memory::new(device)?,
        })
    }

    /// Adds a command to a stream, which may be capturing. The context is current.
    ///
    /// # Safety
    /// `stream` is live. Unless it is capturing, the command may run.
    pub unsafe fn enqueue(&self, stream: CUstream, command: &Command) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &command.action {
                Action::Launch(launch) => self.kernels.get(launch.kernel.0)?.launch(stream, launch)?,
                Action::Copy => {
                    let [from, to] = regions(command)?;
                    call!(cuMemcpyAsync(to.address, from.address, to.len, stream))?;
                }
                &Action::Fill { pattern, width } => {
                    let [Region { address, len }] = regions(command)?;
                    match width {
                        1 => call!(cuMemsetD8Async(address, pattern as u8, len, stream))?,
                        2 => call!(cuMemsetD16Async(address, pattern as u16, len / 2, stream))?,
                        _ => call!(cuMemsetD32Async(address, pattern, len / 4, stream))?,
                    }
                }
                Action::Matmul(id) => {
                    let product = self.products.get(id.0)?;
                    self.blas()?.multiply(&product, regions(command)?, stream)?;
                }
                Action::UnpreparedMatmul(matmul) if matmul.is_empty() => {}
                Action::UnpreparedMatmul(matmul) => {
                    // The library caches its choices, and has read the descriptors when it returns.
                    let (blas, operands) = (self.blas()?, regions::<5>(command)?);
                    blas.multiply(&blas.prepare(matmul, operands[4].len)?, operands, stream)?;
                }
                Action::Custom { call, shapes, attributes } => {
                    call.run_on_device(ForeignStream(stream as u64), &command.operands, shapes, attributes)?;
                }
                Action::Collective { communicator, collective } => {
                    self.communicators.get(communicator.0)?.enqueue(stream, collective, regions(command)?)?;
                }
                Action::Discard => {}
                Action::While { .. } | Action::Branch { .. } => {
                    return Err(Error::invalid("a loop or a branch can only be part of a graph"));
                }
                other => return Err(unknown(other)),
            }
        }
        Ok(())
    }

    pub fn blas(&self) -> Result<&Blas> {
        self.blas.get_or_make(|| Blas::of(self.context, self.version)).copied()
    }
}

/// The memory of a command that has `N` operands.
pub(crate) fn regions<const N: usize>(command: &Command) -> Result<[Region; N]> {
    let operands = <&[_; N]>::try_from(&command.operands[..]).map_err(|_| {
        Error::invalid(format!("the command has {} operands, not {N}", command.operands.len()))
    })?;
    Ok(operands.map(|operand| operand.region))
}

pub(crate) fn unknown(what: impl fmt::Debug) -> Error {
    Error::new(ErrorKind::Unimplemented, format!("the CUDA backend does not know {what:?}"))
}
