// Two query heads share one key head. Queries are zero, so each averages the values that it sees.
func.func @masks() {
  %q = stablehlo.constant dense<0.0> : tensor<1x3x2x1xbf16>
  %v = stablehlo.constant dense<[[[[2.0]], [[4.0]], [[12.0]]]]> : tensor<1x3x1x1xbf16>
  %window:2 = stablehlo.custom_call @__cudnn$fmhaSoftmax(%q, %v, %v) {backend_config = "{\22rhs_batch_dimensions\22: [\220\22, \222\22], \22mask_type\22: \22CAUSAL\22, \22sliding_window_length\22: 2}"}
      : (tensor<1x3x2x1xbf16>, tensor<1x3x1x1xbf16>, tensor<1x3x1x1xbf16>) -> (tensor<1x2x3x1xbf16>, tensor<0xui8>)
  check.expect_eq_const %window#0, dense<[[[[2.0], [3.0], [8.0]], [[2.0], [3.0], [8.0]]]]> : tensor<1x2x3x1xbf16>
  %two = stablehlo.constant dense<2> : tensor<1xi32>
  %padded:2 = stablehlo.custom_call @__cudnn$fmhaSoftmax(%q, %v, %v, %two, %two) {backend_config = "{\22rhs_batch_dimensions\22: [\220\22, \222\22], \22mask_type\22: \22PADDING\22}"}
      : (tensor<1x3x2x1xbf16>, tensor<1x3x1x1xbf16>, tensor<1x3x1x1xbf16>, tensor<1xi32>, tensor<1xi32>) -> (tensor<1x2x3x1xbf16>, tensor<0xui8>)
  check.expect_eq_const %padded#0, dense<[[[[3.0], [3.0], [0.0]], [[3.0], [3.0], [0.0]]]]> : tensor<1x2x3x1xbf16>
  return
}

// -----

// The bias evens the scores out, so both weights are a half, and the scores' gradient is [-2, 2].
func.func @gradient() {
  %q = stablehlo.constant dense<1.0> : tensor<1x1x1x1xbf16>
  %k = stablehlo.constant dense<[[[[2.0], [8.0]]]]> : tensor<1x1x2x1xbf16>
  %v = stablehlo.constant dense<[[[[1.0], [5.0]]]]> : tensor<1x1x2x1xbf16>
  %bias = stablehlo.constant dense<[[[[3.0, 0.0]]]]> : tensor<1x1x1x2xbf16>
  %statistics = stablehlo.constant dense<4.693147> : tensor<1x1x1xf32>
  %output = stablehlo.constant dense<3.0> : tensor<1x1x1x1xbf16>
  %seed = stablehlo.constant dense<2.0> : tensor<1x1x1x1xbf16>
  %d:5 = stablehlo.custom_call @__cudnn$fmhaScaleBiasSoftmaxBackward(%q, %k, %v, %statistics, %seed, %bias, %output) {backend_config = "{\22fmha_scale\22: 0.5}"}
      : (tensor<1x1x1x1xbf16>, tensor<1x1x2x1xbf16>, tensor<1x1x2x1xbf16>, tensor<1x1x1xf32>, tensor<1x1x1x1xbf16>, tensor<1x1x1x2xbf16>, tensor<1x1x1x1xbf16>)
      -> (tensor<1x1x1x1xbf16>, tensor<1x1x2x1xbf16>, tensor<1x1x2x1xbf16>, tensor<1x1x1x2xbf16>, tensor<0xui8>)
  check.expect_eq_const %d#0, dense<6.0> : tensor<1x1x1x1xbf16>
  check.expect_eq_const %d#1, dense<[[[[-1.0], [1.0]]]]> : tensor<1x1x2x1xbf16>
  check.expect_eq_const %d#2, dense<1.0> : tensor<1x1x2x1xbf16>
  check.expect_eq_const %d#3, dense<[[[[-2.0, 2.0]]]]> : tensor<1x1x1x2xbf16>
  return
}
