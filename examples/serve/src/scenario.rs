//! What the tests and the fuzzer do to an engine, on a tiny model.

use std::sync::LazyLock;

use greenroom::faults::{Fault, When};
use greenroom::sim::{self, choose};
use greenroom::{Client, Error, Result};
use greenroom_gpt2::{Checkpoint, Config, Decoding, Model};

use crate::{Engine, Limits, Stats};

const CONFIG: Config = Config { layers: 1, heads: 1, vocabulary: 30, positions: 8, ..Config::TINY };
/// Three requests fill the slots and overfill the cache, and the longest prompt takes two steps.
const LIMITS: Limits = Limits { sequences: 2, rows: 3, page_length: 2, pages: Some(5) };
const PROMPTS: [&[u32]; 3] = [&[7], &[21, 4], &[3, 29, 11, 16]];
const MOST_TOKENS: usize = 5;

static CHECKPOINT: LazyLock<Checkpoint> =
    LazyLock::new(|| Checkpoint::random(CONFIG, 1).expect("the sizes are valid"));

/// What the other example's kernels give for each prompt alone.
static EXPECTED: LazyLock<[Vec<u32>; 3]> = LazyLock::new(|| {
    let generate = |prompt| -> anyhow::Result<_> {
        let client =
            Client::new(std::sync::Arc::new(sim::Simulator::new(Default::default())?), Default::default())?;
        let decoding = Decoding { max_tokens: MOST_TOKENS, ..Decoding::default() };
        Model::load(&client, &CHECKPOINT)?.generate(prompt, decoding)?.collect()
    };
    // On a thread that is not scheduled, so that the first run has the same switch points as the others.
    let all = std::thread::spawn(move || PROMPTS.map(generate)).join().expect("the reference does not panic");
    all.map(|tokens| tokens.expect("the reference runs"))
});

/// Three clients ask at once, and any may leave early. Up to two calls of the device fail, and it may be lost.
///
/// Each client must get the tokens that its prompt gives alone, and every page must come back.
pub fn traffic(client: &Client) -> Result<()> {
    let expected = &*EXPECTED;
    let engine = Engine::start(client, &CHECKPOINT, LIMITS).map_err(Error::other)?;
    let is_lost = inject_faults();
    sim::scope(|scope| {
        for (prompt, expected) in PROMPTS.into_iter().zip(expected) {
            let (engine, asked) = (&engine, MOST_TOKENS - choose(MOST_TOKENS));
            let leaves_after = if choose(3) == 1 { choose(asked) } else { usize::MAX };
            scope.spawn(move || {
                let mut tokens = engine.submit(prompt.to_vec(), asked).expect("the prompt is valid");
                let got: Result<Vec<_>> =
                    std::iter::from_fn(|| tokens.blocking_next()).take(leaves_after).collect();
                match got {
                    Ok(got) => {
                        assert_eq!(got, expected[..asked.min(leaves_after)], "the tokens after {prompt:?}")
                    }
                    Err(error) => assert!(is_lost, "a request failed on a device that works: {error:#}"),
                }
            });
        }
    });
    let Stats { waiting, running, pages, free_pages, .. } = engine.stats();
    assert_eq!((waiting, running, free_pages), (0, 0, pages));
    Ok(())
}

/// Says whether the device may be lost.
fn inject_faults() -> bool {
    use Fault::{
        CaptureInterrupted, DeviceAllocation, GraphBuild, GraphUpdate, Launch, LostDevice, Transfer,
    };

    let kinds = [Launch, Transfer, DeviceAllocation, GraphBuild, GraphUpdate, CaptureInterrupted, LostDevice];
    let chosen = Vec::from_iter((0..choose(3)).map(|_| kinds[choose(kinds.len())]));
    chosen.iter().for_each(|&fault| sim::faults().inject(fault, When::Nth(1 + choose(12) as u64)));
    chosen.contains(&LostDevice)
}
