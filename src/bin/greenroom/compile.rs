//! `greenroom compile`.

use std::io::Write;
use std::path::PathBuf;

use greenroom::stablehlo::{self, Options, limits};
use greenroom::{Error, Result};

use crate::{parse_file, print};

#[derive(clap::Args)]
pub struct Compile {
    /// StableHLO bytecode
    module: PathBuf,
    /// Where to store the program
    #[arg(short, long, required_unless_present = "cuda")]
    output: Option<PathBuf>,
    /// Print the generated CUDA C instead
    #[arg(long, conflicts_with = "output")]
    cuda: bool,
    /// Keep every bit of the f32 inputs of matrix products and convolutions
    #[arg(long)]
    no_tf32: bool,
}

impl Compile {
    pub fn run(&self) -> Result<()> {
        let Some(output) = &self.output else {
            return print(&parse_file(&self.module, limits::MAX_BYTES, stablehlo::cuda_sources)?.join("\n"));
        };
        let mut options = Options::default();
        options.tf32 = !self.no_tf32;
        let bytes = parse_file(&self.module, limits::MAX_BYTES, |bytes| {
            stablehlo::compile_with(bytes, &options)?.to_bytes()
        })?;
        // The file appears whole or not at all.
        let write = || -> std::io::Result<()> {
            let create = |path: &std::path::Path| std::fs::File::create_new(path);
            let mut file = tempfile::Builder::new().make_in(output.parent().unwrap_or(output), create)?;
            file.write_all(&bytes)?;
            Ok(file.persist(output).map(drop)?)
        };
        write().map_err(|error| Error::invalid(format!("cannot write {}: {error}", output.display())))
    }
}
