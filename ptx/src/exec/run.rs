//! A launch as a value: started, stepped and finished.

use super::block::{Block, Common};
use super::grid::{Context, Grid, Round};
use super::log::Accesses;
use super::warp::Warp;
use super::{Result, report, validate, volume};
use crate::lanes::{LANES, Mask, Row};
use crate::syntax::Space;
use crate::{AddressSpace, Fault, FaultKind, Kernel, Launch, Placement, Stats, limits};
use std::fmt;
use std::hash::Hasher;

/// Blocks whose storage is kept from one launch to the next.
const KEPT_BLOCKS: usize = 2;
/// After this many rounds of nothing but waiting, a step ends.
const IDLE_ROUNDS: u64 = 2;

/// A launch that is under way. It borrows nothing, so other work can run between its steps.
pub struct Run {
    kernel: Kernel,
    state: Box<State>,
}

/// Storage that one launch hands to the next. No result depends on what it holds.
#[derive(Default)]
pub struct Scratch(Box<State>);

/// Why a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// There is more to do.
    Yielded,
    /// The step changed no global memory, and every resident block spins. A spin with a bound may still
    /// end by itself.
    Waiting,
    /// Every thread has exited.
    Done,
}

#[derive(Default)]
struct State {
    grid: Grid,
    blocks: Vec<Block>,
    progress: Progress,
}

/// Blocks run one at a time, and more side by side only while they wait for each other.
#[derive(Default)]
struct Progress {
    /// The first `resident` blocks are under way, and the first `prepared` suit this launch.
    resident: usize,
    prepared: usize,
    /// How many more than one should be resident.
    companions: usize,
    started: u64,
    /// Rounds in a row in which every block that can be resident only waited.
    idle_rounds: u64,
    /// A digest of the resident blocks after the last round, if it was taken.
    digest: Option<u64>,
}

impl Run {
    /// Checks a launch, and makes it ready to run. `placement` must come from the kernel's module.
    pub fn start(
        kernel: &Kernel,
        placement: &Placement,
        launch: &Launch<'_>,
        scratch: Scratch,
    ) -> Result<Self> {
        let Scratch(mut state) = scratch;
        validate::launch(kernel, placement.ast(), launch)
            .map_err(|message| report::bare(&kernel.0, FaultKind::InvalidLaunch, message))?;
        if volume(launch.grid) > limits::GRID_BLOCKS {
            let message = format!(
                "the grid {:?} is over the simulator's limit of {} blocks",
                launch.grid,
                limits::GRID_BLOCKS
            );
            return Err(report::bare(&kernel.0, FaultKind::Limit, message));
        }
        state.grid.start(&kernel.0, placement, launch);
        state.progress = Progress::default();
        Ok(Self { kernel: kernel.clone(), state })
    }

    /// Runs for about `budget` warp instructions. A step ends only between the turns of blocks.
    ///
    /// After a fault, memory holds what had been stored by then, and the launch can only be finished.
    pub fn step(&mut self, space: &mut dyn AddressSpace, budget: u64) -> Result<Step> {
        self.advance(space, Some(budget))
    }

    /// Runs until every thread has exited, given that nothing else will change memory.
    pub fn run_to_end(&mut self, space: &mut dyn AddressSpace) -> Result<()> {
        self.advance(space, None).map(drop)
    }

    fn advance(&mut self, space: &mut dyn AddressSpace, budget: Option<u64>) -> Result<Step> {
        let (program, State { grid, blocks, progress }) = (&*self.kernel.0, &mut *self.state);
        grid.mappings.resolve(space).map_err(|why| report::bare(program, FaultKind::InvalidLaunch, why))?;
        let outcome = progress.advance(&mut Context { program, space, grid }, blocks, budget);
        grid.mappings.report(space);
        outcome.map_err(|fault| Box::new(Fault { output: std::mem::take(&mut grid.stats.output), ..*fault }))
    }

    /// The findings since the last call that did not stop the launch. Each pair of instructions gives one.
    pub fn take_warnings(&mut self) -> Vec<Fault> {
        self.state.grid.take_warnings()
    }

    /// Which instructions have reached which global memory so far, if the launch logs that.
    pub fn accesses(&self) -> Accesses {
        self.state.grid.log.snapshot(&self.kernel)
    }

    /// What the kernel has printed since the last call.
    pub fn take_output(&mut self) -> String {
        std::mem::take(&mut self.state.grid.stats.output)
    }

    /// Ends the launch, done or not.
    pub fn finish(mut self) -> (Stats, Scratch) {
        self.state.blocks.truncate(KEPT_BLOCKS);
        (self.state.grid.finish(), Scratch(self.state))
    }
}

impl Progress {
    fn advance(
        &mut self,
        cx: &mut Context<'_>,
        blocks: &mut Vec<Block>,
        budget: Option<u64>,
    ) -> Result<Step> {
        let (pause, mut has_changed_global) = (budget.map(|it| cx.grid.executed.saturating_add(it)), false);
        loop {
            self.admit(cx, blocks)?;
            self.run_round(cx, blocks)?;
            if self.resident == 0 && self.started == cx.grid.order.count {
                return Ok(Step::Done);
            }
            self.review_round(cx);
            has_changed_global |= cx.grid.round.has_changed_global;
            match pause {
                None if cx.grid.is_starved => self.end_if_nothing_moves(cx, blocks),
                None => {}
                Some(_) if self.idle_rounds >= IDLE_ROUNDS && !has_changed_global => {
                    return Ok(Step::Waiting);
                }
                Some(pause) if self.idle_rounds >= IDLE_ROUNDS || cx.grid.executed >= pause => {
                    return Ok(Step::Yielded);
                }
                Some(_) => {}
            }
        }
    }

    fn admit(&mut self, cx: &mut Context<'_>, blocks: &mut Vec<Block>) -> Result<()> {
        while self.resident <= self.companions && self.started < cx.grid.order.count {
            if self.resident == self.prepared {
                if self.prepared == blocks.len() {
                    blocks.push(Block::default());
                }
                let room = cx.grid.room.take(bytes_of_block(cx));
                room.and_then(|()| blocks[self.prepared].prepare(cx.program, cx.grid)).ok_or_else(|| {
                    report::no_room(cx.program, "the registers and shared memory of a block")
                })?;
                self.prepared += 1;
            }
            self.started += 1;
            blocks[self.resident].start(cx.program, cx.grid, self.started);
            self.resident += 1;
        }
        Ok(())
    }

    fn run_round(&mut self, cx: &mut Context<'_>, blocks: &mut [Block]) -> Result<()> {
        cx.grid.round = Round::default();
        cx.grid.rng.shuffle(&mut blocks[..self.resident]);
        for index in (0..self.resident).rev() {
            if blocks[index].run(cx)? {
                self.resident -= 1;
                blocks.swap(index, self.resident);
                cx.grid.deadline = cx.grid.executed.saturating_add(cx.grid.launch.instruction_budget);
            }
        }
        Ok(())
    }

    /// Decides how many blocks the next round has.
    fn review_round(&mut self, cx: &mut Context<'_>) {
        let (round, budget) = (cx.grid.round, cx.grid.launch.instruction_budget);
        // A spin loop may itself keep changing memory, so progress counts only for a while.
        let is_overdue = cx.grid.deadline.saturating_sub(cx.grid.executed) < budget - budget / 16;
        if !round.has_spun || round.has_progressed && !is_overdue {
            (self.companions, self.idle_rounds, cx.grid.is_starved) = (0, 0, false);
            return;
        }
        let (room, has_unstarted) = (cx.grid.launch.resident_blocks, self.started < cx.grid.order.count);
        let most = room.min(blocks_that_fit_the_host(cx));
        self.companions = (2 * self.resident).min(most).saturating_sub(1);
        cx.grid.is_starved = has_unstarted && self.resident >= room;
        let is_idle =
            !round.has_progressed && !round.has_changed_global && (!has_unstarted || self.resident >= most);
        self.idle_rounds = if is_idle { self.idle_rounds + 1 } else { 0 };
    }

    /// Spends the budget at once if a round has left every block as it was, since so will all the rest.
    fn end_if_nothing_moves(&mut self, cx: &mut Context<'_>, blocks: &[Block]) {
        let before = self.digest.take();
        if self.idle_rounds.is_power_of_two() || before.is_some() {
            let digests = blocks[..self.resident].iter().map(|block| {
                let mut hasher = rustc_hash::FxHasher::default();
                block.digest(cx.program, cx.grid, &mut hasher);
                hasher.finish()
            });
            let digest = digests.fold(0, u64::wrapping_add);
            if before == Some(digest) && !cx.grid.round.has_changed_state {
                cx.grid.deadline = 0;
            }
            self.digest = self.idle_rounds.is_power_of_two().then_some(digest);
        }
    }
}

/// What a block takes of the host's memory as soon as it starts.
fn bytes_of_block(Context { program, grid, .. }: &Context<'_>) -> usize {
    let warp = size_of::<Warp>() + program.rows * size_of::<Row>() + program.sites.len() * size_of::<Mask>();
    let shared = program.arena.bytes(grid.launch.dynamic_shared_bytes) as usize;
    size_of::<Common>() + (volume(grid.launch.block) as usize).div_ceil(LANES) * warp + shared + shared / 8
}

fn blocks_that_fit_the_host(cx: &Context<'_>) -> usize {
    let threads = volume(cx.grid.launch.block).next_multiple_of(LANES as u64);
    let block = bytes_of_block(cx) as u64 + threads * cx.program.slots.bytes(Space::Local);
    limits::RESIDENT_BLOCKS.min((limits::RESIDENT_BYTES / block) as usize)
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.kernel.name()).finish()
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}
