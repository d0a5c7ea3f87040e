//! Every case on the simulator, under many seeds, or under the one in `GREENROOM_SEED`.

use std::process::{Command, ExitCode};
use std::sync::Arc;

use greenroom::Platform;
use greenroom_conformance::{Case, Outcome, Target, cases};
use libtest_mimic::{Arguments, Failed, Trial};

const SEEDS: u64 = 24;

fn main() -> ExitCode {
    let trials = cases().into_iter().map(|case| Trial::test(case.name(), move || run(&case))).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn run(case: &Case) -> Result<(), Failed> {
    let (first, count) = match std::env::var("GREENROOM_SEED") {
        Ok(seed) => (seed.parse()?, 1),
        Err(_) => (0, SEEDS),
    };
    if case.is_isolated() {
        let output = Command::new(env!("CARGO_BIN_EXE_greenroom-conformance"))
            .args([
                "suite",
                "--backend=sim",
                &format!("--seed={first}"),
                &format!("--seeds={count}"),
                case.name(),
            ])
            .output()?;
        let report = String::from_utf8_lossy(&output.stdout);
        return if report.trim_end().ends_with("1 passed, 0 failed") { Ok(()) } else { Err(report.into()) };
    }
    match case.run(&Arc::new(Target::of(Platform::Sim)), (0..count).map(|index| first + index)) {
        Outcome::Passed => Ok(()),
        // A case that needs real hardware runs in the GPU bundle.
        Outcome::Skipped(missing) => {
            eprintln!("{} is skipped: the simulator has no {missing}", case.name());
            Ok(())
        }
        Outcome::Failed(reason) => Err(reason.into()),
        other => Err(format!("{other:?}").into()),
    }
}
