//! Bugs that GPU programs really have, each with what the simulator says and with its fix.
//!
//! `cargo run --example bug_gallery [NAME]` prints the reports. It needs no GPU.

mod host;
mod kernels;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use greenroom::sim::{Explorer, Finding};
use greenroom::{Client, Error, Result};

use crate::kernels::LEN;

const SEEDS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Buggy,
    Fixed,
}

struct Exhibit {
    name: &'static str,
    /// The finding's code, or else a word of the error.
    symptom: &'static str,
    fix: &'static str,
    /// What the fixed version gives.
    result: Vec<i32>,
    /// With none, the exhibit is the kernel of its name.
    on_host: Option<HostCode>,
}

type HostCode = fn(&Client, Version) -> Result<Vec<i32>>;

fn exhibits() -> Vec<Exhibit> {
    let host = |name, code: HostCode, symptom, fix, result| Exhibit {
        name,
        symptom,
        fix,
        result,
        on_host: Some(code),
    };
    let kernel = |name, symptom, fix, word: fn(i32) -> i32| Exhibit {
        name,
        symptom,
        fix,
        result: (0..LEN).map(word).collect(),
        on_host: None,
    };
    vec![
        host("arrival_order", host::arrival_order, "schedule-dependent", "join in order", vec![1, 2, 3]),
        host("check_then_use", host::check_then_use, "donated", "start the download first", vec![7]),
        host("wait_before_promise", host::wait_before_promise, "deadlock", "resolve, then wait", vec![7]),
        host("silent_error_path", host::silent_error_path, "deadlock", "pass the error on", vec![]),
        host("reference_cycle", host::reference_cycle, "leak", "point back with a `Weak`", vec![7]),
        host("early_free", host::early_free, "free-while-in-use", "free it in `on_delete`", vec![7]),
        kernel("reverse", "race", "add `__syncthreads()`", |i| LEN - 1 - i),
        kernel("twice", "out-of-bounds", "return from `n` on", |i| 2 * i),
        kernel("count_parities", "race", "use `atomicAdd`", |i| if i < 2 { LEN / 2 } else { 0 }),
        kernel("running_maximum", "uninitialised", "write the output before reading it", |i| i),
        kernel("add_neighbour", "warp-mask", "read only from lanes in the mask", |i| {
            // A shuffle stays within its warp, so lane 31 reads lane 0.
            i + if i == 31 { 0 } else { (i + 1).min(LEN - 1) }
        }),
    ]
}

impl Exhibit {
    fn run(&self, client: &Client, version: Version) -> Result<Vec<i32>> {
        self.on_host.map_or_else(|| kernels::run(self.name, client, version), |code| code(client, version))
    }

    /// Gives the report on the bug, once it has the right symptom and the fix has passed.
    fn show(&self) -> Result<Error> {
        let mut explorer = Explorer::default();
        // Every thread here is scheduled, so a deadlock need not wait for others.
        explorer.patience = Duration::ZERO;
        let report = explorer.run(SEEDS, |client| self.run(client, Version::Buggy)).err();
        let report = report.ok_or_else(|| Error::invalid("the bug was not found"))?;
        let finding = report.find_cause::<Finding>();
        if !finding
            .map_or_else(|| report.message().contains(self.symptom), |it| it.kind.code() == self.symptom)
        {
            return Err(report.context(format_args!("the symptom is not {:?}", self.symptom)));
        }
        let check = |result| assert_eq!(result, self.result);
        explorer.run(SEEDS, |client| self.run(client, Version::Fixed).map(check)).map(|()| report)
    }
}

fn main() -> ExitCode {
    let (wanted, mut exhibits) = (std::env::args_os().nth(1), exhibits());
    let names = Vec::from_iter(exhibits.iter().map(|exhibit| exhibit.name)).join(", ");
    exhibits.retain(|exhibit| wanted.as_ref().is_none_or(|wanted| wanted == exhibit.name));
    if exhibits.is_empty() {
        eprintln!("error: there is no such exhibit; the names are {names}");
        return ExitCode::from(2);
    }
    for exhibit @ Exhibit { name, fix, .. } in &exhibits {
        match exhibit.show() {
            Ok(report) => {
                let page = format!("== {name}\n{report:#}\nfix: {fix}; {SEEDS} seeds then pass\n");
                // Not `println!`, which panics when the reader of a pipe has gone.
                _ = writeln!(std::io::stdout(), "{page}");
            }
            Err(error) => {
                eprintln!("error: {name}: {error:#}");
                return ExitCode::FAILURE;
            }
        }
    }
    ExitCode::SUCCESS
}

#[test]
fn each_bug_is_found_and_each_fix_passes() {
    for exhibit in exhibits() {
        if let Err(error) = exhibit.show() {
            panic!("{}: {error:#}", exhibit.name);
        }
    }
}
