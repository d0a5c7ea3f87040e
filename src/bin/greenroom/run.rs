//! `greenroom run`.

use std::path::{Path, PathBuf};

use greenroom::io::npy::HostArray;
use greenroom::program::{Parameter, ScalarInput};
use greenroom::stablehlo::{self, Compiled};
use greenroom::{Array, Error, Program, Result, Scalar, Shape};

use crate::argument::Argument;
use crate::job::{Input, Job};
use crate::parse_file;

pub const HELP: &str = "\
`in`, `inout` and numbers fill the program's parameters, in order. An `inout` saves the output that
aliases its input, and each `out` saves the next of the other outputs. `greenroom inspect` lists them.
A stored program holds device code: run only those that you trust.

Example:
  greenroom run step.program inout:weights.npy:next.npy in:batch.npy f32:0.1 'out:f32[]:loss.npy'";

#[derive(clap::Args)]
pub struct Run {
    /// A stored program, StableHLO bytecode or an HLO protobuf
    pub program: PathBuf,
    /// The program's arguments and outputs
    #[arg(value_name = "ARG")]
    args: Vec<Argument>,
}

pub fn read_program(path: &Path) -> Result<Program> {
    parse_file(path, Program::MAX_STORED_BYTES, |bytes| match bytes {
        // SAFETY: whoever names the file trusts it, as they do any program that they run.
        _ if Program::is_stored(bytes) => unsafe { Program::from_bytes(bytes) },
        // SAFETY: likewise.
        _ if Compiled::is_stored(bytes) => unsafe { Compiled::from_bytes(bytes) }.map(Program::from),
        _ if stablehlo::is_mlir(bytes) || stablehlo::is_hlo(bytes) => {
            greenroom::stablehlo::compile(bytes).map(Program::from)
        }
        _ => Err(Error::invalid(
            "this is not a stored greenroom program, nor StableHLO bytecode or an HLO protobuf",
        )),
    })
}

impl Run {
    pub fn job(self) -> Result<Job> {
        let program = read_program(&self.program)?;
        if program.needs_group() {
            return Err(Error::invalid("the program is for several devices, and this command uses one"));
        }
        let (results, given): (Vec<_>, Vec<_>) =
            self.args.into_iter().partition(|arg| matches!(arg, Argument::Out(..)));
        let wanted = program.parameters().len();
        if given.len() != wanted {
            return Err(Error::invalid(format!(
                "the program takes {wanted} arguments, not {}, besides its outputs",
                given.len()
            )));
        }

        let scalars = program.parameters().iter().zip(&given).filter_map(|pair| match pair {
            (&Parameter::Scalar(scalar), &Argument::Scalar(value)) => Some((scalar, value)),
            _ => None,
        });
        let shapes = Shapes { program: &program, scalars: scalars.collect() };
        let mut paths = vec![None; program.outputs().len()];
        let mut inputs = Vec::new();
        for (position, (&parameter, argument)) in program.parameters().iter().zip(given).enumerate() {
            let input = input(&shapes, parameter, argument, &mut paths);
            inputs.push(input.map_err(|error| error.context(format_args!("argument {position}")))?);
        }

        let mut results = results.into_iter();
        for (position, output) in program.outputs().iter().enumerate() {
            let shape = shapes.of(output.array)?;
            let refusal =
                |problem: &str| Err(Error::invalid(format!("output {position} is {shape}, {problem}")));
            if paths[position].is_none() {
                let Some(Argument::Out(named, path)) = results.next() else {
                    return refusal("and has no `out:` argument");
                };
                if (named.element_type(), named.dims()) != (shape.element_type(), shape.dims()) {
                    return refusal(&format!("not {named}"));
                }
                paths[position] = Some(path);
            }
        }
        if results.len() > 0 {
            return Err(Error::invalid(format!(
                "the program has {} outputs, and more were named",
                paths.len()
            )));
        }
        Ok(Job::new(program, vec![self.program], inputs, paths.into_iter().flatten().collect()))
    }
}

/// A program, and the numbers that set its run-time sizes.
struct Shapes<'a> {
    program: &'a Program,
    scalars: Vec<(ScalarInput, Scalar)>,
}

impl Shapes<'_> {
    fn of(&self, array: Array) -> Result<Shape> {
        let info = self.program.array(array)?;
        let mut dims = info.shape.dims().to_vec();
        for size in &info.sizes {
            let Some((scalar, value)) = self.scalars.iter().find(|(scalar, _)| *scalar == size.scalar) else {
                continue;
            };
            let given = usize::try_from(value.bits()).ok().and_then(|it| it.checked_mul(size.factor));
            dims[size.dim] = given.filter(|&given| given <= dims[size.dim]).ok_or_else(|| {
                Error::invalid(format!("{scalar} is {value}, which is no size within {}", info.shape))
            })?;
        }
        if info.sizes.is_empty() {
            return Ok(info.shape.clone());
        }
        Shape::new(info.shape.element_type(), dims)?.with_layout(info.shape.layout())
    }
}

fn input(
    shapes: &Shapes<'_>,
    parameter: Parameter,
    argument: Argument,
    paths: &mut [Option<PathBuf>],
) -> Result<Input> {
    let program = shapes.program;
    let (array, path) = match (parameter, argument) {
        (Parameter::Scalar(_), Argument::Scalar(value)) => return Ok(Input::Scalar(value)),
        (Parameter::Buffer(array), Argument::In(path)) => (array, path),
        (Parameter::Buffer(array), Argument::InOut(path, result)) => {
            let output = program.outputs().iter().position(|output| output.array == array);
            paths[output.ok_or_else(|| Error::invalid("no output aliases it, so pass it with `in:`"))?] =
                Some(result);
            (array, path)
        }
        (Parameter::Buffer(array), Argument::Scalar(value))
            if program.array(array)?.shape == Shape::scalar(value.element_type()) =>
        {
            return Ok(Input::ArrayOfOne(value));
        }
        (Parameter::Buffer(array), _) => {
            return Err(Error::invalid(format!("it must be an array of {}", program.array(array)?.shape)));
        }
        (Parameter::Scalar(scalar), _) => {
            return Err(Error::invalid(format!(
                "it must be a number of type {}",
                program.scalar(scalar)?.element_type
            )));
        }
        _ => return Err(Error::invalid("no kind of argument fits it")),
    };
    Ok(Input::Array { data: HostArray::read(&path)?, shape: shapes.of(array)?, path })
}
