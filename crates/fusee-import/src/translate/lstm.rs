//! Builds cuDNN's LSTM, and its gradient, from products and loops.
//!
//! Sequences are `[time, batch, width]` here. A *pass* is one layer in one direction. The gradient
//! repeats the forward passes, so the space that cuDNN reserves between the two calls is unused.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Dot, Error, Op, Precision, Result, Scalar, Type,
    Value, Values, ensure,
};
use smallvec::smallvec;

use super::formula::{Term, filled, formula};
use super::lookup::repeat;
use super::loops::{counted, put, take};
use super::random;
use super::step::{Step, bad_attribute};

/// The input, forget, cell and output gates.
const GATES: usize = 4;

/// What both calls are given.
struct Network {
    /// The hidden state and the cell that each pass starts from.
    start: [Value; 2],
    /// For each pass, the weights of its input and of its hidden state, and then their biases.
    parameters: Vec<[Value; 4]>,
    /// For each time and each entry of the batch, whether that entry is as long.
    running: Value,
    directions: usize,
    dropout: f64,
    precision: Precision,
}

/// What a pass computed. All but `end` are sequences.
struct Pass {
    input: Value,
    output: Value,
    /// The gates before their activations.
    gates: Value,
    /// The hidden state and the cell that each step started from.
    before: [Value; 2],
    end: [Value; 2],
}

pub(super) fn forward(b: &mut Builder, step: &Step) -> Result<Values> {
    let [x, hidden, cell, weights, lengths] = step.operands()?;
    let output = step.results.first().ok_or_else(|| bad_attribute("results"))?;
    let network = Network::new(b, step, [x, hidden, cell, weights, lengths], output)?;
    let (y, passes, _) = network.run(b, x);
    let ends = [0, 1].map(|state| stack(b, passes.iter().map(|pass| pass.end[state])));
    Ok(with_workspaces(b, step, &[y, ends[0], ends[1]]))
}

pub(super) fn backward(b: &mut Builder, step: &Step) -> Result<Values> {
    let [to_y, to_hidden, to_cell, x, hidden, cell, weights, y, _, _, lengths] = step.operands()?;
    let output = b.ty(y).clone();
    let network = Network::new(b, step, [x, hidden, cell, weights, lengths], &output)?;
    let alike = b.types(&[to_y, to_hidden, to_cell]) == b.types(&[y, hidden, cell]);
    ensure!(alike, "its gradients do not suit its results");
    let (_, passes, dropouts) = network.run(b, x);

    let (mut to_sequence, mut gradients) = (b.transpose(to_y, &[1, 0, 2]), Vec::new());
    let width = b.shape(hidden)[2];
    for (layer, dropout) in dropouts.into_iter().enumerate().rev() {
        let mut shares = Values::new();
        for direction in (0..network.directions).rev() {
            let number = layer * network.directions + direction;
            let to_output = b.slice_dim(to_sequence, 2, direction * width, (direction + 1) * width);
            let to_end = [to_hidden, to_cell].map(|state| of_pass(b, state, number));
            let (share, to_start, to_parameters) =
                network.retrace(b, number, &passes[number], to_output, to_end);
            shares.push(share);
            gradients.insert(0, (to_start, to_parameters));
        }
        let sum = shares[1..].iter().fold(shares[0], |sum, &x| b.binary(Binary::Add, sum, x));
        to_sequence = dropout.map_or(sum, |factors| b.binary(Binary::Mul, sum, factors));
    }
    let to_start = [0, 1].map(|state| stack(b, gradients.iter().map(|pass| pass.0[state])));
    let in_order = [0..2, 2..4].map(|part| gradients.iter().flat_map(move |g| &g.1[part.clone()]));
    let flat: Values =
        in_order.into_iter().flatten().map(|&x| b.reshape(x, &[b.ty(x).count()])).collect();
    let [to_x, to_weights] = [b.transpose(to_sequence, &[1, 0, 2]), b.concat(&flat, 0)];
    Ok(with_workspaces(b, step, &[to_x, to_start[0], to_start[1], to_weights]))
}

fn with_workspaces(b: &mut Builder, step: &Step, results: &[Value]) -> Values {
    let spare = step.results.iter().skip(results.len()).map(|ty| filled(b, ty, 0.0));
    results.iter().copied().chain(spare).collect()
}

fn stack(b: &mut Builder, parts: impl Iterator<Item = Value>) -> Value {
    let parts: Values = parts.map(|x| b.reshape(x, &[&[1], &b.shape(x)[..]].concat())).collect();
    b.concat(&parts, 0)
}

fn of_pass(b: &mut Builder, states: Value, number: usize) -> Value {
    let state = b.slice_dim(states, 0, number, number + 1);
    b.reshape(state, &b.shape(states)[1..])
}

/// The share of each layer's input that is dropped, and whether TF32 is allowed.
fn settings(step: &Step) -> Result<(f64, bool)> {
    let Some(structure) = step.bytes("opaque") else {
        return Ok((step.float("dropout")?, step.flag("cudnn_allow_tf32")?));
    };
    // Older calls carry a structure of C, in which five sizes come first.
    match structure.as_chunks().0 {
        &[_, _, _, _, _, dropout, _, tf32, ..] => {
            Ok((f32::from_le_bytes(dropout).into(), tf32 != [0; 4]))
        }
        _ => Err(bad_attribute("opaque")),
    }
}

/// The activations of the gates, and the next cell.
fn activate<'f, 'b>(gates: Term<'f, 'b>, cell: Term<'f, 'b>) -> ([Term<'f, 'b>; 4], Term<'f, 'b>) {
    let gates @ [input, forget, candidate, _] = std::array::from_fn(|gate| {
        let x = gates.with(|b, all| {
            let width = b.shape(all)[1] / GATES;
            b.slice_dim(all, 1, gate * width, (gate + 1) * width)
        });
        if gate == 2 { x.tanh() } else { x.logistic() }
    });
    (gates, forget * cell + input * candidate)
}

impl Network {
    fn new(b: &mut Builder, step: &Step, operands: [Value; 5], output: &Type) -> Result<Self> {
        let [x, hidden, cell, weights, lengths] = operands;
        let unsuitable = || Error::invalid("its operands do not suit");
        let (&[batch, time, inputs], &[passes, _, width], &[_, _, outputs]) =
            (&b.shape(x)[..], &b.shape(hidden)[..], &output.shape[..])
        else {
            return Err(unsuitable());
        };
        let directions = if outputs == width { 1 } else { 2 };
        let dtype = output.dtype;
        let shapes = |pass| {
            let inputs = if pass < directions { inputs } else { outputs };
            let rows = GATES * width;
            [smallvec![rows, inputs], smallvec![rows, width], smallvec![rows], smallvec![rows]]
        };
        let count = |shape: &Dims| shape.iter().map(|&n| n as u128).product::<u128>();
        let state = Type::new(dtype, &[passes, batch, width]);
        let suits = dtype.is_float()
            && (1..=b.ty(weights).count()).contains(&passes)
            && passes.is_multiple_of(directions)
            && output.shape[..] == [batch, time, directions * width]
            && [x, weights].iter().all(|&x| b.dtype(x) == dtype)
            && [hidden, cell].iter().all(|&x| *b.ty(x) == state)
            && *b.ty(lengths) == Type::new(DType::I32, &[batch])
            && b.ty(weights).rank() == 1
            && (0..passes).flat_map(shapes).map(|shape| count(&shape)).sum::<u128>()
                == b.ty(weights).count() as u128;
        if !suits {
            return Err(unsuitable());
        }

        // All the weights come before all the biases.
        let (mut parameters, mut offset) = (vec![[weights; 4]; passes], 0);
        for part in [0..2, 2..4] {
            for (pass, kind) in (0..passes).flat_map(|p| part.clone().map(move |kind| (p, kind))) {
                let shape = &shapes(pass)[kind];
                let end = offset + count(shape) as usize;
                let flat = b.slice_dim(weights, 0, std::mem::replace(&mut offset, end), end);
                parameters[pass][kind] = b.reshape(flat, shape);
            }
        }
        let shape = [time, batch, width];
        let (times, lengths) = (b.iota(DType::I32, &shape, 0), b.broadcast(lengths, &shape, &[1]));
        let running = b.compare(Direction::Lt, times, lengths);
        let (dropout, tf32) = settings(step)?;
        let precision = if tf32 { Precision::Default } else { Precision::Highest };
        Ok(Self { start: [hidden, cell], parameters, running, directions, dropout, precision })
    }

    fn product(&self, b: &mut Builder, args: [Value; 2], summed: [&[usize]; 2]) -> Value {
        let (dtype, precision) = (b.dtype(args[0]), self.precision);
        let (batch, contracted) = (Default::default(), summed.map(Dims::from));
        b.add(Op::Dot(Box::new(Dot { batch, contracted, dtype, precision })), &args)
    }

    /// The last layer's output, every pass, and the factors by which each layer drops its input.
    fn run(&self, b: &mut Builder, x: Value) -> (Value, Vec<Pass>, Vec<Option<Value>>) {
        let (mut sequence, mut passes, mut dropouts) = (b.transpose(x, &[1, 0, 2]), vec![], vec![]);
        for first in (0..self.parameters.len()).step_by(self.directions) {
            let dropout = (first > 0 && self.dropout > 0.0).then(|| {
                let (source, shape) = (b.transpose(x, &[1, 0, 2]), b.shape(sequence));
                let factors = random::dropout(b, source, shape[2], self.dropout, first as u32);
                b.convert(factors, b.dtype(x))
            });
            let input = dropout.map_or(sequence, |by| b.binary(Binary::Mul, sequence, by));
            passes.extend((first..first + self.directions).map(|n| self.pass(b, n, input)));
            let outputs: Values = passes[first..].iter().map(|pass| pass.output).collect();
            sequence = b.concat(&outputs, 2);
            dropouts.push(dropout);
        }
        (b.transpose(sequence, &[1, 0, 2]), passes, dropouts)
    }

    fn pass(&self, b: &mut Builder, number: usize, input: Value) -> Pass {
        let [of_input, of_hidden, bias, other_bias] = self.parameters[number];
        let projected = self.product(b, [input, of_input], [&[2], &[1]]);
        let bias = b.binary(Binary::Add, bias, other_bias);
        let bias = repeat(b, bias, &b.shape(projected), &[0, 1]);
        let projected = b.binary(Binary::Add, projected, bias);

        let [hidden, cell] = self.start.map(|state| of_pass(b, state, number));
        let none = b.full(&b.shape(self.running), Scalar::from_int(b.dtype(input), 0));
        let trips = (b.shape(input)[0], number % self.directions == 1);
        let (carried, fixed) =
            ([hidden, cell, none, projected, none, none], [of_hidden, self.running]);
        let last = counted(b, trips, &carried, &fixed, |b, time, state, fixed| {
            let recurrent = self.product(b, [state[0], fixed[0]], [&[1], &[1]]);
            let [projected, running] = [state[3], fixed[1]].map(|x| take(b, x, 0, time));
            let terms = [projected, recurrent, state[0], state[1], running];
            let [hidden, cell, output, gates] =
                formula(b, terms, |[x, h, hidden, cell, running]| {
                    let ([.., output_gate], next) = activate(x + h, cell);
                    let output = output_gate * next.tanh();
                    let state = [hidden.unless(running, output), cell.unless(running, next)];
                    [state[0], state[1], output.unless(!running, 0.0), x + h].map(|x| x.value)
                });
            let rows = state[2..].iter().zip([output, gates, state[0], state[1]]);
            let sequences = rows.map(|(&sequence, row)| put(b, sequence, 0, time, row));
            [hidden, cell].into_iter().chain(sequences).collect()
        });
        let (before, end) = ([last[4], last[5]], [last[0], last[1]]);
        Pass { input, output: last[2], gates: last[3], before, end }
    }

    /// The gradients of a pass's input, of its starting state and of its parameters.
    fn retrace(
        &self,
        b: &mut Builder,
        number: usize,
        pass: &Pass,
        to_output: Value,
        to_end: [Value; 2],
    ) -> (Value, [Value; 2], [Value; 4]) {
        let [of_input, of_hidden, ..] = self.parameters[number];
        let trips = (b.shape(to_output)[0], number.is_multiple_of(self.directions));
        let carried = [to_end[0], to_end[1], b.int_like(pass.gates, 0)];
        let fixed = [pass.gates, pass.before[1], to_output, self.running, of_hidden];
        let last = counted(b, trips, &carried, &fixed, |b, time, state, fixed| {
            let [gates, cell, to_output, running] =
                [0, 1, 2, 3].map(|i| take(b, fixed[i], 0, time));
            let terms = [gates, cell, to_output, running, state[0], state[1]];
            let (to_gates, to_cell) = formula(b, terms, |[gates, cell, dy, running, dh, dc]| {
                let ([input, forget, candidate, output], next) = activate(gates, cell);
                let (squashed, dh) = (next.tanh(), dh + dy);
                let to_next = dc + dh * output * (1.0 - squashed * squashed);
                let to_gates = [
                    to_next * candidate * input * (1.0 - input),
                    to_next * cell * forget * (1.0 - forget),
                    to_next * input * (1.0 - candidate * candidate),
                    dh * squashed * output * (1.0 - output),
                ];
                let to_cell = dc.unless(running, to_next * forget);
                (to_gates.map(|x| x.unless(!running, 0.0).value), to_cell.value)
            });
            let to_gates = b.concat(&to_gates, 1);
            let to_hidden = self.product(b, [to_gates, fixed[4]], [&[1], &[0]]);
            let to_hidden = b.select(running, to_hidden, state[0]);
            smallvec![to_hidden, to_cell, put(b, state[2], 0, time, to_gates)]
        });
        let to_gates = last[2];
        let [to_input_weights, to_hidden_weights] = [pass.input, pass.before[0]]
            .map(|x| self.product(b, [to_gates, x], [&[0, 1], &[0, 1]]));
        let zero = b.scalar(Scalar::from_int(b.dtype(to_gates), 0));
        let to_bias = b.reduce(Binary::Add, to_gates, zero, &[0, 1]);
        let to_input = self.product(b, [to_gates, of_input], [&[2], &[0]]);
        (to_input, [last[0], last[1]], [to_input_weights, to_hidden_weights, to_bias, to_bias])
    }
}
