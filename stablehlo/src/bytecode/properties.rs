//! An operation's attributes, by name.
//!
//! The file gives those that an operation always has without their names, in alphabetical order.

use greenroom_model::Result;

use super::attribute::Encoded;
use super::cursor::entry;
use super::{AttributeId, File, Operation};

/// The attributes of each operation whose attributes matter.
fn signature(dialect: &str, name: &str) -> &'static str {
    match (dialect, name) {
        ("sdy", "manual_computation") => "in_shardings manual_axes out_shardings",
        ("sdy", "mesh") => "mesh sym_name",
        ("sdy", "sharding_constraint" | "reshard") => "sharding",
        ("sdy", "sharding_group") => "group_id",
        ("sdy", "propagation_barrier") => "allowed_direction",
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
        "fft_v1" => "fft_length fft_type",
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
        "recv_v1" | "send_v1" => "channel_id channel_type is_host_transfer",
        "recv_v2" | "send_v2" => "channel_id channel_type is_host_transfer source_target_pairs",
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

impl<'a> File<'a> {
    pub fn attributes_of(&self, op: &Operation<'a>) -> Result<Vec<(&'a [u8], AttributeId)>> {
        let mut entries = Vec::new();
        if let Some(index) = op.properties {
            let mut cursor = *entry(&self.properties, index, "list of properties")?;
            if (op.dialect, op.name) == ("builtin", "module") {
                let (name, has_name) = cursor.flagged()?;
                entries.extend(has_name.then_some((&b"sym_name"[..], name)));
            }
            for name in signature(op.dialect, op.name).split_whitespace() {
                entries.push((name.as_bytes(), cursor.index()?));
            }
        }
        if let Some(dictionary) = op.dictionary {
            let Encoded::Dictionary(pairs) = self.attribute(dictionary)? else {
                return Err(invalid!("its attributes must be a dictionary"));
            };
            for (name, id) in pairs {
                entries.push((self.string(name)?, id));
            }
        }
        Ok(entries)
    }
}
