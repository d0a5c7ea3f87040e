//! Random scripts of public calls, checked against a sequential reference on any backend.
//!
//! Every refusal, value and poison must be the reference's, no event may resolve before the
//! promises that it depends on, and every other must resolve. Under faults a call may also fail,
//! but never give a wrong value. Then the faults stop: all work must end, and all memory come back.

mod conditions;
mod contest;
mod gate;
mod marks;
mod player;
mod programs;
mod reference;
mod stage;
mod step;

use std::time::Duration;

use crate::harness::OtherAllocator;
pub use conditions::Conditions;
use greenroom::faults::{BackendCall, Faults};
use greenroom::sim::{self, Explorer};
use greenroom::{Client, Result};
pub use marks::Marks;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
pub use step::{Form, Function, Move, Pick, Place, Sink, Source, Step};

use self::stage::Stage;
use crate::Instance;

/// The words in each buffer.
const LEN: usize = 3;

/// Figures that differ between almost any two schedules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The calls on the shared buffer that began while another thread was in one.
    pub overlaps: u64,
    /// The allocations, transfers, signals, waits and polls that the backend was asked for.
    pub calls: [u64; 5],
    /// The host's time at the end.
    pub end: Duration,
}

/// Scripts that share one client, each on a thread of its own if there are several.
#[derive(Clone, Debug)]
pub struct Play {
    /// What they run under.
    pub conditions: Conditions,
    /// Each thread's calls.
    pub scripts: Vec<Vec<Step>>,
}

impl Play {
    /// `threads` scripts of `len` steps, under conditions that the seed draws too.
    pub fn drawn(seed: u64, threads: usize, len: usize) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let conditions = Conditions::decode(random.next_u32());
        // Threads meet in a narrow window only if they are at the shared buffer most of the time.
        let is_heated = threads > 1 && random.next_u32().is_multiple_of(4);
        let mut script = || {
            let mut bytes = vec![0; len * Step::BYTES];
            random.fill_bytes(&mut bytes);
            for kind in bytes.iter_mut().step_by(Step::BYTES).filter(|_| is_heated) {
                *kind = if random.next_u32().is_multiple_of(4) { *kind } else { Step::FIRST_RACE };
            }
            Step::decode_all(&bytes)
        };
        Self { conditions, scripts: (0..threads).map(|_| script()).collect() }
    }

    /// Plays on any backend, with the operating system's threads. It panics where the client and
    /// the reference disagree.
    pub fn on(&self, instance: Instance) -> Result<Summary> {
        let faults = Faults::new(self.conditions.seed);
        faults.keep_quiet();
        let (mut options, backend) = (self.conditions.options.clone(), instance.backend.clone());
        if self.conditions.has_own_allocators {
            OtherAllocator::install(&mut options, move || backend.clone());
        }
        let client = Client::new(faults.wrap(instance.backend), options)?;
        let summary = self.perform(&client, &faults)?;
        client
            .shutdown()
            .or_else(|error| if self.conditions.excuse(&error) { Ok(()) } else { Err(error) })?;
        (instance.verdict)().map(|()| summary)
    }

    /// Plays on the simulator, with the seed scheduling every thread.
    pub fn scheduled(&self, seed: u64) -> Result<Summary> {
        let mut summary = Summary::default();
        let test = |client: &Client| self.perform(client, &sim::faults()).map(|given| summary = given);
        self.explorer(seed).run(1, test).map(|()| summary)
    }

    /// Plays on the simulator, with a fuzzer's bytes scheduling every thread.
    pub fn scheduled_by(&self, bytes: &[u8]) -> Result<Summary> {
        self.explorer(self.conditions.seed).run_bytes(bytes, |client| self.perform(client, &sim::faults()))
    }

    fn explorer(&self, seed: u64) -> Explorer {
        let mut explorer = Explorer::default();
        (explorer.simulator.seed, explorer.simulator.devices) = (seed, 2);
        explorer.simulator.peer_access = self.conditions.peer_access;
        explorer.client = self.conditions.options.clone();
        if self.conditions.has_own_allocators {
            OtherAllocator::install(&mut explorer.client, || std::sync::Arc::new(sim::simulator()));
        }
        explorer
    }

    fn perform(&self, client: &Client, faults: &Faults) -> Result<Summary> {
        let mut stage = Stage::new(client, &self.conditions, faults)?;
        self.conditions.impose_on(faults);

        let play_one = |script: &[Step]| {
            let mut player = player::Player::new(&stage);
            script.iter().for_each(|&step| player.play(step));
            player.finish();
        };
        match &self.scripts[..] {
            [only] => play_one(only),
            all => sim::scope(|scope| all.iter().for_each(|script| _ = scope.spawn(|| play_one(script)))),
        }
        faults.clear();
        let counted = [
            BackendCall::AllocateDevice,
            BackendCall::Transfer,
            BackendCall::Signal,
            BackendCall::Wait,
            BackendCall::Poll,
        ];
        let calls = counted.map(|call| faults.count(call));
        let summary = Summary { overlaps: *stage.overlaps.get_mut(), calls, end: sim::now() };
        stage.check_recovery().map(|()| summary)
    }
}
