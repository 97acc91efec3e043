//! Each collective, in a manual computation whose devices hold `[1, 2]`, `[3, 4]` and so on.

use crate::{partitioned, run, travels};

const GLOBAL: &str = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>";

/// Not associative, so that it shows the order: `10 a + b`.
const DIGITS: &str = "({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %shifted = stablehlo.multiply %a, %ten : tensor<i32>
    %sum = stablehlo.add %shifted, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32> })";

fn program(name: &str, attributes: &str, length: usize) -> String {
    let region = if name.contains("reduce") { DIGITS } else { "" };
    let types = format!("(tensor<2xi32>) -> tensor<{length}xi32>");
    manual(
        &format!(r#"%r = "stablehlo.{name}"(%t) <{{{GLOBAL}, {attributes}}}> {region} : {types}"#),
        length,
    )
}

/// A program in which `body` makes each device's `%r`, of this `length`, from its `%t`.
fn manual(body: &str, length: usize) -> String {
    let (tile, whole) = (format!("tensor<{length}xi32>"), format!("tensor<{}xi32>", 4 * length));
    format!(
        r#"func.func @main(%x: tensor<8xi32>) -> {whole} {{
          %y = sdy.manual_computation(%x) in_shardings=[<@m, [{{"x", "y"}}]>]
              out_shardings=[<@m, [{{"x", "y"}}]>] manual_axes={{"x", "y"}} (%t: tensor<2xi32>) {{
            {body}
            sdy.return %r : {tile}
          }} : (tensor<8xi32>) -> {whole}
          return %y : {whole}
        }}"#
    )
}

#[track_caller]
fn check<const N: usize>(name: &str, attributes: &str, expected: [[i32; N]; 4]) {
    let partitioned = partitioned(&program(name, attributes, N)).unwrap();
    assert_eq!(run(&partitioned, [&[1, 2], &[3, 4], &[5, 6], &[7, 8]]), expected);
    let nodes = partitioned.program.graph.nodes();
    assert_eq!(nodes.iter().filter(|node| travels(&node.op)).count(), 1);
}

const PAIRS: &str = "replica_groups = dense<[[2, 0], [1, 3]]> : tensor<2x2xi64>";

#[test]
fn a_reduction_follows_the_order_of_its_group() {
    let pairs = format!("{PAIRS}, use_global_device_ids");
    check("all_reduce", &pairs, [[51, 62], [37, 48], [51, 62], [37, 48]]);
    check("reduce_scatter", &format!("{pairs}, scatter_dimension = 0"), [[62], [37], [51], [48]]);
    check("all_reduce", "replica_groups = dense<0> : tensor<1x1xi64>", [[1357, 2468]; 4]);
}

#[test]
fn a_reduction_may_have_groups_of_several_sizes() {
    let groups = "replica_groups = dense<[[3, 0, 1], [2, -1, -1]]> : tensor<2x3xi64>";
    let text = program("all_reduce", &format!("{groups}, use_global_device_ids"), 2);
    let results = run(&partitioned(&text).unwrap(), [&[1, 2], &[3, 4], &[5, 6], &[7, 8]]);
    assert_eq!(results, [[713, 824], [713, 824], [5, 6], [713, 824]]);
}

#[test]
fn groups_may_be_axes_of_a_mesh() {
    let along = |mesh: &str, axes: &[&str]| {
        let axes: Vec<_> =
            axes.iter().map(|a| format!("#stablehlo.axis_ref<name = {a}>")).collect();
        let groups = format!("<mesh = @{mesh}, axes = [{}]>", axes.join(", "));
        format!(
            "replica_groups = #stablehlo.replica_group_mesh_axes{groups}, use_global_device_ids"
        )
    };
    check("all_reduce", &along("m", &["\"y\"", "\"x\""]), [[1537, 2648]; 4]);
    let part = along("line", &["\"i\", sub_axis_info = (1)2"]);
    check("all_reduce", &part, [[15, 26], [37, 48], [15, 26], [37, 48]]);
}

#[test]
fn elements_move_between_members() {
    let gather = format!("{PAIRS}, use_global_device_ids, all_gather_dim = 0");
    check("all_gather", &gather, [[5, 6, 1, 2], [3, 4, 7, 8], [5, 6, 1, 2], [3, 4, 7, 8]]);
    let swap = format!("{PAIRS}, split_dimension = 0, concat_dimension = 0, split_count = 2");
    check("all_to_all", &swap, [[6, 2], [3, 7], [5, 1], [4, 8]]);
}

#[test]
fn a_device_that_receives_nothing_gets_zeros() {
    let pairs = "source_target_pairs = dense<[[0, 1], [1, 3], [2, 2]]> : tensor<3x2xi64>";
    check("collective_permute", pairs, [[0, 0], [1, 2], [5, 6], [3, 4]]);
    let group = "replica_groups = dense<[[2, 1]]> : tensor<1x2xi64>";
    check("collective_broadcast", group, [[0, 0], [5, 6], [5, 6], [0, 0]]);
}

#[test]
fn a_receive_takes_what_was_sent_on_its_channel() {
    let pairs =
        format!("{GLOBAL}, source_target_pairs = dense<[[0, 1], [3, 2]]> : tensor<2x2xi64>");
    let body = format!(
        r#"%start = stablehlo.after_all : !stablehlo.token
        %sent = "stablehlo.send"(%t, %start) {{{pairs}}}
            : (tensor<2xi32>, !stablehlo.token) -> !stablehlo.token
        %r, %end = "stablehlo.recv"(%sent) {{{pairs}}}
            : (!stablehlo.token) -> (tensor<2xi32>, !stablehlo.token)"#
    );
    let results =
        run(&partitioned(&manual(&body, 2)).unwrap(), [&[1, 2], &[3, 4], &[5, 6], &[7, 8]]);
    assert_eq!(results, [[0, 0], [1, 2], [7, 8], [0, 0]]);
}

#[test]
fn a_collective_may_be_started_and_then_waited_for() {
    let body = r#"%s = stablehlo.custom_call @"collective-permute-start"(%t) {mhlo.frontend_attributes =
            {async_collective_config = "{\22permutation\22: [[0, 3]], \22channel_id\22: 1}"}}
            : (tensor<2xi32>) -> tensor<2xi32>
        %r = stablehlo.custom_call @"collective-permute-done"(%s) : (tensor<2xi32>) -> tensor<2xi32>"#;
    let results =
        run(&partitioned(&manual(body, 2)).unwrap(), [&[1, 2], &[3, 4], &[5, 6], &[7, 8]]);
    assert_eq!(results, [[0, 0], [0, 0], [0, 0], [1, 2]]);
}

#[test]
fn bad_groups_are_refused() {
    for (groups, words) in [
        ("dense<[[0, 1], [2, 4]]> : tensor<2x2xi64>", "has an id of 4 or more"),
        ("dense<[[0, 1]]> : tensor<1x2xi64>", "does not list each of 4 ids once"),
        ("dense<[[0, 1], [1, 2]]> : tensor<2x2xi64>", "do not share out the devices evenly"),
        ("dense<[[0, 1, 2], [2, -1, -1]]> : tensor<2x3xi64>", "device 2 is in two groups"),
    ] {
        let text =
            program("all_reduce", &format!("replica_groups = {groups}, use_global_device_ids"), 2);
        let message = partitioned(&text).err().unwrap().message;
        assert!(message.contains(words), "{message}");
    }
}
