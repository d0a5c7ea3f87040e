//! Matrix descriptors, which say how an operand of `wgmma` lies in shared memory.

use crate::check::race::TransferKind;
use crate::exec::Result;
use crate::exec::bulk::LINE;
use crate::exec::tile::{CHUNK, swizzled};
use crate::exec::transfer::Job;
use crate::exec::warp::Turn;
use crate::ir::{Access, Op};
use crate::lanes::join;
use crate::{FaultKind, Level, address};
use smallvec::SmallVec;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    /// The pattern's width in bytes or 0, and the line at which it starts.
    swizzle: u32,
    phase: u32,
    /// Whether a chunk holds one element of eight lines, and not a part of one line.
    is_transposed: bool,
}

/// Some lines of an operand, each of so many words.
pub struct Operand {
    pub descriptor: Descriptor,
    pub lines: Range<usize>,
    pub words: usize,
}

impl Descriptor {
    pub fn new(bits: u64, is_transposed: bool) -> Self {
        let bytes = |shift: u32| ((bits >> shift) as u32 & 0x3fff) << 4;
        let (swizzle, phase) = ([0, 128, 64, 32][(bits >> 62) as usize], (bits >> 49) as u32 & 7);
        Self { start: bytes(0), leading: bytes(16), stride: bytes(32), swizzle, phase, is_transposed }
    }

    /// The address of chunk number `nth` of a line, or if transposed, of element `nth` of the eight from `line` on.
    #[inline(always)]
    fn chunk(self, line: u32, nth: u32) -> u32 {
        let (width, chunk) = (self.swizzle.max(CHUNK as u32), CHUNK as u32);
        let (shift, across) = ((width / chunk).trailing_zeros(), width / chunk - 1);
        let offset = match (self.is_transposed, self.swizzle) {
            (false, _) => {
                line / 8 * self.stride
                    + line % 8 * width
                    + (nth & across) * chunk
                    + (nth >> shift) * self.leading
            }
            (true, 0) => line / 8 * self.stride + nth % 8 * width + nth / 8 * self.leading,
            (true, _) => {
                ((line / 8) & across) * chunk
                    + ((line / 8) >> shift) * self.leading
                    + nth % 8 * width
                    + nth / 8 * self.stride
            }
        };
        swizzled(self.start + offset, self.swizzle, self.phase)
    }
}

impl Turn<'_> {
    /// Fills `words` with an operand, line after line. Gives the lines with an uninitialised byte, and its address.
    pub(super) fn read_operand(
        &mut self,
        access: &Access,
        time: u64,
        operand: &Operand,
        words: &mut [u32],
    ) -> Result<Vec<(usize, u64)>> {
        let (descriptor, first) = (operand.descriptor, operand.lines.start);
        // Each row of chunks covers so many lines.
        let (lines, per_row) =
            if descriptor.is_transposed { (8, 2 * operand.words) } else { (1, operand.words / 4) };
        let mut chunks = SmallVec::<[u32; 1024]>::new();
        for line in operand.lines.clone().step_by(lines) {
            chunks.extend((0..per_row as u32).map(|nth| descriptor.chunk(line as u32, nth)));
        }
        let (least, greatest) =
            chunks.iter().fold((u32::MAX, 0), |(least, greatest), &it| (it.min(least), it.max(greatest)));
        let (window, span) = (join(self.block.window, address::WINDOW), (greatest - least) as usize + CHUNK);
        let start = self.shared_span(0, window + u64::from(least), span, None)? - least as usize;
        self.check_operand(access, time, descriptor, &chunks, (window, start))?;

        let memory = self.cluster.memory.as_ref().expect("a span lies in memory");
        let bytes_of = |chunk: u32| start + chunk as usize..start + chunk as usize + CHUNK;
        if descriptor.is_transposed {
            let halves: &mut [u16] = bytemuck::cast_slice_mut(words);
            for (nth, &chunk) in chunks.iter().enumerate() {
                let (eight, place): ([u16; 8], _) =
                    (bytemuck::pod_read_unaligned(&memory.bytes()[bytes_of(chunk)]), nth % per_row);
                (0..8).for_each(|line| halves[(nth - place) * 8 + line * per_row + place] = eight[line]);
            }
        } else {
            for (to, &chunk) in bytemuck::cast_slice_mut::<_, [u8; CHUNK]>(words).iter_mut().zip(&chunks) {
                to.copy_from_slice(&memory.bytes()[bytes_of(chunk)]);
            }
        }
        let mut undefined = Vec::new();
        if self.grid.launch.checks.uninitialised
            && memory.first_uninitialised(bytes_of(least).start..bytes_of(greatest).end).is_some()
        {
            for (nth, &chunk) in chunks.iter().enumerate() {
                for byte in memory.uninitialised(bytes_of(chunk)).flatten().map(|byte| byte - start) {
                    let line =
                        nth / per_row * lines + if descriptor.is_transposed { byte % CHUNK / 2 } else { 0 };
                    if undefined.iter().rev().take(lines).all(|&(known, _)| known != line) {
                        undefined.push((line, window + byte as u64));
                    }
                }
            }
        }
        debug_assert!(undefined.iter().all(|it| first + it.0 < operand.lines.end));
        Ok(undefined)
    }

    /// Checks for races, and that what a tensor copy wrote is read in the swizzle that it was written in.
    fn check_operand(
        &mut self,
        access: &Access,
        time: u64,
        descriptor: Descriptor,
        chunks: &[u32],
        (window, start): (u64, usize),
    ) -> Result<()> {
        let (program, swizzles, mut mismatch) =
            (self.program, std::mem::take(&mut self.cluster.swizzles), None);
        let on_write = |address: u64, site: usize| {
            let written = swizzles.get((start + (address - window) as usize) / LINE).map(|&it| u32::from(it));
            if let Some(written) = written.filter(|&it| it != descriptor.swizzle)
                && matches!(program.op_at(site), Op::Bulk(_, bulk) if bulk.tensor.is_some_and(|it| it.rank > 1))
            {
                mismatch = mismatch.or(Some((address, written, program.sites[site])));
            }
        };
        let job = Job { access, lane: 0, agent: self.warp.thread(0), time };
        let runs = chunks.iter().map(|&chunk| (window + u64::from(chunk), CHUNK));
        let verdict = self.check_transfer(job, (true, TransferKind::Read), runs, on_write);
        self.cluster.swizzles = swizzles;
        let Some((address, written, copy)) = verdict.map(|()| mismatch)? else { return Ok(()) };
        self.tolerate(FaultKind::Swizzle, copy, |turn| {
            let [ours, theirs] = [descriptor.swizzle, written]
                .map(|it| if it == 0 { "no swizzle".to_owned() } else { format!("a swizzle of {it} bytes") });
            let message = format!(
                "this descriptor has {ours}, and the tensor map that its tile was copied with has {theirs}"
            );
            let mut fault = turn.fault_at(FaultKind::Swizzle, 0, address, message);
            fault.other = Some(turn.site(turn.warp.thread(0), copy));
            // The array itself may have been swizzled beforehand.
            fault.level = if written == 0 { Level::Warn } else { Level::Deny };
            fault
        })
    }
}
