//! Each target on damaged copies of one input, so that none of them breaks unnoticed.

use fusee::{Options, Program, Saved};
use fusee_graph::{DType, Type};

const SAMPLE: &[u8] = include_bytes!("../../crates/fusee-import/tests/import/bytecode/sample.mlir");

/// Runs `target` on `input`, and on some sixty copies that are cut short or have a bit changed.
fn damage(target: fn(&[u8]), input: &[u8]) {
    target(input);
    for position in (0..input.len()).step_by(input.len().div_ceil(30)) {
        let mut flipped = input.to_vec();
        flipped[position] ^= 1 << (position % 7);
        target(&flipped);
        target(&input[..position]);
    }
}

#[test]
fn the_readers_survive_damage() {
    let bytecode =
        include_bytes!("../../crates/fusee-import/tests/import/bytecode/sample.1.25.3.bc");
    damage(crate::stablehlo, SAMPLE);
    damage(crate::bytecode, bytecode);
    damage(crate::hlo, b"ENTRY e { x = f32[3] parameter(0) y = f32[3,3] dot(x, x) }");
    let ty = Type::new(DType::I16, &[2, 3]);
    damage(crate::npy, &[fusee_import::npy::header(&ty), vec![7; ty.bytes()]].concat());
}

#[test]
fn the_loader_survives_damage_behind_a_right_checksum() {
    let program = Program::from_bytes(SAMPLE).unwrap();
    let saved = Saved::compile(&program, &["cpu".parse().unwrap()], &Options::default()).unwrap();
    damage(crate::executable, &saved.to_bytes());
}
