//! What names mean: registers, parameters, variables, labels and special registers.

use super::{Lowering, Result, Rows, Value};
use crate::decode::SlotOwner;
use crate::ir::{Half, Op, Operation, Pc, Preload, Slot};
use crate::lanes::Reg;
use crate::syntax::{Meaning, Space, Span, Symbol, Ty, Variable};
use crate::{address, limits};

/// What CUDA keeps of each block's shared memory for cooperative groups.
const RESERVED_SHARED_BYTES: u64 = 1024;

#[derive(Clone, Copy)]
pub(super) enum Named<'a> {
    Register(Register),
    /// A parameter, with the index of its declaration.
    Param(usize, &'a Variable),
    Symbol(Symbol),
    Label(usize),
    Labels(&'a [Span]),
    Callees,
}

/// A register, or one component of a vector register.
#[derive(Clone, Copy)]
pub(super) struct Register {
    declaration: usize,
    member: u32,
    first_word: u32,
    pub ty: Ty,
    pub vector: u32,
}

impl Register {
    pub fn component(self, index: u32) -> Self {
        Self { first_word: index * self.ty.bits().div_ceil(32), vector: 1, ..self }
    }
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn declare(&mut self) -> Result<()> {
        for (index, declaration) in self.function.declarations.iter().enumerate() {
            let mut name = declaration.name.of(self.text);
            let is_family = matches!(&declaration.meaning, Meaning::Value(it) if it.family.is_some());
            if let Meaning::Value(variable) = &declaration.meaning {
                self.linker.limit(
                    variable.name,
                    variable.size,
                    limits::PARAM_BYTES,
                    "bytes of parameters",
                )?;
            }
            // Families are kept apart from single names, so that `%r` and `%r<9>` can both exist.
            let scope = if is_family { !declaration.scope } else { declaration.scope };
            if self.names.insert((scope, name), index).is_some() {
                name = name.get(..80).unwrap_or(name);
                return Err(self.linker.invalid(declaration.name, format!("`{name}` is declared twice")));
            }
        }
        Ok(())
    }

    pub(super) fn find(&self, span: Span) -> Option<Named<'a>> {
        let full = span.of(self.text);
        let (name, component) = full.split_once('.').map_or((full, None), |(a, b)| (a, Some(b)));
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let scopes = &self.function.scopes;
        let mut outward =
            std::iter::successors(Some(self.scope), |&it| (it != 0).then(|| scopes[it as usize]));
        let found = outward.find_map(|scope| {
            let single = self.names.get(&(scope, name)).map(|&index| (index, 0));
            single.or_else(|| {
                (stem.len()..name.len().min(stem.len() + 4)).find_map(|split| {
                    let index = *self.names.get(&(!scope, &name[..split]))?;
                    let member = name[split..].parse().ok()?;
                    let Meaning::Value(it) = &self.function.declarations[index].meaning else {
                        return None;
                    };
                    (Some(member) < it.family).then_some((index, member))
                })
            })
        });
        let Some((declaration, member)) = found else {
            return self.linker.ast.symbol(span).map(Named::Symbol);
        };
        Some(match &self.function.declarations[declaration].meaning {
            Meaning::Value(it) if it.space == Space::Param => Named::Param(declaration, it),
            Meaning::Value(it) => {
                let whole = Register { declaration, member, first_word: 0, ty: it.ty?, vector: it.vector };
                let Some(component) = component else { return Some(Named::Register(whole)) };
                let index =
                    ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|&it| it == component)? % 4;
                Named::Register((index < it.vector as usize).then(|| whole.component(index as u32))?)
            }
            Meaning::Symbol(symbol) => Named::Symbol(*symbol),
            Meaning::Label(index) => Named::Label(*index),
            Meaning::Labels(labels) => Named::Labels(labels),
            Meaning::Callees => Named::Callees,
        })
    }

    pub(super) fn misused(&self, name: Span, wanted: &str) -> crate::KernelError {
        let problem = if self.find(name).is_some() { wanted } else { "declared" };
        self.linker.invalid(name, format!("`{}` is not {problem}", name.of(self.text)))
    }

    pub(super) fn label(&self, name: Span) -> Result<Pc> {
        match self.find(name) {
            Some(Named::Label(index)) => Ok(index as Pc),
            _ => Err(self.misused(name, "a label")),
        }
    }

    fn row(&mut self, key: (usize, u32, u32)) -> Reg {
        *self.rows.entry(key).or_insert_with(|| self.linker.new_row(None))
    }

    pub(super) fn register_rows(&mut self, register: Register) -> Rows {
        let words = register.first_word..register.first_word + register.ty.bits().div_ceil(32);
        words.map(|word| self.row((register.declaration, register.member, word))).collect()
    }

    /// The rows that hold some words of a declared parameter.
    pub(super) fn param_rows(&mut self, declaration: usize, words: std::ops::Range<u64>) -> Rows {
        let kernel_param = self.kernel_param(declaration);
        (words.map(|word| match kernel_param {
            Some(offset) => self.linker.preload(Preload::Param(offset + word as u32 * 4)),
            None => self.row((declaration, 0, word as u32)),
        }))
        .collect()
    }

    /// The offset of a declaration that is one of the kernel's parameters.
    pub(super) fn kernel_param(&self, declaration: usize) -> Option<u32> {
        let param = self.linker.params.get(declaration).filter(|_| self.function.is_entry)?;
        Some(param.offset as u32)
    }

    /// The address of a variable, a parameter or a function, in its own space.
    pub(super) fn address_of(&mut self, name: Span, named: Named<'a>, offset: i64) -> Result<(Value, Space)> {
        let ast = self.linker.ast;
        let (owner, variable, space) = match named {
            Named::Symbol(Symbol::Scratch(index)) => {
                let variable = &ast.scratch[index];
                let is_dynamic =
                    variable.space == Space::Shared && (variable.is_extern || variable.size == 0);
                let owner = if is_dynamic { SlotOwner::DynamicShared } else { SlotOwner::Variable(index) };
                (owner, variable, variable.space)
            }
            Named::Symbol(Symbol::Function(index)) => {
                return Ok((
                    self.constant(address::of_function(index).wrapping_add_signed(offset)),
                    Space::Generic,
                ));
            }
            Named::Symbol(Symbol::Global(index)) => return self.address_of_global(name, index, offset),
            Named::Param(_, variable) => {
                let space = if self.function.is_entry { Space::Param } else { Space::Local };
                (SlotOwner::Param(variable.name.start), variable, space)
            }
            _ => return Err(self.misused(name, "a value")),
        };
        let spacing = match named {
            Named::Param(declaration, _) if self.function.is_entry => {
                self.kernel_param(declaration).ok_or_else(|| self.misused(name, "addressable"))?.into()
            }
            _ if space == Space::Shared => variable.align,
            _ => address::local_stride(variable.size, variable.align),
        };
        let size = (owner != SlotOwner::DynamicShared).then_some(variable.size);
        let index = self.slot(owner, space, name.of(self.text), size, spacing)?;
        if space == Space::Shared {
            return Ok((
                self.preloaded(Preload::Shared { variable: index as u16, offset: offset as u32 }),
                space,
            ));
        }
        let value = match space {
            Space::Local => self.local_address(index, spacing, offset as u32),
            _ => self.constant(address::of_slot(space, index).wrapping_add(offset as u32).into()),
        };
        if let (Named::Param(declaration, _), Space::Local) = (named, space) {
            self.spill(declaration, variable.size, value, offset)?;
        }
        Ok((value, space))
    }

    /// An address in this call's copy of a local variable.
    pub(super) fn local_address(&mut self, index: usize, spacing: u64, offset: u32) -> Value {
        let first = self.constant(address::of_slot(Space::Local, index).wrapping_add(offset).into());
        if self.function.is_entry || self.caller.is_some() {
            return first;
        }
        let src = [self.narrow(self.depth), self.constant(spacing), first];
        self.derive(Operation::Mad(Half::Lo, Ty::U32), &src)
    }

    fn address_of_global(&mut self, name: Span, index: usize, offset: i64) -> Result<(Value, Space)> {
        let variable = &self.linker.ast.globals[index];
        let value = match variable.space {
            _ if variable.ty.is_none() => {
                return Err(self.linker.unsupported("texture or surface reference", name));
            }
            _ if variable.is_extern => return Err(self.linker.unsupported("external variable", name)),
            Space::Const => self.constant(address::of_constant(index).wrapping_add_signed(offset)),
            _ => [false, true].map(|is_high| {
                self.linker.preload(Preload::Global { variable: index as u32, offset, is_high })
            }),
        };
        Ok((value, variable.space))
    }

    /// Copies a function's parameter to the local memory that its address points `offset` into.
    fn spill(&mut self, declaration: usize, size: u64, address: Value, offset: i64) -> Result<()> {
        let width = if size.is_multiple_of(4) { 4 } else { 1 };
        for at in (0..size).step_by(width as usize) {
            let word = self.param_rows(declaration, at / 4..at / 4 + 1)[0];
            let part = self.temporary();
            self.extract(&[part], 32, word, at as u32 % 4 * 8, Ty::U32);
            let access = super::memory::plain(Space::Local, width, (at as i64).wrapping_sub(offset));
            self.emit(Op::Store(access), &[], &[address[0], address[1], part]);
        }
        self.check_size()
    }

    pub(super) fn slot(
        &mut self,
        owner: SlotOwner,
        space: Space,
        name: &str,
        size: Option<u64>,
        spacing: u64,
    ) -> Result<usize> {
        if let Some(&index) = self.linker.slot_indices.get(&owner) {
            return Ok(index);
        }
        let slots = &mut self.linker.slots;
        let (list, limit) = match space {
            Space::Shared => (&mut slots.shared, limits::SHARED_BYTES),
            Space::Local => (&mut slots.local, limits::LOCAL_BYTES),
            _ => (&mut slots.params, limits::PARAM_BYTES),
        };
        list.push(Slot {
            name: name.to_owned(),
            size,
            is_zeroed: owner == SlotOwner::ReservedShared,
            spacing,
        });
        let (count, bytes, kind) = (list.len(), slots.bytes(space), space.name());
        self.linker.limit(self.name, bytes, limit, &format!("bytes of {kind} memory"))?;
        let most = limits::KERNEL_VARIABLES as u64;
        self.linker.limit(self.name, count as u64, most, &format!("{kind} variables"))?;
        self.linker.slot_indices.insert(owner, count - 1);
        Ok(count - 1)
    }

    pub(super) fn special_register(&mut self, span: Span) -> Result<Value> {
        let name = span.of(self.text);
        let (stem, axis) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["x", "y", "z"].iter().position(|&it| it == axis).map(|axis| axis as u8);
        let preload = match (stem, axis) {
            ("%tid", Some(axis)) => Preload::ThreadIndex(axis),
            ("%ntid", Some(axis)) => Preload::BlockSize(axis),
            ("%ctaid", Some(axis)) => Preload::BlockIndex(axis),
            ("%nctaid", Some(axis)) => Preload::GridSize(axis),
            ("%cluster_nctaid", Some(axis)) => Preload::ClusterSize(axis),
            ("%nclusterid", Some(axis)) => Preload::ClusterCount(axis),
            ("%clusterid", Some(axis)) => Preload::ClusterIndex(axis),
            ("%cluster_ctaid", Some(axis)) => Preload::IndexInCluster(axis),
            ("%cluster_ctarank", None) => Preload::Rank,
            ("%cluster_nctarank", None) => Preload::Ranks,
            ("%is_explicit_cluster", None) => Preload::HasClusters,
            ("%total_smem_size", None) => Preload::SharedBytes,
            ("%laneid", None) => Preload::Lane,
            ("%warpid", None) => Preload::Warp,
            ("%smid", None) => Preload::Multiprocessor,
            ("%dynamic_smem_size", None) => Preload::DynamicSharedBytes,
            ("%envreg1", None) => Preload::Workspace,
            ("%envreg0" | "%envreg2" | "%gridid", None) => Preload::Constant(0),
            ("%nwarpid", None) => Preload::Constant(64),
            ("%nsmid", None) => Preload::Constant(limits::MULTIPROCESSORS),
            ("%reserved_smem_offset_1", None) => {
                let size = Some(RESERVED_SHARED_BYTES);
                let variable = self.slot(SlotOwner::ReservedShared, Space::Shared, name, size, 0)? as u16;
                Preload::Shared { variable, offset: 0 }
            }
            ("%clock" | "%clock64" | "%clock_hi", None) => return Ok(self.clock(name == "%clock_hi")),
            ("%globaltimer" | "%globaltimer_lo" | "%globaltimer_hi", None) => {
                return Ok(self.clock(name.ends_with("hi")));
            }
            ("%lanemask_eq", None) => return Ok(self.lane_mask(1, 0)),
            ("%lanemask_ge", None) => return Ok(self.lane_mask(!0, 0)),
            ("%lanemask_gt", None) => return Ok(self.lane_mask(!1, 0)),
            ("%lanemask_lt", None) => return Ok(self.lane_mask(!0, !0)),
            ("%lanemask_le", None) => return Ok(self.lane_mask(!1, !0)),
            _ => {
                let known = ["%envreg", "%pm", "smem", "%current_graph_exec"];
                return Err(if known.iter().any(|part| name.contains(part)) {
                    self.linker.unsupported("register", span)
                } else {
                    self.misused(span, "a value")
                });
            }
        };
        Ok(self.preloaded(preload))
    }

    fn clock(&mut self, high_only: bool) -> Value {
        let rows = [self.temporary(), self.temporary()];
        self.emit(Op::Clock, &rows, &[]);
        if high_only { self.narrow(rows[1]) } else { rows }
    }

    fn lane_mask(&mut self, shifted: u32, flipped: u32) -> Value {
        let src = [self.constant(shifted.into()), self.preloaded(Preload::Lane)];
        let src = [self.derive(Operation::Shl(Ty::B32), &src), self.constant(flipped.into())];
        self.derive(Operation::Xor(Ty::B32), &src)
    }
}
