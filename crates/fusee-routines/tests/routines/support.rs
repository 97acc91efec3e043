//! Seeded inputs, typed buffers, and stand-ins for thread pools.

use fusee_routines::{Number, Workers};

pub type C = num_complex::Complex<f64>;

pub const NUMBERS: [Number; 4] = [Number::F32, Number::F64, Number::C64, Number::C128];

/// Claims to be this many threads, and runs tasks backwards on one.
pub struct Threads(pub usize);

impl Workers for Threads {
    fn threads(&self) -> usize {
        self.0
    }

    fn allows_avx512(&self) -> bool {
        true
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..count).rev().for_each(task);
    }
}

pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed ^ (mixed >> 29)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Values within 1 of zero, with so few digits that short sums of their products are exact.
    pub fn values(&mut self, number: Number, count: usize) -> Vec<C> {
        let mut part = || (self.below(33) as f64 - 16.0) / 16.0;
        (0..count).map(|_| C::new(part(), if is_complex(number) { part() } else { 0.0 })).collect()
    }
}

pub fn is_complex(number: Number) -> bool {
    matches!(number, Number::C64 | Number::C128)
}

pub fn is_double(number: Number) -> bool {
    matches!(number, Number::F64 | Number::C128)
}

pub fn real_of(number: Number) -> Number {
    if is_double(number) { Number::F64 } else { Number::F32 }
}

pub fn complex_of(number: Number) -> Number {
    if is_double(number) { Number::C128 } else { Number::C64 }
}

pub fn epsilon(number: Number) -> f64 {
    if is_double(number) { f64::EPSILON } else { f32::EPSILON.into() }
}

/// Aligned bytes.
#[derive(Clone, PartialEq)]
pub struct Buffer {
    words: Vec<u64>,
    length: usize,
}

impl Buffer {
    pub fn of<T: bytemuck::Pod>(values: &[T]) -> Self {
        let length = size_of_val(values);
        let mut buffer = Self { words: vec![0; length.div_ceil(8)], length };
        buffer.bytes_mut().copy_from_slice(bytemuck::cast_slice(values));
        buffer
    }

    pub fn new(number: Number, values: &[C]) -> Self {
        let parts = values.iter().flat_map(|value| {
            [value.re, value.im].into_iter().take(1 + usize::from(is_complex(number)))
        });
        if is_double(number) {
            Self::of(&parts.collect::<Vec<_>>())
        } else {
            Self::of(&parts.map(|part| part as f32).collect::<Vec<_>>())
        }
    }

    /// Room for a result, full of NaNs so that a skipped element shows.
    pub fn poisoned(number: Number, count: usize) -> Self {
        Self::new(number, &vec![C::new(f64::NAN, f64::NAN); count])
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.length]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.length]
    }

    pub fn integers(&self) -> &[i32] {
        bytemuck::cast_slice(self.bytes())
    }

    pub fn values(&self, number: Number) -> Vec<C> {
        let parts: Vec<f64> = if is_double(number) {
            bytemuck::cast_slice(self.bytes()).to_vec()
        } else {
            bytemuck::cast_slice::<_, f32>(self.bytes()).iter().map(|&part| part.into()).collect()
        };
        let parts = parts.chunks(1 + usize::from(is_complex(number)));
        parts.map(|parts| C::new(parts[0], parts.get(1).copied().unwrap_or(0.0))).collect()
    }
}

/// Fills a copy of `blank` with one thread and with many, and checks that the bits agree.
#[track_caller]
pub fn on_any_threads<T: Clone + PartialEq>(blank: T, run: impl Fn(&mut T, &dyn Workers)) -> T {
    let [alone, together] = [1, 13].map(|threads| {
        let mut result = blank.clone();
        run(&mut result, &Threads(threads));
        result
    });
    assert!(alone == together, "the result depends on the number of threads");
    alone
}

#[track_caller]
pub fn assert_close(found: &[C], expected: &[C], tolerance: f64, case: &dyn std::fmt::Debug) {
    assert_eq!(found.len(), expected.len(), "{case:?}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (found - expected).norm() <= tolerance,
            "{found} is not {expected} at {index}: {case:?}"
        );
    }
}
