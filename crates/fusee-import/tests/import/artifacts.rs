//! Bytecode that jaxlib wrote from the text beside it. `bytecode/serialise.py` writes it again.

use fusee_graph::Donation;
use fusee_import::read;

fn file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/import/bytecode/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_version_reads_as_the_text() {
    let text = read(&file("sample.mlir")).unwrap();
    for version in ["0.9.0", "0.10.0", "0.12.0", "0.14.0", "1.25.3"] {
        let program = read(&file(&format!("sample.{version}.bc"))).unwrap();
        program.graph.verify().unwrap();
        assert_eq!(program.name, "sample");
        assert_eq!(program.donations, [Donation::AliasedTo(0), Donation::Donated]);
        assert_eq!(program.result_memory_kinds, [None, Some("pinned_host".into()), None, None]);
        // jaxlib moves constants, so the graphs agree in their values, and not node for node.
        let arguments = crate::meaning::counting(&program.graph);
        let [ours, theirs] = [&program, &text].map(|p| fusee_reference::run(&p.graph, &arguments));
        assert_eq!(ours.unwrap(), theirs.unwrap(), "{version}");
    }
}

#[test]
fn shardings_vanish_and_the_innermost_line_stays() {
    let graph = read(&file("newest.1.25.3.bc")).unwrap().graph;
    assert_eq!(graph, read(&file("newest.mlir")).unwrap().graph);
    let names: Vec<_> = graph.nodes().iter().map(|node| node.op.name()).collect();
    assert_eq!(names, ["parameter", "exp2", "log2", "fma"]);
    assert_eq!(graph.nodes()[3].location.as_str(), Some("model.py:7"));
}

#[test]
fn shardings_for_several_devices_read_as_the_text() {
    let [ours, text] = ["sharded.1.25.3.bc", "sharded.mlir"].map(|name| read(&file(name)).unwrap());
    assert_eq!(ours.graph, text.graph);
    assert_eq!(ours.parameter_shardings, text.parameter_shardings);
    assert_eq!(ours.result_shardings, text.result_shardings);
    let names: Vec<_> = ours.graph.nodes().iter().map(|node| node.op.name()).collect();
    assert_eq!(names, ["parameter", "sharding_constraint", "once", "manual_computation"]);
    let sharding = ours.parameter_shardings[0].as_ref().unwrap();
    assert_eq!(sharding.device_order(ours.devices), [1, 2, 4, 7, 0, 3, 5, 6]);
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for name in ["sample.0.9.0.bc", "sample.1.25.3.bc"] {
        let whole = file(name);
        assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()), "{name}");
    }
}

#[test]
fn a_damaged_file_is_refused_or_gives_a_valid_graph() {
    for name in ["sample.1.25.3.bc", "newest.1.25.3.bc", "sharded.1.25.3.bc", "sample.mlir"] {
        let whole = file(name);
        for (position, change) in (0..whole.len()).flat_map(|i| [(i, 0x02), (i, 0x15)]) {
            let mut damaged = whole.clone();
            damaged[position] ^= change;
            if let Ok(program) = read(&damaged) {
                program.graph.verify().unwrap();
            }
        }
    }
}

#[test]
fn a_later_format_is_refused_by_its_number() {
    let mut later = file("sample.1.25.3.bc");
    later[4] = 7 << 1 | 1;
    let message = read(&later).unwrap_err().message;
    assert!(message.contains("bytecode version 7, from StableHLO_v1.25.3"), "{message}");
}
