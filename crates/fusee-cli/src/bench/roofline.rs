//! The least time that a device needs for some bytes and some arithmetic, by measurement.
//!
//! Small programs that do nothing else are compiled and timed as the user's is. Memory is measured
//! near each kernel's own size, so that caches and the cost of starting a kernel count for both.

use std::collections::BTreeMap;

use fusee::Device;
use fusee::internal::{self, Result};
use fusee_graph::{
    Binary, Builder, DType, Dot, Elementwise, Literal, Op, Precision, Program, Type, Value, Values,
};

use super::timing::Bench;
use crate::figures::bytes;

/// The sizes at which memory is measured are the powers of two between these.
const SIZES: [usize; 2] = [1 << 6, 1 << 28];
/// A probe of arithmetic is made larger, to an order of 1024 and on until it takes this many seconds.
const LONG_ENOUGH: f64 = 2e-3;
/// The most kernels in a probe of a GPU's memory.
const QUEUED: usize = 32;
/// The elementwise probe has this many independent chains, of this many multiply-adds.
const CHAINS: [usize; 2] = [4, 24];
const CALLS: usize = 5;

/// What a kernel computes, in operations on single elements. A multiply-add is one.
#[derive(Clone, Copy)]
pub enum Arithmetic {
    Elementwise(u64),
    /// Within products of matrices of this type.
    Products(DType, u64),
}

pub struct Roofline<'d> {
    device: &'d Device,
    /// The seconds that it takes to move each number of bytes.
    memory: BTreeMap<usize, f64>,
    /// Operations a second: in products of each type, and under `None` elementwise.
    rates: BTreeMap<Option<DType>, f64>,
}

impl<'d> Roofline<'d> {
    pub fn new(device: &'d Device) -> Self {
        Self { device, memory: BTreeMap::new(), rates: BTreeMap::new() }
    }

    /// The greater of the two times, and the name of what sets it.
    pub fn least_time(
        &mut self,
        traffic: usize,
        arithmetic: Arithmetic,
    ) -> Result<(f64, &'static str)> {
        let moving = self.moving(traffic)?;
        let computing = match arithmetic {
            Arithmetic::Elementwise(0) => 0.0,
            Arithmetic::Elementwise(work) => work as f64 / self.rate(None)?,
            Arithmetic::Products(dtype, work) => work as f64 / self.rate(Some(dtype))?,
        };
        Ok(if computing > moving { (computing, "arithmetic") } else { (moving, "memory") })
    }

    /// What has been measured, in words.
    pub fn summary(&self) -> String {
        let largest = self.memory.last_key_value().map(|(&size, seconds)| {
            format!("{}/s over {}", bytes(size as f64 / seconds), bytes(size as f64))
        });
        let rates = self.rates.iter().map(|(dtype, rate)| {
            let kind = dtype.map_or("elementwise".into(), |dtype| format!("in {dtype} products"));
            format!("{:.0} GFLOP/s {kind}", 2e-9 * rate)
        });
        let parts: Vec<_> = largest.into_iter().chain(rates).collect();
        if parts.is_empty() { String::new() } else { format!("\nMeasured: {}\n", parts.join(", ")) }
    }

    fn moving(&mut self, traffic: usize) -> Result<f64> {
        let size = traffic.clamp(SIZES[0], SIZES[1]).next_power_of_two();
        if !self.memory.contains_key(&size) {
            // Half of the bytes are read, and half written. A GPU starts a kernel sooner if it is
            // queued behind others, as most are. The barriers keep these apart.
            let is_host = internal::queue(self.device).device().info().is_host;
            let count = if is_host { 1 } else { (SIZES[1] / size).min(QUEUED) };
            let seconds = self.time(Type::new(DType::F32, &[size / 8]), |b, x| {
                let twice = |_| {
                    let x = b.add(Op::Barrier, &[x]);
                    b.binary(Binary::Add, x, x)
                };
                (0..count).map(twice).collect()
            })?;
            self.memory.insert(size, seconds / count as f64);
        }
        // The start of a kernel takes as long whatever its size.
        let start = if size > SIZES[0] {
            self.moving(0)?.min(self.memory[&size])
        } else {
            self.memory[&size]
        };
        Ok(start + (self.memory[&size] - start) * traffic as f64 / size as f64)
    }

    fn rate(&mut self, products: Option<DType>) -> Result<f64> {
        if let Some(&rate) = self.rates.get(&products) {
            return Ok(rate);
        }
        let mut best: f64 = 0.0;
        for order in [256, 512, 1024, 2048, 4096, 8192] {
            let ty = Type::new(products.unwrap_or(DType::F32), &[order, order]);
            let probe = if products.is_some() { square } else { chains };
            let seconds = self.time(ty, |b, x| Values::from_slice(&[probe(b, x)]))?;
            let each = if products.is_some() { order } else { CHAINS[0] * CHAINS[1] };
            best = best.max((order * order * each) as f64 / seconds);
            if seconds > LONG_ENOUGH && order >= 1024 {
                break;
            }
        }
        Ok(*self.rates.entry(products).or_insert(best))
    }

    /// The least seconds that the steps of `body` take, on an argument of type `ty`.
    fn time(&self, ty: Type, body: impl FnOnce(&mut Builder, Value) -> Values) -> Result<f64> {
        let graph = Builder::region(std::slice::from_ref(&ty), |b, x| body(b, x[0]));
        let compiled =
            internal::compile_program(Program::new("roofline", graph), &[self.device], &())?;
        let executable = internal::executable(compiled, self.device);
        let zeros = Literal::new(ty.clone(), vec![0; ty.bytes()])?;
        let mut bench = Bench::new(self.device, &executable, [Ok(zeros)].into_iter(), Vec::new())?;
        bench.call()?;
        // Whatever else the machine is doing can only slow a probe.
        let times = (0..CALLS).map(|_| Ok(bench.steps(1)?.total())).collect::<Result<Vec<_>>>()?;
        Ok(times.into_iter().fold(f64::INFINITY, f64::min).max(1e-9))
    }
}

/// The probe of products.
fn square(b: &mut Builder, x: Value) -> Value {
    let dtype = match b.dtype(x) {
        dtype if dtype.bits() >= 16 => dtype,
        dtype if dtype.is_float() => DType::F32,
        _ => DType::I32,
    };
    let contracted = [[1][..].into(), [0][..].into()];
    let dot = Dot { batch: Default::default(), contracted, dtype, precision: Precision::Default };
    b.add(Op::Dot(Box::new(dot)), &[x, x])
}

/// The probe of elementwise arithmetic.
fn chains(b: &mut Builder, x: Value) -> Value {
    (0..CHAINS[0]).fold(x, |total, number| {
        let constant = b.float_like(x, 2.0 + number as f64);
        let step = |sum, _| b.add(Op::Elementwise(Elementwise::Fma), &[sum, x, constant]);
        let chain = (0..CHAINS[1]).fold(x, step);
        b.binary(Binary::Add, total, chain)
    })
}
