//! The examples, short of their `main`.

use std::time::Duration;

use crate::{Folder, device};

#[allow(dead_code)]
#[path = "../../examples/serve.rs"]
mod serve;
#[allow(dead_code)]
#[path = "../../examples/soak.rs"]
mod soak;

#[test]
fn an_exported_model_answers_as_it_does_under_xla() {
    const UNDER_XLA: [f32; 3] = [0.288663, 0.356946, 0.354392];
    let folder = Folder::new("serve");
    let (model, mut output) = (folder.0.join("model.mlirbc"), Vec::new());
    // What `export_model.py` writes.
    std::fs::write(&model, include_bytes!("data/model.mlirbc")).unwrap();
    serve::serve(&device(), &model, &b"1 2\n1 2 3 4\n"[..], &mut output).unwrap();

    let output = String::from_utf8(output).unwrap();
    let (refusal, answer) = output.split_once('\n').unwrap();
    assert_eq!(refusal, "error: f32[4] takes 16 bytes, but got 8");
    let answer: Vec<f32> = answer.split_whitespace().map(|word| word.parse().unwrap()).collect();
    assert_eq!(answer.len(), 3);
    assert!(answer.iter().zip(UNDER_XLA).all(|(a, b)| (a - b).abs() < 1e-5), "{answer:?}");
}

#[test]
fn eight_threads_get_right_results_and_leave_no_memory_in_use() {
    assert_eq!(soak::soak(&device(), Duration::ZERO, 2).unwrap().len(), 2);
}

#[test]
fn a_steady_leak_is_told_from_warming_up_and_noise() {
    assert!(soak::judge(&[20, 60, 90, 100, 130, 101, 100, 140, 102, 125], 4).is_ok());
    assert!(soak::judge(&[100, 102, 104, 106, 108, 110, 112, 114, 116, 118], 4).is_err());
}
