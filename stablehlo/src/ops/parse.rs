//! Reads the printed form, so that a pass's tests can give their input as text. It panics on mistakes.
//!
//! Values may have any names, the `module` line may be left out, and strings have no escapes.

use std::collections::HashMap;
use std::str::FromStr;

use greenroom_model::{ElementType, Shape};

use super::*;

pub(crate) fn parse(text: &str) -> Module {
    let mut parser = Parser { rest: text, types: Types::default(), names: HashMap::new() };
    let (mut name, mut replicas, mut partitions) = ("main", 1, 1);
    if parser.eat("module") {
        name = parser.string();
        replicas = if parser.eat("replicas") { parser.number() } else { 1 };
        partitions = if parser.eat("partitions") { parser.number() } else { 1 };
    }
    let mut functions = Vec::new();
    while parser.eat("func") {
        let name = parser.string().into();
        parser.expect("|");
        functions.push(Function { name, ..parser.function() });
    }
    assert_eq!(parser.peek(), "", "a function is due");
    Module {
        name: name.into(),
        replicas,
        partitions,
        entry: functions.remove(0),
        functions,
        types: parser.types,
    }
}

struct Parser<'t> {
    rest: &'t str,
    types: Types,
    names: HashMap<&'t str, Value>,
}

impl<'t> Parser<'t> {
    /// A word, a string with its quotes, or one other character.
    fn peek(&self) -> &'t str {
        let rest = self.rest.trim_start();
        let word = rest.find(|c: char| !c.is_alphanumeric() && !"%_.-".contains(c)).unwrap_or(rest.len());
        let string = rest.strip_prefix('"').map(|inside| inside.find('"').expect("a string ends") + 2);
        &rest[..string.unwrap_or(word.max(1)).min(rest.len())]
    }

    fn next(&mut self) -> &'t str {
        let token = self.peek();
        self.rest = &self.rest.trim_start()[token.len()..];
        token
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.next() == token
    }

    fn expect(&mut self, token: &str) {
        assert!(self.eat(token), "`{token}` is due before: {:.60}", self.rest);
    }

    fn string(&mut self) -> &'t str {
        self.next().trim_matches('"')
    }

    fn number<T: FromStr>(&mut self) -> T {
        let token = self.next();
        token.parse().unwrap_or_else(|_| panic!("`{token}` does not fit, before: {:.60}", self.rest))
    }

    /// Items with commas between them, and then `close`.
    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",");
            }
            items.push(item(self));
        }
        items
    }

    /// What follows the first `|`.
    fn function(&mut self) -> Function {
        let (arguments, argument_attributes) =
            self.list("|", |parser| (parser.definition(), parser.attributes())).into_iter().unzip();
        self.expect("{");
        let mut operations = Vec::new();
        while !self.eat("return") {
            operations.push(self.operation());
        }
        let (results, result_attributes) =
            self.list("}", |parser| (parser.value(), parser.attributes())).into_iter().unzip();
        let body = Region { arguments, operations, results };
        Function { body, argument_attributes, result_attributes, ..Function::default() }
    }

    fn operation(&mut self) -> Operation {
        let results =
            if self.peek().starts_with('%') { self.list("=", Self::definition) } else { Vec::new() };
        let name = self.next().into();
        self.expect("(");
        let (operands, attributes) = (self.list(")", Self::value), self.attributes());
        let location = self.eat("at").then(|| {
            let file = self.string().into();
            self.expect(":");
            Location { file, line: self.number() }
        });
        let regions = std::iter::from_fn(|| self.eat("|").then(|| self.function().body)).collect();
        Operation { name, operands, results, attributes, regions, location }
    }

    fn value(&mut self) -> Value {
        let name = self.next();
        *self.names.get(name).unwrap_or_else(|| panic!("`{name}` is not defined"))
    }

    fn definition(&mut self) -> Value {
        let name = self.next();
        self.expect(":");
        let of = self.value_type();
        let value = self.types.define(of);
        self.names.insert(name, value);
        value
    }

    fn value_type(&mut self) -> Type {
        if self.eat("(") {
            return Type::Tuple(self.list(")", Self::value_type).into());
        }
        if self.eat("token") {
            return Type::Token;
        }
        let element = self.number();
        self.expect("[");
        Type::Tensor(self.shape(element))
    }

    fn shape(&mut self, element: ElementType) -> Shape {
        Shape::new(element, self.list::<usize>("]", Self::number)).unwrap()
    }

    fn attributes(&mut self) -> Attributes {
        let entry = |parser: &mut Self| {
            let name = parser.next().into();
            parser.expect("=");
            (name, parser.attribute())
        };
        if self.eat("{") { self.list("}", entry).into_iter().collect() } else { Attributes::default() }
    }

    fn attribute(&mut self) -> Attribute {
        match self.peek() {
            "{" => return Attribute::Dictionary(self.attributes()),
            token if token.starts_with('"') => return self.string().into(),
            _ => {}
        }
        let token = self.next();
        match (token, token.parse::<ElementType>()) {
            ("[", _) => self.list("]", Self::attribute).into(),
            ("<", _) => self.sharding().into(),
            ("unknown", _) => Attribute::Refused(unsupported!("it is an attribute of an unknown kind")),
            ("axes", _) => Attribute::Axes(self.axes().into()),
            (_, Ok(element)) if self.eat("[") => self.dense(element).into(),
            (_, Ok(element)) => Attribute::Element(element),
            _ => token
                .parse()
                .map_or_else(|_| Attribute::Float(token.parse().expect(token)), Attribute::Integer),
        }
    }

    fn dense(&mut self, element: ElementType) -> Dense {
        let shape = self.shape(element);
        self.expect("[");
        let bits = self.list("]", |parser| match element {
            ElementType::F32 => parser.number::<f32>().to_bits().into(),
            ElementType::F64 => parser.number::<f64>().to_bits().into(),
            _ if parser.peek().starts_with("0x") => u128::from_str_radix(&parser.next()[2..], 16).unwrap(),
            _ => parser.number::<i128>() as u128,
        });
        let bytes =
            bits.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(element.host_bytes()));
        Dense { shape, bytes: Rc::new(bytes.collect()) }
    }

    fn axes(&mut self) -> Vec<Axis> {
        self.expect("{");
        self.list("}", |parser| {
            let size = parser.number();
            parser.expect("@");
            Axis { size, stride: parser.number() }
        })
    }

    fn sharding(&mut self) -> Sharding {
        let mut sharding = Sharding::default();
        while self.peek() == "{" {
            sharding.dims.push(DimSharding { axes: self.axes(), is_open: self.eat("?") });
            self.eat(",");
        }
        loop {
            match self.next() {
                "replicated" => sharding.replicated = self.axes(),
                "unreduced" => sharding.unreduced = self.axes(),
                "only" => sharding.devices = Devices::Only(self.number()),
                "devices" if self.eat("[") => {
                    sharding.devices = Devices::Listed(self.list("]", Self::number).into())
                }
                ">" => return sharding,
                token => panic!("a sharding has no `{token}`"),
            }
        }
    }
}
