//! An inlined module as HLO, to be shown. Large constants are left out, and an operation that HLO lacks
//! is a custom call.
//!
//! A computation cannot use the values around it, so those become further parameters, or parts of a
//! loop's state. Constants are repeated instead.

use std::collections::{BTreeSet, HashMap};

use greenroom_model::Shape;
use prost::Message;

use super::fields::{COMPARISONS, DIRECTIONS, Field, fields, opcode_of};
use super::proto::{self, Alias, Aliases, Group, Instruction, Metadata, Padding, ProgramShape, Window};
use super::types::{tuple, write_literal, write_tensor, write_type};
use crate::ops::{Attribute, Axis, Dense, Module, Operation, Region, Value};
use crate::{Interface, Port};

const MOST_CONSTANT_BYTES: usize = 256;
const MAY_ALIAS: i64 = 1;
const HOST_MEMORY: i64 = 5;

/// An encoded `HloModuleProto`.
pub(crate) fn write(module: &Module, interface: &Interface) -> Vec<u8> {
    let mut constants = HashMap::new();
    module.entry.body.walk(&mut |op| {
        if let ("constant", &[value], Some(Attribute::Dense(dense))) =
            (op.kind(), &op.results[..], op.attributes.find("value"))
        {
            constants.insert(value, &**dense);
        }
    });
    let mut writer = Writer { module, constants, computations: Vec::new(), open: Vec::new(), next_id: 0 };
    let body = &module.entry.body;
    let (entry_id, entry_name, names) =
        writer.computation("main", body, &body.arguments, false, &body.results);
    let shapes = |ports: &[Port], values: &[Value]| {
        Vec::from_iter(ports.iter().zip(values).map(|(port, &value)| placed(port, writer.shape(value))))
    };
    let mut results = shapes(&interface.results, &body.results);
    let is_tuple = results.len() != 1;
    let signature = ProgramShape {
        parameters: shapes(&interface.parameters, &body.arguments),
        result: if is_tuple { Some(tuple(results)) } else { results.pop() },
        parameter_names: names,
    };
    let aliases = (0..).zip(&interface.results).filter_map(|(position, port)| {
        let result_index = Vec::from_iter(is_tuple.then_some(position));
        Some(Alias { result_index, number: port.alias? as i64, index: Vec::new(), kind: MAY_ALIAS })
    });
    let module = proto::Module {
        aliases: Some(Aliases { entries: aliases.collect() }),
        name: module.name.clone(),
        entry_name,
        entry_id,
        computations: writer.computations,
        program_shape: signature.encode_to_vec().into(),
        ..Default::default()
    };
    module.encode_to_vec()
}

/// A parameter's or a result's shape, with the port's layout and memory.
fn placed(port: &Port, mut shape: proto::Shape) -> proto::Shape {
    if let Some(layout) = &mut shape.layout {
        layout.minor_to_major = port.shape.layout().iter().map(|&dim| dim as i64).collect();
        let is_on_host = port.memory_kind.as_ref().is_some_and(|kind| kind.ends_with("host"));
        layout.memory_space = if is_on_host { HOST_MEMORY } else { 0 };
    }
    shape
}

struct Writer<'m> {
    module: &'m Module,
    constants: HashMap<Value, &'m Dense>,
    computations: Vec<prost::bytes::Bytes>,
    /// The last takes new instructions.
    open: Vec<Scope>,
    next_id: i64,
}

#[derive(Default)]
struct Scope {
    instructions: Vec<prost::bytes::Bytes>,
    ids: HashMap<Value, i64>,
}

fn instruction(opcode: &str, operand_ids: Vec<i64>, shape: proto::Shape) -> Instruction {
    Instruction { opcode: opcode.into(), operand_ids, shape: Some(shape), ..Default::default() }
}

impl Writer<'_> {
    /// Its id, its name and those of its parameters. If it `is_tupled`, it takes its parameters as one.
    fn computation(
        &mut self,
        name: &str,
        region: &Region,
        parameters: &[Value],
        is_tupled: bool,
        results: &[Value],
    ) -> (i64, String, Vec<String>) {
        self.open.push(Scope::default());
        let shapes = match is_tupled {
            true => vec![self.tuple_shape(parameters)],
            false => parameters.iter().map(|&value| self.shape(value)).collect(),
        };
        let mut names = Vec::new();
        for (position, shape) in shapes.into_iter().enumerate() {
            let parameter = instruction("parameter", Vec::new(), shape);
            let id = self.add(Instruction { parameter_number: position as i64, ..parameter });
            names.push(format!("parameter.{id}"));
            match is_tupled {
                true => self.unpack(id, parameters),
                false => _ = self.scope().ids.insert(parameters[position], id),
            }
        }
        region.operations.iter().for_each(|op| self.operation(op));
        let root_id = match results {
            &[only] if name != "body" => self.id(only),
            _ => self.pack(results),
        };
        self.next_id += 1;
        let (id, name) = (self.next_id, format!("{name}.{}", self.next_id));
        let instructions = self.open.pop().unwrap_or_default().instructions;
        let computation = proto::Computation { name: name.clone(), instructions, id, root_id };
        self.computations.push(computation.encode_to_vec().into());
        (id, name, names)
    }

    fn operation(&mut self, op: &Operation) {
        if op.results.first().is_some_and(|value| self.constants.contains_key(value)) {
            return;
        }
        let captured = self.captured(op);
        let with_captured = |values: &[Value]| [values, &captured].concat();
        let mut results = op.results.clone();
        let mut it = match (op.kind(), &op.regions[..], &op.operands[..]) {
            ("while", [condition, body], _) => {
                let (state, next) = (with_captured(&body.arguments), with_captured(&body.results));
                let body = self.computation("body", body, &state, true, &next).0;
                let state = with_captured(&condition.arguments);
                let condition = self.computation("condition", condition, &state, true, &condition.results).0;
                let (initial, shape) = (self.pack(&with_captured(&op.operands)), self.tuple_shape(&state));
                Instruction {
                    called_ids: vec![body, condition],
                    ..instruction("while", vec![initial], shape)
                }
            }
            ("if" | "case", arms, &[index]) => {
                let arm = |arm: &Region| self.computation("branch", arm, &captured, true, &arm.results).0;
                let called_ids = arms.iter().map(arm).collect();
                let operands = [vec![self.id(index)], vec![self.pack(&captured); arms.len()]].concat();
                Instruction {
                    called_ids,
                    ..instruction("conditional", operands, self.result_shape(&results))
                }
            }
            _ => self.plain(op, &captured),
        };
        it.metadata = op.location.as_ref().map(|location| Metadata {
            file: location.file.as_bytes().to_vec().into(),
            line: location.line as i64,
            ..Default::default()
        });
        let is_tuple = results.len() != 1 || it.opcode == "while";
        let id = self.add(it);
        if is_tuple {
            self.unpack(id, &results);
        } else {
            self.scope().ids.extend(results.pop().map(|value| (value, id)));
        }
    }

    fn plain(&mut self, op: &Operation, captured: &[Value]) -> Instruction {
        let region = |region: &Region| {
            self.computation(
                "region",
                region,
                &[&region.arguments, captured].concat(),
                false,
                &region.results,
            )
            .0
        };
        let called_ids = op.regions.iter().map(region).collect();
        let operands = op.operands.iter().map(|&value| self.id(value)).collect();
        let (attributes, text) = (&op.attributes, |name| op.attributes.get(name, Attribute::text).ok());
        let numbers = |name| attributes.integers(name).unwrap_or_default();
        let number = |name| attributes.integer(name).unwrap_or(0);
        // HLO cannot move the dimension that an all-to-all cuts, nor put a barrier around several values.
        let opcode = match op.kind() {
            "create_token" => Some("after-all".into()),
            "optimization_barrier" if op.operands.len() != 1 => None,
            "all_to_all" if op.operands.len() != 1 => None,
            name => opcode_of(name),
        };
        let opcode = opcode.unwrap_or_else(|| "custom-call".into());
        let mut it =
            Instruction { called_ids, ..instruction(&opcode, operands, self.result_shape(&op.results)) };

        let shapes = self.module.types.shapes(&op.operands);
        let rank = shapes.first().map_or(0, Shape::rank);
        let window = |size| proto::WindowDim {
            size,
            stride: 1,
            window_dilation: 1,
            base_dilation: 1,
            ..Default::default()
        };
        match &*opcode {
            "all-to-all" => it.dimensions = vec![number("split_dimension")],
            "collective-permute" => {
                it.pairs = vec![Default::default(); numbers("source_target_pairs").len() / 2]
            }
            "compare" => {
                it.comparison_direction =
                    DIRECTIONS.get(number("comparison_direction") as usize).unwrap_or(&"EQ").to_string();
                it.comparison_type =
                    COMPARISONS.get(number("compare_type") as usize).unwrap_or(&"").to_string();
            }
            "convolution" => {
                let size = |dim: i64| {
                    shapes
                        .get(1)
                        .and_then(|kernel| kernel.dims().get(dim as usize))
                        .map_or(1, |&it| it as i64)
                };
                it.window = Some(Window {
                    dims: numbers("kernel_spatial_dimensions").into_iter().map(size).map(window).collect(),
                });
            }
            "custom-call" => {
                it.custom_call_target = text("call_target_name").unwrap_or_else(|| op.kind().into())
            }
            "pad" => it.padding = Some(Padding { dims: vec![Default::default(); rank] }),
            "reduce-window" | "select-and-scatter" => {
                it.window = Some(Window { dims: vec![window(1); rank] })
            }
            "slice" => it.slice = vec![Default::default(); rank],
            _ => {}
        }
        it.epsilon = attributes.get("epsilon", Attribute::float).unwrap_or(0.0) as f32;
        it.replica_groups = self.groups(op);
        for (name, field) in fields(&mut it) {
            match field {
                Field::One(field) => *field = number(name),
                Field::List(field) => *field = numbers(name),
                Field::Column(column) => {
                    column.into_iter().zip(numbers(name)).for_each(|(field, it)| *field = it)
                }
            }
        }
        match &*opcode {
            "sort" if it.dimensions[0] < 0 => it.dimensions[0] += rank as i64,
            "map" => it.dimensions = (0..rank as i64).collect(),
            _ => {}
        }
        // XLA wants one for each side of a product.
        it.precision.iter_mut().for_each(|precision| precision.of_operands.resize(2, 0));
        it
    }

    fn groups(&self, op: &Operation) -> Vec<Group> {
        let lists = match op.attributes.find("replica_groups") {
            None => Vec::new(),
            Some(Attribute::Axes(axes)) => Axis::groups(axes, self.module.partitions),
            Some(listed) => {
                let members = op.attributes.sizes("replica_groups").unwrap_or_default();
                members.chunks(listed.row_length().unwrap_or(1).max(1)).map(Vec::from).collect()
            }
        };
        lists
            .into_iter()
            .map(|list| Group { members: list.into_iter().map(|it| it as i64).collect() })
            .collect()
    }

    /// The values from outside that an operation's regions use.
    fn captured(&self, op: &Operation) -> Vec<Value> {
        let (mut used, mut defined) = (BTreeSet::<Value>::new(), BTreeSet::<Value>::new());
        let mut note = |op: &Operation, is_inner: bool| {
            used.extend(op.operands.iter().filter(|_| is_inner));
            defined.extend(&op.results);
            for region in &op.regions {
                used.extend(&region.results);
                defined.extend(&region.arguments);
            }
        };
        note(op, false);
        op.regions.iter().for_each(|region| region.walk(&mut |inner| note(inner, true)));
        used.difference(&defined).copied().filter(|value| !self.constants.contains_key(value)).collect()
    }

    fn scope(&mut self) -> &mut Scope {
        self.open.last_mut().expect("a computation is open")
    }

    fn add(&mut self, it: Instruction) -> i64 {
        self.next_id += 1;
        let (id, name) = (self.next_id, format!("{}.{}", it.opcode, self.next_id));
        self.scope().instructions.push(Instruction { id, name, ..it }.encode_to_vec().into());
        id
    }

    fn id(&mut self, value: Value) -> i64 {
        if let Some(&id) = self.scope().ids.get(&value) {
            return id;
        }
        let Dense { shape, bytes } = self.constants[&value];
        let is_splat = bytes.len() < shape.element_count() * shape.element_type().host_bytes();
        let given = if is_splat { Shape::scalar(shape.element_type()) } else { shape.clone() };
        let mut constant = instruction("constant", Vec::new(), write_tensor(&given));
        if bytes.len() <= MOST_CONSTANT_BYTES {
            constant.literal = write_literal(&given, if given.element_count() == 0 { &[] } else { bytes });
        }
        let mut id = self.add(constant);
        if is_splat {
            id = self.add(instruction("broadcast", vec![id], write_tensor(shape)));
        }
        self.scope().ids.insert(value, id);
        id
    }

    fn pack(&mut self, values: &[Value]) -> i64 {
        let parts = values.iter().map(|&value| self.id(value)).collect();
        self.add(instruction("tuple", parts, self.tuple_shape(values)))
    }

    fn unpack(&mut self, tuple: i64, values: &[Value]) {
        for (tuple_index, &value) in (0..).zip(values) {
            let part = instruction("get-tuple-element", vec![tuple], self.shape(value));
            let id = self.add(Instruction { tuple_index, ..part });
            self.scope().ids.insert(value, id);
        }
    }

    fn shape(&self, value: Value) -> proto::Shape {
        write_type(&self.module.types[value])
    }

    fn tuple_shape(&self, values: &[Value]) -> proto::Shape {
        tuple(values.iter().map(|&value| self.shape(value)).collect())
    }

    fn result_shape(&self, values: &[Value]) -> proto::Shape {
        if let &[only] = values { self.shape(only) } else { self.tuple_shape(values) }
    }
}
