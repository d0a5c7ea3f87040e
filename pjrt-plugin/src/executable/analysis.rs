//! What `as_text` and `cost_analysis` ask of an executable.

use greenroom::stablehlo::Analysis;
use greenroom::{Error, Program, Result};
use prost::Message;

use super::{Code, Executable};
use crate::abi::{Attributes, Cursor, Input, NamedValue, Out, Pair, Value};
use crate::error::unimplemented;

/// `HloModuleProtoWithConfig`.
#[derive(Message)]
struct WithConfig {
    #[prost(bytes, tag = "1")]
    module: Vec<u8>,
    #[prost(message, required, tag = "2")]
    config: Config,
}

#[derive(Message)]
struct Config {
    #[prost(bytes, tag = "1")]
    program_shape: Vec<u8>,
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
}

/// The one field of an `HloModuleProto` that its config repeats.
#[derive(Message)]
struct Signature {
    #[prost(bytes, tag = "4")]
    program_shape: Vec<u8>,
}

/// A `PJRT_Program` to fill in. With no room for the code, it only asks for the size.
pub(crate) struct ProgramOut {
    code: *mut u8,
    size: Out<usize>,
    format: Out<&'static str>,
}

impl Input for ProgramOut {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        Input::take(&mut cursor.nested()?).map(|(code, size, format)| Self { code, size, format })
    }
}

impl Code {
    fn analysis(&self) -> Result<&Analysis> {
        self.compiled
            .analysis()
            .ok_or_else(|| unimplemented("the executable was stored without its analysis"))
    }
}

pub(crate) fn optimized_program(executable: &Executable, out: ProgramOut) -> Result<()> {
    let (module, interface) = (executable.0.analysis()?.hlo.clone(), executable.interface());
    let corrupt = |error| Error::invalid("the executable's HLO is corrupt").caused_by(error);
    let Signature { program_shape } = Signature::decode(&module[..]).map_err(corrupt)?;
    let config = Config {
        program_shape,
        replicas: interface.replicas as i64,
        partitions: interface.partitions as i64,
    };
    let bytes = WithConfig { module, config }.encode_to_vec();
    if !out.code.is_null() {
        if out.size.get() < bytes.len() {
            return Err(Error::invalid(format!(
                "the program takes {} bytes, not {}",
                bytes.len(),
                out.size.get()
            )));
        }
        // SAFETY: the caller's array has room for as many bytes as it says.
        unsafe { out.code.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    out.size.set(bytes.len());
    out.format.set("hlo_with_config");
    Ok(())
}

pub(crate) fn costs(Executable(code): &Executable) -> Result<Pair<usize, *const NamedValue>> {
    let costs = code.costs.get_or_init(|| {
        let Analysis { flops, transcendentals, .. } = code.analysis()?;
        Ok(Attributes::new(vec![
            ("flops", Value::Float(*flops as f32)),
            ("transcendentals", Value::Float(*transcendentals as f32)),
            ("bytes accessed", Value::Float(bytes_accessed(code.compiled.program())? as f32)),
        ]))
    });
    let list = costs.as_ref().map_err(Error::clone)?.list();
    Ok(Pair(list.len(), list.as_ptr()))
}

/// What the steps read and write, after fusion. Each step counts once, and each array that it uses counts whole.
fn bytes_accessed(program: &Program) -> Result<f64> {
    let mut total = 0.0;
    for step in program.steps().filter(|step| step.op.bodies().is_empty()) {
        for (array, access) in program.uses(step)? {
            let passes = if access == greenroom::Access::ReadWrite { 2.0 } else { 1.0 };
            total += passes * program.array(array)?.shape.byte_size() as f64;
        }
    }
    Ok(total)
}
