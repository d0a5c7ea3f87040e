//! Random scripts of public calls, checked against a sequential reference on any backend.
//!
//! Every refusal, value and poison must be the reference's, no event may resolve before the
//! promises that it depends on, and every other must resolve. Under faults a call may also fail,
//! but never give a wrong value. Afterwards all memory must have come back.

mod player;
mod reference;
mod step;

use greenroom::backend::faults::{Fault, Faults, When};
use greenroom::{Client, ClientOptions, Device, Executable, Program, Queue, Result};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
pub use step::{Function, Pick, Place, Step};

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
    may_fail: bool,
}

/// Plays scripts on one client, each on a thread of its own if there are several. It panics where
/// the client and the reference disagree.
pub fn play(instance: Instance, conditions: &Conditions, scripts: &[Vec<Step>]) -> Result<()> {
    let faults = Faults::new(conditions.seed);
    let client = Client::new(faults.wrap(instance.backend), conditions.options.clone())?;
    let stage =
        Stage::new(&client, !conditions.faults.is_empty() || conditions.options.memory_limit.is_some())?;
    conditions.faults.iter().for_each(|&fault| faults.inject(fault, When::Rate(0.1)));

    let play_one = |script: &[Step]| {
        let mut player = player::Player::new(&stage);
        script.iter().for_each(|&step| player.play(step));
        player.finish();
    };
    match scripts {
        [only] => play_one(only),
        _ => {
            std::thread::scope(|scope| scripts.iter().for_each(|script| _ = scope.spawn(|| play_one(script))))
        }
    }
    faults.clear();
    drop(stage);
    client.shutdown()?;
    (instance.verdict)()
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
        Ok(Self {
            client: client.clone(),
            queues: [devices[0].create_queue("first", 0)?, devices[0].create_queue("second", 1)?],
            executables: [load(Function::Add)?, load(Function::Mix)?, load(Function::ThroughTemporary)?],
            devices,
            may_fail,
        })
    }
}

/// The script of `len` steps that a seed stands for.
fn from_seed(seed: u64, len: usize) -> Vec<Step> {
    let mut bytes = vec![0; len * Step::BYTES];
    random(seed).fill_bytes(&mut bytes);
    Step::decode_all(&bytes)
}

/// Plays `threads` scripts of `len` steps under conditions that the seed draws too.
pub fn swarm(instance: Instance, seed: u64, threads: usize, len: usize) -> Result<()> {
    let mut random = random(seed);
    let conditions = Conditions::decode(random.next_u32());
    let scripts: Vec<_> = (0..threads).map(|_| from_seed(random.next_u64(), len)).collect();
    play(instance, &conditions, &scripts)
}

fn random(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}
