//! Telling how a run failed, and how to see it again.

use greenroom_model::Error;

use super::run::Trial;
use crate::Finding;
use crate::threads::{Decision, Occasion, Plan, Record, Schedule};

const MOST_LISTED: usize = 20;
/// A longer schedule is no use on a command line, and the seed alone fails too.
const MOST_IN_COMMAND: usize = 200;

/// A failure whose decisions are in `record`.
pub(super) fn shrunk(error: Error, seed: u64, record: &Record) -> Error {
    let departures: Vec<_> = record.decisions.iter().filter(|decision| decision.is_departure()).collect();
    let mut text = match departures.len() {
        0 => format!("seed {seed} fails, with no thread preempted"),
        _ => format!("seed {seed} fails when each thread runs until it blocks, except that:"),
    };
    for (number, decision) in (1..).zip(departures.iter().take(MOST_LISTED)) {
        text += &format!("\n  {number}. {}", describe(decision, &record.names));
    }
    if departures.len() > MOST_LISTED {
        text += &format!("\n  and {} more", departures.len() - MOST_LISTED);
    }
    let schedule = (departures.len() <= MOST_IN_COMMAND).then(|| Schedule::of(departures));
    error.context(format_args!("{text}\nreplay: {}\nfailure", command(seed, schedule.as_ref())))
}

/// A failure that may not happen again.
pub(super) fn unsteady(error: Error, trial: &Trial, why: &str) -> Error {
    let schedule = match &trial.plan {
        Plan::Written(schedule) => Some(schedule),
        Plan::Drawn { .. } => None,
    };
    let (seed, command) = (trial.seed, command(trial.seed, schedule));
    error.context(format_args!("seed {seed} failed, and may not replay: {why}\nreplay: {command}\nfailure"))
}

/// The error with its causes, less what the finding would repeat.
pub(super) fn for_a_panic(error: &Error) -> String {
    let Some(finding) = error.find_cause::<Finding>() else { return format!("{error:#}") };
    let summary = format!("\nfailure: {}: {}", finding.kind.code(), finding.message);
    let head = error.message().strip_suffix(&summary).unwrap_or(error.message());
    format!("{head}\n{}", Finding { seed: None, ..finding.clone() })
}

fn describe(decision: &Decision, names: &[String]) -> String {
    let (who, chosen) = (&names[decision.moment.0], decision.chosen);
    let place =
        |word| decision.at.map(|at| format!(" {word} {}:{}", at.file(), at.line())).unwrap_or_default();
    match decision.occasion {
        Occasion::Preemption if chosen == decision.moment.0 => format!("{who} goes on{}", place("at")),
        Occasion::Preemption => format!("{} preempts {who}{}", names[chosen], place("at or after")),
        Occasion::Vacancy => format!("{} goes next when {who} stops{}", names[chosen], place("at or after")),
        Occasion::Number => format!("{who} chooses {chosen}{}", place("at")),
    }
}

/// The test harness names each thread after its test.
fn command(seed: u64, schedule: Option<&Schedule>) -> String {
    let schedule = schedule.map(|schedule| format!(" GREENROOM_SCHEDULE={schedule}")).unwrap_or_default();
    let program = match std::thread::current().name().filter(|&name| name != "main") {
        Some(test) => format!("cargo test {test}"),
        None => Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned())).join(" "),
    };
    format!("GREENROOM_SEED={seed}{schedule} {program}")
}
