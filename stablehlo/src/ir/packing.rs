//! Sub-byte elements share bytes in the arrays that a program takes, gives and hands to custom calls.
//! Inside it each has a byte, so that no two threads write the same one.

use greenroom_model::ElementType::U8;
use greenroom_model::{Result, Shape};

use super::{Graph, Id, tensor};

/// The shape of the graph's value that stands for an array outside it.
pub(crate) fn packed_shape(shape: &Shape) -> Result<Shape> {
    if shape.element_type().is_packed() { tensor(U8, &[shape.byte_size()]) } else { Ok(shape.clone()) }
}

impl Graph {
    /// A new parameter of the program.
    pub fn argument(&mut self, shape: &Shape) -> Result<Id> {
        let bytes = self.parameter(&packed_shape(shape)?)?;
        self.unpack(bytes, shape)
    }

    /// `x`, as a value of its [`packed_shape`].
    pub fn pack(&mut self, x: Id) -> Result<Id> {
        let (element, count) = (self[x].element(), self[x].count());
        if !element.is_packed() {
            return Ok(x);
        }
        let per_byte = 8 / element.bits();
        let (flat, zero) = (self.reshape(x, &[count])?, self.splat(element, 0, &[])?);
        let filled = self.extend(flat, zero, 0, count.next_multiple_of(per_byte))?;
        let rows = self.reshape(filled, &[count.div_ceil(per_byte), per_byte])?;
        self.bitcast(rows, U8)
    }

    /// Undoes [`pack`](Self::pack), for a value of this shape.
    pub fn unpack(&mut self, bytes: Id, shape: &Shape) -> Result<Id> {
        if !shape.element_type().is_packed() {
            return Ok(bytes);
        }
        let rows = self.bitcast(bytes, shape.element_type())?;
        let flat = self.reshape(rows, &[self[rows].count()])?;
        let used = self.narrow(flat, 0, 0, shape.element_count())?;
        self.reshape(used, shape.dims())
    }
}
