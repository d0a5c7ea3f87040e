//! What all the blocks of a launch share.

use super::block::Common;
use super::log::AccessLog;
use super::mapping::Mappings;
use super::schedule::{BlockOrder, Rng};
use super::warp::{Turn, Warp};
use crate::check::race::DeviceRaces;
use crate::ir::{Pc, Program};
use crate::room::Room;
use crate::{AddressSpace, Checks, Fault, FaultKind, Launch, Memory, Placement, Policy, Stats, Window};
use rustc_hash::{FxHashMap, FxHashSet};

/// Long enough that a kernel which waits a second for the clock is soon done.
const NANOSECONDS_PER_INSTRUCTION: u64 = 256;

/// A [`Launch`] that owns its parts.
#[derive(Default)]
pub struct Config {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub cooperative: bool,
    pub unfinished: Vec<Window>,
    pub params: Vec<u8>,
    pub checks: Checks,
    pub instruction_budget: u64,
    pub resident_blocks: usize,
    pub splits_active_masks: bool,
    pub policy: Option<Policy>,
    pub goes_on: bool,
    pub logs_accesses: bool,
}

/// What happened in one round of the resident blocks.
#[derive(Clone, Copy, Default)]
pub struct Round {
    /// A warp has waited for memory to change.
    pub has_spun: bool,
    /// One has done something that might end such a wait.
    pub has_progressed: bool,
    pub has_changed_global: bool,
    /// Any memory has changed, or the clock was read.
    pub has_changed_state: bool,
}

#[derive(Default)]
pub struct Grid {
    pub launch: Config,
    pub mappings: Mappings,
    pub log: AccessLog,
    /// The parameters and the cooperative workspace as memory, once a thread has addressed them.
    pub params: Option<Box<Memory>>,
    pub workspace: Option<Box<Memory>>,
    pub checks_races: bool,
    pub races: DeviceRaces,
    pub room: Room,
    pub order: BlockOrder,
    pub rng: Rng,
    pub stats: Stats,
    /// Warp instructions so far, and how many there may be before a block must finish.
    pub executed: u64,
    pub deadline: u64,
    /// The clock, but for the time that instructions have taken.
    pub clock: u64,
    pub round: Round,
    /// Whether the resident blocks only wait, while others have no room to start.
    pub is_starved: bool,
    /// The findings that did not stop the launch, each with its two instructions.
    pub tolerated: FxHashSet<(FaultKind, Pc, Pc)>,
    pub printed_bytes: usize,
    /// Whether the second instruction lies past the first for good.
    passes: FxHashMap<(Pc, Pc), bool>,
}

impl Grid {
    /// Makes ready for a launch, keeping what storage it can.
    pub fn start(&mut self, program: &Program, placement: &Placement, launch: &Launch<'_>) {
        let config = &mut self.launch;
        (config.grid, config.block, config.checks) = (launch.grid, launch.block, launch.checks);
        (config.dynamic_shared_bytes, config.cooperative) = (launch.dynamic_shared_bytes, launch.cooperative);
        (config.instruction_budget, config.policy) = (launch.instruction_budget, launch.policy.cloned());
        config.resident_blocks = launch.resident_blocks.max(1);
        config.splits_active_masks = launch.splits_active_masks;
        (config.goes_on, config.logs_accesses) = (launch.goes_on, launch.logs_accesses);
        launch.unfinished.clone_into(&mut config.unfinished);
        launch.params.clone_into(&mut config.params);

        let (threads, blocks) = (super::volume(launch.block), super::volume(launch.grid));
        self.mappings.start(placement, launch.windows);
        self.checks_races = launch.checks.races && (threads > 1 || blocks > 1 || program.races_with_itself);
        self.races.start(program.sites.len(), blocks);
        self.order = BlockOrder::new(blocks, config.resident_blocks, launch.seed);
        (self.rng, self.clock) = (Rng::new(launch.seed), launch.clock);
        (self.executed, self.deadline) = (0, launch.instruction_budget);
        (self.is_starved, self.printed_bytes, self.room) = Default::default();
    }

    /// Lets go of what the launch made or was given.
    pub fn finish(&mut self) -> Stats {
        (self.params, self.workspace, self.launch.policy) = (None, None, None);
        self.mappings.finish();
        self.log.clear();
        self.races.finish();
        self.tolerated.clear();
        self.passes.clear();
        Stats { clock: self.now(), ..std::mem::take(&mut self.stats) }
    }

    /// Counts something slow as more instructions, so that an endless loop of it ends in time.
    #[inline(always)]
    pub fn charge(&mut self, instructions: u64) {
        self.deadline = self.deadline.saturating_sub(instructions);
    }

    pub fn now(&self) -> u64 {
        self.clock.wrapping_add(self.executed.wrapping_mul(NANOSECONDS_PER_INSTRUCTION))
    }

    pub fn take_warnings(&mut self) -> Vec<Fault> {
        std::mem::take(&mut self.stats.warnings)
    }

    /// Whether a thread that ran `later` has gone by `meeting`, in the kernel's own body, for good.
    ///
    /// A GPU stops waiting for a thread that exits, so returning early is sound. Skipping a
    /// meeting and carrying on with what follows it is not.
    pub fn has_passed(&mut self, program: &Program, meeting: Pc, later: Pc) -> bool {
        let decide = || {
            meeting >= program.entry && program.reaches(meeting, later) && !program.reaches(later, meeting)
        };
        *self.passes.entry((meeting, later)).or_insert_with(decide)
    }
}

/// A launch during one of its steps.
pub struct Context<'a> {
    pub program: &'a Program,
    pub space: &'a mut dyn AddressSpace,
    pub grid: &'a mut Grid,
}

impl Context<'_> {
    pub fn turn<'t>(&'t mut self, block: &'t mut Common, warp: &'t mut Warp, pc: Pc) -> Turn<'t> {
        Turn { program: self.program, space: self.space, grid: self.grid, block, warp, pc }
    }
}
