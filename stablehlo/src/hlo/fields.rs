//! Which of StableHLO's operations each opcode is, and where an instruction keeps its attributes.
//! Reading and writing share these tables.

use super::proto::{Instruction, Window, WindowDim};

/// The opcodes that are StableHLO's names, with `-` for `_`.
const SAME: &str = "abs add after-all all-gather all-reduce all-to-all and atan2 batch-norm-grad \
    batch-norm-inference batch-norm-training bitcast-convert cbrt ceil cholesky clamp collective-broadcast \
    collective-permute compare complex concatenate convert convolution cosine count-leading-zeros custom-call \
    divide dynamic-slice dynamic-update-slice exponential exponential-minus-one fft floor gather \
    get-dimension-size get-tuple-element imag iota is-finite log log-plus-one logistic map maximum minimum \
    multiply negate not or pad partition-id popcnt power real reduce reduce-precision reduce-scatter \
    reduce-window remainder replica-id reshape reverse rng-bit-generator round-nearest-afz round-nearest-even \
    rsqrt scatter select select-and-scatter shift-left shift-right-arithmetic shift-right-logical sign sine \
    slice sort sqrt subtract tan tanh transpose triangular-solve tuple while xor";

const RENAMED: [(&str, &str); 10] = [
    ("broadcast", "broadcast_in_dim"),
    ("dot", "dot_general"),
    ("opt-barrier", "optimization_barrier"),
    ("acos", "chlo.acos"),
    ("acosh", "chlo.acosh"),
    ("asin", "chlo.asin"),
    ("asinh", "chlo.asinh"),
    ("atanh", "chlo.atanh"),
    ("cosh", "chlo.cosh"),
    ("sinh", "chlo.sinh"),
];

/// By the numbers of StableHLO's cases.
pub(super) const DIRECTIONS: [&str; 6] = ["EQ", "NE", "GE", "GT", "LE", "LT"];
pub(super) const COMPARISONS: [&str; 5] = ["", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"];

pub(super) fn name_of(opcode: &str) -> Option<String> {
    let renamed = RENAMED.iter().find(|pair| pair.0 == opcode).map(|pair| pair.1.into());
    renamed.or_else(|| SAME.split(' ').any(|same| same == opcode).then(|| opcode.replace('-', "_")))
}

pub(super) fn opcode_of(name: &str) -> Option<String> {
    let renamed = RENAMED.iter().find(|pair| pair.1 == name).map(|pair| pair.0.into());
    renamed
        .or_else(|| Some(name.replace('_', "-")).filter(|opcode| SAME.split(' ').any(|same| same == opcode)))
}

pub(super) enum Field<'i> {
    One(&'i mut i64),
    List(&'i mut Vec<i64>),
    /// Numbers from each of a list of messages.
    Column(Vec<&'i mut i64>),
}

type Fields<'i> = Vec<(&'static str, Field<'i>)>;

/// The instruction's numbers, by the names of their attributes.
pub(super) fn fields(it: &mut Instruction) -> Fields<'_> {
    use Field::{Column, List, One};
    fn first(dimensions: &mut Vec<i64>) -> Field<'_> {
        dimensions.resize(1, -1);
        One(&mut dimensions[0])
    }
    let channel = ("channel_id", One(&mut it.channel_id));
    let is_global = ("use_global_device_ids", One(&mut it.use_global_device_ids));
    match &*it.opcode {
        "all-gather" => vec![channel, is_global, ("all_gather_dim", first(&mut it.dimensions))],
        "all-reduce" => vec![channel, is_global],
        "all-to-all" => vec![channel],
        "collective-broadcast" => vec![channel, ("has_dynamic_root", One(&mut it.has_dynamic_root))],
        "collective-permute" => {
            let ends = it.pairs.iter_mut().flat_map(|pair| [&mut pair.source, &mut pair.target]);
            vec![channel, ("source_target_pairs", Column(ends.collect()))]
        }
        "reduce-scatter" => vec![channel, is_global, ("scatter_dimension", first(&mut it.dimensions))],
        "send" | "recv" => vec![channel, ("is_host_transfer", One(&mut it.is_host_transfer))],
        "batch-norm-grad" | "batch-norm-inference" | "batch-norm-training" => {
            vec![("feature_index", One(&mut it.feature_index))]
        }
        "broadcast" => vec![("broadcast_dimensions", List(&mut it.dimensions))],
        "cholesky" => vec![("lower", One(&mut it.cholesky.get_or_insert_default().lower))],
        "concatenate" | "get-dimension-size" => vec![("dimension", first(&mut it.dimensions))],
        "convolution" => {
            let numbers = it.convolution.get_or_insert_default();
            let mut all = vec![
                ("batch_group_count", One(&mut it.batch_group_count)),
                ("feature_group_count", One(&mut it.feature_group_count)),
                ("input_batch_dimension", One(&mut numbers.input_batch)),
                ("input_feature_dimension", One(&mut numbers.input_feature)),
                ("input_spatial_dimensions", List(&mut numbers.input_spatial)),
                ("kernel_input_feature_dimension", One(&mut numbers.kernel_input_feature)),
                ("kernel_output_feature_dimension", One(&mut numbers.kernel_output_feature)),
                ("kernel_spatial_dimensions", List(&mut numbers.kernel_spatial)),
                ("output_batch_dimension", One(&mut numbers.output_batch)),
                ("output_feature_dimension", One(&mut numbers.output_feature)),
                ("output_spatial_dimensions", List(&mut numbers.output_spatial)),
                ("precision_config", List(&mut it.precision.get_or_insert_default().of_operands)),
            ];
            all.extend(window(&mut it.window, ["lhs_dilation", "rhs_dilation"]));
            all
        }
        "custom-call" => vec![("has_side_effect", One(&mut it.has_side_effect))],
        "dot" => {
            let numbers = it.dot.get_or_insert_default();
            vec![
                ("lhs_batching_dimensions", List(&mut numbers.lhs_batch)),
                ("lhs_contracting_dimensions", List(&mut numbers.lhs_contracting)),
                ("precision_config", List(&mut it.precision.get_or_insert_default().of_operands)),
                ("rhs_batching_dimensions", List(&mut numbers.rhs_batch)),
                ("rhs_contracting_dimensions", List(&mut numbers.rhs_contracting)),
            ]
        }
        "dynamic-slice" => vec![("slice_sizes", List(&mut it.dynamic_slice_sizes))],
        "fft" => vec![("fft_length", List(&mut it.fft_length)), ("fft_type", One(&mut it.fft_type))],
        "gather" => {
            let numbers = it.gather.get_or_insert_default();
            vec![
                ("collapsed_slice_dims", List(&mut numbers.collapsed_dims)),
                ("index_vector_dim", One(&mut numbers.index_vector_dim)),
                ("indices_are_sorted", One(&mut it.indices_are_sorted)),
                ("offset_dims", List(&mut numbers.offset_dims)),
                ("operand_batching_dims", List(&mut numbers.operand_batching)),
                ("slice_sizes", List(&mut it.gather_slice_sizes)),
                ("start_index_map", List(&mut numbers.start_index_map)),
                ("start_indices_batching_dims", List(&mut numbers.indices_batching)),
            ]
        }
        "get-tuple-element" => vec![("index", One(&mut it.tuple_index))],
        "iota" => vec![("iota_dimension", first(&mut it.dimensions))],
        "map" | "reduce" | "reverse" => vec![("dimensions", List(&mut it.dimensions))],
        "pad" => {
            let dims = it.padding.get_or_insert_default().dims.iter_mut();
            let names = ["edge_padding_high", "edge_padding_low", "interior_padding"];
            columns(names, dims.map(|dim| [&mut dim.high, &mut dim.low, &mut dim.interior]))
        }
        "reduce-precision" => {
            vec![("exponent_bits", One(&mut it.exponent_bits)), ("mantissa_bits", One(&mut it.mantissa_bits))]
        }
        "reduce-window" | "select-and-scatter" => {
            window(&mut it.window, ["base_dilations", "window_dilations"])
        }
        "rng-bit-generator" => vec![("rng_algorithm", One(&mut it.rng_algorithm))],
        "scatter" => {
            let numbers = it.scatter.get_or_insert_default();
            vec![
                ("index_vector_dim", One(&mut numbers.index_vector_dim)),
                ("indices_are_sorted", One(&mut it.indices_are_sorted)),
                ("input_batching_dims", List(&mut numbers.input_batching)),
                ("inserted_window_dims", List(&mut numbers.inserted_dims)),
                ("scatter_dims_to_operand_dims", List(&mut numbers.dims_to_operand)),
                ("scatter_indices_batching_dims", List(&mut numbers.indices_batching)),
                ("unique_indices", One(&mut it.unique_indices)),
                ("update_window_dims", List(&mut numbers.window_dims)),
            ]
        }
        "slice" => {
            let dims = it.slice.iter_mut().map(|dim| [&mut dim.limit, &mut dim.start, &mut dim.stride]);
            columns(["limit_indices", "start_indices", "strides"], dims)
        }
        "sort" => vec![("dimension", first(&mut it.dimensions)), ("is_stable", One(&mut it.is_stable))],
        "transpose" => vec![("permutation", List(&mut it.dimensions))],
        "triangular-solve" => {
            let options = it.solve.get_or_insert_default();
            vec![
                ("left_side", One(&mut options.left_side)),
                ("lower", One(&mut options.lower)),
                ("transpose_a", One(&mut options.transpose_a)),
                ("unit_diagonal", One(&mut options.unit_diagonal)),
            ]
        }
        _ => Vec::new(),
    }
}

fn window<'i>(window: &'i mut Option<Window>, dilations: [&'static str; 2]) -> Fields<'i> {
    let (mut rows, mut padding) = (Vec::new(), Vec::new());
    for dim in &mut window.get_or_insert_default().dims {
        let WindowDim {
            size,
            stride,
            padding_low,
            padding_high,
            window_dilation,
            base_dilation,
            is_reversed,
        } = dim;
        rows.push([base_dilation, window_dilation, size, is_reversed, stride]);
        padding.extend([padding_low, padding_high]);
    }
    let names = [dilations[0], dilations[1], "window_dimensions", "window_reversal", "window_strides"];
    let mut all = columns(names, rows);
    all.push(("padding", Field::Column(padding)));
    all
}

fn columns<'i, const N: usize>(
    names: [&'static str; N],
    rows: impl IntoIterator<Item = [&'i mut i64; N]>,
) -> Fields<'i> {
    let mut columns = names.map(|_| Vec::new());
    for row in rows {
        columns.iter_mut().zip(row).for_each(|(column, number)| column.push(number));
    }
    names.into_iter().zip(columns.map(Field::Column)).collect()
}
