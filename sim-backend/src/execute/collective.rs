//! The arithmetic of collectives.

use greenroom_model::backend::{Collective, Exchange, Reduction};
use greenroom_model::{ElementType, bf16, f16};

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

    /// The `len` bytes that a rank gets.
    pub fn output(&mut self, collective: &Collective, rank: usize, len: usize) -> Vec<u8> {
        let part = len / self.inputs.len();
        let of = |rank: u32| self.inputs.get(rank as usize).map_or(&[][..], Vec::as_slice);
        let mut output = match &collective.exchange {
            Exchange::AllReduce(reduction) => piece(self.reduce(*reduction, collective.element_type), 0, len),
            Exchange::ReduceScatter(reduction) => {
                piece(self.reduce(*reduction, collective.element_type), rank, len)
            }
            Exchange::AllGather => self.inputs.iter().flat_map(|input| piece(input, 0, part)).collect(),
            Exchange::AllToAll => self.inputs.iter().flat_map(|input| piece(input, rank, part)).collect(),
            Exchange::Broadcast { root } => piece(of(*root), 0, len),
            Exchange::Permute(pairs) => {
                let source = pairs.iter().find(|(_, target)| *target as usize == rank);
                source.map(|&(source, _)| piece(of(source), 0, len)).unwrap_or_default()
            }
            other => unreachable!("the communicator accepted {other}"),
        };
        output.resize(len, 0);
        output
    }

    /// In the order of the ranks, so that every schedule gives the same bits.
    fn reduce(&mut self, reduction: Reduction, element_type: ElementType) -> &[u8] {
        self.reduced.take_if(|(known, known_type, _)| (*known, *known_type) != (reduction, element_type));
        let compute = || {
            let mut total = self.inputs[0].clone();
            self.inputs[1..].iter().for_each(|input| combine(&mut total, input, reduction, element_type));
            (reduction, element_type, total)
        };
        &self.reduced.get_or_insert_with(compute).2
    }
}

/// Piece `index` of `len` bytes, with zeros where the bytes run out.
fn piece(bytes: &[u8], index: usize, len: usize) -> Vec<u8> {
    let rest = bytes.get(index * len..).unwrap_or_default();
    let mut piece = rest[..len.min(rest.len())].to_vec();
    piece.resize(len, 0);
    piece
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
