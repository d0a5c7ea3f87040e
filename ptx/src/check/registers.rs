//! Registers that know which of their bits are undefined.
//!
//! Loading uninitialised bytes is no fault: padding gets copied, and compilers load values that
//! they then drop. So the bits are followed to where they matter.

use crate::ir::{Flow, Operation, Pc};
use crate::lanes::{LANES, Lanes, Mask, Operands, Reg, Row, each, has};

/// The undefined part of one lane of one row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Undefined {
    pub bits: u32,
    /// Whether the value is more than a copy of uninitialised bytes.
    pub is_computed: bool,
    pub origin: Origin,
}

/// What a row takes of the host's memory once it has undefined bits.
pub const UNDEFINED_ROW_BYTES: usize = size_of::<[Undefined; LANES]>() + 64;

/// Where undefined bits came from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub pc: Pc,
    pub thread: u16,
    /// The uninitialised byte, or for a shuffle, the lane that took no part.
    pub source: u64,
}

#[derive(Default)]
pub struct Registers {
    pub rows: Vec<Row>,
    /// For each row, the lanes with undefined bits. Only as long as it has had to be.
    undefined_lanes: Vec<Mask>,
    undefined: Vec<Option<Box<[Undefined; LANES]>>>,
    /// How many rows have undefined bits.
    undefined_rows: usize,
}

impl std::ops::Index<Reg> for Registers {
    type Output = Row;
    #[inline(always)]
    fn index(&self, reg: Reg) -> &Row {
        &self.rows[reg as usize]
    }
}

impl std::ops::IndexMut<Reg> for Registers {
    #[inline(always)]
    fn index_mut(&mut self, reg: Reg) -> &mut Row {
        &mut self.rows[reg as usize]
    }
}

impl Registers {
    /// Makes sure of at least `count` rows.
    pub fn reserve(&mut self, count: usize) {
        if self.rows.len() < count {
            self.rows.resize(count, Row::ZERO);
        }
    }

    /// Like `reserve`, for a count that a kernel chooses. `None` if the host has no room.
    pub fn try_reserve(&mut self, count: usize) -> Option<()> {
        self.rows.try_reserve(count.saturating_sub(self.rows.len())).ok().map(|()| self.reserve(count))
    }

    #[inline(always)]
    pub fn any_undefined(&self) -> bool {
        self.undefined_rows != 0
    }

    pub fn define_all(&mut self) {
        self.undefined_lanes.clear();
        self.undefined_rows = 0;
    }

    #[inline]
    pub fn undefined_lanes(&self, reg: Reg) -> Mask {
        self.undefined_lanes.get(reg as usize).copied().unwrap_or(0)
    }

    /// The lanes in which any of `regs` has undefined bits.
    pub fn undefined_in(&self, regs: &[Reg]) -> Mask {
        regs.iter().fold(0, |lanes, &reg| lanes | self.undefined_lanes(reg))
    }

    pub fn undefined(&self, reg: Reg, lane: usize) -> Option<Undefined> {
        if !has(self.undefined_lanes(reg), lane) {
            return None;
        }
        self.undefined[reg as usize].as_ref().map(|lanes| lanes[lane])
    }

    /// One undefined value among `regs` in a lane: a computed one if there is one.
    pub fn worst(&self, regs: &[Reg], lane: usize) -> Option<Undefined> {
        regs.iter().filter_map(|&reg| self.undefined(reg, lane)).min_by_key(|it| !it.is_computed)
    }

    pub fn undefined_bits(&self, reg: Reg) -> Row {
        let mut bits = Row::ZERO;
        for lane in each(self.undefined_lanes(reg)) {
            bits[lane] = self.undefined(reg, lane).map_or(0, |it| it.bits);
        }
        bits
    }

    #[inline]
    pub fn define(&mut self, reg: Reg, lanes: Mask) {
        if let Some(undefined @ 1..) = self.undefined_lanes.get_mut(reg as usize) {
            *undefined &= !lanes;
            self.undefined_rows -= usize::from(*undefined == 0);
        }
    }

    pub fn set_undefined(&mut self, reg: Reg, lane: usize, value: Undefined) {
        if value.bits == 0 {
            return self.define(reg, 1 << lane);
        }
        let index = reg as usize;
        self.undefined_lanes.resize(self.undefined_lanes.len().max(index + 1), 0);
        self.undefined.resize(self.undefined.len().max(index + 1), None);
        self.undefined[index].get_or_insert_default()[lane] = value;
        self.undefined_rows += usize::from(self.undefined_lanes[index] == 0);
        self.undefined_lanes[index] |= 1 << lane;
    }

    /// Copies some lanes of a row of `source`, with what is known about them.
    #[inline(always)]
    pub fn copy_from(&mut self, to: Reg, source: &Registers, from: Reg, lanes: Mask) {
        self[to].blend(&source[from], lanes);
        self.define(to, lanes);
        for lane in each(source.undefined_lanes(from) & lanes) {
            self.set_undefined(to, lane, source.undefined(from, lane).unwrap_or_default());
        }
    }

    /// Works out the undefined bits of an operation's results, before it runs.
    pub fn propagate(&mut self, operation: &Operation, operands: &Operands, lanes: Mask) {
        let affected = self.undefined_in(&operands.src) & lanes;
        if affected != 0 {
            let (results, flow) = (self.result_bits(operation, operands, affected), operation.flow());
            let moves = match flow {
                Flow::Moves(data) => &operands.src[..2 * usize::from(data)],
                Flow::Copy | Flow::And | Flow::Or => &operands.src,
                _ => &[],
            };
            for lane in each(affected) {
                let mixed = self.worst(&operands.src[moves.len()..], lane);
                let cause = mixed.or_else(|| self.worst(moves, lane)).unwrap_or_default();
                let is_computed = mixed.is_some() || cause.is_computed;
                let smears = mixed.is_some() && matches!(flow, Flow::Moves(_));
                for (&reg, bits) in operands.dst.iter().zip(&results) {
                    let bits = if smears { !0 } else { bits[lane] };
                    self.set_undefined(reg, lane, Undefined { bits, is_computed, ..cause });
                }
            }
        }
        operands.dst.iter().for_each(|&reg| self.define(reg, lanes & !affected));
    }

    fn result_bits(&self, operation: &Operation, operands: &Operands, lanes: Mask) -> Vec<Row> {
        let (Operands { dst, src }, flow) = (operands, operation.flow());
        let mut bits: Vec<Row> = src.iter().map(|&reg| self.undefined_bits(reg)).collect();
        let half = |bits: u32, mask: u32| if bits != 0 { mask } else { 0 };
        let result = |word: usize, lane: usize| {
            let of = |source: usize| bits[2 * source + word][lane];
            let same_place = || (0..src.len() / 2).fold(0, |all, source| all | of(source));
            // A defined zero decides an `and`, and a defined one an `or`.
            let open = |source: usize| {
                let value = self[src[2 * source + word]][lane];
                of(source) | if flow == Flow::And { value } else { !value }
            };
            match flow {
                Flow::Copy => of(0),
                Flow::And | Flow::Or => same_place() & open(0) & open(1),
                Flow::Bitwise => same_place(),
                Flow::Halves => half(same_place() & 0xffff, 0xffff) | half(same_place() >> 16, !0xffff),
                Flow::Pack => half(of(0), !0xffff) | half(of(1), 0xffff),
                Flow::Moves(_) | Flow::Mixes => !0,
            }
        };
        let Flow::Moves(data) = flow else {
            return (0..dst.len()).map(|word| Row::from_fn(|lane| result(word, lane))).collect();
        };
        // The operation itself moves the masks as it moves the bits.
        let steering = bits.iter_mut().zip(src).skip(2 * usize::from(data));
        steering.for_each(|(row, &reg)| *row = self[reg]);
        let (sources, end) = (src.len() as Reg, (src.len() + dst.len()) as Reg);
        bits.resize(end as usize, Row::ZERO);
        let operands = &Operands { dst: (sources..end).collect(), src: (0..sources).collect() };
        operation.evaluate(Lanes { rows: &mut bits, operands, active: lanes });
        bits.split_off(src.len())
    }
}
