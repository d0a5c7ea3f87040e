//! Textures and surfaces, as loads of a descriptor and then of texels, so that every check applies.

use super::atomic::REDUCTIONS;
use super::memory::plain;
use super::{Lowering, Result, Rows, Value};
use crate::ir::{Access, Op, Operation, Order, Update};
use crate::lanes::Reg;
use crate::syntax::{Operand, Space, Ty};
use crate::texture::{Edge, Geometry, Lod, Lookup, Step, TAP_WORDS, Texture};
use std::mem::offset_of;

impl<'a> Lowering<'a, '_> {
    fn geometry(&mut self) -> Result<Geometry> {
        let (axes, is_layered, is_cube) = self.one_of(&[
            ("1d", (1, false, false)),
            ("2d", (2, false, false)),
            ("3d", (3, false, false)),
            ("a1d", (1, true, false)),
            ("a2d", (2, true, false)),
            ("cube", (2, false, true)),
            ("acube", (2, true, true)),
        ])?;
        Ok(Geometry { axes, is_layered, is_cube })
    }

    /// The first `count` elements of a vector, and zeros up to `room`.
    fn leading(&mut self, vector: &Operand, ty: Ty, count: u8, room: usize) -> Result<Rows> {
        let all = if let Operand::Vector(all) = vector { all } else { std::slice::from_ref(vector) };
        let used = all.get(..count.into()).ok_or_else(|| self.invalid("has too few coordinates"))?;
        let mut rows = used.iter().map(|it| Ok(self.read(it, ty)?[0])).collect::<Result<Rows>>()?;
        rows.resize(room, self.constant(0)[0]);
        Ok(rows)
    }

    /// The descriptor, the layer and three coordinates.
    fn place_in_texture(&mut self, operand: &Operand, geometry: Geometry, ty: Ty) -> Result<Rows> {
        let Operand::Coordinates(parts) = operand else { return Err(self.unsupported()) };
        let [handle, coordinates] = &parts[..] else { return Err(self.unsupported()) };
        let (handle, mut rows) =
            (self.read(handle, Ty::U64)?, self.temporaries(size_of::<Texture>() as u32 / 4));
        for (offset, words) in (0..).step_by(16).zip(rows.chunks(4)) {
            self.emit(Op::Load(plain(Space::Global, 16, offset)), words, &handle);
        }
        let (layers, axes) = (u8::from(geometry.is_layered), geometry.axes + u8::from(geometry.is_cube));
        rows.extend(self.leading(coordinates, Ty::U32, layers, 1)?);
        rows.extend_from_slice(&self.leading(coordinates, ty, layers + axes, 4)?[layers.into()..][..3]);
        Ok(rows)
    }

    fn texture_step(&mut self, step: Step, count: u32, src: &[Reg]) -> Rows {
        let (rows, mut src) = (self.temporaries(count), Rows::from(src));
        // Sources come in pairs.
        src.resize(src.len().next_multiple_of(2), self.constant(0)[0]);
        self.emit(Op::Compute(Operation::Texture(step)), &rows, &src);
        rows
    }

    /// `tex` and `tld4`.
    pub(super) fn sample(&mut self, gathers: bool) -> Result<()> {
        let gathered = gathers.then(|| self.one_of(&[("r", 0), ("g", 1), ("b", 2), ("a", 3)])).transpose()?;
        let lod = self
            .modifiers
            .choose(&[("base", Lod::Base), ("level", Lod::Level), ("grad", Lod::Gradient)])
            .unwrap_or(Lod::Base);
        let (geometry, ()) = (self.geometry()?, self.one_of(&[("v4", ())])?);
        let is_word = |ty| matches!(ty, Ty::U32 | Ty::S32 | Ty::F32);
        let (result, ty) = (self.ty(is_word)?, self.ty(is_word)?);
        let lookup = Lookup { geometry, lod, gathered, is_indexed: ty != Ty::F32 };
        let [to, place, rest @ ..] = self.operands else { return Err(self.wrong_count(2)) };
        let (levels, offsets) =
            rest.split_at_checked(lod as usize).ok_or_else(|| self.wrong_count(2 + lod as usize))?;

        let mut src = self.place_in_texture(place, geometry, ty)?;
        let zero = self.constant(0)[0];
        src.extend(match offsets {
            [] => [zero; 3][..].into(),
            [offsets @ Operand::Vector(_)] => self.leading(offsets, Ty::S32, geometry.axes, 3)?,
            // A comparison of depths.
            _ => return Err(self.unsupported()),
        });
        for operand in levels {
            src.extend(if lod == Lod::Level {
                self.leading(operand, ty, 1, 1)?
            } else {
                self.leading(operand, Ty::F32, geometry.axes, 3)?
            });
        }
        let taps = self.texture_step(Step::Locate(lookup), (lookup.taps() * TAP_WORDS) as u32, &src);
        src.truncate(size_of::<Texture>() / 4);
        for tap in taps.chunks(TAP_WORDS) {
            src.extend_from_slice(&tap[2..]);
            let bytes = self.narrow(tap[2]);
            src.extend(self.load_texel([tap[0], tap[1]], bytes));
        }
        let texel = self.texture_step(Step::Filter(lookup), 4, &src);
        let vector = if let Operand::Pair(vector, is_resident) = to {
            let (dst, truth) =
                (self.write(&Operand::Name(*is_resident, 0), Ty::Pred)?, self.constant(u32::MAX.into()));
            self.copy(&dst, &truth);
            vector
        } else {
            to
        };
        let dst = self.write_words(vector, result, 4)?;
        self.copy(&dst, &texel);
        Ok(())
    }

    /// Only the descriptor knows how many `bytes` a texel has. With none, nothing is read.
    fn load_texel(&mut self, address: Value, bytes: Value) -> Rows {
        let (guard, words, zero) = (self.guard, self.temporaries(4), self.constant(0)[0]);
        self.copy(&words, &[zero; 4]);
        for width in [1, 2, 4, 8, 16] {
            self.guard_also(guard, bytes, width..width + 1);
            let access = Access { is_non_coherent: true, ..plain(Space::Global, width, 0) };
            self.emit(Op::Load(access), &words[..width.div_ceil(4) as usize], &address);
        }
        self.guard = guard;
        words
    }

    /// `suld`, `sust` and `sured`, unformatted.
    pub(super) fn surface(&mut self, opcode: &str) -> Result<()> {
        let (geometry, ()) = (self.geometry()?, self.one_of(&[("b", ())])?);
        let edge = self.one_of(&[("trap", Edge::Trap), ("clamp", Edge::Clamp), ("zero", Edge::Zero)])?;
        let reduction = (opcode == "sured").then(|| self.one_of(&REDUCTIONS[..5])).transpose()?;
        let (mut access, count) = (
            self.access(if reduction.is_some() { Order::Relaxed } else { Order::Plain }),
            self.modifiers.vector(),
        );
        let ty = self.ty(|ty| {
            ty.is_integer()
                && ty.bytes() * count <= 32
                && (reduction.is_none() || ty.bits() >= 32 && count == 1)
        })?;
        (access.space, access.width) = (Space::Global, ty.bytes() * count);
        let [first, second] = self.exactly()?;
        let (guard, src) = (
            self.guard,
            self.place_in_texture(if opcode == "suld" { second } else { first }, geometry, Ty::S32)?,
        );
        let found = self.texture_step(Step::Address { edge, width: access.width as u8 }, 3, &src);
        let (address, is_made) = (&found[..2], self.narrow(found[2]));
        if opcode == "suld" {
            let (words, zero) = (self.temporaries(access.width.div_ceil(4)), self.constant(0)[0]);
            self.copy(&words, &[zero; 8]);
            self.guard_also(guard, is_made, 1..2);
            self.emit(Op::Load(access), &words, address);
            self.guard = guard;
            let targets = self.targets(first, ty, count)?;
            self.unpack(&targets, ty, &words, 0);
        } else {
            let src = [address, &self.read_words(second, ty, count)?].concat();
            self.guard_also(guard, is_made, 1..2);
            self.emit(
                reduction.map_or(Op::Store(access), |it| Op::Atomic(access, Update::Integer(it, ty))),
                &[],
                &src,
            );
        }
        Ok(())
    }

    /// `txq` and `suq`, for sizes.
    pub(super) fn query_texture(&mut self) -> Result<()> {
        let size = offset_of!(Texture, size);
        let offset = self.one_of(&[
            ("width", size),
            ("height", size + 4),
            ("depth", size + 8),
            ("array_size", offset_of!(Texture, layers)),
        ])?;
        let (ty, [to, handle]) = (self.ty(|ty| ty == Ty::B32)?, self.exactly()?);
        let (dst, handle) = (self.write(to, ty)?, self.whole_address(handle, Space::Global)?);
        self.emit(Op::Load(plain(Space::Global, 4, offset as i64)), &dst, &handle);
        Ok(())
    }
}
