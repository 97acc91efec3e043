//! Builds random number generators from integer arithmetic. Their bits are the same as XLA's.

use std::f64::consts::TAU;

use fusee_graph::DType::{U32, U64};
use fusee_graph::{
    Binary, Builder, Class, DType, Dims, Error, Result, Scalar, Type, Value, Values, ensure,
};

use super::formula::{Term, formula};
use super::lookup::repeat;
use super::one;
use super::step::Step;

/// Threefry with two 32-bit words and 20 rounds (Salmon and others, 2011).
fn threefry<'f, 'b>(key: [Term<'f, 'b>; 2], counter: [Term<'f, 'b>; 2]) -> [Term<'f, 'b>; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    const PARITY: u32 = 0x1BD1_1BDA;
    let schedule = [key[0], key[1], key[0] ^ key[1] ^ PARITY];
    let (mut x, mut y) = (counter[0] + key[0], counter[1] + key[1]);
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            x = x + y;
            y = (y << rotation | y >> (32 - rotation)) ^ x;
        }
        x = x + schedule[group % 3];
        y = y + schedule[(group + 1) % 3] + group as u32;
    }
    [x, y]
}

/// Philox with four 32-bit words and 10 rounds (the same paper).
fn philox<'f, 'b>(mut key: [Term<'f, 'b>; 2], mut x: [Term<'f, 'b>; 4]) -> [Term<'f, 'b>; 4] {
    const MULTIPLIERS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
    const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
    for _ in 0..10 {
        let [low0, high0] = halves(x[0].to(U64) * MULTIPLIERS[0]);
        let [low1, high1] = halves(x[2].to(U64) * MULTIPLIERS[1]);
        x = [high1 ^ x[1] ^ key[0], low1, high0 ^ x[3] ^ key[1], low0];
        key = [key[0] + KEY_STEPS[0], key[1] + KEY_STEPS[1]];
    }
    x
}

/// The low and the high half of a `u64`.
fn halves<'f, 'b>(x: Term<'f, 'b>) -> [Term<'f, 'b>; 2] {
    [x.to(U32), (x >> 32).to(U32)]
}

fn joined<'f, 'b>(low: Term<'f, 'b>, high: Term<'f, 'b>) -> Value {
    (low.to(U64) | high.to(U64) << 32).value
}

/// `count` blocks from consecutive counters: the repeated `scalars`, then each block's position.
fn per_block<const N: usize>(
    b: &mut Builder,
    scalars: [Value; N],
    count: usize,
) -> ([Value; N], Value) {
    (scalars.map(|scalar| b.broadcast(scalar, &[count], &[])), b.iota(U64, &[count], 0))
}

/// Interleaves `words` along `dim` of `shape`, which may leave out the last few.
fn interleave(b: &mut Builder, words: &[Value], shape: &[usize], dim: usize) -> Value {
    let blocks = shape[dim].div_ceil(words.len());
    let with = |middle: &[usize]| [&shape[..dim], middle, &shape[dim + 1..]].concat();
    let columns: Values = words.iter().map(|&word| b.reshape(word, &with(&[blocks, 1]))).collect();
    let together = b.concat(&columns, dim + 1);
    let rounded = b.reshape(together, &with(&[blocks * words.len()]));
    b.slice_dim(rounded, dim, 0, shape[dim])
}

/// Words of `u64` if `wide`, or else of `u32`, and how many counters they used.
fn threefry_words(
    b: &mut Builder,
    state: [Value; 2],
    shape: &[usize],
    wide: bool,
) -> (Value, usize) {
    let mut halved = Dims::from_slice(if shape.is_empty() { &[1] } else { shape });
    let whole = halved.clone();
    // A block's two words go side by side along the first even dimension, or else the longest.
    let longest = whole.iter().position(|extent| Some(extent) == whole.iter().max());
    let dim = whole.iter().position(|extent| extent % 2 == 0).or(longest).unwrap_or(0);
    if !wide {
        halved[dim] = halved[dim].div_ceil(2);
    }
    let count = halved.iter().product();
    let ([key, counter], position) = per_block(b, state, count);
    let words = formula(b, [key, counter, position], |[key, counter, position]| {
        let [x, y] = threefry(halves(key), halves(counter + position));
        if wide { vec![joined(x, y)] } else { vec![x.value, y.value] }
    });
    let words = interleave(b, &words, &whole, dim);
    (b.reshape(words, shape), count)
}

/// The same from Philox, whose state is a key and the low and high halves of a 128-bit counter.
fn philox_words(b: &mut Builder, state: [Value; 3], shape: &[usize], wide: bool) -> (Value, usize) {
    let length: usize = shape.iter().product();
    let count = length.div_ceil(if wide { 2 } else { 4 });
    let ([key, low, high], position) = per_block(b, state, count);
    let words = formula(b, [key, low, high, position], |[key, low, high, position]| {
        let [[c0, c1], [c2, c3]] = add_wide([low, high], position).map(halves);
        let x = philox(halves(key), [c0, c1, c2, c3]);
        if wide {
            vec![joined(x[0], x[1]), joined(x[2], x[3])]
        } else {
            x.map(|x| x.value).to_vec()
        }
    });
    let words = interleave(b, &words, &[length], 0);
    (b.reshape(words, shape), count)
}

fn add_wide<'f, 'b>([low, high]: [Term<'f, 'b>; 2], amount: Term<'f, 'b>) -> [Term<'f, 'b>; 2] {
    let sum = low + amount;
    [sum, high + sum.lt(low).to(U64)]
}

pub(super) fn bit_generator(b: &mut Builder, step: &Step) -> Result<Values> {
    let ([state], [_, output]) = (step.operands()?, step.result_types()?);
    let is_threefry = step
        .choice("rng_algorithm", &[("DEFAULT", false), ("PHILOX", false), ("THREE_FRY", true)])?;
    let (dtype, length) = (b.dtype(state), b.ty(state).count());
    let suits =
        dtype == U64 && b.ty(state).rank() == 1 && (length == 2 || length == 3 && !is_threefry);
    ensure!(suits, "its state cannot be {}", b.ty(state));
    let unsigned =
        DType::integer(Class::Unsigned, output.dtype.bits()).filter(|_| !output.dtype.is_complex());
    let unsigned = unsigned
        .ok_or_else(|| Error::unsupported(format!("random bits of type {}", output.dtype)))?;

    // With a state of two words, the key is also the high half of Philox's counter.
    let words @ [key, low, high] = [0, 1, 2 % length].map(|position| {
        let word = b.slice_dim(state, 0, position, position + 1);
        b.reshape(word, &[])
    });
    let (bits, used) = match is_threefry {
        true => threefry_words(b, [key, low], &output.shape, unsigned == U64),
        false => philox_words(b, words, &output.shape, unsigned == U64),
    };
    let used = b.scalar(Scalar::from_int(U64, used as i128));
    let [low, high] =
        formula(b, [low, high, used], |[l, h, n]| add_wide([l, h], n).map(|x| x.value));
    let next = [key, low, high].map(|word| b.reshape(word, &[1]));
    let bits = b.convert(bits, unsigned);
    Ok(Values::from_slice(&[b.concat(&next[..length], 0), b.bitcast(bits, output.dtype)]))
}

/// `rng` has no seed. Each one of a program draws from its own `stream`, the same on every run.
pub(super) fn draw(b: &mut Builder, step: &Step, stream: u64) -> Result<Values> {
    let ([first, second], result) = (super::indexing::leading(step)?, step.result()?);
    let normal = step.choice("rng_distribution", &[("UNIFORM", false), ("NORMAL", true)])?;
    let dtype = result.dtype;
    let scalars = [first, second].iter().all(|&x| *b.ty(x) == Type::scalar(dtype));
    ensure!(
        scalars && (dtype.is_float() || !normal && dtype.integer_range().is_some()),
        "it cannot draw {result}"
    );

    let [bits, more_bits] = [0, 1].map(|high| {
        let state = [stream, 0, high].map(|word| b.scalar(Scalar::from_int(U64, word.into())));
        philox_words(b, state, &result.shape, true).0
    });
    let [first, second] = [first, second].map(|x| b.broadcast(x, &result.shape, &[]));
    one(formula(b, [bits, more_bits, first, second], |[bits, more_bits, first, second]| {
        if !dtype.is_float() {
            let (low, span) = (first.to(U64), second.to(U64) - first.to(U64));
            return (low + (bits - bits / span * span)).to(dtype).value;
        }
        let [u, v] = [bits, more_bits].map(|bits| (bits >> 11).to(DType::F64) * 0.5_f64.powi(53));
        let [a, c] = [first, second].map(|x| x.to(DType::F64));
        if normal {
            return (a + c * (-2.0 * (-u).log1p()).sqrt() * (v * TAU).cos()).to(dtype).value;
        }
        // Rounding may reach the upper bound, which is excluded.
        let uniform = (a + (c - a) * u).to(dtype);
        uniform.unless(uniform.ge(second), first).value
    }))
}

/// JAX's own call of Threefry: two words of key and two of counter, all of one shape.
pub(super) fn threefry_call(b: &mut Builder, step: &Step) -> Result<Values> {
    let operands = step.operands()?;
    let ty = b.ty(operands[0]).with_dtype(U32);
    ensure!(operands.iter().all(|&x| *b.ty(x) == ty), "its operands are not all {ty}");
    Ok(formula(b, operands, |[k0, k1, x, y]| {
        threefry([k0, k1], [x, y]).iter().map(|x| x.value).collect()
    }))
}

/// For each row of the floats `source`, `count` factors of `f32`: zero with probability `rate`, and
/// else what keeps their mean at one.
///
/// cuDNN's calls have a constant seed, and count their runs to vary the draw. A program here has no
/// such state, so each row is keyed by its own bits as well. The draw then changes as training goes
/// on, and the call for the gradient, which has the same `source`, draws the same.
pub(super) fn dropout(b: &mut Builder, source: Value, count: usize, rate: f64, seed: u32) -> Value {
    let mut shape = b.shape(source);
    let last = shape.len() - 1;
    let column = b.iota(U32, &shape, last);
    let hashes = formula(b, [source, column], |[x, column]| {
        threefry([column.constant(seed); 2], [x.to(DType::F32).bits_as(U32), column])[0].value
    });
    let zero = b.scalar(Scalar::from_int(U32, 0));
    let key = b.reduce(Binary::Xor, hashes, zero, &[last]);

    shape[last] = count;
    let key = repeat(b, key, &shape, &[last]);
    let position = b.iota(U64, &[shape.iter().product()], 0);
    let position = b.reshape(position, &shape);
    let threshold = (rate * 2_f64.powi(32)) as u32;
    formula(b, [key, position], |[key, position]| {
        let [bits, _] = threefry([key, key.constant(seed)], halves(position));
        (bits.ge(threshold).to(DType::F32) * (1.0 / (1.0 - rate))).value
    })
}
