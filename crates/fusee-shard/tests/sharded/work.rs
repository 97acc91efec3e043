//! The usual kinds of parallelism divide the work, and move no more than they must.

use fusee_graph::Op;
use fusee_shard::Partitioned;

use crate::{partitioned, travels};

/// The type and the attributes of a matrix that is cut over the line of four devices.
fn matrix(shape: &str, cuts: &str) -> String {
    format!("tensor<{shape}xf32> {{sdy.sharding = #sdy.sharding<@line, [{cuts}]>}}")
}

const ROWS: &str = r#"{"i"}, {}"#;
const COLUMNS: &str = r#"{}, {"i"}"#;
const WHOLE: &str = "{}, {}";
/// The attributes of a gather of rows of eight.
const LOOKUP: &str = "slice_sizes = array<i64: 1, 8>, dimension_numbers = #stablehlo.gather<
    offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>";

/// The products and the exchanges, each with the type of its result.
fn outline(partitioned: &Partitioned) -> Vec<String> {
    let graph = &partitioned.program.graph;
    let nodes = graph.nodes().iter().filter(|n| travels(&n.op) || matches!(n.op, Op::Dot(_)));
    nodes.map(|node| format!("{} {}", node.op.name(), graph.ty(node.result(0)))).collect()
}

/// `x` through a layer, and then the gradient of the layer's weights if that were the error.
fn layer(x: &str, weights: &str) -> Vec<String> {
    let (x, weights) = (matrix("1024x64", x), matrix("64x256", weights));
    let text = format!(
        "func.func @main(%x: {x}, %w: {weights}) -> ({weights}) {{
          %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
              : (tensor<1024x64xf32>, tensor<64x256xf32>) -> tensor<1024x256xf32>
          %g = stablehlo.dot_general %y, %x, contracting_dims = [0] x [0]
              : (tensor<1024x256xf32>, tensor<1024x64xf32>) -> tensor<256x64xf32>
          %t = stablehlo.transpose %g, dims = [1, 0] : (tensor<256x64xf32>) -> tensor<64x256xf32>
          return %t : tensor<64x256xf32>
        }}"
    );
    outline(&partitioned(&text).unwrap())
}

#[test]
fn data_parallelism_sums_the_gradient_in_parts() {
    assert_eq!(
        layer(ROWS, WHOLE),
        ["dot f32[256,256]", "dot f32[256,64]", "all_to_all f32[4,4096]", "all_gather f32[4,4096]"]
    );
}

#[test]
fn full_sharding_gathers_the_weights_and_scatters_their_gradient() {
    assert_eq!(
        layer(ROWS, ROWS),
        [
            "all_gather f32[4,16,256]",
            "dot f32[256,256]",
            "dot f32[256,64]",
            "all_to_all f32[4,16,256]"
        ]
    );
}

#[test]
fn tensor_parallelism_moves_nothing_here() {
    assert_eq!(layer(WHOLE, COLUMNS), ["dot f32[1024,64]", "dot f32[64,64]"]);
}

#[test]
fn a_lookup_leaves_a_large_table_where_it_is() {
    let table = matrix("4096x8", ROWS);
    let text = format!(
        r#"func.func @main(%t: {table}, %i: tensor<3x1xi32>) -> tensor<3x8xf32> {{
          %y = "stablehlo.gather"(%t, %i) {{{LOOKUP}}}
              : (tensor<4096x8xf32>, tensor<3x1xi32>) -> tensor<3x8xf32>
          return %y : tensor<3x8xf32>
        }}"#
    );
    assert_eq!(outline(&partitioned(&text).unwrap()), ["all_gather f32[4,3,8]"]);
}

#[test]
fn a_lookup_keeps_the_batch_cut_however_its_table_lies() {
    let (table, indices) = (matrix("4096x8", COLUMNS), matrix("64x1", ROWS).replace("f32", "i32"));
    let text = format!(
        r#"func.func @main(%t: {table}, %i: {indices}) -> tensor<64x8xf32> {{
          %y = "stablehlo.gather"(%t, %i) {{{LOOKUP}}}
              : (tensor<4096x8xf32>, tensor<64x1xi32>) -> tensor<64x8xf32>
          return %y : tensor<64x8xf32>
        }}"#
    );
    let partitioned = partitioned(&text).unwrap();
    assert_eq!(outline(&partitioned), ["all_gather i32[4,16,1]", "all_to_all f32[4,16,2]"]);
    assert_eq!(partitioned.results[0].tile_counts()[..], [4, 1]);
}

#[test]
fn a_row_is_read_and_written_where_it_lies() {
    let x = matrix("8x1024", ROWS);
    let text = format!(
        "func.func @main(%x: {x}, %i: tensor<i32>, %j: tensor<i32>) -> ({x}) {{
          %row = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 1024]
              : (tensor<8x1024xf32>, tensor<i32>, tensor<i32>) -> tensor<1x1024xf32>
          %y = stablehlo.dynamic_update_slice %x, %row, %j, %j
              : (tensor<8x1024xf32>, tensor<1x1024xf32>, tensor<i32>, tensor<i32>) -> tensor<8x1024xf32>
          return %y : tensor<8x1024xf32>
        }}"
    );
    assert_eq!(outline(&partitioned(&text).unwrap()), ["all_gather f32[4,1,1024]"]);
}

#[test]
fn work_along_a_cut_dimension_is_divided_along_another() {
    let x = matrix("256x256", ROWS);
    let text = format!(
        "func.func @main(%x: {x}) -> ({x}) {{
          %y = stablehlo.reverse %x, dims = [0] : tensor<256x256xf32>
          return %y : tensor<256x256xf32>
        }}"
    );
    assert_eq!(outline(&partitioned(&text).unwrap()), ["all_to_all f32[4,64,64]"; 2]);
}

#[test]
fn an_operation_with_no_rule_says_that_it_gathers() {
    let gathered = |dim: usize| {
        let x = matrix("8x8", ROWS);
        let text = format!(
            r#"func.func @main(%x: {x}) -> tensor<8x8xf32> {{
              %y = stablehlo.reverse %x, dims = [{dim}] : tensor<8x8xf32>
              return %y : tensor<8x8xf32>
            }}"#
        );
        partitioned(&text).unwrap().gathered.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    assert_eq!(gathered(0), ["reverse gathers 192 bytes on each device (<program>:6)"]);
    assert!(gathered(1).is_empty());
}
