//! Runs a [`Program`]: a grid of blocks, a block of warps, and a warp of 32 lanes.

mod access;
mod async_copy;
mod barrier;
mod block;
mod call;
mod collective;
mod early;
mod format;
mod group;
mod padding;
mod paths;
mod printf;
mod regions;
mod report;
mod schedule;
mod undefined;
mod validate;
mod warp;

use crate::check::race::DeviceRaces;
use crate::module::Variables;
use crate::program::{Pc, Program};
use crate::{Fault, Instance, Kernel, Launch, Memory, Stats, Window, limits};
use block::Block;
use regions::Mapping;
use rustc_hash::FxHashMap;
use schedule::{BlockOrder, Rng};

type Result<T> = std::result::Result<T, Box<Fault>>;

/// Blocks whose storage is kept from one launch to the next.
const KEPT_BLOCKS: usize = 2;
/// Long enough that a kernel which waits a second for the clock is soon done.
const NANOSECONDS_PER_INSTRUCTION: u64 = 256;

/// Storage that launches reuse. No result depends on what it holds.
#[derive(Default)]
pub struct Scratch {
    blocks: Vec<Block>,
    races: DeviceRaces,
    mappings: Vec<Mapping>,
}

/// What all the blocks of a launch share.
struct Grid<'a, 'm> {
    program: &'a Program,
    launch: &'a Launch<'a>,
    memories: &'a mut [(u64, &'m mut Memory)],
    windows: &'a [Mapping],
    variables: &'a mut Variables,
    /// The parameters and the cooperative workspace as memory, once a thread has addressed them.
    params: Option<Box<Memory>>,
    workspace: Option<Box<Memory>>,
    races: Option<&'a mut DeviceRaces>,
    order: BlockOrder,
    rng: Rng,
    stats: Stats,
    /// Warp instructions so far, and how many there may be before a block must finish.
    executed: u64,
    deadline: u64,
    /// The clock, but for the time that instructions have taken.
    clock: u64,
    /// Whether, in this round of the resident blocks, a warp has waited for memory to change, and
    /// whether one has done something that might end such a wait.
    has_spun: bool,
    has_progressed: bool,
    /// Whether the second instruction lies past the first for good.
    passes: FxHashMap<(Pc, Pc), bool>,
}

/// Runs `kernel` to its end, or to its first fault.
///
/// `instance` must come from the kernel's module. `memories` holds each allocation with its base
/// address, which is a multiple of 256 from `0x7000_0000_0000` on. The kernel may touch only
/// `windows` and the module's variables. After a fault, memory holds what had been stored by then.
pub fn launch(
    kernel: &Kernel,
    instance: &mut Instance,
    launch: &Launch<'_>,
    memories: &mut [(u64, &mut Memory)],
    windows: &[Window],
) -> std::result::Result<Stats, Box<Fault>> {
    let program = &*kernel.0;
    let Instance { variables, clock, scratch: Scratch { blocks, races, mappings } } = instance;
    let refuse = |message| report::bare(program, crate::FaultKind::InvalidLaunch, message);
    validate::launch(kernel, &variables.ast, launch).map_err(refuse)?;
    regions::map(memories, windows, mappings).map_err(refuse)?;

    let (threads, order) = (volume(launch.block), BlockOrder::new(volume(launch.grid), launch.seed));
    let checks_races = launch.checks.races && (threads > 1 || order.count > 1);
    races.start(program.sites.len(), order.count);
    let mut grid = Grid {
        program,
        launch,
        memories,
        windows: mappings,
        variables,
        params: None,
        workspace: None,
        races: checks_races.then_some(races),
        order,
        rng: Rng::new(launch.seed),
        stats: Stats::default(),
        executed: 0,
        deadline: launch.instruction_budget,
        clock: *clock,
        has_spun: false,
        has_progressed: false,
        passes: FxHashMap::default(),
    };
    let outcome = grid.run(blocks);
    *clock = grid.now();
    let stats = grid.stats;
    blocks.truncate(KEPT_BLOCKS);
    races.finish();
    match outcome {
        Ok(()) => Ok(stats),
        Err(fault) => Err(Box::new(Fault { output: stats.output, ..*fault })),
    }
}

fn volume(sizes: [u32; 3]) -> u64 {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size.into()))
}

/// The coordinates of item number `index`, with x running fastest.
fn coordinates(index: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [index % x, index / x % y, index / (x * y)].map(|it| it as u32)
}

impl Grid<'_, '_> {
    /// Counts something slow as more instructions, so that an endless loop of it ends in time.
    #[inline(always)]
    fn charge(&mut self, instructions: u64) {
        self.deadline = self.deadline.saturating_sub(instructions);
    }

    fn now(&self) -> u64 {
        self.clock.wrapping_add(self.executed.wrapping_mul(NANOSECONDS_PER_INSTRUCTION))
    }

    /// Runs blocks one at a time, and more side by side only while they wait for each other.
    ///
    /// The first `resident` of `blocks` are under way, and the first `prepared` suit this launch.
    fn run(&mut self, blocks: &mut Vec<Block>) -> Result<()> {
        let budget = self.launch.instruction_budget;
        let (mut resident, mut prepared, mut wanted, mut started) = (0, 0, 1, 0);
        while resident > 0 || started < self.order.count {
            while resident < wanted && started < self.order.count {
                if resident == prepared {
                    if prepared == blocks.len() {
                        blocks.push(Block::default());
                    }
                    blocks[prepared].prepare(self);
                    prepared += 1;
                }
                started += 1;
                blocks[resident].start(self, started);
                resident += 1;
            }

            (self.has_spun, self.has_progressed) = (false, false);
            self.rng.shuffle(&mut blocks[..resident]);
            for index in (0..resident).rev() {
                if blocks[index].run(self)? {
                    resident -= 1;
                    blocks.swap(index, resident);
                    self.deadline = self.executed.saturating_add(budget);
                }
            }

            // A spin loop may itself keep changing memory, so progress counts only for a while.
            let is_overdue = self.deadline.saturating_sub(self.executed) < budget - budget / 16;
            let is_stuck = self.has_spun && (!self.has_progressed || is_overdue);
            wanted = if is_stuck { (2 * resident).min(self.most_resident()) } else { 0 }.max(1);
        }
        Ok(())
    }

    fn most_resident(&self) -> usize {
        use crate::syntax::Space::{Local, Shared};
        let slots = &self.program.slots;
        let thread = 4 * self.program.rows as u64 + slots.bytes(Local);
        let shared = slots.bytes(Shared) + u64::from(self.launch.dynamic_shared_bytes);
        let block = volume(self.launch.block).next_multiple_of(32) * thread + shared;
        limits::RESIDENT_BLOCKS.min((limits::RESIDENT_BYTES / block.max(1)) as usize)
    }
}
