//! PTX instructions to [`Inst`]s. Each submodule knows one family of opcodes.

mod atomic;
mod bits;
mod bulk;
mod cluster;
mod compare;
mod control;
mod convert;
mod float;
mod inline;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod modifiers;
mod names;
mod operands;
mod stack;
mod tensor_map;
mod texture;
mod video;
mod warp;
mod wgmma;

pub(super) use inline::{CallTree, MOST_INLINED};

use super::{Linker, Result};
use crate::ir::{Approximation, Control, Extreme, Guard, Inst, Op, Operation, Order, Pc, Preload};
use crate::lanes::{Operands, Reg, spread};
use crate::syntax::{Function, Operand, Span, Ty};
use crate::{KernelError, limits};
use inline::Caller;
use modifiers::Modifiers;
use rustc_hash::FxHashMap;
use std::collections::HashMap;

/// The two rows of a value. The second of a narrow value is zero.
type Value = [Reg; 2];
type Rows = smallvec::SmallVec<[Reg; 4]>;

/// The state of lowering one function.
struct Lowering<'a, 'l> {
    linker: &'l mut Linker<'a>,
    text: &'a str,
    function: &'a Function,
    /// Indices of declarations, by scope and name.
    names: HashMap<(u32, &'a str), usize>,
    /// By declaration, member of its family, and word.
    rows: FxHashMap<(usize, u32, u32), Reg>,
    carry: Reg,
    /// How many calls of this function are under way besides this one.
    depth: Reg,
    /// The lowest address that `alloca` has given out.
    stack: Option<Value>,
    caller: Option<Caller<'l>>,
    code: Vec<Inst>,
    /// What branch targets stand for: the start of each PTX instruction, the return that follows
    /// them, the end, and then the targets within inlined functions.
    labels: Vec<Pc>,

    // The instruction at hand.
    name: Span,
    modifiers: Modifiers<'a>,
    operands: &'a [Operand],
    guard: Option<Guard>,
    scope: u32,
    location: Option<u32>,
}

/// Lowers a function, to be called or else to stand in for `caller`. Branch targets count from its start.
pub(super) fn function(
    linker: &mut Linker<'_>,
    index: usize,
    caller: Option<Caller<'_>>,
) -> Result<Vec<Inst>> {
    let (text, function) = (&linker.ast.text, &linker.ast.functions[index]);
    let (carry, depth) = (linker.new_row(None), linker.new_row(None));
    let mut lowering = Lowering {
        linker,
        text,
        function,
        names: HashMap::new(),
        rows: FxHashMap::default(),
        carry,
        depth,
        stack: None,
        caller,
        code: Vec::with_capacity(function.body.len() * 5 / 4),
        labels: vec![0; function.body.len() + 2],
        name: function.name,
        modifiers: Modifiers::default(),
        operands: &[],
        guard: None,
        scope: 0,
        location: None,
    };
    lowering.declare()?;
    lowering.enter()?;
    lowering.open_stack()?;

    for (label, instruction) in function.body.iter().enumerate() {
        let start = lowering.code.len();
        lowering.labels[label] = start as Pc;
        (lowering.name, lowering.operands) = (instruction.name, &instruction.operands);
        (lowering.scope, lowering.location) = (instruction.scope, instruction.location);
        match (lowering.instruction(instruction.guard), &mut lowering.linker.refused) {
            // Finding a line takes a pass over the text.
            (Err(error @ KernelError::Unsupported { .. }), Some(refused)) if refused.len() < 1000 => {
                refused.push(error);
                lowering.emit(Op::Nop, &[], &[]);
            }
            (outcome, _) => outcome?,
        }
        lowering.code[start].weight = 1;
    }
    lowering.labels[function.body.len()] = lowering.code.len() as Pc;
    lowering.guard = None;
    lowering.leave()?;
    lowering.labels[function.body.len() + 1] = lowering.code.len() as Pc;
    if caller.is_some() {
        lowering.emit(Op::Nop, &[], &[]);
    }

    let Lowering { mut code, labels, .. } = lowering;
    for target in code.iter_mut().flat_map(|inst| inst.op.targets_mut()) {
        *target = labels[*target as usize];
    }
    Ok(code)
}

impl<'a> Lowering<'a, '_> {
    fn instruction(&mut self, guard: Option<(Span, bool)>) -> Result<()> {
        self.guard = match guard {
            Some((name, negated)) => {
                let [predicate, _] = self.read(&Operand::Name(name, 0), Ty::Pred)?;
                Some(Guard { predicate, flip: spread(negated) })
            }
            None => None,
        };
        let opcode;
        (opcode, self.modifiers) = Modifiers::split(self.name.of(self.text));
        if let Err(error) = self.dispatch(opcode) {
            // A modifier that is unknown here may also have changed the operands.
            return Err(if self.modifiers.has_unknown() { self.unsupported() } else { error });
        }
        if !self.modifiers.is_empty() {
            return Err(self.unsupported());
        }
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        let (linker, at) = (&*self.linker, self.name);
        let instructions = (linker.instructions + self.code.len()) as u64;
        linker.limit(at, instructions, limits::INSTRUCTIONS as u64, "instructions")?;
        linker.limit(at, linker.rows.len() as u64, limits::REGISTERS as u64, "registers")
    }

    fn dispatch(&mut self, opcode: &'a str) -> Result<()> {
        let is_float = self.modifiers.first_type().is_some_and(Ty::is_float) || self.modifiers.has("f32x2");
        match opcode {
            "add" | "sub" | "mul" | "mad" | "fma" if is_float => self.float_arithmetic(opcode),
            "div" | "rcp" | "sqrt" if is_float => self.float_quotient(opcode),
            "min" if is_float => self.float_extreme(Extreme::Min),
            "max" if is_float => self.float_extreme(Extreme::Max),
            "abs" | "neg" if is_float => self.float_sign(opcode == "abs"),
            "rsqrt" => self.approximation(Approximation::Rsqrt),
            "sin" => self.approximation(Approximation::Sin),
            "cos" => self.approximation(Approximation::Cos),
            "lg2" => self.approximation(Approximation::Lg2),
            "ex2" => self.approximation(Approximation::Ex2),
            "tanh" => self.approximation(Approximation::Tanh),
            "copysign" => self.copysign(),
            "testp" => self.classify(),
            "add" | "sub" | "mad" if self.modifiers.has("cc") => self.with_carry(opcode, false),
            "addc" | "subc" | "madc" => self.with_carry(&opcode[..3], true),
            "add" | "sub" => self.sum(opcode == "sub"),
            "mul" | "mad" => self.product(opcode == "mad"),
            "mul24" | "mad24" => self.product24(opcode == "mad24"),
            "div" | "rem" => self.quotient(opcode == "rem"),
            "min" => self.extreme(Extreme::Min),
            "max" => self.extreme(Extreme::Max),
            "abs" | "neg" => self.sign(opcode == "abs"),
            "sad" => self.absolute_difference(),
            "dp4a" | "dp2a" => self.dot_product(opcode == "dp2a"),
            "and" | "or" | "xor" | "not" | "cnot" => self.logic(opcode),
            "lop3" => self.lookup_logic(),
            "shl" | "shr" => self.shift(opcode == "shl"),
            "shf" => self.funnel_shift(),
            "popc" | "clz" | "bfind" | "brev" => self.scan_bits(opcode),
            "bfe" | "bfi" => self.bit_field(opcode == "bfi"),
            "bmsk" | "szext" => self.low_bits(opcode == "bmsk"),
            "fns" => self.find_nth(),
            "prmt" => self.permute_bytes(),
            "setp" => self.set_predicate(),
            "set" => self.set_value(),
            "selp" | "slct" => self.select(opcode == "slct"),
            "cvt" => self.convert(),
            "mov" => self.mov(),
            "ld" | "ldu" => self.load(),
            "st" | "red" if self.modifiers.take("async") => self.store_async(opcode == "red"),
            "st" if self.modifiers.take("bulk") => self.zero_bulk(),
            "st" => self.store(),
            "alloca" | "stacksave" | "stackrestore" => self.stack(opcode),
            "tex" | "tld4" => self.sample(opcode == "tld4"),
            "suld" | "sust" | "sured" => self.surface(opcode),
            "txq" | "suq" => self.query_texture(),
            "cvta" => self.convert_address(),
            "isspacep" => self.test_space(),
            "cp" if self.modifiers.take("bulk") => self.bulk_copy(),
            "cp" => self.async_copy(),
            "tensormap" => self.tensor_map(),
            "wgmma" => self.wgmma(),
            "mapa" => self.map_shared(),
            "getctarank" => self.rank_of_address(),
            "setmaxnreg" => self.set_registers(),
            "clusterlaunchcontrol" => self.launch_control(),
            "barrier" if self.modifiers.take("cluster") => self.cluster_barrier(),
            "atom" | "red" => self.atomic(opcode == "atom"),
            "membar" => self.fence(Order::Sequential),
            "fence" => self.fence(Order::AcquireRelease),
            "mbarrier" => self.memory_barrier(),
            "bar" | "barrier" => self.barrier(opcode == "bar"),
            "shfl" => self.shuffle(),
            "vote" => self.vote(),
            "match" => self.match_values(),
            "redux" => self.reduce(),
            "elect" => self.elect(),
            "activemask" => self.active_mask(),
            "ldmatrix" | "stmatrix" | "movmatrix" => self.move_matrix(opcode),
            "mma" => self.matrix_product(false),
            "wmma" => self.wmma(),
            "bra" | "brx" => self.branch(opcode == "brx"),
            "call" => self.call(),
            _ if opcode.starts_with('v') => self.video(opcode),
            _ => self.simple(opcode),
        }
    }

    fn unsupported(&self) -> KernelError {
        self.linker.unsupported("instruction", self.name)
    }

    fn invalid(&self, problem: &str) -> KernelError {
        self.linker.invalid(self.name, format!("`{}` {problem}", self.name.of(self.text)))
    }

    /// Takes the next type among the modifiers, which must be one that `is_allowed`.
    fn ty(&mut self, is_allowed: impl Fn(Ty) -> bool) -> Result<Ty> {
        self.modifiers.take_with(Ty::parse).filter(|&ty| is_allowed(ty)).ok_or_else(|| self.unsupported())
    }

    fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.modifiers.choose(choices).ok_or_else(|| self.unsupported())
    }

    fn exactly<const N: usize>(&self) -> Result<&'a [Operand; N]> {
        self.operands.try_into().map_err(|_| self.wrong_count(N))
    }

    fn wrong_count(&self, wanted: usize) -> KernelError {
        self.invalid(&format!("takes {wanted} operands, not {}", self.operands.len()))
    }

    fn emit(&mut self, op: Op, dst: &[Reg], src: &[Reg]) {
        let operands = Operands { dst: dst.into(), src: src.into() };
        let (guard, name, location) = (self.guard, self.name, self.location);
        let within = self.caller.map(|caller| caller.call);
        self.code.push(Inst { op, guard, operands, name, location, within, weight: 0 });
    }

    /// Emits an instruction that takes no operands.
    fn control(&mut self, control: Control) -> Result<()> {
        self.exactly::<0>()?;
        self.emit(Op::Control(control), &[], &[]);
        Ok(())
    }

    fn compute(&mut self, operation: Operation, dst: &[Reg], src: &[Value]) {
        self.emit(Op::Compute(operation), dst, src.as_flattened());
    }

    /// Computes a 32-bit temporary.
    fn derive(&mut self, operation: Operation, src: &[Value]) -> Value {
        let row = self.temporary();
        self.compute(operation, &[row], src);
        self.narrow(row)
    }

    /// Lowers the usual form: one destination, then sources.
    fn operation(&mut self, operation: Operation, result: Ty, sources: &[Ty]) -> Result<()> {
        let (dst, src) = self.signature(result, sources)?;
        self.compute(operation, &dst, &src);
        Ok(())
    }

    fn signature(&mut self, result: Ty, sources: &[Ty]) -> Result<(Rows, Vec<Value>)> {
        let operands = self.operands;
        if operands.len() != 1 + sources.len() {
            return Err(self.wrong_count(1 + sources.len()));
        }
        let src = operands[1..].iter().zip(sources).map(|(operand, &ty)| self.read(operand, ty));
        let src = src.collect::<Result<_>>()?;
        Ok((self.write(&operands[0], result)?, src))
    }

    /// Guards what follows by `guard`, and by `value` lying in `range`.
    fn guard_also(&mut self, guard: Option<Guard>, value: Value, range: std::ops::Range<u32>) {
        self.guard = None;
        let always = (self.constant(0), !0);
        let (passes, flip) = guard.map_or(always, |it| (self.narrow(it.predicate), it.flip));
        let test = Operation::InRange { start: range.start, end: range.end, negated: flip != 0 };
        let [predicate, _] = self.derive(test, &[value, passes]);
        self.guard = Some(Guard { predicate, flip: 0 });
    }

    /// Copies rows, two at a time.
    fn copy(&mut self, dst: &[Reg], src: &[Reg]) {
        for (dst, src) in dst.chunks(2).zip(src.chunks(2)) {
            if dst.len() == 2 {
                self.compute(Operation::Mov64, dst, &[[src[0], src[1]]]);
            } else {
                let value = self.narrow(src[0]);
                self.compute(Operation::Mov, dst, &[value]);
            }
        }
    }

    fn temporary(&mut self) -> Reg {
        self.linker.new_row(None)
    }

    fn temporaries(&mut self, count: u32) -> Rows {
        (0..count).map(|_| self.temporary()).collect()
    }

    fn constant(&mut self, bits: u64) -> Value {
        [bits as u32, (bits >> 32) as u32].map(|word| self.linker.preload(Preload::Constant(word)))
    }

    fn narrow(&mut self, row: Reg) -> Value {
        [row, self.linker.preload(Preload::Constant(0))]
    }

    fn preloaded(&mut self, preload: Preload) -> Value {
        let row = self.linker.preload(preload);
        self.narrow(row)
    }
}
