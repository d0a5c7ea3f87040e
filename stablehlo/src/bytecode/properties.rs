//! An operation's attributes, by name.
//!
//! The file gives those that an operation always has without their names, in alphabetical order.

use greenroom_model::Result;

use super::cursor::entry;
use super::{AttributeId, File, Operation};
use crate::limits::MAX_ELEMENTS;

/// The attributes of each operation whose attributes matter.
fn signature(dialect: &str, name: &str) -> &'static str {
    match (dialect, name) {
        ("sdy", "manual_computation") => "in_shardings manual_axes out_shardings",
        ("sdy", "mesh") => "mesh sym_name",
        ("vhlo", _) => vhlo_signature(name),
        _ => "",
    }
}

fn vhlo_signature(name: &str) -> &'static str {
    match name {
        "all_gather_v1" | "all_gather_v2" => "all_gather_dim channel_id replica_groups use_global_device_ids",
        "all_reduce_v1" | "all_reduce_v2" => "channel_id replica_groups use_global_device_ids",
        "all_to_all_v1" | "all_to_all_v2" => {
            "channel_id concat_dimension replica_groups split_count split_dimension"
        }
        "batch_norm_grad_v1" | "batch_norm_inference_v1" | "batch_norm_training_v1" => {
            "epsilon feature_index"
        }
        "broadcast_in_dim_v1" | "dynamic_broadcast_in_dim_v1" => "broadcast_dimensions",
        "call_v1" => "callee",
        "cholesky_v1" => "lower",
        "collective_broadcast_v1" => "channel_id replica_groups",
        "collective_broadcast_v2" => "channel_id has_dynamic_root replica_groups",
        "collective_permute_v1" => "channel_id source_target_pairs",
        "compare_v1" => "compare_type comparison_direction",
        "composite_v1" | "composite_v2" => "composite_attributes decomposition name version",
        "concatenate_v1" | "get_dimension_size_v1" => "dimension",
        "constant_v1" => "value",
        "convolution_v1" => {
            "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
             input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
             kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
             output_spatial_dimensions padding precision_config rhs_dilation window_reversal window_strides"
        }
        "custom_call_v1" | "custom_call_v2" => {
            "api_version backend_config call_target_name called_computations has_side_effect operand_layouts \
             output_operand_aliases result_layouts"
        }
        "dot_v1" => "precision_config",
        "dot_general_v1" => {
            "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions \
             rhs_contracting_dimensions"
        }
        "dot_general_v2" => {
            "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count \
             lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config \
             rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions rhs_precision_type"
        }
        "dynamic_slice_v1" => "slice_sizes",
        "func_v1" => "arg_attrs function_type res_attrs sym_name sym_visibility",
        "gather_v1" => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map"
        }
        "gather_v2" => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims \
             slice_sizes start_index_map start_indices_batching_dims"
        }
        "get_tuple_element_v1" => "index",
        "iota_v1" | "dynamic_iota_v1" => "iota_dimension",
        "pad_v1" => "edge_padding_high edge_padding_low interior_padding",
        "reduce_v1" | "reverse_v1" => "dimensions",
        "reduce_precision_v1" => "exponent_bits mantissa_bits",
        "reduce_scatter_v1" => "channel_id replica_groups scatter_dimension use_global_device_ids",
        "reduce_window_v1" => "base_dilations padding window_dilations window_dimensions window_strides",
        "rng_bit_generator_v1" => "rng_algorithm",
        "scatter_v1" => {
            "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims \
             unique_indices update_window_dims"
        }
        "scatter_v2" => {
            "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
             scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices update_window_dims"
        }
        "select_and_scatter_v1" => "padding window_dimensions window_strides",
        "slice_v1" => "limit_indices start_indices strides",
        "sort_v1" => "dimension is_stable",
        "transpose_v1" => "permutation",
        "triangular_solve_v1" => "left_side lower transpose_a unit_diagonal",
        _ => "",
    }
}

pub(crate) struct Attributes<'f, 'a> {
    file: &'f File<'a>,
    properties: Vec<(&'static str, AttributeId)>,
    dictionary: Option<AttributeId>,
}

impl<'a> File<'a> {
    pub fn attributes_of(&self, op: &Operation<'a>) -> Result<Attributes<'_, 'a>> {
        let mut properties = Vec::new();
        if let Some(index) = op.properties {
            let mut cursor = *entry(&self.properties, index, "list of properties")?;
            if (op.dialect, op.name) == ("builtin", "module") {
                let (name, has_name) = cursor.flagged()?;
                properties.extend(has_name.then_some(("sym_name", name)));
            }
            for name in signature(op.dialect, op.name).split_whitespace() {
                properties.push((name, cursor.index()?));
            }
        }
        Ok(Attributes { file: self, properties, dictionary: op.dictionary })
    }
}

impl<'a> Attributes<'_, 'a> {
    pub fn optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&File<'a>, AttributeId) -> Result<T>,
    ) -> Result<Option<T>> {
        let id = match (self.properties.iter().find(|(known, _)| *known == name), self.dictionary) {
            (Some(&(_, id)), _) => Some(id),
            (None, Some(dictionary)) => self.file.look_up(dictionary, name)?,
            (None, None) => None,
        };
        id.map(|id| read(self.file, id).map_err(|error| error.context(name))).transpose()
    }

    pub fn get<T>(&self, name: &str, read: impl FnOnce(&File<'a>, AttributeId) -> Result<T>) -> Result<T> {
        self.optional(name, read)?.ok_or_else(|| invalid!("the attribute {name} is missing"))
    }

    pub fn id(&self, name: &str) -> Result<AttributeId> {
        self.get(name, |_, id| Ok(id))
    }

    pub fn integer(&self, name: &str) -> Result<i64> {
        self.get(name, File::integer)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name, File::integer)?.is_some_and(|value| value != 0))
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        self.get(name, |file, id| size(file.integer(id)?))
    }

    /// A list of numbers that are small enough to add up. One that this version lacks is empty.
    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        let read = |file: &File<'a>, id| {
            let values = file.integers(id)?;
            let most = MAX_ELEMENTS as u64;
            ensure!(values.iter().all(|value| value.unsigned_abs() <= most), "a number is beyond {most}");
            Ok(values)
        };
        Ok(self.optional(name, read)?.unwrap_or_default())
    }

    pub fn sizes(&self, name: &str) -> Result<Vec<usize>> {
        self.integers(name)?
            .into_iter()
            .map(|value| size(value).map_err(|error| error.context(name)))
            .collect()
    }
}

fn size(value: i64) -> Result<usize> {
    let size = usize::try_from(value).ok().filter(|&size| size <= MAX_ELEMENTS);
    size.ok_or_else(|| invalid!("{value} is not between 0 and {MAX_ELEMENTS}"))
}
