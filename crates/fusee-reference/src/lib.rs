//! Internal to Fusee, with no stable interface: a slow, plain interpreter of graphs.
//!
//! It is the oracle for the compiler, and shares no arithmetic with it. Each operation is computed
//! in `f64` or `i128` and rounded or wrapped to its element type. Sums and products of many terms
//! are rounded once, at the end, unless [`Sums`] says otherwise.

#![forbid(unsafe_code)]

mod combine;
mod complex;
mod contraction;
mod devices;
mod element;
mod feeds;
mod fft;
mod indexing;
mod linalg;
mod movement;
mod tensor;

use std::cell::RefCell;

use fusee_graph::{
    Builder, DType, Error, Graph, Literal, Op, Result, Routine, Scalar, Type, Value, Values, ensure,
};

pub use devices::run_on_devices;
pub use element::{convert, elementwise};
pub use feeds::{Feeds, run_with_feeds};

use crate::devices::Device;
use crate::tensor::tabulate;

/// How the terms of a reduction, a scatter, a dot or a convolution are accumulated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sums {
    /// In double precision, and rounded at the end. Any order of summation is close to this.
    RoundedOnce,
    /// In order, and rounded after each step, as StableHLO's specification writes them.
    Stepwise,
}

/// What a program can reach besides its arguments.
#[derive(Clone, Copy)]
enum Outside<'a> {
    Nothing,
    /// The other devices, as this one sees them.
    Devices(&'a Device),
    Feeds(&'a RefCell<Feeds>),
}

/// The results of `graph` on `args`.
pub fn run(graph: &Graph, args: &[Literal]) -> Result<Vec<Literal>> {
    run_with(Sums::RoundedOnce, graph, args)
}

/// The results of `graph` on `args`, with a choice of how to accumulate.
pub fn run_with(sums: Sums, graph: &Graph, args: &[Literal]) -> Result<Vec<Literal>> {
    interpret(sums, Outside::Nothing, graph, args)
}

/// The results of `graph` on `args`, with `outside` in reach.
fn interpret(
    sums: Sums,
    outside: Outside,
    graph: &Graph,
    args: &[Literal],
) -> Result<Vec<Literal>> {
    let expected = graph.parameters().iter().map(|&parameter| graph.ty(parameter));
    ensure!(expected.eq(args.iter().map(Literal::ty)), "the arguments do not suit the parameters");
    let mut values: Vec<Literal> = Vec::with_capacity(graph.value_count());
    let gather = |values: &[Literal], list: &[Value]| -> Vec<Literal> {
        list.iter().map(|value| values[value.index()].clone()).collect()
    };
    for node in graph.nodes() {
        if let Op::Parameter(position, _) = node.op {
            values.push(args[position].clone());
            continue;
        }
        let types: Vec<Type> = node.results().map(|value| graph.ty(value).clone()).collect();
        let results = evaluate(sums, outside, &node.op, &gather(&values, &node.args), &types);
        values.extend(results.map_err(|error| error.at(&node.location))?);
    }
    Ok(gather(&values, graph.results()))
}

/// The results of one operation on `args`.
pub fn run_op(op: &Op, args: &[Literal]) -> Result<Vec<Literal>> {
    let mut b = Builder::new();
    let parameters: Values = args.iter().map(|arg| b.parameter(arg.ty().clone())).collect();
    let results = b.try_add(op.clone(), &parameters)?;
    evaluate(Sums::RoundedOnce, Outside::Nothing, op, args, &b.types(&results))
}

/// The results of one library routine on `args`.
pub fn run_routine(routine: &Routine, args: &[Literal]) -> Result<Vec<Literal>> {
    run_op(&Op::Routine(Box::new(routine.clone())), args)
}

fn evaluate(
    sums: Sums,
    outside: Outside,
    op: &Op,
    args: &[Literal],
    types: &[Type],
) -> Result<Vec<Literal>> {
    let result = match op {
        Op::Parameter(..) => return Err(Error::invalid("a parameter has no value of its own")),
        Op::Scalar(scalar) => tabulate(&types[0], |_| *scalar),
        Op::Constant(literal) => literal.clone(),
        Op::Iota(dim, ty) => tabulate(ty, |index| {
            convert(Scalar::from_int(DType::I64, index[*dim] as i128), ty.dtype)
        }),
        Op::Elementwise(op) => Literal::from_fn(types[0].clone(), |position| {
            element::with_operands(*op, args.len(), |which| args[which].get(position))
        }),
        Op::Broadcast { dims, .. } => movement::broadcast(&args[0], dims, &types[0]),
        Op::Reshape(_) => Literal::new(types[0].clone(), args[0].bytes())?,
        Op::Transpose(permutation) => movement::transpose(&args[0], permutation),
        Op::Reverse(dims) => movement::reverse(&args[0], dims),
        Op::Slice(ranges) => movement::slice(&args[0], ranges, &types[0]),
        Op::Pad(padding) => movement::pad(&args[0], args[1].get(0), padding, &types[0]),
        Op::Concat(dim) => movement::concat(args, *dim, &types[0]),
        Op::DynamicSlice(_) => movement::dynamic_slice(&args[0], &args[1..], &types[0]),
        Op::DynamicUpdateSlice => movement::dynamic_update(&args[0], &args[1], &args[2..]),
        Op::Gather(dims, sizes) => indexing::gather(dims, sizes, &args[0], &args[1], &types[0]),
        Op::Scatter(scatter) => return indexing::scatter(sums, scatter, args),
        Op::Reduce(dims, combiner) => return combine::reduce(sums, dims, combiner, args, types),
        Op::ReduceWindow(windows, combiner) => {
            return combine::reduce_window(sums, windows, combiner, args, types);
        }
        Op::SelectAndScatter(windows, regions) => {
            return combine::select_and_scatter(sums, windows, regions, args, types);
        }
        Op::Scan { dim, reverse, combiner } => {
            return combine::scan(sums, *dim, *reverse, combiner, args, types);
        }
        Op::Sort(dim, comparator) => return combine::sort(*dim, comparator, args),
        Op::TopK(_) => return Ok(combine::top_k(&args[0], types)),
        Op::Dot(dot) => contraction::dot(sums, dot, &args[0], &args[1], &types[0]),
        Op::Conv(conv) => contraction::conv(sums, conv, &args[0], &args[1], &types[0]),
        Op::Routine(routine) => match &**routine {
            Routine::MatMul(product) => contraction::matmul(product, args, &types[0]),
            Routine::Convolution(conv) => contraction::convolution(conv, args, &types[0]),
            Routine::Fft(transform) => fft::fft(transform, &args[0], &types[0]),
            Routine::ArgSort(_) => combine::argsort(&args[0], &types[0], |key| key.bits),
            Routine::RadixSort(sort) => return Ok(combine::radix_sort(*sort, args)),
            Routine::Linalg { kind, column_major } => {
                return linalg::linalg(*kind, *column_major, args, types)
                    .ok_or_else(|| refusal(routine.name()));
            }
        },
        Op::While([condition, body]) => {
            let mut state = args.to_vec();
            while interpret(sums, outside, condition, &state)?[0].get(0).bits != 0 {
                let carried = interpret(sums, outside, body, &state)?;
                state.splice(..carried.len(), carried);
            }
            state.truncate(types.len());
            return Ok(state);
        }
        Op::Case(branches) => {
            let index = (args[0].get(0).bits as usize).min(branches.len() - 1);
            return interpret(sums, outside, &branches[index], &args[1..]);
        }
        Op::Call(callee) => return interpret(sums, outside, callee, args),
        Op::Barrier => return Ok(args.to_vec()),
        Op::Exchange(exchange) => {
            let Outside::Devices(device) = outside else {
                return Err(refusal("an exchange on one device"));
            };
            device.exchange(exchange, args, &types[0])?
        }
        Op::Sweep(_) => return Err(refusal("fused attention")),
        Op::Spread(_) => return Err(refusal("a program that is already planned")),
        Op::Placement(_) => return Err(refusal("a program that is not partitioned")),
        Op::CustomCall(call) => {
            return match (call.feed(), outside) {
                (Some(feed), Outside::Feeds(feeds)) => feeds.borrow_mut().call(feed, args, types),
                _ => Err(refusal(&format!("the custom call {}", call.target))),
            };
        }
    };
    Ok(vec![result])
}

fn refusal(what: &str) -> Error {
    Error::unsupported(format!("{what} in its reference interpreter"))
}
