//! The syntax tree of a whole module.

use crate::{ParseError, Space, Ty, limits};
use rustc_hash::FxHashMap;
use std::{collections::HashMap, sync::OnceLock};

/// A piece of the module's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    pub fn of(self, text: &str) -> &str {
        &text[self.range()]
    }

    #[inline]
    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The line and column of the start, from 1.
    pub fn position(self, text: &str) -> (u32, u32) {
        let before = &text.as_bytes()[..self.start as usize];
        let line = before.iter().filter(|&&byte| byte == b'\n').count();
        let column = before.iter().rev().take_while(|&&byte| byte != b'\n').count();
        (line as u32 + 1, column as u32 + 1)
    }

    pub fn error(self, text: &str, message: impl Into<String>) -> ParseError {
        let (line, column) = self.position(text);
        ParseError { line, column, message: message.into() }
    }
}

/// A whole module.
#[derive(Default)]
pub struct Ast {
    pub text: String,
    pub functions: Vec<Function>,
    /// Global and constant variables, wherever they were declared.
    pub globals: Vec<Variable>,
    /// Shared and local variables, likewise.
    pub scratch: Vec<Variable>,
    pub symbols: HashMap<String, Symbol>,
    pub files: FxHashMap<u32, String>,
    pub locations: Vec<Location>,
    /// Where the lines of the text end, once a line has been asked for.
    pub line_ends: OnceLock<Vec<u32>>,
}

/// An index into one of the lists of the [`Ast`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Function(usize),
    Global(usize),
    Scratch(usize),
}

/// A `.loc` directive.
#[derive(Clone, Copy)]
pub struct Location {
    /// File number, line and column.
    pub position: [u32; 3],
    pub inlined_at: Option<u32>,
}

#[derive(Clone)]
pub struct Variable {
    pub name: Span,
    pub space: Space,
    /// `None` for textures, samplers and surfaces.
    pub ty: Option<Ty>,
    /// The length of the vector type, or 1.
    pub vector: u32,
    /// `N` of a family of registers `name<N>`.
    pub family: Option<u32>,
    pub align: u64,
    pub size: u64,
    pub is_array: bool,
    pub is_extern: bool,
    pub is_managed: bool,
    /// Runs of initial bytes, by offset. The rest are zero.
    pub data: Vec<(u64, Vec<u8>)>,
    pub pointers: Vec<Pointer>,
}

/// An address within an initialiser.
#[derive(Clone)]
pub struct Pointer {
    pub offset: u64,
    pub target: Span,
    pub addend: i64,
    /// Which of the address's bytes go there.
    pub bytes: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct Function {
    pub name: Span,
    pub is_entry: bool,
    pub is_defined: bool,
    /// The size of its text.
    pub bytes: u32,
    pub params: Vec<Variable>,
    pub results: Vec<Variable>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub clusters: Clusters,
    /// The parent of each scope. Scope 0 holds the parameters and is its own parent.
    pub scopes: Vec<u32>,
    pub declarations: Vec<Declaration>,
    pub body: Vec<Instruction>,
}

/// What a kernel's directives say of its clusters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clusters {
    /// `.reqnctapercluster`.
    pub required: Option<[u32; 3]>,
    /// `.maxclusterrank`.
    pub most_blocks: Option<u32>,
    /// `.explicitcluster`: a launch must have clusters.
    pub are_explicit: bool,
    /// `.blocksareclusters`: a launch's grid counts clusters.
    pub fill_grid: bool,
}

pub struct Declaration {
    pub name: Span,
    pub scope: u32,
    pub meaning: Meaning,
}

pub enum Meaning {
    /// A register or a parameter.
    Value(Box<Variable>),
    Symbol(Symbol),
    /// The index of the instruction that follows.
    Label(usize),
    /// `.branchtargets`.
    Labels(Vec<Span>),
    /// `.callprototype` or `.calltargets`.
    Callees,
}

pub struct Instruction {
    /// The opcode with its modifiers.
    pub name: Span,
    /// The predicate, and whether it is negated.
    pub guard: Option<(Span, bool)>,
    pub operands: Box<[Operand]>,
    pub scope: u32,
    pub location: Option<u32>,
}

#[derive(Clone, Debug)]
pub enum Operand {
    /// A name and an offset from it.
    Name(Span, i64),
    /// `!p`.
    Not(Span),
    /// `-a`, which only `vmad` takes.
    Negated(Span),
    Number(Number),
    /// `d|p`.
    Pair(Box<Operand>, Span),
    /// `[base+offset]`.
    Address(Option<Span>, i64),
    /// `{a, b}`.
    Vector(Box<[Operand]>),
    /// `(a, b)`, in a call.
    List(Box<[Operand]>),
    /// `[handle, coordinates]`, of a texture or a tensor.
    Coordinates(Box<[Operand]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    /// Exact bits, from a `0f` literal.
    F32(u32),
    F64(f64),
}

impl Number {
    /// The number's bits as an operand or an initialiser of type `ty`.
    pub fn bits(self, ty: Ty) -> u64 {
        let bits = match (self, ty) {
            (Self::Int(value), Ty::Pred) => return u64::from(value != 0) * u64::from(u32::MAX),
            (Self::Int(value), Ty::F32) => (value as f32).to_bits().into(),
            (Self::Int(value), Ty::F64) => (value as f64).to_bits(),
            (Self::Int(value), _) => value as u64,
            (Self::F32(bits), Ty::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::F32(bits), _) => bits.into(),
            (Self::F64(value), _) if ty.bits() == 64 => value.to_bits(),
            (Self::F64(value), _) => (value as f32).to_bits().into(),
        };
        bits & ty.mask()
    }
}

impl Ast {
    pub fn str(&self, span: Span) -> &str {
        span.of(&self.text)
    }

    /// The line of the text on which `span` starts, from 1.
    pub fn line_of(&self, span: Span) -> u32 {
        let ends =
            self.line_ends.get_or_init(|| self.text.match_indices('\n').map(|it| it.0 as u32).collect());
        ends.partition_point(|&end| end < span.start) as u32 + 1
    }

    pub fn symbol(&self, name: Span) -> Option<Symbol> {
        self.symbols.get(self.str(name)).copied()
    }

    /// The file, line and column of a location, then those of the calls that it was inlined into.
    pub fn source_lines(&self, location: Option<u32>) -> impl Iterator<Item = (&str, u32, u32)> {
        std::iter::successors(location, |&at| self.locations[at as usize].inlined_at)
            .take(limits::NESTING)
            .filter_map(|at| {
                let [file, line, column] = self.locations[at as usize].position;
                Some((self.files.get(&file).filter(|_| line != 0)?.as_str(), line, column))
            })
    }
}
