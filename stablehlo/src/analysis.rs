//! What tools want to know of a module, beside running it.

use greenroom_model::Shape;

use crate::Interface;
use crate::ops::{Module, Operation};

/// A module as it was compiled, for each device. See [`Options::analysis`](crate::Options::analysis).
///
/// Its counts are XLA's: the body of a loop and each arm of a branch count once.
#[derive(Clone, PartialEq, Eq, prost::Message)]
#[non_exhaustive]
pub struct Analysis {
    /// An `HloModuleProto` of the module after partitioning and before fusion, for XLA's tools to
    /// show. It lacks the values of large constants.
    #[prost(bytes, tag = "1")]
    pub hlo: Vec<u8>,
    /// Arithmetic on elements, of which a product and its sum are two.
    #[prost(uint64, tag = "2")]
    pub flops: u64,
    /// Exponentials, roots and the like, which are not among the flops.
    #[prost(uint64, tag = "3")]
    pub transcendentals: u64,
}

const ARITHMETIC: &str = "abs add and ceil clamp compare complex convert count_leading_zeros divide floor imag \
    is_finite maximum minimum multiply negate not or popcnt real reduce_precision remainder round_nearest_afz \
    round_nearest_even select shift_left shift_right_arithmetic shift_right_logical sign subtract xor";
const TRANSCENDENTAL: &str = "atan2 cbrt cosine exponential exponential_minus_one log log_plus_one logistic power \
    rsqrt sine sqrt tan tanh";

impl Analysis {
    pub(crate) fn of(module: &Module, interface: &Interface) -> Self {
        let mut analysis = Self { hlo: crate::hlo::write(module, interface), flops: 0, transcendentals: 0 };
        analysis.count(module, &module.entry.body.operations, 1);
        analysis
    }

    /// Adds operations that run `times` times.
    fn count(&mut self, module: &Module, operations: &[Operation], times: u64) {
        for op in operations {
            let (operands, results) = (module.types.shapes(&op.operands), module.types.shapes(&op.results));
            let size = |shapes: &[Shape], position: usize| {
                shapes.get(position).map_or(0, |it| it.element_count() as u64)
            };
            let along = |position: usize, dims: &[usize]| {
                let sizes = dims.iter().filter_map(|&dim| operands.get(position)?.dims().get(dim));
                sizes.fold(1u64, |product, &size| product.saturating_mul(size as u64))
            };
            let (sizes, elements) = (|name| op.attributes.sizes(name).unwrap_or_default(), size(&results, 0));
            let window =
                || sizes("window_dimensions").iter().fold(1u64, |all, &it| all.saturating_mul(it as u64));
            let is_among = |names: &str| names.split(' ').any(|name| name == op.kind());
            let (mut flops, mut region_runs) = (0, 1);
            match op.kind() {
                "dot" => {
                    flops = (2 * elements).saturating_mul(
                        operands.get(1).and_then(|it| it.dims().first()).map_or(1, |&it| it as u64),
                    )
                }
                "dot_general" => {
                    flops = (2 * elements).saturating_mul(along(0, &sizes("lhs_contracting_dimensions")))
                }
                "convolution" => {
                    let outputs = op
                        .attributes
                        .size("kernel_output_feature_dimension")
                        .map_or(1, |dim| along(1, &[dim]));
                    flops = (2 * elements).saturating_mul(size(&operands, 1) / outputs.max(1));
                }
                "reduce" => region_runs = size(&operands, 0).saturating_sub(elements),
                "reduce_window" => region_runs = elements.saturating_mul(window().saturating_sub(1)),
                "select_and_scatter" => region_runs = size(&operands, 1).saturating_mul(window()),
                "scatter" => region_runs = size(&operands, operands.len().saturating_sub(1)),
                "sort" => region_runs = elements * u64::from(elements.next_power_of_two().ilog2()),
                "map" | "all_reduce" | "reduce_scatter" => region_runs = elements,
                _ if is_among(ARITHMETIC) => flops = elements,
                _ if is_among(TRANSCENDENTAL) => {
                    self.transcendentals =
                        self.transcendentals.saturating_add(elements.saturating_mul(times));
                }
                _ => {}
            }
            self.flops = self.flops.saturating_add(flops.saturating_mul(times));
            for region in &op.regions {
                self.count(module, &region.operations, times.saturating_mul(region_runs));
            }
        }
    }
}
