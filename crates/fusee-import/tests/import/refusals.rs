//! What is refused, and in which words.

use fusee_import::read_file;

fn refusal(text: &str) -> String {
    read_file("p.mlir", text.as_bytes()).unwrap_err().to_string()
}

/// The refusal of a function that has `line` as its second line.
fn refusal_of_line(line: &str) -> String {
    refusal(&format!("func.func @main(%x: tensor<2xf32>) {{\n{line}\nreturn\n}}"))
}

#[test]
fn a_syntax_error_shows_its_place() {
    let line = "%y = stablehlo.add %x, %z : tensor<2xf32>";
    let expected = format!("p.mlir:2:24: %z is not defined\n  {line}\n  {}^", " ".repeat(23));
    assert_eq!(refusal_of_line(line), expected);
}

#[test]
fn each_refusal_names_its_cause_and_its_line() {
    let cases = [
        (
            "%y = stablehlo.constant dense<[1, 2, 3]> : tensor<2xi8>",
            "2:31: this list has 3 entries",
        ),
        ("%y = stablehlo.constant dense<300> : tensor<i8>", "2:31: 300 is not a value of type i8"),
        ("%y = stablehlo.abs %x : tensor<2xf33>", "2:34: f33 is not a known type"),
        (
            "%y = stablehlo.abs %x : (tensor<2xf64>) -> tensor<2xf64>",
            "operand 0 is f32[2], not f64[2]",
        ),
        ("%y:2 = stablehlo.abs %x : tensor<2xf32>", "2:1: this names 2 results of 1"),
        (
            "%y = stablehlo.abs %x : tensor<3xf32>",
            "stablehlo.abs: it gives (f32[2]), but declares (f32[3]) (at p.mlir:2)",
        ),
        (
            r#""stablehlo.send"(%x) {is_host_transfer = true} : (tensor<2xf32>) -> ()"#,
            "Fusee does not support stablehlo.send with the host (at p.mlir:2)",
        ),
        ("%y = stablehlo.convert %x : tensor<?xf32>", "shapes that are not known in advance"),
        ("%y = stablehlo.iota dim = 0 : tensor<99999999999x99999999999xf32>", "is too large"),
        ("%y = stablehlo.transpose %x, dims = [-1] : tensor<2xf32>", "attribute permutation is"),
        ("call @main(%x) : (tensor<2xf32>) -> ()", "recursion, as in @main (at p.mlir:2)"),
        ("call @other() : () -> ()", "the function @other is not defined"),
        (
            "stablehlo.custom_call @mosaic_gpu_v2() : () -> ()",
            "@mosaic_gpu_v2: Fusee does not support Pallas",
        ),
        (
            "%y = stablehlo.all_gather %x {replica_groups = [[0, 1]]} : tensor<4xf32>",
            "stablehlo.all_gather: it names several devices, and the program has one",
        ),
    ];
    for (line, words) in cases {
        let message = refusal_of_line(line);
        assert!(message.contains(words), "{line}: {message}");
    }
}

#[test]
fn too_many_devices_are_refused() {
    let message = refusal("module attributes {mhlo.num_partitions = 5000 : i32} {}");
    assert!(message.contains("for over 4096 devices"), "{message}");
}

#[test]
fn deep_nesting_is_refused_before_the_stack_runs_out() {
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    thread.spawn(refuse_deep_nesting).unwrap().join().unwrap();
}

fn refuse_deep_nesting() {
    for opening in ["module {", "\"a.b\"() ({"] {
        assert!(refusal(&opening.repeat(100_000)).contains("nested over 1000 deep"));
    }
    for (before, opening) in [("!t = ", "tuple<"), ("#a = ", "["), ("#a = ", "{a = ")] {
        assert!(refusal(&(before.to_owned() + &opening.repeat(100_000))).contains("nested over"));
    }
    let link = |n| format!("func.func @f{n}() {{ call @f{}() : () -> ()\n return }}", n + 1);
    let chain: String = (0..2000).map(link).collect();
    assert!(refusal(&chain.replace("@f0(", "@main(")).contains("nest over 1000 deep"));
}

#[test]
fn only_the_separator_itself_parts_the_cases_of_a_file() {
    let text = "// ----------\nfunc.func @main() {\n// ----- Nothing -----\nreturn\n}\n\
                // ----- \r\nfunc.func @main() { return %x }\n// -----";
    let [first, second] = &fusee_import::read_tests("p.mlir", text.as_bytes())[..] else {
        panic!("there are two cases");
    };
    assert!(matches!(first, Ok(None)));
    assert!(second.as_ref().unwrap_err().to_string().starts_with("p.mlir:7:28: %x is not defined"));
}

#[test]
fn a_character_that_cannot_be_seen_is_named() {
    let message = refusal_of_line("%y\u{a0}= stablehlo.abs %x : tensor<2xf32>");
    assert!(message.starts_with("p.mlir:2:3: expected `=`, not U+00A0"), "{message}");
}

#[test]
fn an_operation_of_a_private_function_that_has_no_line_takes_that_of_its_call() {
    let called_at = |place: &str| {
        refusal(&format!(
            "func.func @main() {{ call @sort() : () -> () loc({place})\n return }}
             func.func private @sort() {{ \"odd.op\"() : () -> () loc(\"sort\")\n return }}"
        ))
    };
    assert!(called_at("\"model.py\":7:1").ends_with("(at model.py:7)"));
    assert!(called_at("unknown").ends_with("(at p.mlir:3)"));
}
