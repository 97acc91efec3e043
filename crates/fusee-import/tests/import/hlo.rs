//! HLO text: what its modules compute, and how its faults are reported.

use fusee_graph::{Donation, Literal, Op, Program};
use fusee_import::read_file;

use crate::meaning::counting;

fn read(text: &str) -> Program {
    let program = read_file("m.hlo", text.as_bytes()).unwrap_or_else(|error| panic!("{error}"));
    program.graph.verify().unwrap();
    program
}

fn refusal(text: &str) -> String {
    read_file("m.hlo", text.as_bytes()).expect_err(text).to_string()
}

fn elements(tensor: &Literal) -> String {
    let all = (0..tensor.ty().count()).map(|position| format!("{:?}", tensor.get(position)));
    all.collect::<Vec<_>>().join(" ")
}

/// The elements of each result, on arguments whose elements are 2, 3, 4 and so on.
fn results(text: &str) -> String {
    let graph = read(text).graph;
    let results = fusee_reference::run(&graph, &counting(&graph)).unwrap();
    results.iter().map(elements).collect::<Vec<_>>().join(" | ")
}

/// Each module follows a line `// = ` and its results, which were worked out from XLA's semantics.
const MODULES: &str = include_str!("modules.hlo");

fn modules() -> impl Iterator<Item = (&'static str, &'static str)> {
    MODULES.split("// = ").skip(1).map(|case| case.split_once('\n').unwrap())
}

#[test]
fn modules_give_their_known_values() {
    for (expected, text) in modules() {
        assert_eq!(results(text), expected, "{text}");
    }
}

#[test]
fn no_damage_to_a_module_causes_a_panic() {
    let replacements = ["", "0", "-1", "9223372036854775807", "{", "}", "(", "é", "token", "x"];
    for (_, text) in modules() {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric();
        let starts = text.char_indices().filter(|&(at, letter)| {
            !(letter.is_whitespace() || is_plain(letter) && text[..at].ends_with(is_plain))
        });
        for (turn, (at, _)) in starts.enumerate() {
            let length = text[at..].find(|letter| !is_plain(letter)).unwrap_or(0).max(1);
            let replacement = replacements[turn % replacements.len()];
            let damaged = [&text[..at], replacement, &text[at + length..]].concat();
            if let Ok(program) = read_file("m.hlo", damaged.as_bytes()) {
                assert_eq!(program.graph.verify(), Ok(()), "{damaged}");
            }
        }
    }
}

#[test]
fn aliases_become_donations_of_the_flattened_arrays() {
    let program = read(
        "HloModule m, input_output_alias={ {1}: (0, {1}, may-alias), {0}: (1, {}, must-alias) },
           buffer_donor={ (2, {}) }
         ENTRY e {
           c = f32[] parameter(2)
           b = f32[3] parameter(1)
           a = (s32[], f32[2]) parameter(0)
           a1 = f32[2] get-tuple-element(a), index=1
           ROOT r = (f32[3], f32[2]) tuple(b, a1)
         }",
    );
    use Donation::{AliasedTo, Donated, Kept};
    assert_eq!(program.donations, [Kept, AliasedTo(1), AliasedTo(0), Donated]);
    assert_eq!(program.name, "m");
}

#[test]
fn operations_have_the_users_line_or_else_the_files() {
    let graph = read(
        r#"HloModule m
        FileNames
        1 "a.py"
        FunctionNames
        1 "f"
        FileLocations
        1 {file_name_id=1 function_name_id=1 line=12 column=3}
        StackFrames
        1 {file_location_id=1 parent_frame_id=1}
        ENTRY e {
          x = f32[] parameter(0)
          a = f32[] sine(x), metadata={op_name="jit(f)/{sin" stack_frame_id=1}
          b = f32[] cosine(a), metadata={source_file="b\303\251.py" source_line=7}
          c = f32[] tanh(b)
        }"#,
    )
    .graph;
    let lines: Vec<_> = graph.nodes()[1..].iter().filter_map(|n| n.location.as_str()).collect();
    assert_eq!(lines, ["a.py:12", "bé.py:7", "m.hlo:14"]);
}

#[test]
fn groups_in_every_spelling_tell_the_devices_and_their_partners() {
    for groups in ["{{0,2},{1,3}}", "[2,2]<=[2,2]T(1,0)", "mesh['a'=2,'b'=2] {'a'}"] {
        let program = read(&format!(
            "ENTRY e {{
               id = u32[] replica-id()
               own = u32[1] reshape(id)
               start = (u32[1], u32[2]) all-gather-start(own), dimensions={{0}}, replica_groups={groups}
               all = u32[2] all-gather-done(start)
             }}"
        ));
        assert_eq!(program.devices, 4);
        let results =
            fusee_reference::run_on_devices(&program.graph, &vec![Vec::new(); 4]).unwrap();
        let gathered: Vec<_> = results.iter().map(|results| elements(&results[0])).collect();
        assert_eq!(gathered, ["0 2", "1 3", "0 2", "1 3"]);
    }
    let sharded = "HloModule m, num_partitions=2
        ENTRY e { x = f32[4] parameter(0), sharding={devices=[2]<=[2]} }";
    assert_eq!(read(sharded).devices, 1);
}

#[test]
fn what_has_no_meaning_is_a_call_by_its_name() {
    let graph = read(
        "ENTRY e {
           x = f32[4] parameter(0)
           n = s32[] parameter(1)
           y = f32[<=4] set-dimension-size(x, n), dimensions={0}
         }",
    )
    .graph;
    let Op::CustomCall(call) = &graph.node(graph.results()[0]).op else { panic!("{graph}") };
    assert_eq!(call.target, "hlo.set-dimension-size");
}

#[test]
fn each_refusal_names_its_cause_and_its_place() {
    assert_eq!(
        refusal("HloModule m\nENTRY e {\n  x = f32[] parameter(0)\n  y = f32[] add(x x)\n}"),
        "m.hlo:4:19: expected `,` or `)`\n    y = f32[] add(x x)\n                    ^"
    );
    assert_eq!(refusal("// Nothing.\n"), "m.hlo holds no program");
    for (line, message) in [
        ("f32[2] frobnicate(x)", "frobnicate is not a known opcode"),
        ("f32[2] reverse(x), dimension={0}", "dimension is not a known attribute"),
        ("f32[2] negate(z)", "no instruction z comes before this"),
        ("f32[2] negate(f32[3] x)", "x is (f32[2]), not (f32[3])"),
        ("f32[3] negate(x)", "it gives (f32[2]), but declares (f32[3])"),
        ("f32[3] copy(x)", "it gives (f32[2]), but declares (f32[3])"),
        ("f32[2] call(x), to_apply=e", "no computation e comes before this"),
        ("f32[2]{1} negate(x)", "not a layout of 1 dimensions"),
        ("f32[2] get-tuple-element(x), index=0", "no element 0"),
        ("f33[2] negate(x)", "f33 is not a known element type"),
        ("s8[] constant(128)", "128 is not a value of type i8"),
        ("broadcast(x), dimensions={0}", "it needs a shape"),
        ("f32[?] negate(x)", "shapes that are not known in advance"),
        // None of these counts may be allocated.
        ("f32[] parameter(99999999999999)", "expected parameter 1"),
        ("f32[99999999999999] constant({1})", "this list has 1 entries"),
        ("f32[99999999999,99999999999] iota(), iota_dimension=0", "too large"),
        ("f32[2] all-gather(x), replica_groups=[1,99999999999]<=[99999999999]", "8192 members"),
    ] {
        let error = refusal(&format!("ENTRY e {{\n x = f32[2] parameter(0)\n y = {line}\n}}"));
        assert!(error.contains(message) && error.contains("m.hlo:3"), "{error}");
    }
    read("ENTRY e { c = f32[99999999999999] constant({...}) }");
}

#[test]
fn nesting_and_growth_are_bounded() {
    let deep = |open: &str| refusal(&format!("ENTRY e {{ x = {}", open.repeat(10_000)));
    for open in ["(", "f32[] negate(", "f32[] call(), to_apply={ x = "] {
        assert!(deep(open).contains("nested over 100 deep"));
    }
    let wide = format!("ENTRY e {{ x = f32[{}] parameter(0) }}", "1,".repeat(97));
    assert!(refusal(&wide).contains("over 96 dimensions"));
    let chain = |operands: fn(usize) -> String| {
        let lines: String =
            (0..200).map(|n| format!("t{} = tuple({})\n", n + 1, operands(n))).collect();
        refusal(&format!("ENTRY e {{ t0 = f32[] parameter(0)\n{lines}}}"))
    };
    assert!(chain(|n| format!("t{n}")).contains("tuples nest over 100 deep"));
    assert!(chain(|n| vec![format!("t{n}"); 1000].join(", ")).contains("over 16000000 operands"));
}
