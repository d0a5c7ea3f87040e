//! The quick forms of the example's checks, on the simulator.

use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use greenroom::backend::Backend;
use greenroom::faults::{Fault, Faults, When};
use greenroom::sim::{Finding, FindingKind, Pace, SimOptions, Simulator, explore};
use greenroom::{Client, ClientOptions, Result, trace};

use crate::corpus::Corpus;
use crate::trainer::Trainer;
use crate::{checks, text};

fn story() -> Corpus {
    Corpus::new(&text::read_or_story(None).unwrap())
}

fn client_of(
    options: SimOptions,
    wrap: impl FnOnce(Arc<dyn Backend>) -> Result<Arc<dyn Backend>>,
) -> Result<Client> {
    Client::new(wrap(Arc::new(Simulator::new(options)?))?, ClientOptions::default())
}

#[test]
fn the_loss_falls_well_below_the_unigram_entropy() {
    explore(1, |client| {
        assert!(checks::loss(client, &story(), 2).is_err());
        checks::loss(client, &story(), 80).map(drop)
    });
}

#[test]
fn gradients_match_finite_differences() {
    explore(1, |client| checks::gradients(client, &story()).map(drop));
}

#[test]
fn one_graph_runs_in_flat_memory() {
    explore(2, |client| checks::steady(client, &Corpus::new("abracadabra"), 50).map(drop));
}

#[test]
fn every_schedule_gives_the_same_losses() -> Result<()> {
    let corpus = Corpus::new("abracadabra");
    let expected = checks::losses(&client_of(SimOptions::default(), Ok)?, &corpus, 3)?;
    explore(12, |client| checks::losses(client, &corpus, 3).map(|losses| assert_eq!(losses, expected)));
    explore(1, |client| checks::agreement(client, &corpus, 3).map(drop));
    Ok(())
}

#[test]
fn one_seed_gives_one_trace_in_any_process() -> Result<()> {
    const PATH: &str = "TRAIN_TEST_TRACE";
    if let Some(path) = env::var_os(PATH) {
        let client = client_of(SimOptions::from_env()?, |backend| trace::record(backend, path))?;
        checks::losses(&client, &Corpus::new("abracadabra"), 4)?;
        return client.shutdown();
    }
    let [first, again, other] = ["3", "3", "4"].map(|seed| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.arg("one_seed_gives_one_trace").env(PATH, file.path()).env("GREENROOM_SEED", seed);
        assert!(child.output().unwrap().status.success());
        fs::read_to_string(file.path()).unwrap()
    });
    assert_eq!(first.matches("\"train step\"").count(), 4);
    assert_eq!(first, again);
    assert_ne!(first, other);
    Ok(())
}

#[test]
fn a_dropped_wait_is_reported_as_a_race() -> Result<()> {
    for seed in 0..8 {
        let (faults, mut options) = (Faults::default(), SimOptions::seeded(seed));
        // Work that the host has seen end needs no wait, so there would be none to drop.
        options.pace = Some(Pace::Lazy);
        faults.inject(Fault::DroppedWait, When::Always);
        let client = client_of(options, |backend| Ok(faults.wrap(backend)))?;
        let error = checks::losses(&client, &story(), 3).unwrap_err();
        assert_eq!(
            error.find_cause::<Finding>().map(|finding| finding.kind),
            Some(FindingKind::Race),
            "{error:?}"
        );
    }
    Ok(())
}

#[test]
fn the_smallest_texts_train_and_sample() {
    explore(1, |client| {
        for (text, expected) in [("é", "éééééé"), ("ab", "ababab")] {
            let corpus = Corpus::new(text);
            let mut trainer = Trainer::new(client, &corpus)?;
            let weights = trainer.train(12, |_, _| Ok(()))?;
            assert_eq!(trainer.sample(&weights, 6)?, expected);
        }
        Ok(())
    });
}

#[test]
fn sharing_classes_does_not_flatter_the_loss() -> Result<()> {
    let corpus = Corpus::new(&String::from_iter(('\u{4e00}'..).take(1024)));
    assert!((corpus.unigram_entropy() - 1024f64.ln()).abs() < 1e-9);
    let untrained = checks::losses(&client_of(SimOptions::default(), Ok)?, &corpus, 1)?[0];
    assert!((untrained - corpus.unigram_entropy()).abs() < 0.1, "{untrained}");
    Ok(())
}

#[test]
fn variants_of_a_file_give_one_text() {
    let utf16 =
        |order: fn(u16) -> [u8; 2]| "\u{feff}café\r\nau lait".encode_utf16().flat_map(order).collect();
    let variants: [Vec<u8>; 5] = [
        "\u{feff}café\r\nau lait".into(),
        "café\rau lait".into(),
        b"caf\xe9\nau lait".into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    assert_eq!(variants.map(|bytes| text::decode(&bytes)), ["café\nau lait"; 5]);
    assert_eq!(text::decode(b"a na\xefve man paid \xa35"), "a naïve man paid £5");
    assert_eq!(text::decode(b"caf\xc3\xa9, cut short at \xc3"), "café, cut short at Ã");
}

#[test]
fn unusable_files_are_named_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("blank"), "").unwrap();
    fs::write(path("mark"), "\u{feff}").unwrap();
    fs::File::create(path("huge")).unwrap().set_len((1 << 30) + 1).unwrap();
    for (name, cause) in [("blank", "empty"), ("mark", "empty"), ("huge", "1 GiB"), ("missing", "os error 2")]
    {
        let error = text::read(&path(name)).unwrap_err();
        assert!(error.message().contains(name) && error.message().contains(cause), "{error}");
    }
}
