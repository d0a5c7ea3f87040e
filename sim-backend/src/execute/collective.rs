//! The arithmetic of collectives.

use greenroom_model::backend::{Collective, Exchange, Reduction};
use greenroom_model::{ElementType, bf16, f16, host_memory};

use super::out_of_memory;
use crate::finding::Checked;

/// Each rank's input to one collective.
///
/// Every rank reads them as its own command says. Where the ranks disagree it gets wrong values and
/// no error, as it may from a real transport.
pub(crate) struct Contributions {
    pub inputs: Vec<Vec<u8>>,
    /// The last reduction asked for, so that it is computed once for all ranks.
    reduced: Option<(Reduction, ElementType, Vec<u8>)>,
}

impl Contributions {
    pub fn new(ranks: usize) -> Self {
        Self { inputs: vec![Vec::new(); ranks], reduced: None }
    }

    /// What a rank's `len` bytes consist of, in parts of equal size. One that is short is followed by zeros.
    fn parts(&mut self, collective: &Collective, rank: usize, len: usize) -> Checked<Vec<&[u8]>> {
        let part = len / self.inputs.len();
        Ok(match &collective.exchange {
            Exchange::AllReduce(reduction) => vec![self.reduce(*reduction, collective.element_type)?],
            Exchange::ReduceScatter(reduction) => {
                vec![after(self.reduce(*reduction, collective.element_type)?, rank * len)]
            }
            Exchange::AllGather => self.inputs.iter().map(Vec::as_slice).collect(),
            Exchange::AllToAll => self.inputs.iter().map(|input| after(input, rank * part)).collect(),
            Exchange::Broadcast { root } => vec![self.input(*root)],
            Exchange::Permute(pairs) => {
                let source = pairs.iter().find(|(_, target)| *target as usize == rank);
                vec![source.map_or(&[][..], |&(source, _)| self.input(source))]
            }
            other => unreachable!("the communicator accepted {other}"),
        })
    }

    fn input(&self, rank: u32) -> &[u8] {
        self.inputs.get(rank as usize).map_or(&[], Vec::as_slice)
    }

    /// In the order of the ranks, so that every schedule gives the same bits.
    fn reduce(&mut self, reduction: Reduction, element_type: ElementType) -> Checked<&[u8]> {
        let known = self
            .reduced
            .take()
            .filter(|(known, known_type, _)| (*known, *known_type) == (reduction, element_type));
        let total = match known {
            Some((.., total)) => total,
            None => {
                let mut total = host_memory::copy(&self.inputs[0]).map_err(out_of_memory)?;
                self.inputs[1..].iter().for_each(|input| combine(&mut total, input, reduction, element_type));
                total
            }
        };
        Ok(&self.reduced.insert((reduction, element_type, total)).2)
    }
}

/// Gives `write` the `len` bytes that a rank gets, piece by piece with their offsets. Without the
/// contributions, as after an abort, they are zeros.
pub(crate) fn write_share(
    contributions: Option<&mut Contributions>,
    collective: &Collective,
    (rank, len): (usize, usize),
    mut write: impl FnMut(usize, &[u8]) -> Checked,
) -> Checked {
    const ZEROS: &[u8] = &[0; 4096];
    let parts = contributions.map_or(Ok(vec![&[][..]]), |all| all.parts(collective, rank, len))?;
    let size = len / parts.len();
    for (index, part) in parts.into_iter().enumerate() {
        let (start, filled) = (index * size, part.len().min(size));
        write(start, &part[..filled])?;
        for offset in (filled..size).step_by(ZEROS.len()) {
            write(start + offset, &ZEROS[..ZEROS.len().min(size - offset)])?;
        }
    }
    Ok(())
}

fn after(bytes: &[u8], offset: usize) -> &[u8] {
    bytes.get(offset..).unwrap_or_default()
}

fn combine(total: &mut [u8], input: &[u8], reduction: Reduction, element_type: ElementType) {
    macro_rules! by_type {
        ($add:expr, $multiply:expr; $($variant:ident $type:ty),+) => {$(
            if element_type == ElementType::$variant {
                let operation: fn($type, $type) -> $type = match reduction {
                    Reduction::Sum => $add,
                    Reduction::Product => $multiply,
                    Reduction::Min => <$type>::min,
                    Reduction::Max => <$type>::max,
                    other => unreachable!("the communicator accepted {other:?}"),
                };
                for (total, input) in total.as_chunks_mut().0.iter_mut().zip(input.as_chunks().0) {
                    *total = operation(<$type>::from_le_bytes(*total), <$type>::from_le_bytes(*input)).to_le_bytes();
                }
            }
        )+};
    }
    by_type!(|a, b| a.wrapping_add(b), |a, b| a.wrapping_mul(b); I8 i8, U8 u8, I32 i32, U32 u32, I64 i64, U64 u64);
    by_type!(|a, b| a + b, |a, b| a * b; F16 f16, BF16 bf16, F32 f32, F64 f64);
}
