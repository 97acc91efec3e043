//! Transfers, arguments and donation.

use fusee::{Argument, Builder, DType, Executable, Program, Shape};

use crate::{assert_refused, device, i32s};

#[test]
fn a_wrong_transfer_shows_what_was_expected() {
    let device = device();
    assert_refused(device.upload(&[2, 2], &[1, 2, 3]), "i32[2,2] takes 16 bytes, but got 12");
    assert_refused(device.upload::<u8>(&[usize::MAX, 2], &[]), "too large");
    assert_refused(device.upload_bytes(&Shape::new(DType::Bool, &[1]), &[2]), "must be 0 or 1");
    let flags = device.upload(&[2], &[true, false]).unwrap();
    assert_eq!(flags.to_vec::<bool>().unwrap(), [true, false]);
    assert_refused(flags.to_vec::<u8>(), "the buffer is bool[2], and cannot be read as u8");
    assert_eq!(device.zeros(&i32s(&[0, 3])).unwrap().to_vec::<i32>().unwrap(), [0; 0]);
}

#[cfg(feature = "ndarray")]
#[test]
fn arrays_of_any_layout_keep_their_elements() {
    use ndarray::{Array, Ix1, IxDyn, s};
    let array = Array::from_shape_fn((3, 4, 5), |(i, j, k)| (100 * i + 10 * j + k) as f64);
    let view = array.slice(s![..;-1, 1..;2, ..]).reversed_axes();
    let buffer = device().upload_array(&view).unwrap();
    assert_eq!(buffer.to_array::<f64, IxDyn>().unwrap(), view.into_dyn());
    assert_refused(buffer.to_array::<f64, Ix1>(), "the buffer is f64[5,2,3], not of rank 1");
}

fn negate_in_place(device: &fusee::Device, length: usize) -> Executable {
    let mut b = Builder::new("negate");
    let x = b.donated_parameter(&i32s(&[length])).unwrap();
    let negated = b.neg(x).unwrap();
    device.compile(&b.finish(&[negated]).unwrap()).unwrap()
}

#[test]
fn only_a_donated_buffer_is_overwritten() {
    const LENGTH: usize = 1 << 16;
    let device = device();
    let (negate, x) = (negate_in_place(&device, LENGTH), device.upload(&[LENGTH], &[5; LENGTH]));
    let x = negate.run_donating([Argument::Donated(x.unwrap())]).unwrap().remove(0);
    x.wait().unwrap();
    assert!(device.memory_stats().peak_in_use < 2 * 4 * LENGTH);

    assert_eq!(negate.run(&[&x]).unwrap()[0].to_vec::<i32>().unwrap(), [5; LENGTH]);
    assert_eq!(x.to_vec::<i32>().unwrap(), [-5; LENGTH]);
}

#[test]
fn a_wrong_argument_shows_both_shapes() {
    let (here, elsewhere) = (device(), device());
    let negate = negate_in_place(&here, 2);
    let wrong = here.upload(&[3], &[0.0f32; 3]).unwrap();
    assert_refused(negate.run(&[&wrong]), "argument 0 is f32[3], but the program takes i32[2]");
    let far = elsewhere.upload(&[2], &[1, 2]).unwrap();
    assert_refused(negate.run(&[&far]), "argument 0 is on another device");
    let near = far.copy_to(&here).unwrap();
    assert_eq!(negate.run(&[&near]).unwrap()[0].to_vec::<i32>().unwrap(), [-1, -2]);
}

#[test]
fn tensors_are_row_major_whatever_the_program_declares() {
    let program = r#"
        func.func @main(%x: tensor<2x3xi32> {mhlo.layout_mode = "{0,1}"})
            -> (tensor<2x2xi32> {mhlo.layout_mode = "{0,1}"}) {
          %y = stablehlo.slice %x [0:2, 0:2] : (tensor<2x3xi32>) -> tensor<2x2xi32>
          return %y : tensor<2x2xi32>
        }"#;
    let device = device();
    let executable = device.compile(&Program::from_bytes(program).unwrap()).unwrap();
    let x = device.upload(&[2, 3], &[1, 2, 3, 4, 5, 6]).unwrap();
    assert_eq!(executable.run(&[&x]).unwrap()[0].to_vec::<i32>().unwrap(), [1, 2, 4, 5]);
}
