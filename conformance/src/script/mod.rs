//! Random scripts of public calls, checked against a sequential reference on any backend.
//!
//! Every refusal, value and poison must be the reference's, no event may resolve before the
//! promises that it depends on, and every other must resolve. Under faults a call may also fail,
//! but never give a wrong value. Afterwards all memory must have come back.

mod contest;
mod gate;
mod player;
mod reference;
mod step;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom::backend::faults::{Call, Fault, Faults, When};
use greenroom::sim::{self, Explorer};
use greenroom::{Buffer, Client, ClientOptions, Device, Executable, Program, Queue, Result};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
pub use step::{Function, Move, Pick, Place, Step};

use self::contest::Contest;
use crate::Instance;
use crate::kernels::{Steps, vector};

/// The words in each buffer.
const LEN: usize = 3;

/// The limits and faults that scripts run under. Small limits make "full" a few steps away.
#[derive(Clone, Debug)]
pub struct Conditions {
    options: ClientOptions,
    faults: Vec<Fault>,
    seed: u64,
}

impl Conditions {
    /// The conditions that these bits stand for. Zero is the default client with no faults.
    pub fn decode(bits: u32) -> Self {
        let field = |at: u32| (bits >> at & 3) as usize;
        let mut options = ClientOptions::default();
        options.max_in_flight = [32, 1, 2, 5][field(0)];
        options.graph_budget = [256, 1, 2, 256][field(2)];
        options.cache_bytes = [1 << 30, 0, 1024, 4096][field(4)];
        options.staging_bytes = [160 << 20, 6 << 20, 6 << 20, 10 << 20][field(6)];
        options.memory_limit = (field(8) == 3).then_some(256 * (4 + 8 * field(10)));
        options.retry_out_of_memory = field(12) != 3;
        let kinds = [
            Fault::DeviceAllocation,
            Fault::PinnedAllocation,
            Fault::Launch,
            Fault::Transfer,
            Fault::GraphBuild,
            Fault::GraphBuildOutOfMemory,
            Fault::GraphUpdate,
            Fault::GraphNeedsRebuild,
        ];
        let enabled = (16..).zip(kinds).filter(|(bit, _)| field(14) == 3 && bits >> bit & 1 == 1);
        Self { options, faults: enabled.map(|(_, fault)| fault).collect(), seed: bits.into() }
    }
}

/// What the scripts of one run share.
struct Stage {
    client: Client,
    devices: Vec<Device>,
    queues: [Queue; 2],
    /// In the order of [`Function`].
    executables: [Executable; 3],
    ones: Buffer,
    contest: Mutex<Option<Arc<Contest>>>,
    overlaps: AtomicU64,
    may_fail: bool,
}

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
        let client = Client::new(faults.wrap(instance.backend), self.conditions.options.clone())?;
        let summary = self.perform(&client, &faults)?;
        client.shutdown()?;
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
        explorer.client = self.conditions.options.clone();
        explorer
    }

    fn perform(&self, client: &Client, faults: &Faults) -> Result<Summary> {
        let Conditions { options, faults: kinds, .. } = &self.conditions;
        let mut stage = Stage::new(client, !kinds.is_empty() || options.memory_limit.is_some())?;
        kinds.iter().for_each(|&fault| faults.inject(fault, When::Rate(0.1)));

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
        let counted = [Call::AllocateDevice, Call::Transfer, Call::Signal, Call::Wait, Call::Poll];
        let calls = counted.map(|call| faults.count(call));
        Ok(Summary { overlaps: *stage.overlaps.get_mut(), calls, end: sim::now() })
    }
}

impl Stage {
    fn new(client: &Client, may_fail: bool) -> Result<Self> {
        let load = |function| {
            let mut p = Program::builder(&format!("{function:?}"));
            let (a, b) = (p.input(vector(LEN)), p.input(vector(LEN)));
            let result = if function == Function::Mix { a } else { p.temporary(vector(LEN)) };
            p.output(result);
            match function {
                Function::Add => p.add_vectors(result, a, b)?,
                Function::Mix => p.mix(result, b)?,
                Function::ThroughTemporary => {
                    let doubled = p.temporary(vector(LEN));
                    p.add_vectors(doubled, a, a)?;
                    p.add_vectors(result, doubled, b)?;
                }
            }
            client.load(p.build()?)
        };
        let devices = client.devices();
        let ones = devices[0].upload(&[1; LEN], [LEN])?;
        ones.ready().wait()?;
        Ok(Self {
            client: client.clone(),
            queues: [devices[0].create_queue("first", 0)?, devices[0].create_queue("second", 1)?],
            executables: [load(Function::Add)?, load(Function::Mix)?, load(Function::ThroughTemporary)?],
            devices,
            ones,
            contest: Mutex::default(),
            overlaps: AtomicU64::new(0),
            may_fail,
        })
    }
}
