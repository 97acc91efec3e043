func.func @bitcasts() {
  %wide = stablehlo.constant dense<[0x3F800000, 0x40000001]> : tensor<2xui32>
  %halves = stablehlo.bitcast_convert %wide : (tensor<2xui32>) -> tensor<2x2xi16>
  check.expect_eq_const %halves, dense<[[0, 0x3F80], [1, 0x4000]]> : tensor<2x2xi16>
  %back = stablehlo.bitcast_convert %halves : (tensor<2x2xi16>) -> tensor<2xui32>
  check.expect_eq %back, %wide : tensor<2xui32>
  %z = stablehlo.bitcast_convert %wide : (tensor<2xui32>) -> tensor<complex<f32>>
  check.expect_eq_const %z, dense<(1.0, 0x40000001)> : tensor<complex<f32>>
  %nibble = stablehlo.constant dense<-3> : tensor<i4>
  %bits = stablehlo.bitcast_convert %nibble : (tensor<i4>) -> tensor<4xi1>
  check.expect_eq_const %bits, dense<[true, false, true, true]> : tensor<4xi1>
  return
}

// -----

func.func @batch_norm() {
  %x = stablehlo.constant dense<[[1.0, 10.0], [3.0, 20.0]]> : tensor<2x2xf32>
  %scale = stablehlo.constant dense<[2.0, 1.0]> : tensor<2xf32>
  %offset = stablehlo.constant dense<[0.0, 5.0]> : tensor<2xf32>
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) {epsilon = 0.0 : f32, feature_index = 1}
      : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  check.expect_almost_eq_const %y, dense<[[-2.0, 4.0], [2.0, 6.0]]> : tensor<2x2xf32>
  check.expect_eq_const %variance, dense<[1.0, 25.0]> : tensor<2xf32>
  %again = "stablehlo.batch_norm_inference"(%x, %scale, %offset, %mean, %variance) {epsilon = 0.0 : f32, feature_index = 1}
      : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  check.expect_eq %again, %y : tensor<2x2xf32>
  return
}

// -----

// The standardised input is [-1, -1, 1, 1].
func.func @batch_norm_gradient() {
  %x = stablehlo.constant dense<[[0.0, 0.0, 4.0, 4.0]]> : tensor<1x4xf32>
  %scale = stablehlo.constant dense<6.0> : tensor<1xf32>
  %mean = stablehlo.constant dense<2.0> : tensor<1xf32>
  %variance = stablehlo.constant dense<4.0> : tensor<1xf32>
  %dy = stablehlo.constant dense<[[4.0, 0.0, 0.0, 0.0]]> : tensor<1x4xf32>
  %d:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %dy) {epsilon = 0.0 : f32, feature_index = 0}
      : (tensor<1x4xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1x4xf32>) -> (tensor<1x4xf32>, tensor<1xf32>, tensor<1xf32>)
  check.expect_almost_eq_const %d#0, dense<[[6.0, -6.0, 0.0, 0.0]]> : tensor<1x4xf32>
  check.expect_almost_eq_const %d#1, dense<-4.0> : tensor<1xf32>
  check.expect_almost_eq_const %d#2, dense<4.0> : tensor<1xf32>
  return
}

// -----

func.func @products() {
  %a = stablehlo.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %b = stablehlo.constant dense<[[1, 0, 2], [0, 1, 3]]> : tensor<2x3xi32>
  %dot = stablehlo.dot %a, %b : (tensor<2x2xi32>, tensor<2x3xi32>) -> tensor<2x3xf32>
  check.expect_eq_const %dot, dense<[[1.0, 2.0, 8.0], [3.0, 4.0, 18.0]]> : tensor<2x3xf32>
  %einsum = stablehlo.einsum %a, %b, config = "ij,jk->kj" : (tensor<2x2xi32>, tensor<2x3xi32>) -> tensor<3x2xi32>
  check.expect_eq_const %einsum, dense<[[4, 0], [0, 6], [8, 18]]> : tensor<3x2xi32>
  %sums = stablehlo.unary_einsum %b, config = "ij->i" : (tensor<2x3xi32>) -> tensor<2xi32>
  check.expect_eq_const %sums, dense<[3, 4]> : tensor<2xi32>
  return
}

// -----

// The groups cut the contracted dimension, and leave its last element out.
func.func @ragged_dot() {
  %a = stablehlo.constant dense<[[1, 2, 3, 4]]> : tensor<1x4xi32>
  %b = stablehlo.constant dense<[[1], [10], [100], [1000]]> : tensor<4x1xi32>
  %sizes = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %y = "chlo.ragged_dot"(%a, %b, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
      lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]>}
      : (tensor<1x4xi32>, tensor<4x1xi32>, tensor<2xi32>) -> tensor<2x1x1xi32>
  check.expect_eq_const %y, dense<[[[1]], [[320]]]> : tensor<2x1x1xi32>
  return
}

// -----

func.func @indexing() {
  %x = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %which = stablehlo.constant dense<[[2], [0]]> : tensor<2x1xi32>
  %picked = "stablehlo.torch_index_select"(%x, %which) {dim = 1, batch_dims = 1} : (tensor<2x3xi32>, tensor<2x1xi32>) -> tensor<2x1xi32>
  check.expect_eq_const %picked, dense<[[3], [4]]> : tensor<2x1xi32>
  %ones = stablehlo.constant dense<1> : tensor<2xi32>
  %starts = stablehlo.multiply %ones, %ones : tensor<2xi32>
  %limits = stablehlo.constant dense<[2, 3]> : tensor<2xi32>
  %corner = stablehlo.real_dynamic_slice %x, %starts, %limits, %ones
      : (tensor<2x3xi32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xi32>
  check.expect_eq_const %corner, dense<[[5, 6]]> : tensor<1x2xi32>
  %low = stablehlo.constant dense<2> : tensor<i32>
  %high = stablehlo.constant dense<[3, 4, 5]> : tensor<3xi32>
  %highs = stablehlo.broadcast %high, sizes = [2] : (tensor<3xi32>) -> tensor<2x3xi32>
  %clamped = stablehlo.clamp %low, %x, %highs : (tensor<i32>, tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  check.expect_eq_const %clamped, dense<[[2, 2, 3], [3, 4, 5]]> : tensor<2x3xi32>
  return
}

// -----

func.func @quantized() {
  %x = stablehlo.constant dense<[1.26, -100.0, 100.0]> : tensor<3xf32>
  %q = stablehlo.uniform_quantize %x : (tensor<3xf32>) -> tensor<3x!quant.uniform<u8<1:200>:f32, 0.5:10>>
  %stored = stablehlo.bitcast_convert %q : (tensor<3x!quant.uniform<u8<1:200>:f32, 0.5:10>>) -> tensor<3xui8>
  check.expect_eq_const %stored, dense<[13, 1, 200]> : tensor<3xui8>
  %negated = "stablehlo.negate"(%q)
      : (tensor<3x!quant.uniform<u8<1:200>:f32, 0.5:10>>) -> tensor<3x!quant.uniform<i8:f32:0, {0.5, 0.25:1, 2.0}>>
  %y = stablehlo.uniform_dequantize %negated : (tensor<3x!quant.uniform<i8:f32:0, {0.5, 0.25:1, 2.0}>>) -> tensor<3xf32>
  check.expect_eq_const %y, dense<[-1.5, 4.5, -96.0]> : tensor<3xf32>
  return
}

// -----

func.func @integers() {
  %x = stablehlo.constant dense<[-1, 0x4000000000000000, -0x8000000000000000]> : tensor<3xi64>
  %y = stablehlo.constant dense<[1, 12, -2]> : tensor<3xi64>
  %high = chlo.mulhi %x, %y : tensor<3xi64>
  check.expect_eq_const %high, dense<[-1, 3, 1]> : tensor<3xi64>
  return
}

// -----

func.func @next_after() {
  %x = stablehlo.constant dense<[0.0, 1.0, -1.0, 2.0]> : tensor<4xf16>
  %toward = stablehlo.constant dense<[-1.0, 2.0, 0.0, 2.0]> : tensor<4xf16>
  %next = chlo.next_after %x, %toward : tensor<4xf16>, tensor<4xf16> -> tensor<4xf16>
  check.expect_eq_const %next, dense<[0x8001, 0x3C01, 0xBBFF, 2.0]> : tensor<4xf16>
  return
}

// -----

func.func @cholesky() {
  %a = stablehlo.constant dense<[[[4.0, 9.0], [2.0, 10.0]], [[1.0, 2.0], [2.0, 1.0]]]> : tensor<2x2x2xbf16>
  %l = stablehlo.cholesky %a, lower = true : tensor<2x2x2xbf16>
  check.expect_almost_eq_const %l, dense<[[[2.0, 0.0], [1.0, 3.0]], [[0x7FC0, 0x7FC0], [0x7FC0, 0x7FC0]]]> : tensor<2x2x2xbf16>
  return
}
