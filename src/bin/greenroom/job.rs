//! Runs a program under each seed, compares the results and saves them.

use std::path::{Path, PathBuf};

use greenroom::backend::DeviceDescription;
use greenroom::io::npy::{self, HostArray};
use greenroom::sim::{Finding, FindingKind, Level};
use greenroom::{
    Arg, Buffer, Client, Config, Error, ErrorKind, Platform, Program, Result, Scalar, Shape, io, trace,
};

use crate::compile::check_keeps_sources;
use crate::progress::Progress;
use crate::{Failure, say};

pub enum Input {
    Array {
        data: HostArray,
        shape: Shape,
        path: PathBuf,
    },
    /// A number for a parameter that is an array of no dimensions.
    ArrayOfOne(Scalar),
    Scalar(Scalar),
}

pub struct Job {
    program: Program,
    /// The files that the program came from.
    sources: Vec<PathBuf>,
    inputs: Vec<Input>,
    /// Where each output goes.
    outputs: Vec<PathBuf>,
}

/// The device that a job would run on.
pub fn describe_device(config: &Config) -> Result<DeviceDescription> {
    let mut config = config.clone();
    // Nothing runs, so there is nothing to trace, and no cause to warn of the simulator.
    (config.platform, config.trace) = (Some(config.chosen_platform()), None);
    Ok(config.build()?.device(0)?.description().clone())
}

impl Job {
    pub fn new(program: Program, sources: Vec<PathBuf>, inputs: Vec<Input>, outputs: Vec<PathBuf>) -> Self {
        Self { program, sources, inputs, outputs }
    }

    /// Refuses to write what cannot be written, or what would destroy a file that the job needs.
    fn check_files(&self, reports: &[&Path]) -> Result<()> {
        let written = || self.outputs.iter().map(PathBuf::as_path).chain(reports.iter().copied());
        written().try_for_each(|path| check_keeps_sources(path, &self.sources))?;
        // An output may update an input, but a report may not. A trace is written in place, so also through a hard link.
        for &report in reports {
            let inputs = self.inputs.iter().filter_map(|input| match input {
                Input::Array { path, .. } => Some(path),
                Input::ArrayOfOne(_) | Input::Scalar(_) => None,
            });
            io::check_keeps(report, "the input", &Vec::from_iter(inputs))?;
            io::check_keeps(report, "the output", &self.outputs)
                .map_err(|error| error.context("two outputs name one file"))?;
        }
        npy::check_writable(written())
    }

    pub fn run(&self, config: Config, options: &crate::Options) -> Result<(), Failure> {
        self.check_files(&Vec::from_iter(
            config.trace.iter().chain(&options.lines.coverage).map(PathBuf::as_path),
        ))?;
        let counts = config.simulator.line_counts.clone().unwrap_or_default();
        let outcome = self.run_seeds(config, options.seeds.get());
        outcome.and(options.lines.report(&counts).map_err(Failure::from))
    }

    fn run_seeds(&self, mut config: Config, seeds: u64) -> Result<(), Failure> {
        let first_seed = config.simulator.seed;
        let simulated = config.chosen_platform() == Platform::Sim;
        let progress = Progress::start(seeds);
        let mut first: Option<Vec<HostArray>> = None;
        let (mut all_agree, mut split_mask) = (true, None);
        for run in 0..seeds {
            let seed = first_seed.wrapping_add(run);
            config.simulator.seed = seed;
            // Only the last run's trace is wanted.
            config.trace.iter().try_for_each(trace::clear)?;
            let (client, simulator) = config.build_with_simulator()?;
            let results = self.run_once(client).map_err(|error| failure(error, simulated.then_some(seed)))?;
            split_mask = split_mask.or_else(|| simulator?.split_active_mask());
            let runs = match simulated {
                true => format!("seeds {first_seed} and {seed}"),
                false => format!("runs 1 and {}", run + 1),
            };
            if let Some(mut finding) = first.as_ref().and_then(|first| self.compare(first, &results, &runs)) {
                split_mask.iter().for_each(|site| finding.blame_split_mask(site.clone()));
                if config.simulator.levels.of(&finding) != Level::Allow {
                    return Err(Error::from(finding).into());
                }
                all_agree = false;
            }
            first.get_or_insert(results);
            progress.count_run();
        }
        drop(progress);

        npy::write_all(first.iter().flatten().zip(self.outputs.iter().map(PathBuf::as_path)))?;
        if seeds > 1 && all_agree {
            say(&format!("all {seeds} runs gave the same results"));
        }
        Ok(())
    }

    /// The finding, if results differ between two runs, which `runs` names.
    fn compare(&self, first: &[HostArray], later: &[HostArray], runs: &str) -> Option<Finding> {
        let message = "the result depends on the order in which threads run";
        let mut finding = Finding::custom(FindingKind::ScheduleDependent, message);
        finding.notes.extend(self.outputs.iter().zip(first.iter().zip(later)).filter_map(
            |(path, (first, later))| {
                let ((count, index), path) = (difference(first, later)?, path.display());
                Some(format!("{path} differs between {runs}, in {count} of its elements, from index {index}"))
            },
        ));
        let advice = "Atomics are the usual cause: a floating-point atomicAdd rounds differently in each order.\n\
                      Nothing was saved. To save the result of one order, leave out --seeds";
        finding.help = Some(advice.into());
        Some(finding).filter(|finding| !finding.notes.is_empty())
    }

    fn run_once(&self, client: Client) -> Result<Vec<HostArray>> {
        let results = self.execute(&client);
        // Shutting down finishes the trace, which is most wanted after a failure.
        let ended = client.shutdown();
        results.and_then(|results| ended.map(|()| results))
    }

    fn execute(&self, client: &Client) -> Result<Vec<HostArray>> {
        let executable = client.load(self.program.clone())?;
        let memory = client.device(0)?.memory();
        let upload = |data: &HostArray, shape, path: &Path| {
            let buffer = data.upload(&memory, shape).map_err(|error| error.context(path.display()))?;
            Ok(buffer.named(&path.to_string_lossy()))
        };
        let buffers = self.inputs.iter().filter_map(|input| match input {
            Input::Array { data, shape, path } => Some(upload(data, shape, path)),
            Input::ArrayOfOne(value) => {
                let (element_type, bits) = (value.element_type(), value.bits().to_le_bytes());
                let upload = memory.upload_as(&Shape::scalar(element_type)).untyped().truncating();
                Some(upload.copy(&bits[..element_type.host_bytes()]))
            }
            Input::Scalar(_) => None,
        });
        let buffers = buffers.collect::<Result<Vec<Buffer>>>()?;
        let mut donations = buffers.iter().map(Buffer::donate);
        let args = self.inputs.iter().filter_map(|input| match input {
            Input::Array { .. } | Input::ArrayOfOne(_) => donations.next(),
            Input::Scalar(value) => Some(Arg::from(*value)),
        });
        let execution = executable.call(args.collect::<Vec<_>>()).run()?;
        execution.done.wait()?;
        let download = |(output, path): (&Buffer, &PathBuf)| {
            HostArray::download(&output.clone().named(&path.to_string_lossy()))
        };
        execution.outputs.iter().zip(&self.outputs).map(download).collect()
    }
}

/// An error from a backend that did start.
fn failure(error: Error, seed: Option<u64>) -> Failure {
    use ErrorKind::{InvalidArgument, ResourceExhausted, Unimplemented};
    if matches!(error.kind(), InvalidArgument | ResourceExhausted | Unimplemented) {
        return error.into();
    }
    Failure { error, status: 1, seed }
}

/// How many elements differ and the flat index of the first, if any do.
fn difference(a: &HostArray, b: &HostArray) -> Option<(usize, usize)> {
    let width = a.shape().element_type().host_bytes();
    let (mut a, mut b) = (a.bytes().chunks(width), b.bytes().chunks(width));
    let mut differing = (0..a.len().max(b.len())).filter(|_| a.next() != b.next());
    let first = differing.next()?;
    Some((1 + differing.count(), first))
}
