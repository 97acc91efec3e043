//! Runs one operation over rows of operands, and makes those operands.

use fusee_graph::{DType, Elementwise, Scalar};
use fusee_kernel::element::{self, Element, Storage, storage};
use fusee_kernel::lane::{self, Access, Base, Binary, Builder, Expr, Function, Machine, Reg};

pub const CPU: Machine = Machine { width: 8, estimates: false, bfloat: false };
pub const GPU: Machine = Machine { width: 32, estimates: true, bfloat: true };

/// A kernel that loads one element of each of `inputs`, and stores what `body` makes of them.
/// Each task takes `lanes` rows: the machine's width, or one for uniform operands.
pub fn kernel(
    machine: Machine,
    lanes: u32,
    rows: usize,
    inputs: &[DType],
    body: impl FnOnce(&mut Builder, &[Element]) -> Element,
) -> Function {
    let mut b = Builder::new(machine);
    let task = b.expr(Expr::Task);
    let first_row = b.binary_int(Binary::Mul, task, lanes.into());
    let access = |b: &mut Builder, position: usize, dtype: DType, row: Reg| Access {
        index: Some(row),
        scale: dtype.size() as u32,
        stride: if lanes == 1 { 0 } else { dtype.size() as i64 },
        ..Access::new(Base::Global(b.argument(position as u32)), storage(dtype).size)
    };
    let mut operands = Vec::new();
    for (position, &dtype) in inputs.iter().enumerate() {
        let (Storage { kind, parts, .. }, access) =
            (storage(dtype), access(&mut b, position, dtype, first_row));
        let loaded = b.load(kind, parts, access);
        operands.push(element::decode(&mut b, dtype, &loaded));
    }
    let result = body(&mut b, &operands);
    let (parts, access) =
        (element::encode(&mut b, &result), access(&mut b, inputs.len(), result.dtype, first_row));
    b.store(&parts, access);
    b.finish(0, rows.div_ceil(lanes as usize) as u64, 1)
}

/// What `body` makes of each row, with `lanes` as in [`kernel`].
pub fn run_with(
    machine: Machine,
    lanes: u32,
    rows: &[Vec<Scalar>],
    body: impl FnOnce(&mut Builder, &[Element]) -> Element,
) -> Vec<Scalar> {
    let inputs: Vec<DType> = rows[0].iter().map(|operand| operand.dtype).collect();
    let mut dtype = DType::Token;
    let function = kernel(machine, lanes, rows.len(), &inputs, |b, operands| {
        let result = body(b, operands);
        dtype = result.dtype;
        result
    });
    let padded = rows.len().next_multiple_of(lanes as usize);
    let mut buffers = vec![Vec::new(); inputs.len()];
    for row in rows.iter().cycle().take(padded) {
        for (buffer, operand) in buffers.iter_mut().zip(row) {
            buffer.extend_from_slice(&operand.bits.to_le_bytes()[..operand.dtype.size()]);
        }
    }
    buffers.push(vec![0; padded * dtype.size()]);
    let arguments: Vec<u64> = (0..buffers.len()).map(|buffer| lane::address(buffer, 0)).collect();
    lane::interpret(&function, &mut buffers, &arguments, |_, _| 0).unwrap();
    let scalar = |bytes: &[u8]| Scalar {
        dtype,
        bits: bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
    };
    buffers[inputs.len()].chunks(dtype.size()).take(rows.len()).map(scalar).collect()
}

/// The result of `op` on each row.
pub fn run(machine: Machine, op: Elementwise, rows: &[Vec<Scalar>]) -> Vec<Scalar> {
    run_with(machine, machine.width, rows, |b, operands| element::apply(b, op, operands))
}

/// Whether two elements have the same bits, or NaNs in the same places.
pub fn same(a: Scalar, b: Scalar) -> bool {
    let is_nan = |x: Scalar| x.to_f64().is_some_and(f64::is_nan);
    match a.dtype.is_complex().then(|| a.parts().zip(b.parts())).flatten() {
        Some((a, b)) => same(a[0], b[0]) && same(a[1], b[1]),
        None => a == b || is_nan(a) && is_nan(b),
    }
}

pub fn complex(dtype: DType, re: f64, im: f64) -> Scalar {
    let part = |x| Scalar::from_f64(dtype.real(), x).bits;
    Scalar { dtype, bits: part(re) | part(im) << dtype.real().bits() }
}

/// The SplitMix64 generator.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        let [coarse, fine] = [(); 2].map(|()| self.bits() as f64 / 2f64.powi(64));
        (high - low).mul_add(coarse, low) + fine * 1e-9
    }

    /// Any pattern of a real type.
    pub fn scalar(&mut self, dtype: DType) -> Scalar {
        Scalar { dtype, bits: (self.bits() >> (64 - dtype.bits())).into() }
    }
}

/// The values of `dtype` at which operations are most often wrong.
pub fn edges(dtype: DType) -> Vec<Scalar> {
    let mut values = Vec::new();
    if dtype.is_complex() {
        let parts = [0.0, -0.0, 1.5, -300.25, f64::INFINITY, f64::NAN];
        values.extend(parts.iter().flat_map(|&re| parts.map(|im| complex(dtype, re, im))));
    } else if let Some(format) = dtype.float_format() {
        let least_normal = 1 << format.mantissa_bits;
        let patterns = [0, 1, least_normal - 1, least_normal, format.max_finite()];
        let numbers = [0.5, 1.0, 2.0, 2.5, 3.0, f64::INFINITY, f64::NAN];
        let sizes = patterns.map(|bits| format.decode(bits)).into_iter().chain(numbers);
        values.extend(sizes.flat_map(|x| [x, -x]).map(|x| Scalar::from_f64(dtype, x)));
    } else if let Some((least, greatest)) = dtype.integer_range() {
        let width = dtype.bits().into();
        let numbers = [0, 1, 2, 3, 7, -1, -2, -7, width - 1, width, least, least + 1, greatest];
        values.extend(numbers.map(|n| Scalar::from_int(dtype, n)));
    }
    values.sort_by_key(|value| value.bits);
    values.dedup();
    values
}

/// Every row that takes one value from each column.
pub fn product(columns: &[Vec<Scalar>]) -> Vec<Vec<Scalar>> {
    columns.iter().fold(vec![Vec::new()], |rows, column| {
        let extended = |row: &Vec<Scalar>, value| [&row[..], &[value]].concat();
        rows.iter().flat_map(|row| column.iter().map(move |&value| extended(row, value))).collect()
    })
}
