//! A custom call that the host carries out, between two parts of a run.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::backend::Access;
use crate::error::{Caller, ensure};
use crate::plan::HostStep;
use crate::runtime::CHUNK_BYTES;
use crate::state::Label;
use crate::sync::Mutex;
use crate::transfer::Site;
use crate::{Device, MemoryKind, Promise, Result, Shape, host_memory};

/// What [`Call::context`](crate::Call::context) was given.
pub(super) type Context = Arc<dyn Any + Send + Sync>;

/// A run that has stopped for the function of [`CustomCall::on_host`](crate::CustomCall::on_host).
///
/// The run goes on after [`finish`](Self::finish), which any thread may call. Dropping this fails the run.
#[must_use = "the run waits until `finish`"]
pub struct HostCall {
    shapes: Arc<[Shape]>,
    attributes: Arc<[u8]>,
    context: Option<Context>,
    arguments: Vec<Vec<u8>>,
    returned: Arc<Mutex<Vec<Vec<u8>>>>,
    promise: Promise,
}

impl HostCall {
    /// The arguments' shapes.
    pub fn shapes(&self) -> &[Shape] {
        &self.shapes
    }

    /// The bytes that the program attached to this call.
    pub fn attributes(&self) -> &[u8] {
        &self.attributes
    }

    /// What the execution was given by [`Call::context`](crate::Call::context), if that is a `T`.
    pub fn context<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.context.clone()?.downcast().ok()
    }

    /// A copy of an argument's bytes, which are zeros if it is only written. Changes reach the device
    /// if the program declares that the call writes it.
    pub fn bytes(&mut self, argument: usize) -> Result<&mut [u8]> {
        let count = self.arguments.len();
        ensure!(argument < count, "there is no argument {argument}: the call has {count}");
        Ok(&mut self.arguments[argument])
    }

    /// Lets the run go on, or fails it. A failure poisons its outputs, and leaves the device as it was.
    pub fn finish(self, result: Result<()>) {
        *self.returned.lock() = self.arguments;
        self.promise.resolve(result);
    }
}

impl fmt::Debug for HostCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostCall").field("shapes", &self.shapes).finish_non_exhaustive()
    }
}

/// Downloads the step's arguments, has its function called, and uploads what that wrote.
///
/// # Safety
/// `slots` are those of a run that holds their memory, and none of whose work is on the device.
pub(super) async unsafe fn run(
    device: &Device,
    step: &HostStep,
    slots: &[u64],
    context: Option<Context>,
    at: Caller,
) -> Result<()> {
    const LABEL: &str = "custom call on the host";
    let site =
        |address| Site { device: device.clone(), kind: MemoryKind::Device, address, origin: (LABEL, at) };
    let operands = Vec::from_iter(step.operands(slots));
    let mut arguments = Vec::new();
    for operand in &operands {
        let mut bytes = host_memory::zeroed::<u8>(operand.region.len)?;
        if operand.access != Access::Write {
            let site = site(operand.region.address);
            for (start, chunk) in (0..).step_by(CHUNK_BYTES).zip(bytes.chunks_mut(CHUNK_BYTES)) {
                // SAFETY: the range is within the operand, and the caller's promise covers the rest.
                chunk.copy_from_slice(&unsafe { site.read(start..start + chunk.len()) }.await?);
            }
        }
        arguments.push(bytes);
    }

    let ((promise, finished), returned) = (Promise::new(device, Label::Fixed(LABEL), at), Arc::default());
    let (shapes, attributes) = (step.shapes.clone(), step.attributes.clone());
    let call = HostCall { shapes, attributes, context, arguments, returned: Arc::clone(&returned), promise };
    step.call.run_on_host(call)?;
    finished.await?;

    let arguments = std::mem::take(&mut *returned.lock());
    for (operand, bytes) in operands.iter().zip(&arguments).filter(|(operand, _)| operand.access.writes()) {
        let site = site(operand.region.address);
        for (start, chunk) in (0..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES)) {
            // SAFETY: as above.
            unsafe { site.write(start..start + chunk.len(), |staged| staged.copy_from_slice(chunk)) }.await?;
        }
    }
    Ok(())
}
