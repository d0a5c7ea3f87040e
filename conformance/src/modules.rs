//! `greenroom-conformance stablehlo`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use greenroom::{Config, Error, ErrorKind, Platform, Result};
use greenroom_conformance::runner::warm_up;
use greenroom_conformance::{Outcome, Target, stablehlo};

use crate::{conclude, say};

#[derive(clap::Args)]
pub struct Modules {
    /// A folder of `.mlirbc` files or HLO `.pb` files, each with `check.*` calls or beside a `.safetensors` file
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Run only the modules whose name contains one of these
    filters: Vec<String>,
    /// `sim` or `cuda` [default: GREENROOM_BACKEND, or as `greenroom::client` chooses]
    #[arg(long)]
    backend: Option<Platform>,
    /// How many modules to run at once [default: the number of cores]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
}

impl Modules {
    pub fn run(&self) -> Result<ExitCode> {
        let (config, modules) = (Config::from_env()?, self.find()?);
        let platform = self.backend.unwrap_or_else(|| config.chosen_platform());
        let (_warm, title) = warm_up(&Target::of(platform))?;
        say(&title);

        let [next, failed, skipped] = [0; 3].map(AtomicUsize::new);
        let work = || {
            while let Some((name, path)) = modules.get(next.fetch_add(1, Ordering::Relaxed)) {
                match stablehlo::check(path, platform, config.simulator.seed) {
                    Ok(Outcome::Skipped(needed)) => {
                        skipped.fetch_add(1, Ordering::Relaxed);
                        say(&format!("{name} ... skipped: it needs {needed}"));
                    }
                    Ok(_) => say(&format!("{name} ... ok")),
                    Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error.context(name)),
                    Err(error) => {
                        failed.fetch_add(1, Ordering::Relaxed);
                        say(&format!("{name} ... FAILED\n    {}", error.message().replace('\n', "\n    ")));
                    }
                }
            }
            Ok(())
        };
        let jobs = self.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        thread::scope(|scope| {
            let workers: Vec<_> = (0..jobs.min(modules.len())).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        let (failed, skipped) = (failed.into_inner(), skipped.into_inner());
        Ok(conclude(modules.len() - failed - skipped, failed, skipped))
    }

    /// The chosen modules of the folder and of those inside it, with their names.
    fn find(&self) -> Result<Vec<(String, PathBuf)>> {
        let (mut modules, mut folders) = (Vec::new(), vec![self.folder.clone()]);
        while let Some(folder) = folders.pop() {
            let unreadable = |error| Error::invalid(format!("cannot read {}: {error}", folder.display()));
            for entry in folder.read_dir().map_err(unreadable)? {
                let entry = entry.map_err(unreadable)?;
                let path = entry.path();
                let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                let is_chosen =
                    self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter));
                if entry.file_type().map_err(unreadable)?.is_dir() {
                    folders.push(path);
                } else if is_chosen
                    && path.extension().is_some_and(|extension| extension == "mlirbc" || extension == "pb")
                {
                    modules.push((name, path));
                }
            }
        }
        modules.sort();
        if modules.is_empty() {
            return Err(Error::invalid(format!(
                "{} holds no .mlirbc or .pb file that was asked for",
                self.folder.display()
            )));
        }
        Ok(modules)
    }
}
