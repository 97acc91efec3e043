//! Internal to Fusee, with no stable interface: the readers of programs.
//!
//! MLIR bytecode and StableHLO text are both decoded into one generic form, and one translation
//! takes that to the graph. It closes regions, flattens tuples, and builds the operations that
//! the graph lacks from those that it has.
//!
//! Reading recurses into regions and calls, up to a thousand deep. A long input may need 64 MiB of
//! stack for that.

#![forbid(unsafe_code)]

mod bytecode;
mod check;
mod module;
mod text;
mod translate;

use fusee_graph::{Error, Program, Result};

pub use check::Test;
use module::Module;

/// The newest version of StableHLO whose operations are all known.
pub const STABLEHLO_VERSION: [i64; 3] = [1, 25, 3];

/// The line that parts the cases of a test file.
const SEPARATOR: &str = "// -----";

/// Reads a StableHLO program, as MLIR bytecode or as text.
pub fn read(input: &[u8]) -> Result<Program> {
    read_file("<program>", input)
}

/// Reads a StableHLO program, as MLIR bytecode or as text, that came from `file`.
pub fn read_file(file: &str, input: &[u8]) -> Result<Program> {
    translate::program(&parse(file, input)?)
}

/// Reads each case of a file of tests. Their constants are put behind barriers, so that running
/// them runs kernels. A case is `None` if it has no checks, or needs the operations of StableHLO's
/// own interpreter.
pub fn read_tests(file: &str, input: &[u8]) -> Vec<Result<Option<Test>>> {
    let Ok(whole) = str::from_utf8(input) else {
        return vec![parse(file, input).and_then(|module| translate::test(&module))];
    };
    let mut first_line = 1;
    let cases = whole.split(SEPARATOR).filter_map(|text| {
        let module = text::parse(text::Source { file, first_line, text });
        first_line += text.matches('\n').count() as u32;
        match module {
            Ok(module) if module.operations.is_empty() => None,
            module => Some(module.and_then(|module| translate::test(&module))),
        }
    });
    cases.collect()
}

fn parse<'a>(file: &'a str, input: &'a [u8]) -> Result<Module<'a>> {
    if input.starts_with(bytecode::MAGIC) {
        return bytecode::parse(input);
    }
    match str::from_utf8(input) {
        Ok(text) => text::parse(text::Source { file, first_line: 1, text }),
        Err(_) => Err(Error::invalid(format!("{file} is neither MLIR bytecode nor UTF-8 text"))),
    }
}
