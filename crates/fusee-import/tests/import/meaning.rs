//! What translated programs compute, and what form their graphs take.

use std::sync::Arc;

use fusee_graph::{Attribute, DType, Graph, Literal, Op, Scalar};
use fusee_import::{read, read_tests};

/// Arguments whose elements are 2, 3, 4 and so on.
pub fn counting(graph: &Graph) -> Vec<Literal> {
    let argument = |ty: fusee_graph::Type| {
        let dtype = ty.dtype;
        Literal::from_fn(ty, |position| Scalar::from_int(dtype, position as i128 + 2))
    };
    graph.types(graph.parameters()).into_iter().map(argument).collect()
}

fn verdicts(file: &str, text: &[u8]) -> Vec<Result<(), String>> {
    let cases = read_tests(file, text).into_iter().map(|case| {
        let test = case?.expect("every case has a check");
        test.program.graph.verify()?;
        test.judge(&fusee_reference::run(&test.program.graph, &[])?)
    });
    cases.map(|verdict| verdict.map_err(|error| error.to_string())).collect()
}

#[test]
fn programs_pass_their_checks() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/import/programs");
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let verdicts = verdicts(&path.to_string_lossy(), &std::fs::read(&path).unwrap());
        let failures: Vec<_> =
            verdicts.iter().filter_map(|verdict| verdict.clone().err()).collect();
        assert!(!verdicts.is_empty() && failures.is_empty(), "{failures:#?}");
    }
}

#[test]
fn checks_fail_when_they_should() {
    let case = |check: &str| {
        let text = format!(
            "func.func @main() {{
               %x = stablehlo.constant dense<[1.0, 0x7FC00000]> : tensor<2xf32>
               %y = stablehlo.constant dense<[0x3F800002, 0xFFC00000]> : tensor<2xf32>
               check.{check} : tensor<2xf32>
               return
             }}"
        );
        verdicts("t.mlir", text.as_bytes()).remove(0)
    };
    assert_eq!(case("expect_close %x, %y, max_ulp_difference = 2"), Ok(()));
    assert_eq!(case("expect_almost_eq %x, %y"), Ok(()));
    let message = "element 0 is 1.0, not within 1 ULPs of 1.0000002 (1 of 2 differ) (at t.mlir:4)";
    assert_eq!(case("expect_close %x, %y"), Err(message.into()));
    assert!(case("expect_almost_eq %x, %y, tolerance = 1.0e-9").is_err());
    assert!(case("expect_eq %x, %x").unwrap_err().starts_with("element 1 is NaN"));
}

#[test]
fn a_function_is_translated_once() {
    let text = "
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %y = call @f(%x) : (tensor<f32>) -> tensor<f32>
          %z = call @f(%y) : (tensor<f32>) -> tensor<f32>
          return %z : tensor<f32>
        }
        func.func @f(%x: tensor<f32>) -> tensor<f32> {
          %y = stablehlo.sine %x : tensor<f32>
          return %y : tensor<f32>
        }";
    let graph = read(text.as_bytes()).unwrap().graph;
    let [_, first, second] = graph.nodes() else { panic!("{graph}") };
    assert!(Arc::ptr_eq(&first.op.regions()[0], &second.op.regions()[0]));
}

#[test]
fn a_foreign_call_keeps_its_attributes_and_gets_its_layouts() {
    let text = r#"
        func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
          %y = stablehlo.custom_call @mine(%x) {
            mhlo.backend_config = {size = 3 : ui8, name = "a\22"},
            operand_layouts = [dense<[0, 1]> : tensor<2xindex>],
            result_layouts = [dense<[1, 0]> : tensor<2xindex>],
            output_operand_aliases = [#stablehlo.output_operand_alias<operand_index = 0>]
          } : (tensor<2x3xf32>) -> tensor<2x3xf32>
          return %y : tensor<2x3xf32>
        }"#;
    let graph = read(text.as_bytes()).unwrap().graph;
    let names: Vec<_> = graph.nodes().iter().map(|node| node.op.name()).collect();
    assert_eq!(names, ["parameter", "transpose", "reshape", "custom_call"]);
    let Op::CustomCall(call) = &graph.nodes()[3].op else { panic!("{graph}") };
    let name = ("name".to_owned(), Attribute::Bytes(b"a\"".to_vec()));
    let size = ("size".to_owned(), Attribute::Scalar(Scalar::from_int(DType::U8, 3)));
    assert_eq!((&call.attributes[..], &call.aliases[..]), (&[name, size][..], &[(0, 0)][..]));
}

#[test]
fn locations_in_text_give_the_innermost_line() {
    let text = r#"
        func.func @main(%x: tensor<f32> loc("x")) -> tensor<f32> {
          %a = stablehlo.sine %x : tensor<f32> loc(#later)
          %b = stablehlo.cosine %a : tensor<f32> loc(fused<"why">["b.py":7:1 to 8:2, unknown])
          %c = stablehlo.tanh %b : tensor<f32> loc("only a name")
          return %c : tensor<f32>
        } loc(unknown)
        #inner = loc("f"("a.py":12:3 to :9))
        #later = loc("jit(f)/sin"(callsite(#inner at "main.py":1:1)))"#;
    let graph = read(text.as_bytes()).unwrap().graph;
    let lines: Vec<_> = graph.nodes()[1..].iter().filter_map(|n| n.location.as_str()).collect();
    assert_eq!(lines, ["a.py:12", "b.py:7", "<program>:5"]);
}
