//! Internal to Fusee, with no stable interface: the readers of programs.
//!
//! MLIR bytecode, StableHLO text and HLO text are all decoded into one generic form, and one
//! translation takes that to the graph. It closes regions, flattens tuples, and builds the operations that
//! the graph lacks from those that it has.
//!
//! Reading recurses into regions and calls, up to a thousand deep. A long input may need 64 MiB of
//! stack for that.

#![forbid(unsafe_code)]

mod bytecode;
mod check;
mod hlo;
mod limits;
mod module;
pub mod npy;
mod text;
mod translate;

use std::borrow::Cow;

use fusee_graph::{Program, Result};

pub use check::Test;
pub use limits::{MAX_BYTES, check_length};
use module::Module;

/// The newest version of StableHLO whose operations are all known.
pub const STABLEHLO_VERSION: [i64; 3] = [1, 25, 3];

/// The line that parts the cases of a test file.
const SEPARATOR: &str = "// -----";

/// Reads a program: StableHLO as MLIR bytecode or as text, or HLO text. Its content tells which.
pub fn read(input: &[u8]) -> Result<Program> {
    read_file("<program>", input)
}

/// Reads a program that came from `file`.
pub fn read_file(file: &str, input: &[u8]) -> Result<Program> {
    check_length(file, input.len() as u64)?;
    if input.starts_with(bytecode::MAGIC) {
        return translate::program(&bytecode::parse(input)?);
    }
    let text = &decode(file, input)?;
    let module = parse(text::Source { file, first_line: 1, text })?;
    fusee_graph::ensure!(!module.operations.is_empty(), "{file} holds no program");
    translate::program(&module)
}

/// Reads each case of a file of tests. Their constants are put behind barriers, so that running
/// them runs kernels. A case is `None` if it has no checks, or needs the probes of StableHLO's own
/// interpreter. One that starts processes is always run.
pub fn read_tests(file: &str, input: &[u8]) -> Vec<Result<Option<Test>>> {
    if input.starts_with(bytecode::MAGIC) {
        return vec![bytecode::parse(input).and_then(|module| translate::test(&module))];
    }
    let whole = match decode(file, input) {
        Ok(whole) => whole,
        Err(error) => return vec![Err(error)],
    };
    let mut first_line = 1;
    let tests = cases(&whole).filter_map(|text| {
        let module = parse(text::Source { file, first_line, text });
        first_line += text.matches('\n').count() as u32;
        match module {
            Ok(module) if module.operations.is_empty() => None,
            module => Some(module.and_then(|module| translate::test(&module))),
        }
    });
    tests.collect()
}

/// The pieces of `text` that each start at a separator. A longer comment, such as a rule of dashes,
/// parts nothing.
fn cases(text: &str) -> impl Iterator<Item = &str> {
    let is_alone = |&at: &usize| {
        let rest = text[at + SEPARATOR.len()..].trim_start_matches([' ', '\t', '\r']);
        rest.is_empty() || rest.starts_with('\n')
    };
    let ends = text.match_indices(SEPARATOR).map(|(at, _)| at).filter(is_alone);
    let mut start = 0;
    ends.chain([text.len()]).map(move |end| &text[std::mem::replace(&mut start, end)..end])
}

/// Heeds a byte-order mark. Only comments and names of files hold more than ASCII, so a byte that
/// cannot be decoded is replaced.
fn decode<'a>(file: &str, input: &'a [u8]) -> Result<Cow<'a, str>> {
    let (text, ..) = encoding_rs::UTF_8.decode(input);
    fusee_graph::ensure!(!text.contains('\0'), "{file} is neither MLIR bytecode nor text");
    Ok(text)
}

fn parse(source: text::Source<'_>) -> Result<Module<'_>> {
    if hlo::recognises(source) { hlo::parse(source) } else { text::parse(source) }
}
