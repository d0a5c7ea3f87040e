//! Telling how a run failed, and how to see it again.

use std::error::Error as _;

use greenroom_model::Error;

use super::environment::Trace;
use super::run::{Purpose, Trial};
use super::search::Failure;
use crate::Finding;
use crate::threads::{Decision, Occasion, Plan, Schedule};

const MOST_LISTED: usize = 20;
/// A longer schedule is no use on a command line, and the seed alone fails too.
const MOST_IN_COMMAND: usize = 200;

/// How a report says to see its failure again.
#[derive(Clone, Copy)]
pub(super) enum Replay {
    Command,
    /// A fuzzer's program is no use for that, so it is a line for a test.
    Code,
}

impl Replay {
    pub fn after(purpose: Purpose) -> Self {
        if purpose == Purpose::Fuzz { Self::Code } else { Self::Command }
    }
}

/// A failure whose departures have been recorded.
pub(super) fn shrunk(failure: Failure, seed: u64, way: Replay) -> Error {
    let record = &failure.record;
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
    conclude(failure, &text, seed, schedule.as_ref(), way)
}

/// A failure that may not happen again.
pub(super) fn unsteady(failure: Failure, trial: &Trial, why: &str, way: Replay) -> Error {
    let text = format!("seed {} failed, and may not replay: {why}", trial.seed);
    conclude(failure, &text, trial.seed, schedule_of(trial), way)
}

/// A failure that takes too long to run again.
pub(super) fn unshrunk(failure: Failure, trial: &Trial, way: Replay) -> Error {
    let text = format!("seed {} fails, in a run that is too long to shrink", trial.seed);
    conclude(failure, &text, trial.seed, schedule_of(trial), way)
}

fn schedule_of(trial: &Trial) -> Option<&Schedule> {
    match &trial.plan {
        Plan::Written(schedule) => Some(schedule),
        Plan::Drawn { .. } | Plan::Fuzzed { .. } => None,
    }
}

/// Writes the failure's trace, and puts the report in front of its error.
fn conclude(failure: Failure, text: &str, seed: u64, schedule: Option<&Schedule>, way: Replay) -> Error {
    let trace = failure.trace.as_ref().map(Trace::keep_failure).unwrap_or_default();
    let replay = match (way, schedule) {
        (Replay::Command, _) => command(seed, schedule),
        (Replay::Code, Some(schedule)) => format!("sim::replay({seed}, \"{schedule}\", test)"),
        (Replay::Code, None) => "sim::fuzz(bytes, test), with the same bytes".into(),
    };
    failure.error.context(format_args!("{text}\nreplay: {replay}{trace}\nfailure"))
}

/// The error with its causes, less what the finding would repeat.
pub(super) fn for_a_panic(error: &Error) -> String {
    let Some(finding) = error.find_cause::<Finding>() else { return format!("{error:#}") };
    let summary = finding.summary();
    let message = error.message();
    let mut text = message.strip_suffix(&format!("\nfailure: {summary}")).unwrap_or(message).to_owned();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    for cause in causes.take_while(|cause| !cause.is::<Finding>()) {
        let said = cause.downcast_ref::<Error>().map_or_else(|| cause.to_string(), |it| it.message().into());
        let said = said.strip_suffix(&summary).map_or(&*said, |context| context.trim_end_matches(": "));
        if !text.contains(said) {
            text += &format!("\ncaused by: {said}");
        }
    }
    format!("{text}\n{}", Finding { seed: None, ..finding.clone() })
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
pub(super) fn test_name() -> Option<String> {
    std::thread::current().name().filter(|&name| name != "main").map(Into::into)
}

fn command(seed: u64, schedule: Option<&Schedule>) -> String {
    let schedule = schedule.map(|schedule| format!(" GREENROOM_SCHEDULE={schedule}")).unwrap_or_default();
    let program = match test_name() {
        Some(test) => format!("cargo test {test}"),
        None => Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned())).join(" "),
    };
    format!("GREENROOM_SEED={seed}{schedule} {program}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Explorer;

    #[test]
    fn a_panic_keeps_the_causes_between_an_error_and_its_finding() {
        let leak =
            Explorer::default().run(1, |client| client.device(0)?.upload(&[1], [1]).map(std::mem::forget));
        let finding = leak.unwrap_err().find_cause::<Finding>().unwrap().clone();
        let shown = Finding { seed: None, ..finding.clone() };
        let plain = Error::invalid("no checkpoint").caused_by(Error::from(finding.clone()));
        assert_eq!(for_a_panic(&plain), format!("no checkpoint\n{shown}"));
        let layered = Error::invalid("no checkpoint").caused_by(Error::from(finding).context("layer 3"));
        assert_eq!(for_a_panic(&layered), format!("no checkpoint\ncaused by: layer 3\n{shown}"));
    }
}
