//! Moves, loads, stores, address conversions and asynchronous copies.

use super::names::Named;
use super::{Lowering, Result, Rows, Value};
use crate::address;
use crate::ir::{Access, Op, Operation, Order, Scope, Users};
use crate::syntax::{Number, Operand, Space, Ty};

pub(super) fn plain(space: Space, width: u32, offset: i64) -> Access {
    let (order, scope) = (Order::Plain, Scope::Device);
    Access {
        space,
        width,
        offset,
        order,
        scope,
        polls: false,
        is_flag: false,
        is_non_coherent: false,
        is_update: false,
        skips_nearest_cache: false,
        is_async: false,
        completion: None,
        is_cluster_wide: false,
        is_reduction: false,
        feeds_warp: false,
        variable: None,
        roles: Default::default(),
        users: Users::All,
        site: 0,
    }
}

fn is_storable(ty: Ty) -> bool {
    ty.bits() >= 8
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn mov(&mut self) -> Result<()> {
        let count = self.modifiers.vector();
        let ty = self.ty(|ty| ty.bits() >= 16 || ty == Ty::Pred && count == 1)?;
        let [to, from] = self.exactly()?;
        let shape = |operand: &Operand| match operand {
            Operand::Vector(parts) if count == 1 && parts.len() > 1 => {
                let part = [Ty::B8, Ty::B16, Ty::B32, Ty::B64]
                    .into_iter()
                    .find(|part| part.bits() as usize * parts.len() == ty.bits() as usize);
                part.map(|part| (part, parts.len() as u32))
                    .ok_or_else(|| self.invalid("has a vector of the wrong length"))
            }
            _ => Ok((ty, count)),
        };
        let ((to_ty, to_count), (from_ty, from_count)) = (shape(to)?, shape(from)?);
        let mut words = self.read_words(from, from_ty, from_count)?;
        let targets = self.targets(to, to_ty, to_count)?;
        let all: Rows = targets.iter().flat_map(|target| target.rows.clone()).collect();
        if targets.len() > 1 && all.iter().any(|row| words.contains(row)) {
            let spare = self.temporaries(words.len() as u32);
            self.copy(&spare, &words);
            words = spare;
        }
        if to_ty.bits() >= 32 && all.len() == words.len() {
            self.copy(&all, &words);
        } else {
            self.unpack(&targets, to_ty, &words, 0);
        }
        Ok(())
    }

    pub(super) fn space(&mut self) -> Space {
        let parse = |name: &str| Space::parse(name.strip_suffix("::cluster").unwrap_or(name));
        self.modifiers.take_with(|name| parse(name).filter(|&it| it != Space::Reg)).unwrap_or(Space::Generic)
    }

    /// Takes the modifiers of a memory access, but for its type, and drops a cache policy.
    pub(super) fn access(&mut self, default: Order) -> Access {
        let (is_non_coherent, skips_nearest_cache) = (self.modifiers.take("nc"), self.modifiers.has("cg"));
        if self.modifiers.cache_hints() {
            self.operands = self.operands.split_last().map_or(&[], |(_, rest)| rest);
        }
        self.modifiers.take("mmio");
        let order = self.modifiers.choose(&[
            ("volatile", Order::Volatile),
            ("cv", Order::Volatile),
            ("relaxed", Order::Relaxed),
            ("acquire", Order::Acquire),
            ("release", Order::Release),
            ("acq_rel", Order::AcquireRelease),
        ]);
        let scope = self.modifiers.scope().unwrap_or(Scope::Device);
        Access {
            is_cluster_wide: self.modifiers.has("shared::cluster"),
            order: order.unwrap_or(default),
            scope,
            is_non_coherent,
            skips_nearest_cache,
            ..plain(self.space(), 0, 0)
        }
    }

    /// The base of an address operand. Its offset, and the space of a variable, go into `access`.
    pub(super) fn address(&mut self, operand: &Operand, access: &mut Access) -> Result<Value> {
        let &Operand::Address(base, offset) = operand else {
            return Err(self.invalid("needs an address in brackets"));
        };
        access.offset = offset;
        let Some(name) = base else { return Ok(self.constant(0)) };
        match self.find(name) {
            Some(Named::Register(register)) => {
                if access.space == Space::Param && !self.function.is_entry {
                    access.space = Space::Local;
                }
                let is_wide = register.ty.bits() == 64 && !access.space.is_windowed();
                self.read(&Operand::Name(name, 0), if is_wide { Ty::B64 } else { Ty::B32 })
            }
            Some(named) => {
                let (value, space) = self.address_of(name, named, 0)?;
                if access.space != Space::Generic && access.space != space {
                    return Err(self.misused(name, &format!("in {} memory", access.space.name())));
                }
                access.space = space;
                Ok(value)
            }
            None => Err(self.misused(name, "an address")),
        }
    }

    /// An address operand with its offset added, for an instruction that has several.
    pub(super) fn whole_address(&mut self, operand: &Operand, space: Space) -> Result<Value> {
        let mut access = plain(space, 0, 0);
        let mut value = self.address(operand, &mut access)?;
        if access.offset != 0 {
            let src = [value, self.constant(access.offset as u64)];
            value = [self.temporary(), self.temporary()];
            self.compute(Operation::Add(Ty::U64), &value, &src);
        }
        if access.space.is_windowed() {
            value[1] = self.constant(address::WINDOW.into())[0];
        }
        Ok(value)
    }

    /// The rows of the parameter that an address names, and the bit where the access starts.
    fn param_words(&mut self, operand: &Operand, access: &Access) -> Result<Option<(Rows, u32)>> {
        let (&Operand::Address(Some(name), offset), Space::Param) = (operand, access.space) else {
            return Ok(None);
        };
        let Some(Named::Param(declaration, variable)) = self.find(name) else { return Ok(None) };
        let (start, width) = (offset as u64, u64::from(access.width));
        if start.saturating_add(width) > variable.size.next_multiple_of(4)
            || !start.is_multiple_of(width.min(4))
        {
            return Err(self.invalid("is misaligned or reaches outside its parameter"));
        }
        let rows = self.param_rows(declaration, start / 4..(start + width).div_ceil(4));
        Ok(Some((rows, start as u32 % 4 * 8)))
    }

    /// The modifiers of `ld` and `st`.
    fn transfer(&mut self) -> Result<(Access, Ty, u32)> {
        let access = self.access(Order::Plain);
        let count = self.modifiers.vector();
        let ty = self.ty(|ty| is_storable(ty) && ty.bytes() * count <= 32)?;
        Ok((Access { width: ty.bytes() * count, ..access }, ty, count))
    }

    pub(super) fn load(&mut self) -> Result<()> {
        let (mut access, ty, count) = self.transfer()?;
        let [to, from] = self.exactly()?;
        let targets = self.targets(to, ty, count)?;
        if let Some((words, shift)) = self.param_words(from, &access)? {
            self.unpack(&targets, ty, &words, shift);
            return Ok(());
        }
        let base = self.address(from, &mut access)?;
        let is_direct = targets.iter().all(|target| match ty.bits() {
            32.. => target.bits == ty.bits(),
            _ => count == 1 && target.bits <= 32 && (!ty.is_signed() || target.bits == ty.bits()),
        });
        if is_direct {
            let rows: Rows = targets.into_iter().flat_map(|target| target.rows).collect();
            self.emit(Op::Load(access), &rows, &base);
        } else {
            let words = self.temporaries(access.width.div_ceil(4));
            self.emit(Op::Load(access), &words, &base);
            self.unpack(&targets, ty, &words, 0);
        }
        Ok(())
    }

    pub(super) fn store(&mut self) -> Result<()> {
        let (mut access, ty, count) = self.transfer()?;
        let [to, from] = self.exactly()?;
        let words = self.read_words(from, ty, count)?;
        match self.param_words(to, &access)? {
            Some((rows, _)) if self.linker.rows[rows[0] as usize].is_some() => {
                return Err(self.invalid("writes to a kernel's parameter"));
            }
            Some((rows, _)) if access.width >= 4 => self.copy(&rows, &words),
            Some((rows, shift)) => self.insert(rows[0], rows[0], words[0], shift, access.width * 8),
            None => {
                let base = self.address(to, &mut access)?;
                self.emit(Op::Store(access), &[], &[&base[..], &words].concat());
            }
        }
        Ok(())
    }

    /// `st.bulk`, as a loop of stores.
    pub(super) fn zero_bulk(&mut self) -> Result<()> {
        let (access, [to, size, value]) = (self.access(Order::Plain), self.exactly()?);
        if self.immediate(value)? != 0 {
            return Err(self.invalid("stores only zeros"));
        }
        let (start, size) = (self.whole_address(to, access.space)?, self.read(size, Ty::U32)?);
        let (guard, left, at) =
            (self.guard, self.derive(Operation::Mov, &[size]), [self.temporary(), self.temporary()]);
        let (zero, step, again) = (self.constant(0), self.constant(8), self.label_ahead(0));
        // From the end, so that a size which is no multiple of 8 is misaligned.
        self.guard_also(guard, left, 1..1 << 31);
        self.compute(Operation::Sub(Ty::U32), &left[..1], &[left, step]);
        self.compute(Operation::Add(Ty::U64), &at, &[start, left]);
        self.emit(Op::Store(plain(Space::Generic, 8, 0)), &[], [at, zero].as_flattened());
        self.emit(Op::Branch(again), &[], &[]);
        self.guard = None;
        self.emit(Op::Nop, &[], &[]);
        Ok(())
    }

    pub(super) fn convert_address(&mut self) -> Result<()> {
        let (from_generic, space) = (self.modifiers.take("to"), self.space());
        let ty = self.ty(|ty| ty == Ty::U64 && space != Space::Generic)?;
        let (dst, src) = self.signature(ty, &[ty])?;
        let [low, mut high] = src[0];
        if space.is_windowed() {
            high = self.constant(if from_generic { 0 } else { address::WINDOW.into() })[0];
        }
        self.copy(&dst, &[low, high]);
        Ok(())
    }

    pub(super) fn test_space(&mut self) -> Result<()> {
        let (is_cluster_wide, space) = (self.modifiers.has("shared::cluster"), self.space());
        let (dst, src) = self.signature(Ty::Pred, &[Ty::U64])?;
        if space != Space::Shared || is_cluster_wide {
            self.compute(Operation::IsSpaceP(space), &dst, &src);
            return Ok(());
        }
        let tests = [self.derive(Operation::IsSpaceP(space), &src), self.is_own_shared(src[0])];
        self.compute(Operation::And(Ty::Pred), &dst, &tests);
        Ok(())
    }

    pub(super) fn immediate(&self, operand: &Operand) -> Result<u32> {
        match *operand {
            Operand::Number(Number::Int(value @ 0..=0xffff_ffff)) => Ok(value as u32),
            _ => Err(self.invalid("needs a constant")),
        }
    }

    pub(super) fn async_copy(&mut self) -> Result<()> {
        self.one_of(&[("async", ())])?;
        let op = if self.modifiers.take("commit_group") {
            Op::AsyncCommit
        } else if self.modifiers.take("wait_all") {
            Op::AsyncWait(None)
        } else if self.modifiers.take("wait_group") {
            let [pending] = self.exactly()?;
            Op::AsyncWait(Some(self.immediate(pending)?))
        } else if self.modifiers.take("mbarrier") {
            return self.arrive_after_copies();
        } else {
            return self.start_copy();
        };
        self.emit(op, &[], &[]);
        Ok(())
    }

    fn start_copy(&mut self) -> Result<()> {
        let mut store = self.access(Order::Plain);
        let mut load = plain(self.space(), 0, 0);
        let ([to, from, size], limit @ ([] | [_])) =
            self.operands.split_first_chunk().ok_or_else(|| self.wrong_count(3))?
        else {
            return Err(self.wrong_count(4));
        };
        let width = self.immediate(size)?;
        if !matches!((store.space, load.space, width), (Space::Shared, Space::Global, 4 | 8 | 16)) {
            return Err(self.invalid("copies 4, 8 or 16 bytes from global to shared memory"));
        }
        (store.width, load.width, store.is_async, load.is_async) = (width, width, true, true);
        let (to, from) = (self.address(to, &mut store)?, self.address(from, &mut load)?);
        let words = self.temporaries(width / 4);
        match limit {
            [limit] => self.load_prefix(load, from, limit, &words)?,
            _ => self.emit(Op::Load(load), &words, &from),
        }
        self.emit(Op::AsyncStore(store), &[], &[&to[..], &words].concat());
        Ok(())
    }

    /// Loads only as many bytes as `limit` says, and makes the rest of `words` zero.
    fn load_prefix(&mut self, load: Access, from: Value, limit: &Operand, words: &[u32]) -> Result<()> {
        let (width, guard) = (load.width, self.guard);
        let names_predicate =
            |name| matches!(self.find(name), Some(Named::Register(it)) if it.ty == Ty::Pred);
        let len = match *limit {
            Operand::Name(name, _) | Operand::Not(name) if names_predicate(name) => {
                let ignored = self.read(limit, Ty::Pred)?;
                let src = [self.constant(0), self.constant(width.into()), ignored];
                self.derive(Operation::SelP(Ty::U32), &src)
            }
            _ => self.read(limit, Ty::U32)?,
        };
        let zero = self.constant(0)[0];
        self.copy(words, &[zero; 4]);
        self.guard_also(guard, len, width..u32::MAX);
        self.emit(Op::Load(load), words, &from);
        for at in 0..width - 1 {
            let byte = self.temporary();
            let access = Access { width: 1, offset: load.offset.wrapping_add(at.into()), ..load };
            self.guard_also(guard, len, at + 1..width);
            self.emit(Op::Load(access), &[byte], &from);
            let word = words[at as usize / 4];
            self.insert(word, word, byte, at % 4 * 8, 8);
        }
        self.guard = guard;
        Ok(())
    }
}
