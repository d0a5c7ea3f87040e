//! Kernel launches, and the interpreter's faults as findings.

use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use greenroom_model::backend::{Access, Launch, Operand};
use greenroom_ptx::{self as ptx, Fault, FaultKind, Memory, Window};
use smallvec::SmallVec;

use crate::check::Unfinished;
use crate::finding::Checked;
use crate::machine::{AddressSpace, Code};
use crate::{Finding, FindingKind, SimOptions, Site};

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
        let message = format!("in the kernel {:?}: {}", fault.kernel, fault.message);
        let mut finding = Finding::new(kind(fault.kind), message).at(sites(fault));
        if let Some(place) = &fault.place {
            let is_named =
                |operand: &&Operand| place.region == ptx::Region::Argument(operand.argument as usize);
            let operand = operands.iter().find(is_named);
            let buffer = operand.and_then(|operand| self.memory.running_buffer(operand.region.address));
            finding = finding.about(buffer).note(format!("the access is at {place}"));
        }
        finding.notes.extend(origin(fault));
        if fault.kind == FaultKind::Endless {
            finding = finding.note("if the kernel does end, raise `SimOptions::instruction_budget`");
        }
        finding
    }
}

/// Refuses to hand the host bytes that a kernel filled with a copy of an uninitialised value.
pub(crate) fn check_result(memory: &Memory, range: Range<usize>) -> Checked {
    let Some((bytes, copy)) = memory.uninitialised_copy(range) else { return Ok(()) };
    let message = format!(
        "bytes {bytes:?} of a result reach the host uninitialised; in the kernel {:?}: {}",
        copy.kernel, copy.message
    );
    let mut finding = Finding::new(FindingKind::Uninitialised, message).at(sites(&copy));
    finding.notes.extend(copy.place.iter().map(|place| format!("it was loaded from {place}")));
    finding.notes.extend(origin(&copy));
    Err(finding)
}

/// The threads that a fault names, then the one that first read its uninitialised bytes.
fn sites(fault: &Fault) -> impl Iterator<Item = Site> {
    let other_role = if fault.kind == FaultKind::Uninitialised { "loaded by" } else { "and" };
    let first_load = fault.origin.as_ref().and_then(|copy| copy.other.as_ref());
    let sites =
        [("by", fault.site.as_ref()), (other_role, fault.other.as_ref()), ("first read by", first_load)];
    sites.into_iter().filter_map(|(role, thread)| Some(site(role, thread?)))
}

fn origin(fault: &Fault) -> Option<String> {
    let copy = fault.origin.as_ref()?;
    Some(format!(
        "those bytes are a copy, which the kernel {:?} made, of {}",
        copy.kernel,
        copy.place.as_ref()?
    ))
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

fn site(role: &str, site: &ptx::Site) -> Site {
    let ([x, y, z], [bx, by, bz]) = (site.thread, site.block);
    let ptx::Site { instruction, ptx_line, .. } = site;
    let callers = site.user_callers().map(|line| format!(", called from {line}"));
    let callers: String = callers.chain(site.after.iter().map(|line| format!(", after {line}"))).collect();
    Site {
        description: format!(
            "{role} thread ({x},{y},{z}) of block ({bx},{by},{bz}), in `{instruction}` at PTX line {ptx_line}{callers}"
        ),
        source: site.user_line().cloned(),
    }
}

fn kind(fault: FaultKind) -> FindingKind {
    match fault {
        FaultKind::OutOfBounds => FindingKind::OutOfBounds,
        FaultKind::Misaligned => FindingKind::Misaligned,
        FaultKind::ReadOnly => FindingKind::ReadOnly,
        FaultKind::Uninitialised => FindingKind::Uninitialised,
        FaultKind::Race => FindingKind::Race,
        FaultKind::BarrierDivergence => FindingKind::BarrierDivergence,
        FaultKind::WarpMask => FindingKind::WarpMask,
        FaultKind::Deadlock => FindingKind::Deadlock,
        FaultKind::Endless => FindingKind::Endless,
        FaultKind::Trap => FindingKind::Trap,
        FaultKind::Assertion => FindingKind::Assertion,
        FaultKind::Limit => FindingKind::Limit,
        _ => FindingKind::InvalidOperation,
    }
}
