//! `wgmma`: the products of four warps, with operands in shared memory.
//!
//! Each warp computes its 16 rows as it issues the instruction, and the first of them reads `b` for all. A wait ends
//! only once all four have issued, so any one of them can tell others that the operands are free.

mod descriptor;
mod hazards;

use super::Result;
use super::collective::MATRIX_COST;
use super::stall::Stall;
use super::warp::Turn;
use crate::check::race::{Clock, WARPGROUP, Who};
use crate::check::registers::Undefined;
use crate::ir::{Access, Pc, Wgmma};
use crate::lanes::{ALL, LANES, Mask, Operands, Reg, in_strips, join, widely};
use crate::numeric::strip::{LONGEST_LINE, Tile};
use crate::numeric::tensor::{Factors, STRIP};
use crate::syntax::Ty;
use crate::{FaultKind, Level};
use descriptor::{Descriptor, Operand};
use std::collections::VecDeque;

/// How many products a warp may be ahead of the last of its group.
const LEAD: u64 = 8;
/// The products that are remembered for a warp which never waits for them.
const MOST_UNAWAITED: usize = 256;
const WARPS: usize = WARPGROUP / LANES;

#[derive(Default)]
pub struct Warpgroup {
    /// The products from number `first` on.
    issues: VecDeque<Issue>,
    first: u64,
    /// For each warp, how many it has issued, and how many it has waited for.
    issued: [u64; WARPS],
    waited: [u64; WARPS],
    spare: Vec<Columns>,
}

struct Issue {
    pc: Pc,
    descriptors: [u64; 2],
    /// When the first warp issued it, and when each did.
    time: u64,
    times: [u64; WARPS],
    /// The second factor, kept until the last warp has issued the product.
    b: Option<Columns>,
}

#[derive(Default)]
struct Columns {
    factors: Factors,
    /// Those with an uninitialised byte, and where one is.
    undefined: Vec<(usize, u64)>,
}

/// A warp's own products.
#[derive(Default)]
pub struct Products {
    issued: u64,
    completed: u64,
    /// How many it had issued at each commit that may be pending.
    commits: VecDeque<u64>,
    has_fenced: bool,
    /// For each row: the number, from 1, of the product that it holds a result of, and its instruction.
    holders: Vec<(u64, Pc)>,
}

impl Warpgroup {
    pub fn clear(&mut self) {
        self.issues.clear();
        (self.first, self.issued, self.waited) = Default::default();
    }

    fn issued_by_all(&self) -> u64 {
        self.issued.into_iter().min().unwrap_or(0)
    }
}

impl Products {
    pub fn clear(&mut self) {
        (self.issued, self.completed, self.has_fenced) = Default::default();
        self.commits.clear();
        self.holders.clear();
    }

    pub fn fence(&mut self) {
        self.has_fenced = true;
    }

    pub fn commit(&mut self) {
        if self.commits.len() == MOST_UNAWAITED {
            self.commits.pop_front();
        }
        self.commits.push_back(self.issued);
    }
}

impl Turn<'_> {
    fn warpgroup(&mut self) -> &mut Warpgroup {
        let (all, index) = (&mut self.block.warpgroups, self.warp.index / WARPS);
        all.resize_with(all.len().max(index + 1), Warpgroup::default);
        &mut all[index]
    }

    pub fn wgmma(
        &mut self,
        access: &Access,
        product: &Wgmma,
        operands: &Operands,
        lanes: Mask,
    ) -> Result<()> {
        let (number, member) = (self.warp.products.issued, self.warp.index % WARPS);
        if number >= self.warpgroup().issued_by_all() + LEAD {
            return self.retry(Stall::Warpgroup, lanes);
        }
        if !self.warp.products.has_fenced {
            self.tolerate(FaultKind::BarrierDivergence, self.pc, |turn| {
                let mut fault =
                    turn.fault(FaultKind::Race, 0, "no `wgmma.fence` comes before the warp's first product");
                (fault.level, fault.help) =
                    (Level::Warn, Some("PTX requires one wherever its registers were last touched"));
                fault
            })?;
        }
        let (src, registers) = (&operands.src, &self.warp.registers);
        let descriptors = [0, Wgmma::A].map(|at| join(registers[src[at]][0], registers[src[at + 1]][0]));
        let (now, pc) = (self.block.races.order.tick(), self.pc);
        let group = self.warpgroup();
        let index = (number - group.first) as usize;
        if index == group.issues.len() {
            let mut b = group.spare.pop().unwrap_or_default();
            self.read_b(access, product, (descriptors[0], now), &mut b)?;
            self.warpgroup().issues.push_back(Issue {
                pc,
                descriptors,
                time: now,
                times: [0; WARPS],
                b: Some(b),
            });
        }
        let issue = &mut self.warpgroup().issues[index];
        issue.times[member] = now;
        let (theirs, time, is_alike) = (issue.pc, issue.time, issue.descriptors == descriptors);
        let b = issue.b.take().expect("a product has its operand until the last warp has issued it");
        if !is_alike || !self.program.is_same_text(theirs, pc) {
            let message =
                "the four warps of a warpgroup must issue the same `wgmma`, with the same descriptors";
            return Err(self.fault(FaultKind::InvalidOperand, 0, message));
        }
        self.multiply(access, product, operands, (descriptors[1], time), &b)?;

        let group = self.warpgroup();
        group.issued[member] += 1;
        if group.issued_by_all() > number {
            group.spare.push(b)
        } else {
            group.issues[index].b = Some(b)
        }
        if group.issues.len() > MOST_UNAWAITED {
            group.issues.pop_front();
            group.first += 1;
        }
        self.warp.products.issued += 1;
        self.hold_results(&operands.dst);
        self.grid.charge(MATRIX_COST * u64::from(product.columns / 8));
        self.grid.round.has_changed_state = true;
        Ok(())
    }

    fn read_b(
        &mut self,
        access: &Access,
        product: &Wgmma,
        (bits, time): (u64, u64),
        b: &mut Columns,
    ) -> Result<()> {
        let words = product.a.words() << u32::from(product.sparsity.is_some());
        let (lines, descriptor) = (0..product.columns as usize, Descriptor::new(bits, product.transposed[1]));
        let mut all = [0; 256 * LONGEST_LINE];
        let all = &mut all[..lines.len() * words];
        b.undefined = self.read_operand(access, time, &Operand { descriptor, lines, words }, all)?;
        widely(
            #[inline(always)]
            || b.factors.decode(all, words, product.b, product.arithmetic.steps),
        );
        if product.negates {
            b.factors.negate();
        }
        Ok(())
    }

    /// Computes this warp's rows.
    fn multiply(
        &mut self,
        access: &Access,
        product: &Wgmma,
        operands: &Operands,
        (bits, time): (u64, u64),
        b: &Columns,
    ) -> Result<()> {
        let (Operands { dst, src }, steps) = (operands, product.arithmetic.steps);
        let (words, first) = (product.a.words(), self.warp.index % WARPS * STRIP);
        let (mut lines, mut undefined_rows) = ([[0; 8]; STRIP], Vec::new());
        if product.is_a_shared {
            let operand = Operand {
                descriptor: Descriptor::new(bits, product.transposed[0]),
                lines: first..first + STRIP,
                words,
            };
            undefined_rows = self.read_operand(access, time, &operand, lines.as_flattened_mut())?;
        }
        let adds = self.warp.registers[src[Wgmma::ADDS]][0] != 0;
        let (factors, rows, ty) =
            (&mut self.grid.factors, &mut self.warp.registers.rows, product.arithmetic.results);
        let (a, metadata) = (
            &src[Wgmma::REGISTERS..src.len() - dst.len()],
            product.sparsity.map(|it| (it, src[Wgmma::METADATA])),
        );
        in_strips(
            #[inline(always)]
            || {
                if product.is_a_shared {
                    let mut strip = [[0; STRIP]; LONGEST_LINE];
                    (0..8).for_each(|word| strip[word] = std::array::from_fn(|row| lines[row][word]));
                    factors.decode_strip(
                        &mut strip,
                        product.a,
                        metadata.map(|(it, reg)| (it, &rows[reg as usize])),
                        steps,
                    );
                } else {
                    factors.read_strip(rows, (product.a, a), 0, metadata, steps);
                }
                for nth in 0..product.columns as usize / 8 {
                    let mut tile = Tile::ZERO;
                    if adds {
                        tile.load(rows, dst, ty, nth, 2);
                    }
                    product.arithmetic.accumulate(&factors.a, &b.factors, 8 * nth, &mut tile.0);
                    tile.store(rows, dst, ty, nth, 2);
                }
            },
        );
        if self.warp.registers.any_undefined() || !undefined_rows.is_empty() || !b.undefined.is_empty() {
            self.spread_undefined(ty, (a, dst), adds, [&undefined_rows, &b.undefined]);
        }
        Ok(())
    }

    /// Marks each result to which an uninitialised byte of a row or a column, or an undefined bit of `a`, contributes.
    #[cold]
    fn spread_undefined(
        &mut self,
        ty: Ty,
        (a, dst): (&[Reg], &[Reg]),
        adds: bool,
        lines: [&[(usize, u64)]; 2],
    ) {
        let (pc, thread, registers) = (self.pc, self.warp.thread(0) as u16, &mut self.warp.registers);
        let from = |lines: &[(usize, u64)], line: usize| {
            let origin = crate::check::registers::Origin {
                pc,
                thread,
                source: lines.iter().find(|it| it.0 == line)?.1,
            };
            Some(Undefined { bits: !0, is_computed: true, origin })
        };
        let rows: [_; STRIP] = std::array::from_fn(|row| {
            let mut held = a
                .iter()
                .skip(row / 8)
                .step_by(2)
                .flat_map(|&reg| (0..4).map(move |lane| (reg, row % 8 * 4 + lane)));
            from(lines[0], row).or_else(|| held.find_map(|(reg, lane)| registers.undefined(reg, lane)))
        });
        let per_half = if ty == Ty::F16 { 1 } else { 2 };
        for (nth, &reg) in dst.iter().enumerate() {
            if !adds {
                registers.define(reg, ALL);
            }
            for lane in 0..LANES {
                let (row, column) = (
                    nth / per_half % 2 * 8 + lane / 4,
                    nth / per_half / 2 * 8 + lane % 4 * 2 + nth % per_half,
                );
                let of_columns = || (column..column + 2 / per_half).find_map(|it| from(lines[1], it));
                if let Some(cause) = rows[row].or_else(of_columns).or(registers.undefined(reg, lane)) {
                    registers.set_undefined(reg, lane, Undefined { bits: !0, is_computed: true, ..cause });
                }
            }
        }
    }

    pub fn wait_for_products(&mut self, pending: u32, lanes: Mask) -> Result<()> {
        let (products, member) = (&self.warp.products, self.warp.index % WARPS);
        let due =
            products.commits.iter().nth_back(pending as usize).filter(|&&count| count > products.completed);
        let Some(&count) = due else { return Ok(()) };
        let group = self.warpgroup();
        if group.issued_by_all() < count {
            return self.retry(Stall::Warpgroup, lanes);
        }
        group.waited[member] = count;
        let last = &group.issues[(count - 1).saturating_sub(group.first) as usize];
        let (time, times) = (last.time, last.times);
        while group.waited.iter().all(|&waited| waited > group.first) {
            group.issues.pop_front();
            group.first += 1;
        }
        self.warp.products.completed = count;
        self.update_watch();
        if self.grid.checks_races {
            let (order, warp, mut clock) = (&mut self.block.races.order, self.warp.index, Clock::default());
            clock.advance(order.serial, Who::Products(warp / WARPS), time + 1);
            // What any of the four loaded before it issued the product has arrived.
            (warp - member..)
                .zip(times)
                .for_each(|(other, time)| clock.advance(order.serial, Who::Loads(other), time));
            order.learn(warp, lanes, true, true, &clock);
        }
        Ok(())
    }

    /// `setmaxnreg`. What a kernel starts with is up to the assembler, so only what warps have asked for is counted.
    pub fn claim_registers(&mut self, count: u32, grows: bool, lanes: Mask) -> Result<()> {
        const REGISTER_FILE: u32 = 65_536;
        let claimed = self.block.claimed_registers - self.warp.claimed_registers + count;
        if grows && claimed * LANES as u32 > REGISTER_FILE {
            return self.retry(Stall::Registers { count }, lanes);
        }
        (self.block.claimed_registers, self.warp.claimed_registers) = (claimed, count);
        Ok(())
    }
}
