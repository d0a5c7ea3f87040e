//! Copies, fills and matrix products.

use std::sync::{Arc, LazyLock};

use super::Lowerer;
use crate::Result;
use crate::backend::{ALIGNMENT, Access, Action, Matmul, MatmulId};
use crate::plan::builtin::{BUILTINS, grid_for};
use crate::plan::number::{Location, Number};
use crate::program::validate::{Product, product};
use crate::program::{Array, Strategy, Value};

static COPY: LazyLock<Arc<str>> = LazyLock::new(|| "copy".into());
static FILL: LazyLock<Arc<str>> = LazyLock::new(|| "fill".into());

impl Lowerer<'_> {
    pub(super) fn copy(&mut self, mut from: Location, to: Location) -> Result<()> {
        if from.len == 0 || from == to {
            return Ok(());
        }
        if from.may_overlap(&to) {
            self.decide(Strategy::ThroughScratch);
            from = self.gather(from)?;
        }
        if !(from.floats() || to.floats()) {
            self.command(
                Action::Copy,
                Vec::new(),
                vec![from.used(Access::Read, 0), to.used(Access::Write, 1)],
                &COPY,
            );
            return Ok(());
        }
        let bytes = from.len;
        let fits = |width: &usize| (from.alignment() | to.alignment() | bytes).is_multiple_of(*width);
        let width = [16, 4].into_iter().find(fits).unwrap_or(1);
        let sizes = [bytes, width].map(|size| Number::constant(size as u64));
        self.builtin(&BUILTINS.copy, grid_for(bytes / width), [from, to], sizes)
    }

    /// A copy of `from` in scratch memory.
    pub(super) fn gather(&mut self, from: Location) -> Result<Location> {
        let scratch = self.scratch(from.len);
        self.copy(from, scratch.clone())?;
        Ok(scratch)
    }

    pub(super) fn fill_array(&mut self, array: Array, value: &Value) -> Result<()> {
        let shape = self.shape(array);
        let (mut value, bits) = (self.value(value), shape.element_type().bits());
        if bits < 8 {
            value.constant *= 0xff / ((1 << bits) - 1);
        }
        self.fill(self.locate(array)?.part(0, shape.data_bytes()), value, shape.element_type().host_bytes())
    }

    /// Repeats the low `width` bytes of `value` through `to`.
    pub(super) fn fill(&mut self, to: Location, value: Number, width: usize) -> Result<()> {
        if to.len == 0 {
            return Ok(());
        }
        // A fill node has a pattern of at most 4 bytes, which an update cannot change.
        match value.as_constant() {
            Some(bits) if !to.floats() && (width < 8 || bits >> 32 == bits & 0xffff_ffff) => {
                let action = Action::Fill { pattern: bits as u32, width: width.min(4) as u8 };
                self.command(action, Vec::new(), vec![to.used(Access::Write, 0)], &FILL);
                Ok(())
            }
            _ => {
                let [bytes, piece] = [to.len, width].map(|size| Number::constant(size as u64));
                self.builtin(&BUILTINS.fill, grid_for(to.len / width), [to], [value, bytes, piece])
            }
        }
    }

    pub(super) fn matmul(
        &mut self,
        [lhs, rhs, out]: [Array; 3],
        bias: Option<Array>,
        tf32: bool,
    ) -> Result<()> {
        let sizes =
            product(self.shape(lhs), self.shape(rhs), bias.map(|bias| self.shape(bias)), self.shape(out))?;
        let (input_type, output_type) = (self.shape(lhs).element_type(), self.shape(out).element_type());
        let has_bias = bias.is_some();
        let bias = bias.map_or(Ok(Location::default()), |bias| self.locate(bias))?;
        let (mut inputs, out) = ([self.locate(lhs)?, self.locate(rhs)?, bias], self.locate(out)?);
        if sizes.k == 0 || out.len == 0 {
            return self.repeat_row(&inputs[2], out);
        }

        for input in inputs.iter_mut().filter(|input| input.floats()) {
            self.decide(Strategy::ThroughScratch);
            *input = self.gather(input.clone())?;
        }
        let mut result = out.clone();
        if out.floats() || inputs.iter().any(|input| input.may_overlap(&out)) {
            self.decide(Strategy::ThroughScratch);
            result = self.scratch(out.len);
        }
        let alignment = inputs.iter().chain([&result]).map(Location::alignment).fold(ALIGNMENT, usize::min);
        let Product { batch, m, n, k, lhs, rhs } = sizes;
        let matmul =
            Matmul { input_type, output_type, batch, m, n, k, lhs, rhs, bias: has_bias, tf32, alignment };
        let index = *self.matmul_indices.entry(matmul).or_insert_with(|| {
            self.matmuls.push(matmul);
            self.matmuls.len() - 1
        });

        let workspace = self.scratch(self.target.device.capabilities.matmul_workspace_bytes);
        let [lhs, rhs, bias] = inputs;
        let uses = vec![
            lhs.used(Access::Read, 0),
            rhs.used(Access::Read, 1),
            result.clone().used(Access::Write, 2),
            bias.used(Access::Read, 3),
            workspace.used(Access::Write, 4),
        ];
        self.command(Action::Matmul(MatmulId(index as u64)), Vec::new(), uses, &"matmul".into());
        self.copy(result, out)
    }

    /// The product of nothing: `row` in every row of `out`, or zeros if it is empty.
    fn repeat_row(&mut self, row: &Location, out: Location) -> Result<()> {
        if row.len == 0 || out.len == 0 {
            return self.fill(out, Number::default(), 1);
        }
        self.copy(row.clone(), out.part(0, row.len))?;
        let mut filled = row.len;
        while filled < out.len {
            let more = filled.min(out.len - filled);
            self.copy(out.part(0, more), out.part(filled, more))?;
            filled += more;
        }
        Ok(())
    }
}
