//! Kernel launches, and the interpreter's faults as findings.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use greenroom_model::backend::{Access, Launch, Operand};
use greenroom_ptx::{self as ptx, Fault, Window};
use smallvec::SmallVec;

use crate::check::Unfinished;
use crate::finding::Checked;
use crate::machine::{AddressSpace, Code};
use crate::{Finding, FindingKind, SimOptions};

/// What a launch needs of the machine.
pub(crate) struct Kernels<'a> {
    pub code: &'a mut Code,
    pub memory: &'a mut AddressSpace,
    pub options: &'a SimOptions,
    pub unfinished: &'a Unfinished<'a>,
}

impl Kernels<'_> {
    /// Runs a kernel to its end, and gives the number of instructions that its threads executed.
    pub fn launch(
        &mut self,
        device: usize,
        launch: &Launch,
        operands: &[Operand],
        seed: u64,
    ) -> Checked<u64> {
        if launch.grid.contains(&0) {
            return Ok(0);
        }
        let (loaded, instance) = self.code.kernel(device, launch.kernel)?;
        let parameters = &launch.parameters[..loaded.kernel.param_bytes()];
        let mut config = ptx::Launch::new(launch.grid, launch.block, parameters);
        config.dynamic_shared_bytes = launch.shared_bytes;
        config.cooperative = launch.cooperative;
        config.seed = seed;
        config.checks = self.options.checks;
        config.instruction_budget = self.options.instruction_budget;
        let numbered = self.unfinished.operands.iter().enumerate();
        let unfinished: Vec<_> =
            numbered.map(|(argument, (_, it))| Window { argument, ..window(it) }).collect();
        config.unfinished = &unfinished;
        let windows: SmallVec<[Window; 8]> =
            operands.iter().filter(|operand| operand.region.len > 0).map(window).collect();

        // A panic must not unwind through the machine while its memory is lent out.
        let outcome = self.memory.take(operands, |memory| {
            catch_unwind(AssertUnwindSafe(|| {
                ptx::launch(&loaded.kernel, instance, &config, &mut memory.all(), &windows)
            }))
        })?;
        match outcome {
            Ok(Ok(stats)) => {
                print(&stats.output);
                if self.unfinished.must_wait && !stats.has_waited {
                    let message = "a kernel starts early and never executes `griddepcontrol.wait`, so it may \
                                   end before the kernels that it follows";
                    return Err(Finding::new(FindingKind::Race, message));
                }
                Ok(stats.thread_instructions)
            }
            Ok(Err(fault)) => {
                print(&fault.output);
                Err(self.explain(&fault, operands))
            }
            Err(_) => {
                Err(Finding::new(FindingKind::Limit, "the PTX interpreter panicked, which is a bug in it"))
            }
        }
    }

    fn explain(&self, fault: &Fault, operands: &[Operand]) -> Box<Finding> {
        let region = fault.place.as_ref().map(|place| &place.region);
        let is_named = |operand: &&Operand| region == Some(&ptx::Region::Argument(operand.argument as usize));
        let operand = operands.iter().find(is_named);
        Finding::of_fault(fault).about(operand.and_then(|it| self.memory.running_buffer(it.region.address)))
    }
}

fn window(operand: &Operand) -> Window {
    let access = match operand.access {
        Access::Read => ptx::Access::Read,
        Access::Write => ptx::Access::Write,
        Access::ReadWrite => ptx::Access::ReadWrite,
    };
    let (address, len) = (operand.region.address, operand.region.len as u64);
    Window { address, len, access, argument: operand.argument as usize }
}

fn print(output: &str) {
    if !output.is_empty() {
        // As on a GPU, a closed standard output is no fault of the kernel's.
        let _ = std::io::stdout().write_all(output.as_bytes());
    }
}
