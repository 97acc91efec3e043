//! Threads lie along the axis on which most of the memory is contiguous.

use fusee_plan::Target;
use fusee_ptx::{Arch, entry, lower};

#[test]
fn only_the_costly_piece_of_a_piecewise_function_is_under_a_branch() {
    let votes = |cheap: &str| {
        let text = format!(
            "func.func @main(%x: tensor<64xf32>, %p: tensor<64xi1>) -> tensor<64xf32> {{
              %cheap = stablehlo.{cheap} %x : tensor<64xf32>
              %costly = stablehlo.log %x : tensor<64xf32>
              %y = stablehlo.select %p, %cheap, %costly : tensor<64xi1>, tensor<64xf32>
              return %y : tensor<64xf32>
            }}"
        );
        let program = fusee_import::read(text.as_bytes()).unwrap();
        let plan = fusee_plan::plan(&program, &Target::GPU).unwrap();
        let function = lower(&plan.kernels[0], Arch::SM_90);
        fusee_kernel::lane::check(&function).unwrap();
        entry(&function, "pieces", Arch::SM_90).matches("vote").count()
    };
    assert_eq!((votes("exponential"), votes("negate")), (1, 0));
}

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

#[test]
fn small_kernels_that_differ_only_in_length_are_one_kernel() {
    let kernel = |rows: usize, body: &str| {
        let text = format!("func.func @main(%x: tensor<{rows}x96xf32>) {body}");
        let program = fusee_import::read(text.replace('N', &rows.to_string()).as_bytes()).unwrap();
        let plan = fusee_plan::plan(&program, &Target::GPU).unwrap();
        entry(&lower(&plan.kernels[0], Arch::SM_90), "kernel", Arch::SM_90)
    };
    let map = "-> tensor<Nx96xf32> {
        %y = stablehlo.tanh %x : tensor<Nx96xf32>
        return %y : tensor<Nx96xf32> }";
    let row_sums = "-> tensor<Nxf32> {
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
          : (tensor<Nx96xf32>, tensor<f32>) -> tensor<Nxf32>
        return %y : tensor<Nxf32> }";
    for (body, lengths) in [(map, [1, 50, 1001]), (row_sums, [9, 50, 1001]), (map, [8, 64, 800])] {
        let kernels = lengths.map(|rows| kernel(rows, body));
        assert!(kernels.iter().all(|other| *other == kernels[0]), "{}", kernels.join("\n"));
    }
}
