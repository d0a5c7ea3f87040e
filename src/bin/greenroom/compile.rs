//! `greenroom compile`.

use std::io::Write;
use std::path::{Path, PathBuf};

use greenroom::stablehlo::{self, limits};
use greenroom::{Error, Result, nvrtc};

use crate::{parse_file, print, say};

#[derive(clap::Args)]
pub struct Compile {
    /// CUDA C in a .cu file, or StableHLO bytecode
    file: PathBuf,
    /// Where to store the PTX or the program
    #[arg(short, long, required_unless_present = "cuda")]
    output: Option<PathBuf>,
    /// The oldest compute capability that the result must run on
    #[arg(long, value_name = "MAJOR.MINOR", default_value = "8.0", value_parser = parse_capability)]
    compute_capability: (u32, u32),
    /// For StableHLO: print the generated CUDA C instead
    #[arg(long, conflicts_with = "output")]
    cuda: bool,
    /// For StableHLO: keep every bit of the f32 inputs of matrix products and convolutions
    #[arg(long)]
    no_tf32: bool,
}

impl Compile {
    pub fn run(&self) -> Result<()> {
        if is_cuda_c(&self.file) && (self.cuda || self.no_tf32) {
            return Err(Error::invalid("--cuda and --no-tf32 are for StableHLO, and this is CUDA C"));
        }
        let Some(output) = &self.output else {
            return print(&parse_file(&self.file, limits::MAX_BYTES, stablehlo::cuda_sources)?.join("\n"));
        };
        if output.canonicalize().is_ok_and(|output| self.file.canonicalize().is_ok_and(|file| file == output))
        {
            return Err(Error::invalid(format!("the output would replace its source, {}", output.display())));
        }
        let bytes = if is_cuda_c(&self.file) {
            cuda_c_to_ptx(&self.file, self.compute_capability)?.into_bytes()
        } else {
            let mut options = stablehlo::Options::default();
            (options.tf32, options.compute_capability) = (!self.no_tf32, self.compute_capability);
            parse_file(&self.file, limits::MAX_BYTES, |bytes| {
                stablehlo::compile_with(bytes, &options)?.to_bytes()
            })?
        };
        // The file appears whole or not at all.
        let write = || -> std::io::Result<()> {
            let create = |path: &Path| std::fs::File::create_new(path);
            let mut file = tempfile::Builder::new().make_in(output.parent().unwrap_or(output), create)?;
            file.write_all(&bytes)?;
            Ok(file.persist(output).map(drop)?)
        };
        write().map_err(|error| Error::invalid(format!("cannot write {}: {error}", output.display())))
    }
}

pub fn is_cuda_c(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu"))
}

/// Compiles a file, and prints the compiler's warnings.
pub fn cuda_c_to_ptx(path: &Path, compute_capability: (u32, u32)) -> Result<String> {
    let mut options = nvrtc::Options::default();
    options.compute_capability = compute_capability;
    let compiled = nvrtc::compile_file(path, &options)?;
    if !compiled.log.trim().is_empty() {
        say(compiled.log.trim_end());
    }
    Ok(compiled.ptx)
}

fn parse_capability(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers =
        text.split_once('.').and_then(|(major, minor)| major.parse::<u8>().ok().zip(minor.parse().ok()));
    numbers
        .filter(|&(_, minor)| minor < 10)
        .map(|(major, minor)| (major.into(), minor))
        .ok_or("write it as 8.0 or 9.0")
}
