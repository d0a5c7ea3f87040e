//! Contractions: matrix products where that pays, and sums of products elsewhere.

use greenroom_model::{ElementType, Result};

use super::{
    Binary, Graph, Id, Op, complement, computed_as, is_complex, is_float, is_half, is_narrow_float, pick,
    tensor,
};

/// A product of at most this many multiplications takes less time than a library's launch.
const SMALL_PRODUCT: usize = 1 << 15;
/// A matrix of more elements is multiplied by a vector in the library, which reads it fastest.
const LARGE_MATRIX: usize = 1 << 23;

/// The dimensions of the left and the right operand.
pub(crate) struct Contraction {
    pub batch: [Vec<usize>; 2],
    pub contracted: [Vec<usize>; 2],
    pub result: ElementType,
    pub tf32: bool,
}

impl Graph {
    /// The result has the batch dimensions, the left operand's others, and the right one's.
    pub fn dot(&mut self, operands: [Id; 2], contraction: &Contraction) -> Result<Id> {
        let Contraction { batch, contracted, result, tf32 } = contraction;
        let free = |side: usize| {
            complement(self[operands[side]].shape.rank(), &[&batch[side][..], &contracted[side]].concat())
        };
        let (free, dims) = ([free(0)?, free(1)?], operands.map(|operand| self.dims(operand)));
        let sizes = |which: &[Vec<usize>; 2]| [0, 1].map(|side| pick(&dims[side], &which[side]));
        let ([outer, other_outer], [inner, other_inner], [rows, columns]) =
            (sizes(batch), sizes(contracted), sizes(&free));
        let [lhs, rhs] = operands.map(|operand| &self[operand].shape);
        ensure!(
            outer == other_outer && inner == other_inner,
            "the paired dimensions of {lhs} and {rhs} differ"
        );
        let result_dims = [&outer[..], &rows, &columns].concat();
        let [b, m, n, k] = [&outer, &rows, &columns, &inner].map(|dims| dims.iter().product::<usize>());

        let work = tensor(*result, &result_dims)?.element_count().saturating_mul(k);
        let has_vector = m.min(n) == 1 && (b > 1 || work <= LARGE_MATRIX);
        let same = Some(lhs.element_type()).filter(|&element| element == rhs.element_type());
        let sum = computed_as(*result);
        debug_assert!(!is_complex(sum), "`expand/` takes complex products apart");
        if !is_float(*result) || self.is_in_region() || work <= SMALL_PRODUCT || has_vector || k == 1 {
            let all = [&result_dims[..], &inner].concat();
            let mut factors = operands;
            for (side, factor) in factors.iter_mut().enumerate() {
                let first_free = outer.len() + side * rows.len();
                let places = (0..outer.len())
                    .chain(first_free..first_free + free[side].len())
                    .chain(result_dims.len()..all.len());
                let ordered =
                    self.transpose(*factor, &[&batch[side][..], &free[side], &contracted[side]].concat())?;
                let spread = self.broadcast(ordered, &all, &places.collect::<Vec<_>>())?;
                *factor = self.convert(spread, sum)?;
            }
            let products = self.binary(Binary::Multiply, factors[0], factors[1])?;
            let total = match k {
                1 => self.reshape(products, &result_dims)?,
                _ => self.sum(products, &(result_dims.len()..all.len()).collect::<Vec<_>>())?,
            };
            return self.convert(total, *result);
        }

        // Every narrow float is also a `bf16`.
        let is_narrow = is_narrow_float(lhs.element_type()) && is_narrow_float(rhs.element_type());
        let same = if is_narrow { Some(ElementType::BF16) } else { same };
        let input = same.filter(|&element| is_half(element) && sum == ElementType::F32).unwrap_or(sum);
        let mut pairs: Vec<_> = (0..inner.len()).collect();
        let larger = usize::from(n > m);
        pairs.sort_by_key(|&pair| self.place_in_memory(operands[larger], contracted[larger][pair]));
        let (mut matrices, mut transposed) = (operands, [false; 2]);
        for (side, size) in [m, n].into_iter().enumerate() {
            let (x, inner) = (self.convert(operands[side], input)?, pick(&contracted[side], &pairs));
            let inner_last = self.transpose(x, &[&batch[side][..], &free[side], &inner].concat())?;
            let inner_first = self.transpose(x, &[&batch[side][..], &inner, &free[side]].concat())?;
            // Neither moves anything if it can be helped; else the one whose copy reads rows.
            let cost =
                |id: Id| (matches!(self[id].op, Op::View(_)), std::cmp::Reverse(self[id].source.minor));
            let is_first = cost(inner_first) < cost(inner_last);
            transposed[side] = is_first == (side == 0);
            matrices[side] = match is_first {
                true => self.reshape(inner_first, &[b, k, size])?,
                false => self.reshape(inner_last, &[b, size, k])?,
            };
        }
        let (output, tf32) = (if input == *result { input } else { sum }, *tf32 && input == ElementType::F32);
        let product =
            self.add(Op::Matmul { transposed, tf32 }, matrices.into(), tensor(output, &[b, m, n])?)?;
        let product = self.reshape(product, &result_dims)?;
        self.convert(product, *result)
    }

    /// As [`transpose`](Self::transpose), for a value with no other use. A matrix product whose rows
    /// and columns change places is computed that way round.
    pub fn transpose_only_use(&mut self, x: Id, order: &[usize]) -> Result<Id> {
        let (moved, product) = (self.transpose(x, order)?, self.base(x));
        let (Op::Matmul { transposed: [lhs, rhs], tf32 }, &[b, m, n]) =
            (self[product].op.clone(), self[product].dims())
        else {
            return Ok(moved);
        };
        let dims = self.dims(x);
        let after = |size: usize| (0..=dims.len()).find(|&end| dims[..end].iter().product::<usize>() == size);
        let Some((rows, columns)) = after(b).zip(after(b * m)) else { return Ok(moved) };
        if !order.last().is_some_and(|last| (rows..columns).contains(last)) {
            return Ok(moved);
        }
        let (operands, shape) =
            (self[product].operands.iter().rev().copied().collect(), tensor(self[x].element(), &[b, n, m])?);
        let swapped = self.add(Op::Matmul { transposed: [!rhs, !lhs], tf32 }, operands, shape)?;
        let swap: Vec<_> = (0..rows).chain(columns..dims.len()).chain(rows..columns).collect();
        let swapped = self.reshape(swapped, &pick(&dims, &swap))?;
        let restored = self.transpose_back(swapped, &swap)?;
        self.transpose(restored, order)
    }

    /// Orders the dimensions of `x` as they lie in what it is a view of.
    fn place_in_memory(&self, x: Id, dim: usize) -> usize {
        let Op::View(coordinates) = &self[x].op else { return dim };
        coordinates
            .iter()
            .position(|coordinate| coordinate.terms.iter().any(|term| term.0 == dim))
            .unwrap_or(0)
    }
}
