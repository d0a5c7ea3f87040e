//! Calls and returns.
//!
//! Each function has rows of its own, so a call saves registers only when it is recursive.

use super::Result;
use super::warp::Turn;
use crate::check::registers::{Registers, UNDEFINED_ROW_BYTES};
use crate::ir::{Function, Pc};
use crate::lanes::{LANES, Mask, Reg, Row, each, first, join};
use crate::syntax::Space;
use crate::{FaultKind, address, limits};

const STACKS: &str = "the threads' stacks";

#[derive(Default)]
pub struct Calls {
    /// Empty, or a stack for each lane.
    frames: Vec<Vec<Frame>>,
    saved: Registers,
    /// How many rows of `saved` each lane uses.
    tops: Row,
    /// The greatest depth of recursion so far.
    pub deepest: u32,
}

#[derive(Clone, Copy)]
struct Frame {
    call: Pc,
    function: usize,
    /// How many earlier frames are of the same function.
    depth: u32,
}

impl Calls {
    /// The calls that a lane is in, from the innermost.
    pub fn callers(&self, lane: usize) -> impl Iterator<Item = Pc> {
        self.frames.get(lane).into_iter().flatten().rev().map(|frame| frame.call)
    }

    pub fn clear(&mut self) {
        if !self.frames.is_empty() {
            self.frames.iter_mut().for_each(Vec::clear);
            (self.tops, self.deepest) = (Row::ZERO, 0);
        }
    }
}

impl Turn<'_> {
    /// Copies registers to the first staging rows.
    #[inline(always)]
    pub fn stage(&mut self, rows: &[Reg], lanes: Mask) {
        self.block.staging.reserve(rows.len());
        for (to, &from) in (0..).zip(rows) {
            self.block.staging.copy_from(to, &self.warp.registers, from, lanes);
        }
    }

    /// Copies staging rows, from `start` on, to registers.
    #[inline(always)]
    pub fn unstage(&mut self, start: usize, rows: &[Reg], lanes: Mask) {
        for (from, &to) in (start as Reg..).zip(rows) {
            self.warp.registers.copy_from(to, &self.block.staging, from, lanes);
        }
    }

    pub fn call(&mut self, src: &[Reg], lanes: Mask) -> Result<()> {
        self.check_budget(lanes)?;
        self.grid.charge(src.len() as u64);
        self.stage(&src[2..], lanes);
        let (program, low, high) = (self.program, self.warp.registers[src[0]], self.warp.registers[src[1]]);
        let results = program.code[self.pc as usize].operands.dst.len();
        let params = |function: &Function| &program.code[function.entry as usize].operands.dst;
        let targets = high
            .groups(lanes)
            .flat_map(|(high, lanes)| low.groups(lanes).map(move |(low, lanes)| (join(low, high), lanes)));
        for (target, lanes) in targets {
            let callee =
                address::function_at(target).and_then(|index| program.functions.get_key_value(&index));
            let fits =
                |(_, it): &(_, &Function)| (params(it).len() + 1, it.result_rows) == (src.len(), results);
            let Some((&index, function)) = callee.filter(fits) else {
                let message = format!("{target:#x} is no function with these parameters and results");
                return Err(self.fault(FaultKind::InvalidTarget, first(lanes), message));
            };
            let depths = self.push_frames(index, function, lanes)?;
            self.warp.registers[params(function)[0]].blend(&depths, lanes);
            self.warp.registers.define(params(function)[0], lanes);
            self.unstage(0, &params(function)[1..], lanes);
            self.warp.paths.jump(lanes, function.entry + 1);
        }
        Ok(())
    }

    /// Gives each lane's depth of recursion.
    fn push_frames(&mut self, index: usize, function: &Function, lanes: Mask) -> Result<Row> {
        if self.warp.registers.any_undefined() {
            self.take_room(function.rows.len() * UNDEFINED_ROW_BYTES, lanes, STACKS)?;
        }
        self.take_room(2 * LANES * size_of::<Frame>(), lanes, STACKS)?;
        let (calls, size) = (&mut self.warp.calls, function.rows.len() as Reg);
        calls.frames.resize(LANES, Vec::new());
        let mut depths = Row::ZERO;
        for lane in each(lanes) {
            let frames = &mut calls.frames[lane];
            depths[lane] = frames.iter().rfind(|it| it.function == index).map_or(0, |it| it.depth + 1);
            frames.push(Frame { call: self.pc, function: index, depth: depths[lane] });
            let mut bytes = u64::from(calls.tops[lane] + size) * 4;
            if depths[lane] > calls.deepest {
                let locals = self.program.slots.bytes(Space::Local);
                (calls.deepest, bytes) = (depths[lane], bytes.max(locals * u64::from(depths[lane] + 1)));
                // The budget also bounds how much of the host's memory stacks can take.
                self.grid.charge((4 * u64::from(size) + locals) * 8);
            }
            if frames.len() > limits::CALL_DEPTH || bytes > limits::LOCAL_BYTES {
                let message = format!(
                    "the stack is over the limit of {} calls or {} bytes",
                    limits::CALL_DEPTH,
                    limits::LOCAL_BYTES
                );
                return Err(self.fault(FaultKind::Limit, lane, message));
            }
        }
        for (top, lanes) in calls.tops.groups(lanes & !depths.lanes_equal(0)) {
            let rows = (top + size) as usize;
            let grown = if rows > calls.saved.rows.capacity() { 2 * rows * size_of::<Row>() } else { 0 };
            if self.grid.room.take(grown).and_then(|()| calls.saved.try_reserve(rows)).is_none() {
                return Err(self.no_room(lanes, STACKS));
            }
            for (to, from) in (top..).zip(function.rows.clone()) {
                calls.saved.copy_from(to, &self.warp.registers, from, lanes);
            }
            calls.tops.blend(&Row::splat(top + size), lanes);
        }
        Ok(depths)
    }

    pub fn give_back(&mut self, results: &[Reg], lanes: Mask) {
        self.stage(results, lanes);
        let calls = &mut self.warp.calls;
        let (mut sites, mut recursive, mut rows) = (Row::ZERO, 0, 0..0);
        for lane in each(lanes) {
            let frame = calls.frames[lane].pop().expect("only a call leads into a function");
            sites[lane] = frame.call;
            if frame.depth > 0 {
                (recursive, rows) =
                    (recursive | 1 << lane, self.program.functions[&frame.function].rows.clone());
            }
        }
        for (top, lanes) in calls.tops.groups(recursive) {
            let bottom = top - rows.len() as Reg;
            for (from, to) in (bottom..).zip(rows.clone()) {
                self.warp.registers.copy_from(to, &calls.saved, from, lanes);
            }
            calls.tops.blend(&Row::splat(bottom), lanes);
        }
        for (site, lanes) in sites.groups(lanes) {
            self.unstage(0, &self.program.code[site as usize].operands.dst, lanes);
            self.warp.paths.jump(lanes, site + 1);
        }
    }
}
