//! A kernel's own changes to a tensor map, which are plain stores of its fields.

use super::memory::plain;
use super::{Lowering, Result};
use crate::ir::{Control, Half, Op, Operation, Preload};
use crate::syntax::tensor_map::{BYTES, MOST_DIMENSIONS, field};
use crate::syntax::{Space, Ty};

/// The name of each field, where it starts, its width, and how many of it there are.
const FIELDS: [(&str, (usize, u32, usize)); 11] = [
    ("global_address", (field::ADDRESS, 8, 1)),
    ("rank", (field::RANK, 1, 1)),
    ("elemtype", (field::ELEMENT, 1, 1)),
    ("interleave_layout", (field::INTERLEAVE, 1, 1)),
    ("swizzle_mode", (field::SWIZZLE, 1, 1)),
    ("swizzle_atomicity", (field::ATOMICITY, 1, 1)),
    ("fill_mode", (field::FILL, 1, 1)),
    ("global_dim", (field::SIZES, 4, MOST_DIMENSIONS)),
    ("box_dim", (field::BOX, 2, MOST_DIMENSIONS)),
    ("element_stride", (field::STEPS, 1, MOST_DIMENSIONS)),
    ("global_stride", (field::STRIDES, 8, MOST_DIMENSIONS)),
];

impl Lowering<'_, '_> {
    pub(super) fn tensor_map(&mut self) -> Result<()> {
        if self.modifiers.take("cp_fenceproxy") {
            return self.publish_map();
        }
        for name in ["replace", "tile", "b1024"] {
            self.one_of(&[(name, ())])?;
        }
        let ((start, width, count), space) = (self.one_of(&FIELDS)?, self.space());
        let ty = self.ty(|ty| ty == if width == 8 { Ty::B64 } else { Ty::B32 })?;
        let (map, nth, value) = match self.operands {
            [map, value] if count == 1 => (map, 0, value),
            [map, nth, value] if count > 1 => (map, self.immediate(nth)? as usize, value),
            _ => return Err(self.wrong_count(if count == 1 { 2 } else { 3 })),
        };
        if nth >= count {
            return Err(self.invalid("names a dimension that no tensor has"));
        }
        let (mut access, mut value) = (plain(space, width, 0), self.read(value, ty)?);
        let base = self.address(map, &mut access)?;
        access.offset = access.offset.wrapping_add((start + nth * width as usize) as i64);
        if start == field::SIZES {
            let src = [value, self.constant(1)];
            value = self.derive(Operation::Sub(Ty::U32), &src);
        }
        self.emit(Op::Store(access), &[], &[&base[..], &value[..width.div_ceil(4) as usize]].concat());
        Ok(())
    }

    /// The warp copies a map from shared to global memory, and shows it to the copy engine.
    fn publish_map(&mut self) -> Result<()> {
        self.whole_warp()?;
        let ((Space::Global, Space::Shared), [to, from, _]) = ((self.space(), self.space()), self.exactly()?)
        else {
            return Err(self.unsupported());
        };
        for name in ["tensormap::generic", "release"] {
            self.one_of(&[(name, ())])?;
        }
        self.modifiers.scope();
        let (word, width) = (self.temporary(), BYTES as u32 / 32);
        self.order_store()?;
        for (operand, space) in [(from, Space::Shared), (to, Space::Global)] {
            let src = [
                self.preloaded(Preload::Lane),
                self.constant(width.into()),
                self.whole_address(operand, space)?,
            ];
            let at = self.temporaries(2);
            self.compute(Operation::Mad(Half::Wide, Ty::U32), &at, &src);
            match space {
                Space::Shared => self.emit(Op::Load(plain(space, width, 0)), &[word], &at),
                _ => self.emit(Op::Store(plain(space, width, 0)), &[], &[at[0], at[1], word]),
            }
        }
        self.order_store()?;
        self.emit(Op::Control(Control::ProxyFence { shared: false, global: true }), &[], &[]);
        Ok(())
    }
}
