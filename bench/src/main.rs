//! Benchmarks of greenroom, each beside its baseline in the same run.

mod driver;
mod measure;
mod peer;
mod report;
mod rows;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::report::Report;
use crate::rows::{Gpu, ROWS, Row, Runner};

/// Measures greenroom beside the plain CUDA driver and its peers. Build it with --release.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Runs only the rows whose names contain this. Commas separate choices, and `NAME$` must end the name
    filter: Option<String>,
    /// Prints a JSON list instead of a table
    #[arg(long)]
    json: bool,
    /// Also writes the JSON to this file
    #[arg(long, value_name = "FILE")]
    save: Option<std::path::PathBuf>,
    /// Exits with 1 if a row misses the figure that it must reach, or has no baseline to show it
    #[arg(long)]
    check: bool,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Whether every row ran, gave right results and, if that is asked for, reached its figure.
fn run(arguments: &Arguments) -> Result<bool> {
    let filter = arguments.filter.as_deref().unwrap_or_default();
    let is_chosen = |row: &&Row| filter.split(',').any(|choice| format!("{}$", row.name).contains(choice));
    let mut rows: Vec<_> = ROWS.iter().filter(is_chosen).collect();
    let names: Vec<_> = ROWS.iter().map(|row| row.name).collect();
    ensure!(!rows.is_empty(), "no row's name contains {filter:?}; the rows are {}", names.join(", "));
    if cfg!(debug_assertions) {
        eprintln!("warning: this build is not optimised, so its times mean little");
    }
    let on_cpu = |row: &&Row| !matches!(row.runner, Runner::Gpu(_));
    let is_mixed = rows.iter().any(on_cpu) && !rows.iter().all(on_cpu);
    if is_mixed && !arguments.check && !greenroom_cuda::is_driver_installed() {
        eprintln!("there is no CUDA driver, so only the rows for the CPU are run");
        rows.retain(on_cpu);
    }
    let gpu = (!rows.iter().all(on_cpu)).then(Gpu::open).transpose()?;
    gpu.iter().for_each(|gpu| eprintln!("{gpu}"));

    let (mut reports, mut all_well) = (Vec::new(), true);
    for row in rows {
        let measured = match row.runner {
            Runner::Cpu(run) => run(),
            Runner::Cores(cores, run) if cores <= std::thread::available_parallelism()?.get() => run(cores),
            Runner::Cores(cores, _) => {
                eprintln!("{} is left out, since it needs {cores} cores", row.name);
                all_well &= !arguments.check;
                continue;
            }
            Runner::Gpu(run) => gpu.as_ref().context("there is no GPU").and_then(run),
        };
        match measured.map(|measurement| Report { row, measurement }) {
            Ok(report) => {
                all_well &= !arguments.check || report.reached() == Some(true);
                reports.push(report.to_json());
                if !arguments.json {
                    println!("{report}");
                }
            }
            Err(error) => {
                eprintln!("{} failed: {error:#}", row.name);
                all_well = false;
            }
        }
    }
    let json = format!("{:#}\n", serde_json::Value::Array(reports));
    if arguments.json {
        print!("{json}");
    }
    if let Some(path) = &arguments.save {
        std::fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(all_well)
}
