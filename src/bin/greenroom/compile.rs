//! `greenroom compile`.

use std::path::{Path, PathBuf};

use greenroom::stablehlo::{self, limits};
use greenroom::{Error, Result, io, nvrtc};

use crate::{parse_file, print, say};

#[derive(clap::Args)]
pub struct Compile {
    /// CUDA C in a .cu file, StableHLO bytecode, or an HLO protobuf
    file: PathBuf,
    /// Where to store the PTX or the compiled module
    #[arg(short, long, required_unless_present = "cuda")]
    output: Option<PathBuf>,
    /// The oldest compute capability that the result must run on. For CUDA C, 9.0a means 9.0 alone
    #[arg(long, value_name = "MAJOR.MINOR", default_value = "8.0", value_parser = parse_capability)]
    compute_capability: Capability,
    #[command(flatten)]
    preprocessor: Preprocessor,
    /// For StableHLO: print the generated CUDA C instead
    #[arg(long, conflicts_with = "output")]
    cuda: bool,
    /// For StableHLO: keep every bit of the f32 inputs of matrix products and convolutions
    #[arg(long)]
    no_tf32: bool,
}

#[derive(clap::Args)]
pub struct Preprocessor {
    /// For CUDA C: define a macro
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// For CUDA C: search a folder for headers
    #[arg(short = 'I', long = "include", value_name = "FOLDER")]
    include_folders: Vec<PathBuf>,
}

impl Preprocessor {
    pub fn is_used(&self) -> bool {
        !(self.defines.is_empty() && self.include_folders.is_empty())
    }

    pub fn options(&self, compute_capability: (u32, u32), architecture_specific: bool) -> nvrtc::Options {
        let mut options = nvrtc::Options::default();
        (options.compute_capability, options.architecture_specific) =
            (compute_capability, architecture_specific);
        options.include_folders = self.include_folders.clone();
        let defines = self.defines.iter().map(|text| text.split_once('=').unwrap_or((text, "1")));
        options.defines = defines.map(|(name, value)| (name.into(), value.into())).collect();
        options
    }
}

#[derive(Clone, Copy)]
struct Capability {
    version: (u32, u32),
    is_specific: bool,
}

impl Compile {
    pub fn run(&self) -> Result<()> {
        let has_c_options = self.compute_capability.is_specific || self.preprocessor.is_used();
        match is_cuda_c(&self.file) {
            true if self.cuda || self.no_tf32 => {
                return Err(Error::invalid("--cuda and --no-tf32 are for StableHLO, and this is CUDA C"));
            }
            false if has_c_options => {
                return Err(Error::invalid("-D, -I and a capability that ends in `a` are for a .cu file"));
            }
            _ => {}
        }
        let Some(output) = &self.output else {
            return print(&parse_file(&self.file, limits::MAX_BYTES, stablehlo::cuda_sources)?.join("\n"));
        };
        check_keeps_sources(output, &source_files(&self.file, &self.c_options()))?;
        io::write_whole(
            output,
            &if is_cuda_c(&self.file) {
                cuda_c_to_ptx(&self.file, &self.c_options())?.into()
            } else {
                self.module()?
            },
        )
    }

    fn c_options(&self) -> nvrtc::Options {
        self.preprocessor.options(self.compute_capability.version, self.compute_capability.is_specific)
    }

    fn module(&self) -> Result<Vec<u8>> {
        let mut options = stablehlo::Options::default();
        (options.tf32, options.compute_capability) = (!self.no_tf32, self.compute_capability.version);
        parse_file(&self.file, limits::MAX_BYTES, |bytes| {
            stablehlo::compile_with(bytes, &options)?.to_bytes()
        })
    }
}

pub fn is_cuda_c(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu"))
}

/// A file of code, and its headers if it is CUDA C.
pub fn source_files(path: &Path, options: &nvrtc::Options) -> Vec<PathBuf> {
    // What keeps the headers from being found also stops the compilation, which reports it.
    let with_headers = is_cuda_c(path).then(|| nvrtc::input_files(path, options).ok());
    with_headers.flatten().unwrap_or_else(|| vec![path.into()])
}

pub fn check_keeps_sources(output: &Path, sources: &[PathBuf]) -> Result<()> {
    io::check_keeps(output, "its source,", sources)
}

/// Compiles a file, and prints the compiler's warnings.
pub fn cuda_c_to_ptx(path: &Path, options: &nvrtc::Options) -> Result<String> {
    let compiled = nvrtc::compile_file(path, options)?;
    if !compiled.log.trim().is_empty() {
        say(compiled.log.trim_end());
    }
    Ok(compiled.ptx)
}

fn parse_capability(text: &str) -> Result<Capability, &'static str> {
    let parse = || {
        let (major, minor) = text.strip_suffix('a').unwrap_or(text).split_once('.')?;
        let version = (major.parse::<u8>().ok()?.into(), minor.parse().ok().filter(|&minor| minor < 10)?);
        Some(Capability { version, is_specific: text.ends_with('a') })
    };
    parse().ok_or("write it as 8.0, 9.0 or 9.0a")
}
