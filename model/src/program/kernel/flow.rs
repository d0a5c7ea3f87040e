//! What one function does with the addresses of variables.
//!
//! Addresses are followed through registers, without regard to the order of instructions. Whatever is
//! not understood lets an address escape, so the answer can only overstate.

use std::collections::HashMap;

use greenroom_ptx_syntax::{Operand, Operation, Span, Statement, statements, words};

/// What becomes of a value, as bits.
pub(super) type Fate = u8;
/// It is the address of a load.
pub(super) const READ: Fate = 1;
/// It is the address of any other access.
pub(super) const WRITTEN: Fate = 2;
/// It is stored in memory.
pub(super) const STORED: Fate = 4;
/// It goes to another function, or to an instruction that is not understood.
pub(super) const PASSED: Fate = 8;

/// Stands for every value from memory that could be a pointer. It is no name in PTX.
pub(super) const LOADED: &str = "";

/// Functions of the driver that only read what they are given.
const READERS: [&str; 2] = ["vprintf", "__assertfail"];

#[derive(Default)]
pub(super) struct Flow<'a> {
    /// Every name in an operand, in order of first use, but for the targets of direct calls.
    pub values: Vec<Value<'a>>,
    pub callees: Vec<&'a str>,
    indices: HashMap<&'a str, usize>,
    /// The values that have been stored in each parameter, since the last call that took it.
    arguments: HashMap<&'a str, Vec<usize>>,
}

pub(super) struct Value<'a> {
    pub name: &'a str,
    pub fate: Fate,
    /// The values that it is computed from.
    sources: Vec<usize>,
}

impl<'a> Flow<'a> {
    pub fn of(text: &'a str, body: Span) -> Self {
        let mut flow = Self::default();
        for statement in statements(text, body) {
            if let Statement::Operation(operation) = statement {
                flow.add(&operation);
            }
        }
        // What no call took is the function's result.
        for value in std::mem::take(&mut flow.arguments).into_values().flatten() {
            flow.values[value].fate |= PASSED;
        }
        flow.spread();
        flow
    }

    fn add(&mut self, operation: &Operation<'a>) {
        let (text, opcode) = (operation.rest, operation.opcode());
        let Some(operands) = operation.operands() else {
            let values = self.numbered(words(text).map(|(word, _)| word));
            return self.mark(&values, PASSED);
        };
        let has = |modifier: &str| operation.parts().any(|part| part.split("::").next() == Some(modifier));
        match (opcode, &operands[..]) {
            ("call", _) => self.call(text, &operands),
            ("st", [Operand::Address(Some(parameter), _), value]) if has("param") => {
                let values = self.named_in(text, [value]);
                self.arguments.entry(parameter.of(text)).or_default().extend(values);
            }
            // These give a truth value.
            ("setp" | "set" | "isspacep", _) => drop(self.named_in(text, &operands)),
            // A texture or a tensor map, which may lead anywhere.
            _ if operands.iter().any(|operand| matches!(operand, Operand::Coordinates(_))) => {
                let values = self.numbered(words(text).map(|(word, _)| word));
                self.mark(&values, PASSED);
            }
            _ if operands.iter().any(is_address) => {
                let is_wide = ["u64", "s64", "b64", "b128"].into_iter().any(has);
                self.access(operation, &operands, is_wide && !has("param"));
            }
            (_, [destination, sources @ ..]) => {
                let mut values = self.named_in(text, sources);
                // A pointer may have been loaded in halves.
                if opcode == "mov" && has("b64") && matches!(sources, [Operand::Vector(_)]) {
                    values.extend(self.numbered([LOADED]));
                }
                self.assign(text, destination, &values);
            }
            (_, []) => {}
        }
    }

    fn access(&mut self, operation: &Operation<'a>, operands: &[Operand], may_load_pointer: bool) {
        let (text, opcode) = (operation.rest, operation.opcode());
        for (position, operand) in operands.iter().enumerate() {
            let fate = match (is_address(operand), opcode, position) {
                (true, "ld" | "ldu" | "prefetch" | "prefetchu", _) | (true, "cp", 1) => READ,
                (true, "wmma", _) if operation.parts().nth(1) == Some("load") => READ,
                (true, ..) => WRITTEN,
                (false, _, 0) => {
                    let loaded = self.numbered(may_load_pointer.then_some(LOADED));
                    self.assign(text, operand, &loaded);
                    continue;
                }
                (false, ..) => STORED,
            };
            let values = self.named_in(text, [operand]);
            self.mark(&values, fate);
        }
    }

    /// `call (results), target, (arguments), prototype`, where all but the target may be missing.
    fn call(&mut self, text: &'a str, operands: &[Operand]) {
        let mut rest = operands.iter().skip_while(|operand| matches!(operand, Operand::List(_)));
        let Some(Operand::Name(target, _)) = rest.next() else { return };
        self.callees.push(target.of(text));
        let fate = if READERS.contains(&target.of(text)) { READ } else { PASSED };
        let mut values = self.named_in(text, rest);
        for index in 0..values.len() {
            values.extend(self.arguments.remove(self.values[values[index]].name).unwrap_or_default());
        }
        self.mark(&values, fate);
    }

    fn assign(&mut self, text: &'a str, destination: &Operand, sources: &[usize]) {
        // Through one unnamed value, so that wide instructions cost the sum of their operands and not the product.
        let destinations = self.named_in(text, [destination]);
        if let [only] = destinations[..] {
            return self.values[only].sources.extend(sources);
        }
        let junction = self.values.len();
        self.values.push(Value { name: "_", fate: 0, sources: sources.into() });
        destinations.into_iter().for_each(|value| self.values[value].sources.push(junction));
    }

    fn mark(&mut self, values: &[usize], fate: Fate) {
        values.iter().for_each(|&value| self.values[value].fate |= fate);
    }

    /// Gives each value the fate of all that is computed from it.
    fn spread(&mut self) {
        let mut changed = Vec::from_iter(0..self.values.len());
        while let Some(value) = changed.pop() {
            let fate = self.values[value].fate;
            for position in 0..self.values[value].sources.len() {
                let source = self.values[value].sources[position];
                if fate & !self.values[source].fate != 0 {
                    self.values[source].fate |= fate;
                    changed.push(source);
                }
            }
        }
    }

    fn named_in<'o>(&mut self, text: &'a str, operands: impl IntoIterator<Item = &'o Operand>) -> Vec<usize> {
        let mut names = Vec::new();
        operands.into_iter().for_each(|operand| list_names(operand, &mut names));
        self.numbered(names.into_iter().map(|name| name.of(text)))
    }

    fn numbered(&mut self, names: impl IntoIterator<Item = &'a str>) -> Vec<usize> {
        let number = |name| {
            let name = without_element(name);
            *self.indices.entry(name).or_insert_with(|| {
                self.values.push(Value { name, fate: 0, sources: Vec::new() });
                self.values.len() - 1
            })
        };
        // A directive is no name.
        names.into_iter().filter(|name| !name.starts_with('.')).map(number).collect()
    }
}

/// `v` of `v.x`.
pub(super) fn without_element(name: &str) -> &str {
    name.split_once('.').map_or(name, |(vector, _)| vector)
}

fn is_address(operand: &Operand) -> bool {
    matches!(operand, Operand::Address(..))
}

fn list_names(operand: &Operand, names: &mut Vec<Span>) {
    match operand {
        Operand::Name(name, _)
        | Operand::Not(name)
        | Operand::Negated(name)
        | Operand::Address(Some(name), _) => names.push(*name),
        Operand::Pair(first, second) => {
            list_names(first, names);
            names.push(*second);
        }
        Operand::Vector(inner) | Operand::List(inner) | Operand::Coordinates(inner) => {
            inner.iter().for_each(|it| list_names(it, names))
        }
        Operand::Number(_) | Operand::Address(None, _) => {}
    }
}
