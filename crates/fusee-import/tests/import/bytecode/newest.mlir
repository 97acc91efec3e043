// What only recent versions of JAX send: new operations, Shardy, and locations of nested calls.
module @newest {
  sdy.mesh @mesh = <["i"=1]>
  func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"i"}]>}) -> tensor<4xf32> {
    %held = sdy.sharding_constraint %x <@mesh, [{}]> : tensor<4xf32>
    %y = sdy.manual_computation(%held) in_shardings=[<@mesh, [{"i"}]>] out_shardings=[<@mesh, [{"i"}]>]
        manual_axes={"i"} (%local: tensor<4xf32>) {
      %power = stablehlo.exp2 %local : tensor<4xf32>
      %log = stablehlo.log2 %local : tensor<4xf32>
      %sum = stablehlo.fma %power, %log, %local : tensor<4xf32>
          loc("jit(f)/fma"(callsite("inner"("model.py":7:4 to :20) at "outer"("train.py":31:0 to :9))))
      sdy.return %sum : tensor<4xf32>
    } : (tensor<4xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
