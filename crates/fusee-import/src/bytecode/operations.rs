//! The operations that bytecode may hold, and which attributes each stores as its properties.
//!
//! Properties are stored without their names, in the alphabetical order of those names.

use fusee_graph::{Binary, Unary};

use crate::module::{Dialect, Name};

/// How the operations of one name and version are stored.
#[derive(Clone, Copy)]
pub(super) struct Layout<'a> {
    pub name: Name<'a>,
    /// The names of the properties, sorted.
    pub properties: &'static [&'static str],
    /// Whether each property has a flag that says if it is present.
    pub optional: bool,
}

impl<'a> Layout<'a> {
    /// An operation that is not known keeps its version in its name. Nothing translates such a
    /// name, so it is refused where it is used.
    pub fn of(dialect: &str, stored: &'a str) -> Self {
        let name = Name::known(dialect, stored);
        let name = name.unwrap_or(Name { dialect: Dialect::Other, base: stored });
        if dialect != "vhlo" {
            let properties: &[_] = match (name.dialect, name.base) {
                (Dialect::Stablehlo, "module") => &["sym_name"],
                (Dialect::Sdy, "manual_computation") => {
                    &["in_shardings", "manual_axes", "out_shardings"]
                }
                (Dialect::Sdy, "mesh") => &["mesh", "sym_name"],
                (Dialect::Sdy, "reshard" | "sharding_constraint") => &["sharding"],
                _ => &[],
            };
            return Self { name, properties, optional: name.dialect != Dialect::Sdy };
        }
        let known = stored.rsplit_once("_v").and_then(|(base, version)| {
            let properties = vhlo_properties(base, version.parse().ok()?)?;
            Some((Name { dialect: Dialect::Stablehlo, base }, properties))
        });
        let (name, properties) = known.unwrap_or((name, &[]));
        Self { name, properties, optional: false }
    }
}

#[rustfmt::skip]
fn vhlo_properties(operation: &str, version: u32) -> Option<&'static [&'static str]> {
    Some(match (operation, version) {
        ("after_all" | "async_done" | "async_start" | "bitcast_convert" | "case" | "clamp" |
            "convert" | "create_token" | "dynamic_pad" | "dynamic_reshape" |
            "dynamic_update_slice" | "fma" | "if" | "optimization_barrier" | "partition_id" |
            "real_dynamic_slice" | "replica_id" | "reshape" | "return" | "select" | "tuple" |
            "uniform_dequantize" | "uniform_quantize" | "while", 1) => &[],
        ("all_gather", 1 | 2) => &["all_gather_dim", "channel_id", "replica_groups",
            "use_global_device_ids"],
        ("all_reduce", 1 | 2) => &["channel_id", "replica_groups", "use_global_device_ids"],
        ("all_to_all", 1 | 2) => &["channel_id", "concat_dimension", "replica_groups",
            "split_count", "split_dimension"],
        ("batch_norm_grad" | "batch_norm_inference" | "batch_norm_training", 1) => &["epsilon",
            "feature_index"],
        ("broadcast", 1) => &["broadcast_sizes"],
        ("broadcast_in_dim", 1) => &["broadcast_dimensions"],
        ("call", 1) => &["callee"],
        ("cholesky", 1) => &["lower"],
        ("collective_broadcast", 1) => &["channel_id", "replica_groups"],
        ("collective_broadcast", 2) => &["channel_id", "has_dynamic_root", "replica_groups"],
        ("collective_permute", 1) => &["channel_id", "source_target_pairs"],
        ("collective_reduce", 1) => &["channel_id", "has_dynamic_root", "replica_groups",
            "use_global_device_ids"],
        ("compare", 1) => &["compare_type", "comparison_direction"],
        ("composite", 1 | 2) => &["composite_attributes", "decomposition", "name", "version"],
        ("concatenate" | "get_dimension_size" | "set_dimension_size", 1) => &["dimension"],
        ("constant", 1) => &["value"],
        ("convolution" | "dynamic_conv", 1) => &["batch_group_count", "feature_group_count",
            "input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions",
            "kernel_input_feature_dimension", "kernel_output_feature_dimension",
            "kernel_spatial_dimensions", "lhs_dilation", "output_batch_dimension",
            "output_feature_dimension", "output_spatial_dimensions", "padding", "precision_config",
            "rhs_dilation", "window_reversal", "window_strides"],
        ("cross-replica-sum", 1) => &["replica_groups"],
        ("custom_call", 1) => &["api_version", "backend_config", "call_target_name",
            "called_computations", "has_side_effect", "operand_layouts", "output_operand_aliases",
            "result_layouts"],
        ("custom_call", 2) => &["api_version", "backend_config", "call_target_name",
            "called_computations", "has_side_effect", "operand_layouts", "output_operand_aliases",
            "result_layouts", "result_tilings"],
        ("dot", 1) => &["precision_config"],
        ("dot_general", 1) => &["lhs_batching_dimensions", "lhs_contracting_dimensions",
            "precision_config", "rhs_batching_dimensions", "rhs_contracting_dimensions"],
        ("dot_general", 2) => &["accumulation_type", "allow_imprecise_accumulation",
            "lhs_batching_dimensions", "lhs_component_count", "lhs_contracting_dimensions",
            "lhs_precision_type", "num_primitive_operations", "precision_config",
            "rhs_batching_dimensions", "rhs_component_count", "rhs_contracting_dimensions",
            "rhs_precision_type"],
        ("dynamic_broadcast_in_dim", 1) => &["broadcast_dimensions", "known_expanding_dimensions",
            "known_nonexpanding_dimensions"],
        ("dynamic_conv", 2) => &["batch_group_count", "feature_group_count",
            "input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions",
            "kernel_input_feature_dimension", "kernel_output_feature_dimension",
            "kernel_spatial_dimensions", "lhs_dilation", "output_batch_dimension",
            "output_feature_dimension", "output_spatial_dimensions", "precision_config",
            "rhs_dilation", "window_reversal", "window_strides"],
        ("dynamic_gather", 1) => &["collapsed_slice_dims", "index_vector_dim", "indices_are_sorted",
            "offset_dims", "start_index_map"],
        ("dynamic_gather", 2) => &["collapsed_slice_dims", "index_vector_dim", "indices_are_sorted",
            "offset_dims", "operand_batching_dims", "start_index_map",
            "start_indices_batching_dims"],
        ("dynamic_iota" | "iota", 1) => &["iota_dimension"],
        ("dynamic_slice", 1) => &["slice_sizes"],
        ("einsum" | "unary_einsum", 1) => &["einsum_config"],
        ("fft", 1) => &["fft_length", "fft_type"],
        ("func", 1) => &["arg_attrs", "function_type", "res_attrs", "sym_name", "sym_visibility"],
        ("gather", 1) => &["collapsed_slice_dims", "index_vector_dim", "indices_are_sorted",
            "offset_dims", "slice_sizes", "start_index_map"],
        ("gather", 2) => &["collapsed_slice_dims", "index_vector_dim", "indices_are_sorted",
            "offset_dims", "operand_batching_dims", "slice_sizes", "start_index_map",
            "start_indices_batching_dims"],
        ("get_tuple_element", 1) => &["index"],
        ("infeed", 1) => &["infeed_config", "layout"],
        ("map" | "reduce" | "reverse", 1) => &["dimensions"],
        ("outfeed", 1) => &["outfeed_config"],
        ("pad", 1) => &["edge_padding_high", "edge_padding_low", "interior_padding"],
        ("recv" | "send", 1) => &["channel_id", "channel_type", "is_host_transfer"],
        ("recv" | "send", 2) => &["channel_id", "channel_type", "is_host_transfer",
            "source_target_pairs"],
        ("reduce_precision", 1) => &["exponent_bits", "mantissa_bits"],
        ("reduce_scatter", 1) => &["channel_id", "replica_groups", "scatter_dimension",
            "use_global_device_ids"],
        ("reduce_window", 1) => &["base_dilations", "padding", "window_dilations",
            "window_dimensions", "window_strides"],
        ("rng", 1) => &["rng_distribution"],
        ("rng_bit_generator", 1) => &["rng_algorithm"],
        ("scatter", 1) => &["index_vector_dim", "indices_are_sorted", "inserted_window_dims",
            "scatter_dims_to_operand_dims", "unique_indices", "update_window_dims"],
        ("scatter", 2) => &["index_vector_dim", "indices_are_sorted", "input_batching_dims",
            "inserted_window_dims", "scatter_dims_to_operand_dims", "scatter_indices_batching_dims",
            "unique_indices", "update_window_dims"],
        ("select_and_scatter", 1) => &["padding", "window_dimensions", "window_strides"],
        ("slice", 1) => &["limit_indices", "start_indices", "strides"],
        ("sort", 1) => &["dimension", "is_stable"],
        ("torch_index_select", 1) => &["batch_dims", "dim"],
        ("transpose", 1) => &["permutation"],
        ("triangular_solve", 1) => &["left_side", "lower", "transpose_a", "unit_diagonal"],
        // Functions gained an accuracy in their second versions, and newer ones start with it.
        (name, 1 | 2) => match (Unary::from_name(name), version) {
            (Some(op), _) if version == 2 || op.is_newer() => &["result_accuracy"],
            (Some(_), _) => &[],
            (None, 1) => Binary::from_name(name).map(|_| &[])?,
            (None, _) => return None,
        },
        _ => return None,
    })
}
