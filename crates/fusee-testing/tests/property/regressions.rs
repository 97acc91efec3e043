//! Programs that once came out wrong, run in every way on small whole numbers.

use fusee_cpu::Cpu;
use fusee_runtime::Queue;
use fusee_sim_device::SimulatedGpu;
use fusee_testing::Case;

use crate::back_ends::varied;
use crate::device;

/// Checks the function with this signature and body.
#[track_caller]
fn check(function: &str) {
    let program = fusee_import::read(format!("func.func @main{function}").as_bytes()).unwrap();
    let case = Case::of_program(program);
    let expected = case.expected();
    assert!(expected.iter().all(|result| result.share_known() > Some(0.0)), "nothing is checked");
    let cpu = Queue::new(Cpu::new(Some(2), None).unwrap());
    for queue in [cpu, Queue::new(SimulatedGpu::new(fusee_sim_device::BUSY))] {
        for target in [0, 1].map(|seed| varied(queue.device().target(), seed)) {
            let run = |case: &Case| device::run(case, &target, &queue).map_err(|e| e.to_string());
            case.verify(&expected, &run).unwrap_or_else(|report| panic!("{report}"));
        }
    }
}

#[test]
fn a_split_sum_of_narrow_floats_rounds_once() {
    check(
        "(%x: tensor<8x300xf8E5M2>) -> tensor<8xf8E5M2> {
          %zero = stablehlo.constant dense<0.0> : tensor<f8E5M2>
          %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
            : (tensor<8x300xf8E5M2>, tensor<f8E5M2>) -> tensor<8xf8E5M2>
          return %sum : tensor<8xf8E5M2>
        }",
    );
}

#[test]
fn nan_is_not_the_zero_of_a_type_that_has_none() {
    check(
        "(%x: tensor<16xf8E8M0FNU>) -> (tensor<16xf8E8M0FNU>, tensor<16xf8E8M0FNU>) {
          %nan = stablehlo.constant dense<0xFF> : tensor<16xf8E8M0FNU>
          %sum = stablehlo.add %x, %nan : tensor<16xf8E8M0FNU>
          %rest = stablehlo.subtract %x, %nan : tensor<16xf8E8M0FNU>
          return %sum, %rest : tensor<16xf8E8M0FNU>, tensor<16xf8E8M0FNU>
        }",
    );
}

#[test]
fn padding_may_push_its_operand_further_than_an_index_reaches() {
    check(
        "(%x: tensor<2x1024xi32>, %fill: tensor<i32>) -> tensor<2x1024xi32> {
          %y = stablehlo.pad %x, %fill, low = [-36028797018963968, 0],
            high = [36028797018963968, 0], interior = [0, 0]
            : (tensor<2x1024xi32>, tensor<i32>) -> tensor<2x1024xi32>
          return %y : tensor<2x1024xi32>
        }",
    );
}

#[test]
fn a_product_of_no_reflections_is_the_identity() {
    check(
        "(%a: tensor<2x6x5xf32>, %tau: tensor<2x0xf32>) -> tensor<2x6x5xf32> {
          %q = stablehlo.custom_call @ProductOfElementaryHouseholderReflectors(%a, %tau)
            : (tensor<2x6x5xf32>, tensor<2x0xf32>) -> tensor<2x6x5xf32>
          return %q : tensor<2x6x5xf32>
        }",
    );
}

#[test]
fn a_cumulative_sum_starts_from_its_own_zero() {
    check(
        r#"(%x: tensor<40x9xf32>) -> tensor<40x9xf32> {
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          %negated = stablehlo.negate %x : tensor<40x9xf32>
          %sums = "stablehlo.reduce_window"(%negated, %zero) <{
            padding = dense<[[0, 0], [8, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 1, 9>
          }> ({
          ^bb0(%a: tensor<f32>, %b: tensor<f32>):
            %sum = stablehlo.add %a, %b : tensor<f32>
            stablehlo.return %sum : tensor<f32>
          }) : (tensor<40x9xf32>, tensor<f32>) -> tensor<40x9xf32>
          return %sums : tensor<40x9xf32>
        }"#,
    );
}

#[test]
fn a_window_takes_its_initial_value_once_and_skips_padding() {
    check(
        r#"(%x: tensor<4x20xi32>) -> tensor<4x60xi32> {
          %one = stablehlo.constant dense<1> : tensor<i32>
          %rests = "stablehlo.reduce_window"(%x, %one) <{
            base_dilations = array<i64: 1, 3>, padding = dense<[[1, 0], [1, 3]]> : tensor<2x2xi64>,
            window_dimensions = array<i64: 2, 3>
          }> ({
          ^bb0(%a: tensor<i32>, %b: tensor<i32>):
            %rest = stablehlo.subtract %a, %b : tensor<i32>
            stablehlo.return %rest : tensor<i32>
          }) : (tensor<4x20xi32>, tensor<i32>) -> tensor<4x60xi32>
          return %rests : tensor<4x60xi32>
        }"#,
    );
}

#[test]
fn tallies_sum_columns_beside_rows_and_points() {
    // A row in part of a warp, in several warps, and of odd length; pieces that end within a step.
    for (rows, columns) in [(18, 8), (15, 520), (7, 37)] {
        let (whole, row, column) = (
            format!("tensor<{rows}x{columns}xi32>"),
            format!("tensor<{rows}xi32>"),
            format!("tensor<{columns}xi32>"),
        );
        let sum = |name: &str, of: &str, dim: usize, ty: &str| {
            format!(
                "%{name} = stablehlo.reduce(%{of} init: %one) applies stablehlo.add \
                 across dimensions = [{dim}] : ({whole}, tensor<i32>) -> {ty}"
            )
        };
        let one = "%one = stablehlo.constant dense<1> : tensor<i32>";
        let (totals, bias, scale) =
            (sum("t", "x", 1, &row), sum("b", "x", 0, &column), sum("s", "y", 0, &column));
        let results = format!("{whole}, {row}, {column}, {column}");
        check(&format!(
            "(%x: {whole}) -> ({results}) {{
              {one}
              {totals}
              %wide = stablehlo.broadcast_in_dim %t, dims = [0] : ({row}) -> {whole}
              %y = stablehlo.multiply %x, %wide : {whole}
              {bias}
              {scale}
              return %y, %t, %b, %s : {results}
            }}"
        ));
        check(&format!(
            "(%x: {whole}) -> ({whole}, {column}) {{
              {one}
              %y = stablehlo.multiply %x, %x : {whole}
              {scale}
              return %y, %s : {whole}, {column}
            }}"
        ));
    }
}

#[test]
fn integers_from_iota_wrap_and_clamp_as_any_others_do() {
    check(
        "(%x: tensor<40xi32>) -> (tensor<40xi8>, tensor<40xui64>, tensor<40xi32>, tensor<40xi32>) {
          %short = stablehlo.iota dim = 0 : tensor<40xi8>
          %seven = stablehlo.constant dense<7> : tensor<40xi8>
          %wrapped = stablehlo.multiply %short, %seven : tensor<40xi8>
          %long = stablehlo.iota dim = 0 : tensor<40xui64>
          %large = stablehlo.constant dense<1000000000> : tensor<40xui64>
          %half = stablehlo.constant dense<32> : tensor<40xui64>
          %counter = stablehlo.multiply %long, %large : tensor<40xui64>
          %high = stablehlo.shift_right_logical %counter, %half : tensor<40xui64>
          %i = stablehlo.iota dim = 0 : tensor<40xi32>
          %last = stablehlo.constant dense<39> : tensor<40xi32>
          %back = stablehlo.subtract %last, %i : tensor<40xi32>
          %past = stablehlo.add %i, %i : tensor<40xi32>
          %reversed = \"stablehlo.gather\"(%x, %back) {slice_sizes = array<i64: 1>,
            dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0],
            index_vector_dim = 1>} : (tensor<40xi32>, tensor<40xi32>) -> tensor<40xi32>
          %clamped = \"stablehlo.gather\"(%x, %past) {slice_sizes = array<i64: 1>,
            dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0],
            index_vector_dim = 1>} : (tensor<40xi32>, tensor<40xi32>) -> tensor<40xi32>
          return %wrapped, %high, %reversed, %clamped
            : tensor<40xi8>, tensor<40xui64>, tensor<40xi32>, tensor<40xi32>
        }",
    );
}

#[test]
fn a_complex_element_that_no_window_selects_keeps_its_negative_zero() {
    check(
        r#"(%x: tensor<17xcomplex<f32>>, %source: tensor<8xcomplex<f32>>) -> tensor<17xcomplex<f32>> {
          %init = stablehlo.constant dense<(-1.0, -0.0)> : tensor<complex<f32>>
          %y = "stablehlo.select_and_scatter"(%x, %source, %init) ({
            ^bb0(%a: tensor<complex<f32>>, %b: tensor<complex<f32>>):
              %ge = stablehlo.compare GE, %a, %b
                : (tensor<complex<f32>>, tensor<complex<f32>>) -> tensor<i1>
              stablehlo.return %ge : tensor<i1>
          }, {
            ^bb0(%a: tensor<complex<f32>>, %b: tensor<complex<f32>>):
              %sum = stablehlo.add %a, %b : tensor<complex<f32>>
              stablehlo.return %sum : tensor<complex<f32>>
          }) {window_dimensions = array<i64: 3>, window_strides = array<i64: 2>}
            : (tensor<17xcomplex<f32>>, tensor<8xcomplex<f32>>, tensor<complex<f32>>)
            -> tensor<17xcomplex<f32>>
          return %y : tensor<17xcomplex<f32>>
        }"#,
    );
}

#[test]
fn a_product_that_underflows_to_zero_is_nan_in_a_type_that_has_no_zero() {
    // `ml_dtypes` gives these too: 2^-140 rounds to the least value, and 2^-160 is zero in `f32`.
    let function = "() -> tensor<2xf8E8M0FNU> {
          %tiny = stablehlo.constant dense<[0x39, 0x2F]> : tensor<2xf8E8M0FNU>
          %x = stablehlo.optimization_barrier %tiny : tensor<2xf8E8M0FNU>
          %square = stablehlo.multiply %x, %x : tensor<2xf8E8M0FNU>
          return %square : tensor<2xf8E8M0FNU>
        }";
    let program = fusee_import::read(format!("func.func @main{function}").as_bytes()).unwrap();
    assert_eq!(fusee_reference::run(&program.graph, &[]).unwrap()[0].bytes(), [0x00, 0xFF]);
    check(function);
}

#[test]
fn a_sum_may_start_in_padding_that_all_lanes_share() {
    for (before, length) in [(24, 96), (32, 480), (64, 960)] {
        let whole = format!("tensor<{}xi32>", before + length);
        check(&format!(
            "(%x: tensor<{length}xi32>, %fill: tensor<i32>) -> tensor<i32> {{
              %y = stablehlo.pad %x, %fill, low = [{before}], high = [0], interior = [0]
                : (tensor<{length}xi32>, tensor<i32>) -> {whole}
              %sum = stablehlo.dot_general %y, %y, contracting_dims = [0] x [0]
                : ({whole}, {whole}) -> tensor<i32>
              return %sum : tensor<i32>
            }}"
        ));
    }
}

/// Checks a function that has no parameters, and gives the share of its result that has a bound.
fn share_checked(function: &str) -> f64 {
    check(function);
    let program = fusee_import::read(format!("func.func @main{function}").as_bytes()).unwrap();
    Case::of_program(program).expected()[0].share_known().unwrap()
}

#[test]
fn a_scattered_product_may_overflow_before_it_meets_a_zero() {
    // The type ends at 30, and is normal from 2^-10. Only 4 * -8 * 0 can leave that range.
    let function = r#"() -> tensor<4xf8E4M3B11FNUZ> {
          %0 = stablehlo.constant dense<[4.0, 4.0, 0.125, 0.25]> : tensor<4xf8E4M3B11FNUZ>
          %table = stablehlo.optimization_barrier %0 : tensor<4xf8E4M3B11FNUZ>
          %at = stablehlo.constant dense<[0, 0, 1, 1, 2, 2, 3, 3]> : tensor<8xi32>
          %factors = stablehlo.constant dense<[-8.0, 0.0, -4.0, 0.0, 0.125, 0.125, 16.0, 0.25]>
            : tensor<8xf8E4M3B11FNUZ>
          %y = "stablehlo.scatter"(%table, %at, %factors) ({
            ^bb0(%a: tensor<f8E4M3B11FNUZ>, %b: tensor<f8E4M3B11FNUZ>):
              %product = stablehlo.multiply %a, %b : tensor<f8E4M3B11FNUZ>
              stablehlo.return %product : tensor<f8E4M3B11FNUZ>
          }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
            scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
            : (tensor<4xf8E4M3B11FNUZ>, tensor<8xi32>, tensor<8xf8E4M3B11FNUZ>)
            -> tensor<4xf8E4M3B11FNUZ>
          return %y : tensor<4xf8E4M3B11FNUZ>
        }"#;
    assert_eq!(share_checked(function), 0.75);
}

#[test]
fn complex_atan2_is_checked_on_the_axes_but_not_on_its_cuts() {
    // The first pair lies on the cut of the logarithm, and the second on that of the root.
    let function = "() -> tensor<4xcomplex<f32>> {
          %0 = stablehlo.constant dense<[(1.0, -2.0), (1.0, 2.0), (2.0, 0.0), (0.0, 1.0)]>
            : tensor<4xcomplex<f32>>
          %y = stablehlo.optimization_barrier %0 : tensor<4xcomplex<f32>>
          %x = stablehlo.constant dense<[(-4.0, -2.0), (-1.0, 2.0), (-3.0, 0.0), (2.0, 0.0)]>
            : tensor<4xcomplex<f32>>
          %angle = stablehlo.atan2 %y, %x : tensor<4xcomplex<f32>>
          return %angle : tensor<4xcomplex<f32>>
        }";
    assert_eq!(share_checked(function), 0.5);
}

#[test]
fn a_bias_may_be_added_before_an_addend_cancels_the_product() {
    check(
        "() -> tensor<33x33xf32> {
          %0 = stablehlo.constant dense<1.0> : tensor<33x64xf32>
          %x = stablehlo.optimization_barrier %0 : tensor<33x64xf32>
          %1 = stablehlo.constant dense<-64.0> : tensor<33x33xf32>
          %addend = stablehlo.optimization_barrier %1 : tensor<33x33xf32>
          %2 = stablehlo.constant dense<1.0e-20> : tensor<33xf32>
          %row = stablehlo.optimization_barrier %2 : tensor<33xf32>
          %product = stablehlo.dot_general %x, %x, contracting_dims = [1] x [1]
            : (tensor<33x64xf32>, tensor<33x64xf32>) -> tensor<33x33xf32>
          %zero = stablehlo.add %addend, %product : tensor<33x33xf32>
          %bias = stablehlo.broadcast_in_dim %row, dims = [1] : (tensor<33xf32>) -> tensor<33x33xf32>
          %sum = stablehlo.add %bias, %zero : tensor<33x33xf32>
          return %sum : tensor<33x33xf32>
        }",
    );
}

#[test]
fn a_subnormal_product_may_be_contracted() {
    // Half of three of the least steps rounds to two of them, and only contraction ends at -2.
    check(
        "() -> tensor<2xf64> {
          %0 = stablehlo.constant dense<0x0000000000000003> : tensor<2xf64>
          %x = stablehlo.optimization_barrier %0 : tensor<2xf64>
          %1 = stablehlo.constant dense<0.5> : tensor<2xf64>
          %half = stablehlo.optimization_barrier %1 : tensor<2xf64>
          %product = stablehlo.multiply %x, %half : tensor<2xf64>
          %rest = stablehlo.subtract %product, %x : tensor<2xf64>
          return %rest : tensor<2xf64>
        }",
    );
}
