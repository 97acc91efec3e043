//! Sorting, which is a sequence of kernels over scratch memory.

use fusee_graph::{DType, Routine};

use super::tensor::Tensor;
use super::{for_each_case, run};

#[test]
fn the_least_keys_come_in_stable_order() {
    let shapes = [(70, 9, 9), (3, 4096, 4096), (1, 20011, 20011), (2, 50257, 50)];
    let cases = shapes.into_iter().flat_map(|shape| [(DType::U32, shape), (DType::U64, shape)]);
    for_each_case(cases, |cuda, &(dtype, (rows, length, keep))| {
        let key = |row: usize, at: usize| (at + row).pow(2) % 7919;
        let keys = Tensor::from_fn(dtype, &[rows, length], |i| (key(i[0], i[1]) as f64).into());
        let got = &run(cuda, Routine::ArgSort(keep), &[&keys])[0];
        for (row, got) in got.values.chunks(keep).enumerate() {
            let mut expected = Vec::from_iter(0..length);
            expected.sort_by_key(|&at| key(row, at));
            assert!(got.iter().map(|x| x.re as usize).eq(expected[..keep].iter().copied()));
        }
    });
}
