// Kept to what StableHLO 0.9.0 has, so that every version of the bytecode can hold it.
module @sample attributes {mhlo.num_partitions = 1 : i32} {
  func.func @main(%x: tensor<2x3xf32> {tf.aliasing_output = 0 : i32}, %n: tensor<i32> {jax.buffer_donor = true})
      -> (tensor<2x3xf32>, tensor<2xf32> {mhlo.memory_kind = "pinned_host"}, tensor<9xi1>, tensor<2xi4>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %loop:2 = stablehlo.while(%i = %zero, %sum = %x) : tensor<i32>, tensor<2x3xf32>
    cond {
      %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %twice = func.call @twice(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
      %total = stablehlo.add %sum, %twice : tensor<2x3xf32>
      stablehlo.return %next, %total : tensor<i32>, tensor<2x3xf32>
    }
    %part = stablehlo.slice %x [0:2, 0:3:2] : (tensor<2x3xf32>) -> tensor<2x2xf32>
    %square = stablehlo.dot_general %part, %part, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]
        : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    %low = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %best = stablehlo.reduce(%square init: %low) applies stablehlo.maximum across dimensions = [1]
        : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
    %bits = stablehlo.constant dense<[true, false, false, true, true, false, true, false, true]> : tensor<9xi1>
    %nibbles = stablehlo.constant dense<[-3, 7]> : tensor<2xi4>
    return %loop#1, %best, %bits, %nibbles : tensor<2x3xf32>, tensor<2xf32>, tensor<9xi1>, tensor<2xi4>
  }
  func.func private @twice(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
    %two = stablehlo.constant dense<2.0> : tensor<2x3xf32>
    %y = stablehlo.multiply %x, %two : tensor<2x3xf32>
    return %y : tensor<2x3xf32>
  }
}
