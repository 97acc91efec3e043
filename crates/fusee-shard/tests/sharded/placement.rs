//! Which elements each device takes and gives.

use fusee_graph::{Builder, DType, Donation, Exchange, Op, Placement, Program, Type};

use crate::{partitioned, run};

fn identity(from: &str, to: &str) -> String {
    format!(
        "func.func @main(%x: tensor<2x4xi32> {{sdy.sharding = #sdy.sharding<{from}>,
              tf.aliasing_output = 0 : i32}})
            -> (tensor<2x4xi32> {{sdy.sharding = #sdy.sharding<{to}>}}) {{
          return %x : tensor<2x4xi32>
        }}"
    )
}

#[test]
fn tiles_are_gathered_and_cut_again() {
    let (grid, tiles) = (r#"@m, [{"x"}, {"y"}]"#, [&[0, 1][..], &[2, 3], &[4, 5], &[6, 7]]);
    let moved = |to| partitioned(&identity(grid, to)).unwrap();
    assert_eq!(run(&moved("@m, [{}, {}]"), tiles), [[0, 1, 2, 3, 4, 5, 6, 7]; 4]);
    assert_eq!(run(&moved(r#"@m, [{}, {"y", "x"}]"#), tiles), [[0, 4], [2, 6], [1, 5], [3, 7]]);

    let shuffled = moved(r#"@shuffled, [{"x"}, {"y"}]"#);
    assert_eq!(run(&shuffled, tiles), [[2, 3], [6, 7], [0, 1], [4, 5]]);
    assert_eq!(shuffled.results[0].device_order(4), [2, 0, 3, 1]);
    assert_eq!(shuffled.program.donations, [Donation::AliasedTo(0)]);

    let back = partitioned(&identity(r#"@shuffled, [{"y"}, {}]"#, grid)).unwrap();
    let (top, bottom) = (&[0, 1, 2, 3][..], &[4, 5, 6, 7][..]);
    assert_eq!(run(&back, [bottom, bottom, top, top]), tiles);
    assert_eq!(back.parameters[0].device_order(4), [2, 3, 0, 1]);
    assert_eq!(back.parameters[0].copies(4), 2);
    assert_eq!(back.program.donations, [Donation::Donated]);
}

#[test]
fn the_terms_of_an_unreduced_tensor_sum_to_it() {
    let (terms, rows) = (r#"@m, [{"y"}, {}], unreduced={"x"}"#, r#"@m, [{"y"}, {}]"#);
    let tiles = [[1; 4], [2; 4], [10; 4], [20; 4]];
    let given = tiles.each_ref().map(|tile| &tile[..]);
    let moved = |from, to| partitioned(&identity(from, to)).unwrap();
    assert_eq!(run(&moved(terms, terms), given), tiles);
    assert_eq!(run(&moved(terms, rows), given), [[11; 4], [22; 4], [11; 4], [22; 4]]);
    let spread = moved(rows, terms);
    assert_eq!(run(&spread, [0, 1, 0, 1].map(|i| given[i])), [[1; 4], [2; 4], [0; 4], [0; 4]]);
    assert_eq!(spread.results[0].device_order(4), [0, 2, 1, 3]);
    let embedded = moved(r#"@m, [{"y"}, {"x"}]"#, terms);
    let halves = run(&embedded, [&[1, 2], &[3, 4], &[5, 6], &[7, 8]]);
    assert_eq!(halves, [[1, 2, 0, 0], [3, 4, 0, 0], [0, 0, 5, 6], [0, 0, 7, 8]]);
}

#[test]
fn a_partitioned_callback_takes_the_tiles_of_each_use() {
    let text = r#"func.func @main(%x: tensor<4x4xi32> {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>}) {
      %y = stablehlo.transpose %x, dims = [1, 0] : (tensor<4x4xi32>) -> tensor<4x4xi32>
      call @show(%x) : (tensor<4x4xi32>) -> ()
      call @show(%y) : (tensor<4x4xi32>) -> ()
      return
    }
    func.func @show(%x: tensor<4x4xi32>) {
      stablehlo.custom_call @xla_ffi_partitioned_python_cpu_callback(%x) {has_side_effect = true,
        sdy.sharding = #sdy.sharding_per_value<[<mesh<[], device_ids=[0]>, []>]>} : (tensor<4x4xi32>) -> ()
      return
    }"#;
    let graph = partitioned(text).unwrap().program.graph;
    let calls = graph.nodes().iter().filter(|node| node.op.has_effects());
    let taken: Vec<_> = calls.map(|call| graph.ty(call.args[0]).to_string()).collect();
    assert_eq!(taken, ["i32[2,4]", "i32[4,2]"]);
}

#[test]
fn manual_computations_nest_within_a_loop() {
    let text = r#"func.func @main(%x: tensor<4xi32> {sdy.sharding = #sdy.sharding<@m, [{}]>})
        -> (tensor<4xi32> {sdy.sharding = #sdy.sharding<@m, [{}]>}) {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %end:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, tensor<4xi32> cond {
        %two = stablehlo.constant dense<2> : tensor<i32>
        %more = stablehlo.compare LT, %i, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %w = sdy.manual_computation(%v) in_shardings=[<@m, [{"y", ?}]>]
            out_shardings=[<@m, [{"y", ?}]>] manual_axes={"y"} (%half: tensor<2xi32>) {
          %h = sdy.manual_computation(%half) in_shardings=[<@m, [{"x"}]>]
              out_shardings=[<@m, [{"x"}]>] manual_axes={"x"} (%own: tensor<1xi32>) {
            %id = stablehlo.partition_id : tensor<ui32>
            %signed = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
            %row = stablehlo.reshape %signed : (tensor<i32>) -> tensor<1xi32>
            %sum = stablehlo.add %own, %row : tensor<1xi32>
            sdy.return %sum : tensor<1xi32>
          } : (tensor<2xi32>) -> tensor<2xi32>
          sdy.return %h : tensor<2xi32>
        } : (tensor<4xi32>) -> tensor<4xi32>
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next, %w : tensor<i32>, tensor<4xi32>
      }
      return %end#1 : tensor<4xi32>
    }"#;
    assert_eq!(run(&partitioned(text).unwrap(), [&[10, 20, 30, 40]; 4]), [[10, 24, 32, 46]; 4]);
}

#[test]
fn what_one_device_computes_reaches_all() {
    let types = [Type::scalar(DType::I32)];
    let body = Builder::region(&types, |b, _| b.add_multi(Op::Exchange(Exchange::Rank), &[]));
    let once = Op::Placement(Box::new(Placement::Once { device: 2, body }));
    let graph = Builder::region(&types, |b, args| b.add_multi(once, args));
    let program = Program { devices: 4, ..Program::new("once", graph) };
    assert_eq!(run(&fusee_shard::partition(program, 4).unwrap(), [&[0]; 4]), [[2]; 4]);
}

#[test]
fn bad_shardings_are_refused() {
    for (sharding, words) in [
        (r#"@m, [{"x", "y"}, {}]"#, "[2, 4] does not divide into [4, 1] tiles"),
        (r#"@m, [{"x"}, {"x"}]"#, "an axis of a mesh is used twice"),
        (r#"@m, [{"z"}, {}]"#, "the mesh has no axis \"z\""),
        (r#"@m, [{"x"}]"#, "a sharding has 1 dimensions of 2"),
        (r#"@m, [{}, {}], unreduced=max{"x"}"#, "does not support unreduced axes of a maximum"),
        (r#"@line, [{"i":(2)4}, {}]"#, "\"i\" has no such part"),
        (r#"mesh<["x"=2]>, [{"x"}, {}]"#, "a mesh has 2 of the program's 4 devices"),
        ("@other, [{}, {}]", "the mesh @other is not defined"),
    ] {
        let message = partitioned(&identity(sharding, "@m, [{}, {}]")).err().unwrap().message;
        assert!(message.contains(words), "{message}");
    }
}
