//! `greenroom launch`.

use std::path::{Path, PathBuf};

use greenroom::io::npy::HostArray;
use greenroom::program::Arg;
use greenroom::{Config, Error, Grid, Module, Param, Program, Result};

use crate::argument::Argument;
use crate::job::{Input, Job, describe_device};
use crate::{parse_file, say};

pub const HELP: &str = "\
Give one ARG for each of the kernel's parameters, in order. The simulator holds the kernel to them:
a write to an `in` array, or a use of what an `out` array does not yet hold, is a finding.

Example:
  greenroom launch saxpy.ptx saxpy --grid 4 --block 256 i32:1000 f32:2.0 in:x.npy inout:y.npy:result.npy";

#[derive(clap::Args)]
pub struct Launch {
    /// PTX, CUDA C (a .cu file, which needs NVRTC) or a cubin
    file: PathBuf,
    /// The kernel's name, as in the source or mangled
    kernel: String,
    /// The number of blocks
    #[arg(long, value_name = "X[,Y,Z]", value_parser = sizes)]
    grid: [u32; 3],
    /// The number of threads in a block
    #[arg(long, value_name = "X[,Y,Z]", value_parser = sizes)]
    block: [u32; 3],
    /// The dynamic shared memory of a block
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    shared: u32,
    /// Runs all blocks at once, so that the kernel can synchronise its whole grid
    #[arg(long)]
    cooperative: bool,
    /// The kernel's arguments
    #[arg(value_name = "ARG")]
    args: Vec<Argument>,
}

fn sizes(text: &str) -> Result<[u32; 3], String> {
    let sizes: Option<Vec<u32>> =
        text.split(',').map(|size| size.trim().parse().ok().filter(|&size| size > 0)).collect();
    match sizes.as_deref() {
        Some(&[x]) => Ok([x, 1, 1]),
        Some(&[x, y]) => Ok([x, y, 1]),
        Some(&[x, y, z]) => Ok([x, y, z]),
        _ => Err(format!("expected one to three numbers from 1 to {}, such as 16,16", u32::MAX)),
    }
}

impl Launch {
    pub fn job(self, config: &Config) -> Result<Job> {
        let module = read_module(&self.file, config)?;
        let params = self.args.iter().map(|argument| match argument {
            Argument::In(_) => Param::In,
            Argument::Out(..) => Param::Out,
            Argument::InOut(..) => Param::InOut,
            Argument::Scalar(_) => Param::Scalar,
        });
        let kernel = module.kernel(entry_name(&module, &self.kernel)?, params)?;

        let mut p = Program::builder(&self.kernel);
        let (mut args, mut inputs, mut outputs) = (Vec::<Arg>::new(), Vec::new(), Vec::new());
        for argument in self.args {
            let (array, path) = match &argument {
                Argument::Scalar(value) => {
                    args.push((*value).into());
                    continue;
                }
                Argument::Out(shape, path) => (p.temporary(shape), path),
                Argument::In(path) | Argument::InOut(path, _) => {
                    let data = HostArray::read(path)?;
                    let shape = data.shape().clone();
                    inputs.push(Input::Array { data, shape: shape.clone(), path: path.clone() });
                    (p.input(shape), path)
                }
            };
            p.name(array, &path.to_string_lossy());
            args.push(array.into());
            if let Argument::Out(_, path) | Argument::InOut(_, path) = argument {
                p.output(array);
                outputs.push(path);
            }
        }
        let grid = Grid::new(self.grid, self.block).shared_memory(self.shared);
        let grid = if self.cooperative { grid.cooperative() } else { grid };
        // SAFETY: whoever names the kernel and its arguments vouches for them, as for any program that they run.
        let mut step = p.record(|p| unsafe { p.launch(&kernel, grid, args) });
        // This line is none of the user's.
        step.location = None;
        p.add(step);
        Ok(Job::new(p.build()?, inputs, outputs))
    }
}

fn read_module(path: &Path, config: &Config) -> Result<Module> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu")) {
        return parse_file(path, Module::MAX_BYTES, |code| {
            if code.starts_with(b"\x7fELF") { Module::from_cubin(code) } else { Module::from_ptx(code) }
        });
    }
    let mut options = greenroom_nvrtc::Options::default();
    options.compute_capability = describe_device(config)?.compute_capability;
    let compiled =
        greenroom_nvrtc::compile_file(path, &options).map_err(|error| Error::invalid(error.to_string()))?;
    if !compiled.log.trim().is_empty() {
        say(compiled.log.trim_end());
    }
    Module::from_ptx(compiled.ptx)
}

/// The entry called `name`, or else the only C++ kernel whose qualified name ends with it.
fn entry_name<'a>(module: &'a Module, name: &'a str) -> Result<&'a str> {
    let wanted: Vec<_> = name.split("::").collect();
    let matching = |test: &dyn Fn(&str) -> bool| module.kernel_names().filter(|entry| test(entry)).collect();
    let by_preference: [Vec<_>; 3] = [
        matching(&|entry| entry == name),
        matching(&|entry| qualified_name(entry) == wanted),
        matching(&|entry| qualified_name(entry).ends_with(&wanted)),
    ];
    match by_preference.iter().find(|entries| !entries.is_empty()).map(Vec::as_slice) {
        // The module's own error lists what it has.
        None => Ok(name),
        Some([only]) => Ok(only),
        Some(several) => Err(Error::invalid(format!(
            "several kernels are called {name}; name one of {}",
            several.join(", ")
        ))),
    }
}

/// The namespaces and the name in an Itanium-mangled symbol. Any other symbol has none.
fn qualified_name(symbol: &str) -> Vec<&str> {
    let Some(rest) = symbol.strip_prefix("_Z") else { return Vec::new() };
    let (mut rest, most) = rest.strip_prefix('N').map_or((rest, 1), |nested| (nested, usize::MAX));
    let part = || {
        // `L` marks internal linkage.
        let text = rest.strip_prefix('L').unwrap_or(rest);
        let (length, text) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (part, after) = text.split_at_checked(length.parse().ok()?)?;
        rest = after;
        Some(part)
    };
    std::iter::from_fn(part).take(most).collect()
}
