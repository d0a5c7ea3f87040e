//! A module and its computations. Each computation becomes a function, which regions call.

use std::collections::HashMap;
use std::rc::Rc;

use greenroom_model::{Result, host_memory};
use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::{self, DecodeContext};

use super::manual::Local;
use super::proto::{self, Frames, Instruction};
use super::shardy::Meshes;
use super::types::read_type;
use crate::limits::{MAX_BYTES, MAX_INSTRUCTION_BYTES, MAX_LIST, MAX_OPERATIONS};
use crate::ops::{Attributes, Builder, Function, Location, Module, Region, Type, Value, short_text};

/// Whether `bytes` start as an `HloModuleProto` does: with names, and then computations.
pub fn is_hlo(mut bytes: &[u8]) -> bool {
    let mut key = || {
        let (tag, kind) = encoding::decode_key(&mut bytes).ok()?;
        _ = encoding::skip_field(kind, tag, &mut bytes, DecodeContext::default());
        (kind == encoding::WireType::LengthDelimited).then_some(tag)
    };
    matches!((key(), key()), (Some(1), Some(2 | 3)) | (Some(2), Some(3)) | (Some(3), _))
}

/// Decodes a message that has at most so many fields of its own.
pub(super) fn decode<T: Message + Default>(bytes: Bytes, what: &str, most_fields: usize) -> Result<T> {
    let malformed = |error| invalid!("{what} is truncated or corrupt").caused_by(error);
    let (mut rest, mut fields) = (&bytes[..], 0);
    while !rest.is_empty() {
        fields += 1;
        ensure!(fields <= most_fields, "{what} has at most {most_fields} parts");
        let (tag, kind) = encoding::decode_key(&mut rest).map_err(malformed)?;
        encoding::skip_field(kind, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
    }
    T::decode(bytes).map_err(malformed)
}

/// Decodes a message that holds no bulk data.
pub(super) fn decode_small<T: Message + Default>(bytes: Bytes, what: &str) -> Result<T> {
    decode_around(bytes, what, &[])
}

/// Decodes a message that is small but for the fields with these tags, which stay bytes.
fn decode_around<T: Message + Default>(bytes: Bytes, what: &str, bulky: &[u32]) -> Result<T> {
    let (mut rest, mut small) = (&bytes[..], bytes.len());
    while let Ok((tag, kind)) = encoding::decode_key(&mut rest) {
        let before = rest.len();
        if encoding::skip_field(kind, tag, &mut rest, DecodeContext::default()).is_err() {
            return Err(invalid!("{what} is truncated or corrupt"));
        }
        small -= if bulky.contains(&tag) { before - rest.len() } else { 0 };
    }
    ensure!(
        small <= MAX_INSTRUCTION_BYTES,
        "{what} has at most {MAX_INSTRUCTION_BYTES} bytes beside its data"
    );
    decode(bytes, what, MAX_OPERATIONS)
}

/// A computation that has been read.
pub(super) struct Callee {
    pub name: Rc<str>,
    pub parameters: Vec<Type>,
    pub result: Type,
}

pub(super) struct Reader {
    pub builder: Builder,
    pub callees: HashMap<i64, Rc<Callee>>,
    /// Those of the computation that is being read.
    pub values: HashMap<i64, Value>,
    pub locals: HashMap<i64, Local>,
    pub meshes: Meshes,
    /// The least counts of devices that fit what has been read.
    pub replicas: usize,
    pub partitions: usize,
    /// The count that the caller gave, or else 1.
    pub given_replicas: usize,
    frames: Frames,
    file_names: HashMap<Bytes, Rc<str>>,
    work: usize,
}

/// `devices` are the counts of replicas and partitions, which the protobuf does not hold.
pub(crate) fn read(bytes: &[u8], devices: Option<(usize, usize)>) -> Result<Module> {
    ensure!(bytes.len() <= MAX_BYTES, "a module has at most {MAX_BYTES} bytes");
    host_memory::check_room(bytes.len())?;
    let mut module: proto::Module = decode_around(Bytes::copy_from_slice(bytes), "the HLO module", &[3, 4])?;
    let frontend = module.frontend_attributes.take().unwrap_or_default().entries;
    let meshes = Meshes::parse(frontend.get("xla.sdy.meshes").map_or("{}", String::as_str))?;
    let mut reader = Reader {
        builder: Builder::default(),
        callees: HashMap::new(),
        values: HashMap::new(),
        locals: HashMap::new(),
        replicas: 1,
        given_replicas: devices.map_or(1, |counts| counts.0),
        partitions: meshes.devices().max(devices.map_or(1, |counts| counts.1)),
        meshes,
        frames: module.frames.take().unwrap_or_default(),
        file_names: HashMap::new(),
        work: 0,
    };

    // A computation comes after those that it calls.
    let (mut functions, mut entry) = (Vec::new(), None);
    for bytes in std::mem::take(&mut module.computations) {
        let computation: proto::Computation = decode(bytes, "a computation", MAX_OPERATIONS)?;
        let id = computation.id;
        let (function, root_sharding) = reader.computation(computation)?;
        if id == module.entry_id {
            entry = Some((functions.len(), root_sharding));
        }
        functions.push(function);
    }
    let (position, root_sharding) =
        entry.ok_or_else(|| invalid!("the HLO module has no entry computation"))?;
    let entry = reader.entry(&module, &frontend, &functions[position], root_sharding)?;

    let (replicas, partitions) = devices.unwrap_or((reader.replicas, reader.partitions));
    ensure!(
        (1..=MAX_LIST).contains(&replicas.saturating_mul(partitions)),
        "a module runs on at least one device, and at most {MAX_LIST}"
    );
    ensure!(
        partitions >= reader.partitions,
        "it needs {} partitions, and is compiled for {partitions}",
        reader.partitions
    );
    reader.meshes.check_devices(partitions)?;
    let name = short_text(module.name.as_bytes());
    Ok(Module { name, replicas, partitions, entry, functions, types: reader.builder.types })
}

impl Reader {
    /// Also gives the sharding of its root.
    fn computation(&mut self, computation: proto::Computation) -> Result<(Function, Attributes)> {
        self.values = HashMap::new();
        self.locals = HashMap::new();
        self.builder.open(Vec::<Type>::new());
        let (mut parameters, mut root_sharding) = (Vec::new(), Attributes::default());
        for bytes in computation.instructions {
            let mut it: Instruction = decode_around(bytes, "an instruction", &[8, 43, 99])?;
            self.builder.location = self.location(&it);
            let (opcode, location) = (short_text(it.opcode.as_bytes()), self.builder.location.clone());
            let blame = |error: greenroom_model::Error| {
                location
                    .iter()
                    .fold(error.context(format_args!("HLO's {opcode}")), |error, at| error.context(at))
            };
            if it.id == computation.root_id {
                root_sharding = self.xla_sharding(&it, Attributes::default()).map_err(blame)?;
            }
            let of = read_type(it.shape.as_ref().ok_or_else(|| blame(invalid!("it has no shape")))?);
            self.spend(1 + it.operand_ids.len() + it.called_ids.len())?;
            let value = if it.opcode == "parameter" {
                let value = self.builder.types.define(of);
                parameters.push((it.parameter_number, value, self.parameter_attributes(&it).map_err(blame)?));
                Some(value)
            } else {
                self.instruction(&mut it, of).map_err(blame)?
            };
            if let Some(value) = value {
                ensure!(self.values.insert(it.id, value).is_none(), "two instructions have the id {}", it.id);
            }
        }
        let root =
            self.values.get(&computation.root_id).ok_or_else(|| invalid!("a computation has no root"))?;
        let (result, body) = (self.builder.types[*root].clone(), self.builder.close(vec![*root]));

        parameters.sort_by_key(|parameter| parameter.0);
        let numbers = parameters.iter().map(|parameter| parameter.0);
        ensure!(
            numbers.eq(0..parameters.len() as i64),
            "a computation's parameters are not numbered in a row"
        );
        let (arguments, argument_attributes): (Vec<_>, _) =
            parameters.into_iter().map(|(_, value, attributes)| (value, attributes)).unzip();
        // Names need not differ, and ids must.
        let name: Rc<str> = format!("{}#{}", short_text(computation.name.as_bytes()), computation.id).into();
        let parameters = arguments.iter().map(|&value| self.builder.types[value].clone()).collect();
        let earlier =
            self.callees.insert(computation.id, Callee { name: name.clone(), parameters, result }.into());
        ensure!(earlier.is_none(), "two computations have the id {}", computation.id);
        let body = Region { arguments, ..body };
        Ok((Function { name, body, argument_attributes, ..Function::default() }, root_sharding))
    }

    fn parameter_attributes(&mut self, it: &Instruction) -> Result<Attributes> {
        let name = it.metadata.as_ref().map(|metadata| short_text(&metadata.op_name)).unwrap_or_default();
        let attributes = Attributes::default().with("name", &*name);
        match it.frontend("xla.sdy.sharding") {
            Some(text) => Ok(attributes.with("sdy.sharding", self.sharding(text)?)),
            None => self.xla_sharding(it, attributes),
        }
    }

    fn location(&mut self, it: &Instruction) -> Option<Location> {
        fn nth<T>(list: &[T], id: i64) -> Option<&T> {
            list.get(usize::try_from(id).ok()?.checked_sub(1)?)
        }
        let (metadata, Frames { file_names, locations, frames }) = (it.metadata.as_ref()?, &self.frames);
        let (file, line) = match nth(frames, metadata.frame_id) {
            Some(frame) => {
                let location = nth(locations, frame.location_id)?;
                (nth(file_names, location.file_name_id)?, location.line)
            }
            None => (Some(&metadata.file).filter(|file| !file.is_empty())?, metadata.line),
        };
        // Only the end of a long name is shown, so only that is hashed.
        let end = file.slice(file.len().saturating_sub(1024)..);
        let file = self.file_names.entry(end).or_insert_with(|| short_text(file).into()).clone();
        Some(Location { file, line: line.try_into().ok()? })
    }

    /// Bounds the work, which a few bytes can ask much of.
    pub fn spend(&mut self, work: usize) -> Result<()> {
        self.work = self.work.saturating_add(work);
        ensure!(self.work <= MAX_OPERATIONS, "a module has at most {MAX_OPERATIONS} operations and operands");
        Ok(())
    }
}

impl Instruction {
    pub(super) fn frontend(&self, name: &str) -> Option<&str> {
        self.frontend_attributes.as_ref()?.entries.get(name).map(String::as_str)
    }
}
