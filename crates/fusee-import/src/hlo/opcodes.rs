//! The tables that pair HLO's opcodes and attributes with StableHLO's.

use fusee_graph::{Binary, Unary};

use crate::module::{Dialect, Name};

/// The operations that HLO spells with hyphens for underscores, besides the elementwise ones.
#[rustfmt::skip]
const ALIKE: [(Dialect, &[&str]); 3] = [
    (Dialect::Stablehlo, &[
        "after_all", "all_gather", "all_reduce", "all_to_all", "batch_norm_grad",
        "batch_norm_inference", "batch_norm_training", "bitcast_convert", "call", "cholesky",
        "clamp", "collective_broadcast", "collective_permute", "compare", "concatenate", "convert",
        "convolution", "custom_call", "dynamic_slice", "dynamic_update_slice", "fft", "gather",
        "get_dimension_size", "infeed", "iota", "map", "outfeed", "pad", "partition_id", "reduce",
        "reduce_precision", "reduce_scatter", "reduce_window", "replica_id", "reshape", "reverse",
        "rng", "rng_bit_generator", "scatter", "select", "select_and_scatter", "slice", "sort",
        "transpose", "triangular_solve",
    ]),
    (Dialect::Chlo, &[
        "acos", "acosh", "asin", "asinh", "atanh", "cosh", "mulhi", "ragged_dot", "scan", "sinh",
    ]),
    (Dialect::Hlo, &["bitcast", "scaled_dot", "stochastic_convert", "topk", "while"]),
];

/// The operations that StableHLO has another name for.
const RENAMED: [(&str, &str); 6] = [
    ("async", "call"),
    ("broadcast", "broadcast_in_dim"),
    ("conditional", "case"),
    ("dot", "dot_general"),
    ("fusion", "call"),
    ("opt-barrier", "optimization_barrier"),
];

/// The opcodes that mean nothing to a graph. Each is read as a call that no device serves.
pub(super) const REFUSED: [&str; 8] = [
    "dynamic-reshape",
    "ragged-all-to-all",
    "recv",
    "recv-done",
    "rng-get-and-update-state",
    "send",
    "send-done",
    "set-dimension-size",
];

/// The opcodes whose results depend on other devices, or on which one this is.
pub(super) const COLLECTIVES: [&str; 8] = [
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-broadcast",
    "collective-permute",
    "partition-id",
    "reduce-scatter",
    "replica-id",
];

/// The opcodes whose result's shape does not follow from their operands and attributes.
#[rustfmt::skip]
pub(super) const NEED_A_SHAPE: [&str; 6] =
    ["bitcast-convert", "broadcast", "convert", "iota", "reshape", "rng-bit-generator"];

/// The opcodes of comparisons in the oldest text, and their directions.
pub(super) const COMPARISONS: [(&str, &str); 6] = [
    ("equal-to", "EQ"),
    ("not-equal-to", "NE"),
    ("less-than", "LT"),
    ("less-than-or-equal-to", "LE"),
    ("greater-than", "GT"),
    ("greater-than-or-equal-to", "GE"),
];

/// The operation that means what `opcode` does.
pub(super) fn operation(opcode: &str) -> Option<Name<'static>> {
    let hyphenated = |byte| if byte == b'_' { b'-' } else { byte };
    let alike =
        |base: &&str| base.len() == opcode.len() && base.bytes().map(hyphenated).eq(opcode.bytes());
    let binary = Binary::ALL.iter().map(|op| op.name());
    let elementwise = binary.chain(Unary::ALL.iter().map(|op| op.name())).find(alike);
    match elementwise.or_else(|| lookup(&RENAMED, opcode)) {
        Some(base) => Some(Name { dialect: Dialect::Stablehlo, base }),
        None => ALIKE.iter().find_map(|&(dialect, bases)| {
            bases.iter().copied().find(alike).map(|base| Name { dialect, base })
        }),
    }
}

pub(super) fn lookup(table: &[(&str, &'static str)], key: &str) -> Option<&'static str> {
    table.iter().find(|(known, _)| *known == key).map(|&(_, value)| value)
}

/// How the value of an attribute is written.
#[derive(Clone, Copy)]
pub(super) enum Syntax {
    /// `{1, 2}`
    Integers,
    Integer,
    Float,
    Flag,
    String,
    /// A word, which StableHLO has in capitals and without `rng_`.
    Word,
    /// It has no bearing on values.
    Ignored,
}

/// The syntax of an attribute that is one plain value, and its name in StableHLO if that differs.
#[rustfmt::skip]
pub(super) fn attribute(opcode: &str, key: &str) -> Option<(Syntax, Option<&'static str>)> {
    use Syntax::{Flag, Float, Ignored, Integer, Integers, String, Word};
    let (syntax, name) = match key {
        "dimensions" => (Integers, match opcode {
            "broadcast" => "broadcast_dimensions",
            "transpose" => "permutation",
            _ => return Some((Integers, None)),
        }),
        "dynamic_slice_sizes" => (Integers, "slice_sizes"),
        "lhs_batch_dims" => (Integers, "lhs_batching_dimensions"),
        "rhs_batch_dims" => (Integers, "rhs_batching_dimensions"),
        "lhs_contracting_dims" => (Integers, "lhs_contracting_dimensions"),
        "rhs_contracting_dims" => (Integers, "rhs_contracting_dimensions"),
        "lhs_ragged_dims" => (Integers, "lhs_ragged_dimensions"),
        "rhs_group_dims" => (Integers, "rhs_group_dimensions"),
        "algorithm" => (Word, "rng_algorithm"),
        "direction" => (Word, "comparison_direction"),
        "distribution" => (Word, "rng_distribution"),
        "type" => (Word, "compare_type"),
        "custom_call_target" => (String, "call_target_name"),
        "custom_call_has_side_effect" => (Flag, "has_side_effect"),
        _ => return Some((match key {
            "collapsed_slice_dims" | "fft_length" | "input_batching_dims" | "inserted_window_dims"
            | "offset_dims" | "operand_batching_dims" | "scatter_dims_to_operand_dims"
            | "scatter_indices_batching_dims" | "slice_sizes" | "start_index_map"
            | "start_indices_batching_dims" | "update_window_dims" => Integers,
            "batch_group_count" | "channel_id" | "exponent_bits" | "feature_group_count"
            | "feature_index" | "index" | "index_vector_dim" | "iota_dimension" | "k"
            | "mantissa_bits" | "num_carries" => Integer,
            "epsilon" => Float,
            "has_dynamic_root" | "is_reverse" | "largest" | "left_side" | "lower"
            | "unique_indices" | "unit_diagonal" | "use_global_device_ids" => Flag,
            "api_version" | "fft_type" | "transpose_a" => Word,
            "all_reduce_id" | "async_execution_thread" | "async_group_id" | "constrain_layout"
            | "control-predecessors" | "cross_program_prefetch_index" | "debug_attributes"
            | "delta" | "domain" | "execution_thread" | "frontend_attributes"
            | "indices_are_sorted" | "infeed_config" | "inferred_dimension" | "is_associative"
            | "is_composite" | "is_cross_program_prefetch" | "is_host_transfer" | "is_stable"
            | "kind" | "mode" | "origin" | "outer_dimension_partitions" | "outfeed_config"
            | "padding_type" | "parameter_replication" | "result_accuracy" | "schedule"
            | "sharding" | "statistics" => Ignored,
            _ => return None,
        }, None)),
    };
    Some((syntax, Some(name)))
}

/// StableHLO's names for the one entry of `dimensions`, in an operation that has only one.
pub(super) fn single_dimension(opcode: &str) -> &'static [&'static str] {
    match opcode {
        "concatenate" | "get-dimension-size" | "scan" | "sort" => &["dimension"],
        "all-gather" => &["all_gather_dim"],
        "reduce-scatter" => &["scatter_dimension"],
        "all-to-all" => &["split_dimension", "concat_dimension"],
        _ => &[],
    }
}

/// The position among an operation's regions of the computation that `key` names.
pub(super) fn region_position(key: &str) -> Option<usize> {
    match key {
        "to_apply" | "calls" | "condition" | "select" | "true_computation" => Some(0),
        "body" | "scatter" | "false_computation" => Some(1),
        _ => None,
    }
}
