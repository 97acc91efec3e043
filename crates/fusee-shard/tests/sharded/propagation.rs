//! The shardings that are chosen where the program gives none.

use fusee_graph::Axis;
use fusee_shard::Sharding;

use crate::partitioned;

/// The axes of each dimension, as in `x||y`.
fn spelt(sharding: &Sharding) -> String {
    let name = |axis: &Axis| match (axis.stride, axis.size) {
        (2, 2) => "x",
        (1, 2) => "y",
        _ => "xy",
    };
    let cuts = sharding.cuts.iter().map(|cut| cut.axes.iter().map(name).collect::<String>());
    cuts.collect::<Vec<_>>().join("|")
}

/// The shardings of `%u` and of `%r`, when `%a` is cut by `x` and `y` and `%b` by `y` and `x`.
fn chosen(body: &str, shape: &str) -> [String; 2] {
    let (square, result) = ("tensor<4x4xf32>", format!("tensor<{shape}xf32>"));
    let body = body.replace("$S", square).replace("$R", &result);
    let partitioned = partitioned(&format!(
        r#"func.func @main(%a: {square} {{sdy.sharding = #sdy.sharding<@m, [{{"x"}}, {{"y"}}]>}},
            %b: {square} {{sdy.sharding = #sdy.sharding<@m, [{{"y"}}, {{"x"}}]>}},
            %u: {square}) -> {result} {{
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          {body}
          return %r : {result}
        }}
        func.func @flip(%x: {square}) -> {square} {{
          %y = stablehlo.transpose %x, dims = [1, 0] : ({square}) -> {square}
          return %y : {square}
        }}"#
    ));
    let partitioned = partitioned.unwrap();
    [spelt(&partitioned.parameters[2]), spelt(&partitioned.results[0])]
}

#[test]
fn results_follow_their_operands() {
    let sum = "%r = stablehlo.reduce(%a init: %zero) applies stablehlo.add
        across dimensions = [0] : ($S, tensor<f32>) -> $R";
    let dot = "%r = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : ($S, $S) -> $R";
    for (body, shape, expected) in [
        ("%r = stablehlo.negate %a : $R", "4x4", "x|y"),
        ("%r = stablehlo.add %a, %b : $R", "4x4", "|"),
        ("%r = stablehlo.broadcast_in_dim %a, dims = [2, 0] : ($S) -> $R", "4x3x4", "y||x"),
        ("%r = stablehlo.reshape %a : ($S) -> $R", "16", "x"),
        ("%r = stablehlo.reshape %a : ($S) -> $R", "2x2x1x4", "x|||y"),
        ("%r = stablehlo.reshape %a : ($S) -> $R", "8x2", "x|"),
        ("%r = stablehlo.slice %a [0:3, 0:2] : ($S) -> $R", "3x2", "|y"),
        (sum, "4", "y"),
        (dot, "4x4", "x|"),
        ("%s = call @flip(%b) : ($S) -> $S\n%r = call @flip(%a) : ($S) -> $R", "4x4", "y|x"),
    ] {
        assert_eq!(chosen(body, shape), ["|", expected], "{body}");
    }
}

#[test]
fn shardings_also_pass_backwards() {
    assert_eq!(chosen("%r = stablehlo.add %a, %u : $R", "4x4"), ["x|y", "x|y"]);
    let held = r#"%flat = stablehlo.reshape %u : ($S) -> $R
        %r = sdy.sharding_constraint %flat <@m, [{"y", "x"}]> : $R"#;
    assert_eq!(chosen(held, "16"), ["yx|", "yx"]);
}

#[test]
fn only_open_cuts_gain_axes() {
    let held = |cuts| format!("%r = sdy.sharding_constraint %a <@m, {cuts}> : $R");
    assert_eq!(chosen(&held("[{}, {?}]"), "4x4")[1], "|y");
    assert_eq!(chosen(&held(r#"[{?}, {?}], replicated={"y"}"#), "4x4")[1], "x|");
}

#[test]
fn a_result_gets_no_part_of_an_axis() {
    let counts = |axes: &str| {
        let text = format!(
            "func.func @main(%a: tensor<8xf32> {{sdy.sharding = #sdy.sharding<{axes}>}})
                -> tensor<2x4xf32> {{
              %r = stablehlo.reshape %a : (tensor<8xf32>) -> tensor<2x4xf32>
              return %r : tensor<2x4xf32>
            }}"
        );
        partitioned(&text).unwrap().results[0].tile_counts().to_vec()
    };
    assert_eq!(counts(r#"@line, [{"i"}]"#), [1, 1]);
    assert_eq!(counts(r#"@m, [{"x", "y"}]"#), [2, 2]);
}

#[test]
fn a_shared_constant_ties_nothing() {
    let body = "%c = stablehlo.broadcast_in_dim %zero, dims = [] : (tensor<f32>) -> $S
        %s = stablehlo.add %a, %c : $S
        %t = stablehlo.add %u, %c : $S
        %k:2 = stablehlo.optimization_barrier %s, %t : $S, $S
        %r = stablehlo.negate %k#1 : $S";
    assert_eq!(chosen(body, "4x4"), ["|", "|"]);
}

#[test]
fn a_loop_carries_one_sharding() {
    let body = "%r = stablehlo.while(%v = %u) : $S cond {
          %no = stablehlo.constant dense<false> : tensor<i1>
          stablehlo.return %no : tensor<i1>
        } do {
          %w = stablehlo.add %v, %b : $S
          stablehlo.return %w : $S
        }";
    assert_eq!(chosen(body, "4x4"), ["y|x", "y|x"]);
}

#[test]
fn free_axes_pass_through_a_manual_computation() {
    let body = r#"%r = sdy.manual_computation(%a) in_shardings=[<@m, [{"x", ?}, {?}]>]
          out_shardings=[<@m, [{?}, {"x", ?}]>] manual_axes={"x"} (%t: tensor<2x4xf32>) {
        %f = stablehlo.transpose %t, dims = [1, 0] : (tensor<2x4xf32>) -> tensor<4x2xf32>
        sdy.return %f : tensor<4x2xf32>
      } : ($S) -> $R"#;
    assert_eq!(chosen(body, "4x4")[1], "y|x");
}
