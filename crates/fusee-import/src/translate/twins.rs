//! Tests that StableHLO's own bytecode files, of each version, read as the text that they came from.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use fusee_graph::Region;

use super::entry;
use crate::{bytecode, text};

fn tar(flags: &str, archive: &Path, member: Option<&str>) -> Vec<u8> {
    let output = Command::new("tar").arg(flags).arg(archive).args(member).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Each function's graph, or why it is refused. Many are not meant to be run.
fn functions(file: &str, input: &[u8]) -> BTreeMap<String, Result<Region, String>> {
    let module = match input.starts_with(bytecode::MAGIC) {
        true => bytecode::parse(input),
        false => {
            text::parse(text::Source { file, first_line: 1, text: str::from_utf8(input).unwrap() })
        }
    };
    let module = module.unwrap();
    let translator = || entry::open(&module).unwrap().0;
    let translate = |name| translator().function(name).map_err(|error| error.message);
    translator().functions.keys().map(|&name| (name.to_owned(), translate(name))).collect()
}

#[test]
fn versioned_bytecode_reads_as_its_text() {
    let Some(folder) = std::env::var_os("FUSEE_CONFORMANCE") else {
        eprintln!("FUSEE_CONFORMANCE is unset, so StableHLO's bytecode files are left out");
        return;
    };
    let archive = Path::new(&folder).join("stablehlo/vhlo.tar.xz");
    let members = String::from_utf8(tar("-tJf", &archive, None)).unwrap();
    let mut translated = 0;
    for text in members.lines().filter_map(|member| member.strip_suffix(".bc")) {
        let bytecode = tar("-xOJf", &archive, Some(&format!("{text}.bc")));
        if text.contains("invalid_vhlo_future") {
            assert!(crate::read(&bytecode).unwrap_err().message.contains("vhlo.constant_v99"));
            continue;
        }
        let from_text = functions(text, &tar("-xOJf", &archive, Some(text)));
        let from_bytecode = functions(text, &bytecode);
        assert!(from_text.keys().eq(from_bytecode.keys()), "{text}");
        for (name, graph) in &from_text {
            assert_eq!(*graph, from_bytecode[name], "@{name} in {text}");
            translated += usize::from(graph.is_ok());
        }
    }
    assert!(translated > 1000, "only {translated} functions were translated");
}
