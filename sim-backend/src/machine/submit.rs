//! The checks that work passes when it is submitted, and the host's own accesses.

use std::ops::Range;

use greenroom_model::Error;
use greenroom_model::backend::{Access, Action, Command, Heap, Operand, Origin, Region};

use super::access::{Deed, Use, verb};
use super::code::module_of;
use super::memory::Tenant;
use super::queue::Operation;
use super::{Failure, Machine, Step};
use crate::finding::Checked;
use crate::transport_rules::Form;
use crate::{Finding, FindingKind, execute};

impl Machine {
    pub fn submit(&mut self, lane: usize, command: &Command, origin: Origin<'_>) -> Result<(), Failure> {
        let device = self.queues[lane].device;
        let name = match &command.action {
            Action::Launch(launch) => Some(self.code.kernel(device, launch.kernel)?.0.name.clone()),
            Action::Custom { call, .. } => Some(call.name().into()),
            Action::While { .. } | Action::Branch { .. } => {
                return Err(Error::invalid("a loop or a branch can only be part of a graph").into());
            }
            _ => None,
        };
        self.validate(device, command)?;
        let step = Step::of_action(self.labels.own(origin), &command.action, name);
        self.begin(lane);
        self.admit(lane, command, &step, None)?;
        self.push(lane, Operation::Command(command.clone(), step));
        Ok(())
    }

    /// Refuses a command that is malformed, or beyond the device's limits.
    pub(super) fn validate(&mut self, device: usize, command: &Command) -> Result<(), Failure> {
        let fits = |operand: &Operand, unit: usize| operand.region.address.is_multiple_of(unit as u64);
        let (valid, needs) = match (&command.action, &command.operands[..]) {
            (Action::Launch(launch), _) => {
                let kernel = &self.code.kernel(device, launch.kernel)?.0.kernel;
                self.options.profile.check_launch(kernel, launch)?;
                (launch.parameters.len() >= kernel.param_bytes(), "a launch needs all its parameters")
            }
            (Action::Copy, operands) => (
                matches!(operands, [from, to] if from.region.len == to.region.len
                    && (1..=from.region.address.abs_diff(to.region.address)).contains(&(to.region.len as u64))
                    && to.access.writes()),
                "a copy needs two disjoint operands of one size, which is not zero",
            ),
            (&Action::Fill { width, .. }, operands) => (
                matches!((width, operands), (1 | 2 | 4, [to]) if fits(to, width.into())
                    && to.region.len > 0
                    && to.region.len.is_multiple_of(width.into())
                    && to.access.writes()),
                "a fill needs one operand, which is not empty and is aligned to a width of 1, 2 or 4",
            ),
            (Action::Matmul(id), operands) => {
                let matmul = &self.matmuls.get(device, id.0)?.value;
                let sizes = execute::matmul_operand_bytes(matmul)?;
                let suits = |(operand, bytes): (&Operand, usize)| {
                    bytes == 0 || (operand.region.len >= bytes && fits(operand, matmul.alignment))
                };
                let valid = operands.len() == 5
                    && operands[2].access.writes()
                    && operands.iter().zip(sizes).all(suits);
                (
                    valid,
                    "a matrix product needs five operands with the sizes and alignment that it was prepared for",
                )
            }
            (Action::Custom { shapes, .. }, operands) => {
                (shapes.len() == operands.len(), "a custom call needs a shape for each operand")
            }
            (Action::Collective { communicator, collective }, operands) => (
                self.communicators.get(device, communicator.0)?.value.accepts(collective, operands),
                "a collective needs a communicator that is prepared for it, an input and an output",
            ),
            (Action::Discard, operands) => {
                (matches!(operands, [only] if only.access.writes()), "a discard needs one written operand")
            }
            (Action::While { .. }, operands) => {
                (matches!(operands, [only] if only.region.len == 1), "a loop needs one operand of one byte")
            }
            (Action::Branch { .. }, operands) => (
                matches!(operands, [only] if only.region.len == 4 && fits(only, 4)),
                "a branch needs one operand, an aligned i32",
            ),
            _ => (false, "the simulator does not know this kind of command"),
        };
        if valid { Ok(()) } else { Err(Error::invalid(needs).into()) }
    }

    /// Checks a command of the operation that was begun against earlier work, and records it.
    /// A collective in a graph comes with the number of its capture.
    pub(super) fn admit(
        &mut self,
        lane: usize,
        command: &Command,
        step: &Step,
        capture: Option<u64>,
    ) -> Checked {
        let device = self.queues[lane].device;
        let used = match &command.action {
            Action::Launch(launch) => {
                let new = self.new_use(lane, step);
                self.code.modules.get(device, module_of(launch.kernel)).map(|module| module.record(new))
            }
            Action::Matmul(id) => {
                let new = self.new_use(lane, step);
                self.matmuls.get(device, id.0).map(|matmul| matmul.record(new))
            }
            Action::Collective { communicator, collective } => {
                let bytes = command.operands.iter().map(|operand| operand.region.len).max().unwrap_or(0);
                let form = Form { collective: collective.clone(), bytes, capture };
                self.admit_collective(*communicator, self.new_use(lane, step), form)?;
                Ok(())
            }
            _ => Ok(()),
        };
        used.map_err(|finding| finding.at([self.new_use(lane, step).site(&self.queues)]))?;
        let any_device = matches!(command.action, Action::Copy);
        command.operands.iter().try_for_each(|operand| self.access(Some(lane), *operand, step, any_device))
    }

    pub(super) fn new_use(&self, lane: usize, step: &Step) -> Use {
        Use { lane, tick: self.queues[lane].clock.get(lane), step: step.clone(), deed: Deed::Uses }
    }

    /// Checks an access by a queue, or else by the host. The host's need no record, since whatever
    /// is submitted later follows them.
    fn access(&mut self, lane: Option<usize>, operand: Operand, step: &Step, any_device: bool) -> Checked {
        let Operand { region, access, argument, .. } = operand;
        if region.len == 0 {
            return Ok(());
        }
        let queue = lane.map(|lane| &self.queues[lane]);
        let name = queue.map(|queue| &*queue.name);
        let allocation = self.memory.find(region).map_err(|finding| {
            finding.at([
                step.site(name, format_args!("{} {} bytes as argument {argument}", verb(access), region.len))
            ])
        })?;
        let start = region.address - allocation.base;
        let bytes = start..start + region.len as u64;
        let deed = Deed::Touches { access, start, end: bytes.end };

        let is_foreign = queue.is_some_and(|queue| queue.device != allocation.device);
        if is_foreign && !any_device && allocation.heap == Heap::Device {
            let message =
                format!("only a copy can reach the memory of device {} from another", allocation.device);
            let finding = Finding::new(FindingKind::InvalidOperation, message);
            return Err(finding.at([step.site(name, deed)]).about(allocation.buffer()));
        }
        let host = &self.host_clock;
        let ordered =
            |earlier: &Use| queue.map_or(earlier.is_before(host), |it| earlier.is_before_next_of(it, host));
        if let Some((earlier, shared)) = allocation.history.conflict(bytes.clone(), access.writes(), ordered)
        {
            let who = if lane.is_some() { "two queues" } else { "the host and a queue" };
            let sites = [step.site(name, deed), earlier.site(&self.queues)];
            return Err(race(who, shared).at(sites).about(allocation.buffer()));
        }
        if let Some(lane) = lane {
            allocation.history.tidy(|earlier| earlier.is_before(&self.host_clock));
            let new = Use { lane, tick: self.queues[lane].clock.get(lane), step: step.clone(), deed };
            allocation.history.record(bytes, access.writes(), new);
        }
        Ok(())
    }

    pub fn host_access(&mut self, operand: Operand, origin: Origin<'_>) -> Checked {
        let step = Step::new(self.labels.own(origin), "host code");
        self.access(None, operand, &step, true)
    }

    /// Gives memory to a new buffer, which counts as a write: the old one's uses must come first.
    pub fn new_buffer(&mut self, lane: Option<usize>, region: Region, origin: Origin<'_>) -> Checked {
        if region.len == 0 {
            return Ok(());
        }
        let step = Step::new(self.labels.own(origin), "new buffer");
        if let Some(lane) = lane {
            self.begin(lane);
        }
        self.access(lane, Operand::new(region, Access::Write, 0), &step, true)?;
        let allocation = self.memory.find(region)?;
        allocation.tenants.push_back(Tenant { bytes: region.len, created: Some(step.call), name: None });
        match lane {
            Some(lane) => self.push(lane, Operation::NewBuffer(region)),
            None => self.change_tenant(region)?,
        }
        Ok(())
    }

    pub(super) fn change_tenant(&mut self, region: Region) -> Checked {
        let allocation = self.memory.find(region)?;
        allocation.tenants.pop_front();
        allocation.discard(allocation.offsets(region));
        Ok(())
    }

    pub fn free(&mut self, device: usize, heap: Heap, address: u64) -> Checked {
        let (allocation, history) = self.memory.free(device, heap, address)?;
        let ended = |earlier: &Use| earlier.is_before(&self.host_clock);
        let Some((unfinished, _)) = history.conflict(0..u64::MAX, true, ended) else { return Ok(()) };
        let message = "memory is freed while work that uses it may be running";
        let finding = Finding::new(FindingKind::FreeWhileInUse, message);
        Err(finding.at([unfinished.site(&self.queues)]).about(allocation.buffer()))
    }
}

pub(super) fn race(who: &str, shared: Range<u64>) -> Box<Finding> {
    Finding::new(FindingKind::Race, format!("{who} touch bytes {shared:?} with nothing to order them"))
}
