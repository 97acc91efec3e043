//! The bodies of the fuzz targets. Each takes any bytes, and panics if they reveal a fault.
//!
//! A refusal is no fault. What a reader accepts must be well typed, and the planner must plan it or
//! refuse it in words. Nothing is run, since a valid program may loop for ever.

#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use fusee::{Client, ErrorKind, Options, Saved};
use fusee_cuda::Precompiled;
use fusee_graph::DType;
use fusee_import::npy;
use fusee_plan::Target;
use xxhash_rust::xxh3::xxh3_128;

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";
/// Where a saved executable has its checksum, which covers all that follows.
const CHECKSUM: std::ops::Range<usize> = 8..24;

/// StableHLO text, as a program and as a file of tests.
pub fn stablehlo(input: &[u8]) {
    program(input);
    for test in fusee_import::read_tests("tests", input).into_iter().flatten().flatten() {
        test.program.graph.verify().expect("a test is well typed");
    }
}

/// HLO text. An input that is not marked as such gets a header.
pub fn hlo(input: &[u8]) {
    let header: &[u8] = if input.starts_with(b"HloModule") { b"" } else { b"HloModule m\n" };
    program(&[header, input].concat());
}

/// MLIR bytecode, whatever its first bytes are.
pub fn bytecode(input: &[u8]) {
    program(&[BYTECODE_MAGIC, input.get(BYTECODE_MAGIC.len()..).unwrap_or_default()].concat());
}

fn program(input: &[u8]) {
    let Ok(mut program) = fusee_import::read(input) else { return };
    program.graph.verify().expect("a program is well typed");
    if let devices @ 2.. = program.devices {
        let Ok(parts) = fusee_shard::partition(program, devices) else { return };
        program = parts.program;
    }
    let target = if input.len().is_multiple_of(2) { &Target::CPU } else { &Target::GPU };
    _ = fusee_plan::plan(&program, target);
}

/// A saved executable, whose checksum is made right. It is compiled to machine code.
pub fn executable(input: &[u8]) {
    static CLIENT: LazyLock<Client> =
        LazyLock::new(|| Client::cpu(&Options::default()).expect("there is a CPU"));
    let mut input = input.to_vec();
    if let Some(body) = input.get(CHECKSUM.end..) {
        let checksum = xxh3_128(body).to_le_bytes();
        input[CHECKSUM].copy_from_slice(&checksum);
    }
    // Only a GPU would read these two.
    _ = Precompiled::from_bytes(&input);
    _ = fusee_toolchain::Image::new(&input);

    let Ok(saved) = Saved::from_bytes(&input) else { return };
    let again = Saved::from_bytes(saved.to_bytes()).expect("what is written can be read");
    assert_eq!(again.targets(), saved.targets());
    if let Err(error) = CLIENT.devices()[0].load(&saved) {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
}

/// A `.npy` file. What is read from it must be written and read back unchanged.
pub fn npy(input: &[u8]) {
    let expected = [DType::ALL[input.len() % DType::ALL.len()], DType::BF16];
    let Ok(tensor) = npy::decode(input, &expected) else { return };
    let written = [&npy::header(tensor.ty()), tensor.bytes()].concat();
    assert!(npy::decode(&written, &expected) == Ok(tensor), "writing and reading change it");
}
