//! Instructions that the lanes named by a mask do together.

use super::Result;
use super::warp::Turn;
use crate::check::registers::{Origin, Registers, Undefined};
use crate::ir::{Collective, Inst, Op, Pc, ShuffleMode};
use crate::lanes::{ALL, LANES, Mask, Operands, Reg, Row, each, first, has, lanes_where, spread};
use crate::{Fault, FaultKind};
use smallvec::SmallVec;

/// What a matrix product costs the budget, in instructions.
pub const MATRIX_COST: u64 = 32;

impl Turn<'_> {
    /// Whether exactly `lanes` are named by each of them: the usual case, in which none waits.
    #[inline(always)]
    pub fn is_complete(&self, inst: &Inst, lanes: Mask) -> bool {
        let masks = &self.warp.registers[inst.operands.src[0]];
        let mask = masks[first(lanes) % LANES];
        mask & (self.warp.alive | self.warp.exited_after.1) == lanes
            && masks.lanes_equal(mask) & lanes == lanes
    }

    pub fn join_collective(&mut self, masks: Reg, lanes: Mask) -> Result<()> {
        let masks = self.warp.registers[masks];
        if let Some(lane) = each(lanes).find(|&lane| !has(masks[lane], lane)) {
            let message = format!("lane {lane} is not in its own mask {:#010x}", masks[lane]);
            return Err(self.fault(FaultKind::WarpMask, lane, message));
        }
        self.warp.named.blend(&masks, lanes);
        self.warp.paths.jump(lanes, self.pc);
        self.warp.waiting |= lanes;
        self.release_collectives()
    }

    /// Runs each collective for which all the lanes named have arrived or exited.
    pub fn release_collectives(&mut self) -> Result<()> {
        for (mask, lanes) in self.warp.named.groups(self.warp.waiting) {
            if mask & self.warp.alive != lanes {
                continue;
            }
            self.pc = self.warp.paths.of(first(lanes));
            let (store, exited) = self.warp.exited_after;
            if mask & exited != 0 && self.grid.has_passed(self.program, self.pc, store) {
                self.tolerate(FaultKind::WarpMask, store, |turn| {
                    turn.absent(first(lanes), first(mask & exited), store, "has skipped this instruction")
                })?;
            }
            self.run_scattered(lanes)?;
            self.warp.waiting &= !lanes;
        }
        Ok(())
    }

    /// Runs a collective whose lanes may have reached different copies of the instruction.
    fn run_scattered(&mut self, lanes: Mask) -> Result<()> {
        let program = self.program;
        let lead = &program.code[self.pc as usize];
        let Op::Collective(collective) = &lead.op else { return Ok(()) };
        let shape = |it: &Inst| (program.ast.str(it.name), it.operands.src.len(), it.operands.dst.len());
        let parts: SmallVec<[(Pc, Mask); 2]> = self.warp.paths.groups(lanes).collect();
        for &(pc, part) in &parts {
            let inst = &program.code[pc as usize];
            if pc != self.pc && shape(inst) != shape(lead) {
                return Err(self.absent(first(lanes), first(part), pc, "is at another kind of instruction"));
            }
            self.stage(&inst.operands.src[1..], part);
        }
        self.apply(collective, &lead.operands, lanes)?;
        for (pc, part) in parts {
            self.unstage(lead.operands.src.len() - 1, &program.code[pc as usize].operands.dst, part);
            self.warp.paths.jump(part, pc + 1);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn run_collective(
        &mut self,
        collective: &Collective,
        operands: &Operands,
        lanes: Mask,
    ) -> Result<()> {
        if let Collective::Mma(product) = collective
            && lanes == ALL
            && !self.warp.registers.any_undefined()
        {
            if self.grid.checks_races {
                self.block.races.order.exchange(self.warp.index, lanes);
            }
            product.multiply(
                &mut self.grid.factors,
                &mut self.warp.registers.rows,
                &operands.src[1..],
                &operands.dst,
            );
            self.grid.charge(MATRIX_COST);
            return Ok(());
        }
        self.stage(&operands.src[1..], lanes);
        self.apply(collective, operands, lanes)?;
        self.unstage(operands.src.len() - 1, &operands.dst, lanes);
        Ok(())
    }

    /// The sources after the mask are in the first staging rows. The results go after them.
    #[inline(always)]
    fn apply(&mut self, collective: &Collective, operands: &Operands, lanes: Mask) -> Result<()> {
        let (order, is_whole) = (&mut self.block.races.order, lanes == self.warp.alive);
        match collective {
            Collective::Converge | Collective::Permute(_) | Collective::Mma(_) if lanes != ALL => {
                self.tolerate(FaultKind::WarpMask, self.pc, |turn| {
                    let message = format!(
                        "a matrix instruction needs all 32 lanes of a warp, and has {}",
                        lanes.count_ones()
                    );
                    turn.fault(FaultKind::WarpMask, first(lanes), message)
                })?;
            }
            _ if !self.grid.checks_races => {}
            Collective::Sync => order.sync_lanes(self.warp.index, lanes, is_whole),
            _ => order.exchange(self.warp.index, lanes),
        }
        if let Collective::Shuffle(ShuffleMode::Butterfly) = collective {
            self.warp.terms.note(&self.block.staging[0], lanes);
        }
        let (staging, sizes) = (&mut self.block.staging, (operands.src.len() - 1, operands.dst.len()));
        staging.reserve(sizes.0 + sizes.1);
        match collective {
            Collective::Sync => self.warp.has_diverged &= !is_whole,
            Collective::Converge => {}
            Collective::Shuffle(mode) => shuffle(
                staging,
                *mode,
                lanes,
                self.grid.launch.checks.uninitialised.then_some((self.pc, self.warp.thread(0))),
            ),
            Collective::Tally(tally) => {
                across(
                    staging,
                    sizes,
                    lanes,
                    split(sizes.0, |src, dst| tally.apply(src, lanes, dst)),
                    None,
                    true,
                );
            }
            Collective::Permute(permutation) => {
                let permute: WarpFn<'_> = &|src, dst| permutation.apply(src, dst);
                across(staging, sizes, lanes, split(sizes.0, permute), Some(permute), false);
            }
            Collective::Mma(product) => {
                let on_masks: WarpFn<'_> = &|src, dst| product.spread_undefined(src, dst);
                let regs = Vec::from_iter(0..(sizes.0 + sizes.1) as Reg);
                let multiply = |rows: &mut [Row]| {
                    product.multiply(&mut self.grid.factors, rows, &regs[..sizes.0], &regs[sizes.0..])
                };
                across(staging, sizes, lanes, multiply, Some(on_masks), true);
                self.grid.charge(MATRIX_COST);
            }
        }
        Ok(())
    }

    /// A GPU need not bring lanes together again once they have parted, so those that took one branch may
    /// come here in two groups.
    pub fn active_mask(&mut self, to: Reg, lanes: Mask) {
        let mut apart = 0;
        if self.grid.launch.splits_active_masks && self.warp.has_diverged {
            let rng = &mut self.grid.rng;
            apart = lanes
                & *self
                    .warp
                    .apart
                    .get_or_insert_with(|| (rng.below(1 << 16) << 16 | rng.below(1 << 16)) as Mask);
        }
        if apart != 0 && apart != lanes && self.grid.stats.split_active_mask.is_none() {
            self.grid.stats.split_active_mask = Some(self.site(self.warp.thread(first(lanes)), self.pc));
        }
        for part in [apart, lanes & !apart] {
            self.warp.registers[to].blend(&Row::splat(part), part);
        }
    }

    /// The fault of a warp in which lanes wait for others that can never come.
    pub fn stranded(&mut self) -> Box<Fault> {
        let warp = &*self.warp;
        let lane = first(warp.waiting);
        let mask = warp.named[lane];
        let absent = first(mask & warp.alive & !(warp.waiting & warp.named.lanes_equal(mask)));
        self.pc = warp.paths.of(lane);
        if has(warp.waiting, absent) {
            self.absent(
                lane,
                absent,
                warp.paths.of(absent),
                &format!("uses the mask {:#010x}", warp.named[absent]),
            )
        } else {
            self.absent(lane, absent, warp.paths.of(absent) - 1, "waits at a barrier instead")
        }
    }

    fn absent(&self, lane: usize, other: usize, at: Pc, excuse: &str) -> Box<Fault> {
        let message = format!("the mask {:#010x} names lane {other}, which {excuse}", self.warp.named[lane]);
        let mut fault = self.fault(FaultKind::WarpMask, lane, message);
        fault.other = Some(self.site(self.warp.thread(other), at));
        fault
    }
}

/// Reading a lane that takes no part gives an undefined value, which is a fault only if it is used.
#[inline(always)]
fn shuffle(staging: &mut Registers, mode: ShuffleMode, lanes: Mask, blame: Option<(Pc, usize)>) {
    let [value, operand, bounds, result, in_range] = [0, 1, 2, 3, 4];
    let (mut sources, mut fits) = (Row::ZERO, Row::ZERO);
    let (operands, limits) = (staging[operand], staging[bounds]);
    for lane in 0..LANES {
        let (own, step) = (lane as i32, (operands[lane] % 32) as i32);
        let (clamp, segment) = ((limits[lane] % 32) as i32, (limits[lane] >> 8 & 31) as i32);
        let limit = own & segment | clamp & !segment;
        let source = match mode {
            ShuffleMode::Up => own - step,
            ShuffleMode::Down => own + step,
            ShuffleMode::Butterfly => own ^ step,
            ShuffleMode::Index => own & segment | step & !segment,
        };
        let is_valid = if mode == ShuffleMode::Up { source >= limit } else { source <= limit };
        (sources[lane], fits[lane]) = (if is_valid { source } else { own } as u32, spread(is_valid));
    }
    let (values, present) =
        (staging[value], Row::from_fn(|lane| spread(lanes >> (sources[lane] % 32) & 1 != 0)));
    staging[result] = Row::from_fn(|lane| values[sources[lane] as usize % LANES] & present[lane]);
    staging[in_range] = fits;

    let absent = lanes & lanes_where(|lane| present[lane] == 0);
    if let Some((pc, first_thread)) = blame.filter(|_| absent != 0 || staging.any_undefined()) {
        for lane in each(lanes) {
            let origin = Origin { pc, thread: (first_thread + lane) as u16, source: sources[lane].into() };
            let undefined = match has(absent, lane) {
                true => Undefined { bits: !0, is_computed: true, origin },
                false => staging.undefined(value, sources[lane] as usize).unwrap_or_default(),
            };
            staging.set_undefined(result, lane, undefined);
        }
        staging.define(in_range, lanes);
    }
}

/// From the sources after the mask to the destinations.
type WarpFn<'a> = &'a dyn Fn(&[Row], &mut [Row]);

#[inline(always)]
fn split(sources: usize, f: impl FnOnce(&[Row], &mut [Row])) -> impl FnOnce(&mut [Row]) {
    #[inline(always)]
    move |rows| {
        let (src, dst) = rows.split_at_mut(sources);
        f(src, dst);
    }
}

/// Applies `f` to the sources and the results. Undefined bits go where `on_masks` takes them, or else everywhere.
fn across(
    staging: &mut Registers,
    (sources, results): (usize, usize),
    lanes: Mask,
    f: impl FnOnce(&mut [Row]),
    on_masks: Option<WarpFn<'_>>,
    computes: bool,
) {
    let (src, dst) = (0..sources as Reg, sources as Reg..(sources + results) as Reg);
    for reg in src.clone() {
        staging[reg].blend(&Row::ZERO, !lanes);
        staging.define(reg, !lanes);
    }
    f(&mut staging.rows[..sources + results]);
    dst.clone().for_each(|reg| staging.define(reg, lanes));

    let affected =
        src.clone().flat_map(|reg| each(staging.undefined_lanes(reg)).map(move |lane| (reg, lane)));
    let Some(cause) = affected.filter_map(|(reg, lane)| staging.undefined(reg, lane)).next() else {
        return;
    };
    let mut bits = vec![Row::splat(!0); results];
    if let Some(on_masks) = on_masks {
        on_masks(&src.map(|reg| staging.undefined_bits(reg)).collect::<Vec<_>>(), &mut bits);
    }
    let is_computed = computes || cause.is_computed;
    for (reg, bits) in dst.zip(bits) {
        each(lanes).for_each(|lane| {
            staging.set_undefined(reg, lane, Undefined { bits: bits[lane], is_computed, ..cause })
        });
    }
}
