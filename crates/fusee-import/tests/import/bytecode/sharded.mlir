module @sharded attributes {mhlo.num_partitions = 8 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=4], device_ids=[1, 0, 2, 3, 4, 5, 7, 6]>
  sdy.mesh @third = <[], device_ids=[2]>
  func.func @main(%x: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y":(2)2, "x"}, {}]>})
      -> (tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}, {"y", ?}], replicated={"x"}>}) {
    %held = sdy.sharding_constraint %x <@mesh, [{"x"}p1, {?}]> : tensor<8x4xf32>
    %told = stablehlo.custom_call @host(%held)
        {sdy.sharding = #sdy.sharding_per_value<[<@third, []>]>} : (tensor<8x4xf32>) -> tensor<8x4xf32>
    %y = sdy.manual_computation(%told) in_shardings=[<@mesh, [{"x"}, {"y"}]>]
        out_shardings=[<@mesh, [{"x"}, {}]>] manual_axes={"x", "y"} (%tile: tensor<4x1xf32>) {
      %rows = "stablehlo.all_gather"(%tile) <{all_gather_dim = 1 : i64, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh,
          axes = [#stablehlo.axis_ref<name = "y">]>}> : (tensor<4x1xf32>) -> tensor<4x4xf32>
      sdy.return %rows : tensor<4x4xf32>
    } : (tensor<8x4xf32>) -> tensor<8x4xf32>
    return %y : tensor<8x4xf32>
  }
}
