//! Threads lie along the axis on which most of the memory is contiguous.

use fusee_plan::Target;
use fusee_ptx::{Arch, entry, lower};

#[test]
fn row_weights_do_not_turn_a_sum_of_columns_sideways() {
    let text = "
        func.func @main(%x: tensor<65536x512xf32>, %w: tensor<65536xf32>) -> tensor<512xf32> {
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          %wide = stablehlo.broadcast_in_dim %w, dims = [0]
            : (tensor<65536xf32>) -> tensor<65536x512xf32>
          %terms = stablehlo.subtract %x, %wide : tensor<65536x512xf32>
          %sums = stablehlo.reduce(%terms init: %zero) applies stablehlo.add across dimensions = [0]
            : (tensor<65536x512xf32>, tensor<f32>) -> tensor<512xf32>
          return %sums : tensor<512xf32>
        }";
    let program = fusee_import::read(text.as_bytes()).unwrap();
    let plan = fusee_plan::plan(&program, &Target::GPU).unwrap();
    let first = entry(&lower(&plan.kernels[0], Arch::SM_90), "sums", Arch::SM_90);
    assert!(!first.contains("shfl"), "lanes share a column:\n{first}");
}
