//! What the builder's operations compute, and how it refuses.

use fusee::{Builder, DType, Result, Shape, Value};

use crate::{assert_refused, device, evaluate, i32s};

type Case<T> = (fn(&mut Builder, Value) -> Result<Value>, &'static [T]);

fn check<T>(dims: &[usize], x: &[T], cases: &[Case<T>], same: fn(T, T) -> bool)
where
    T: fusee::Element + std::fmt::Debug,
{
    let results = evaluate(|b| {
        let x = b.constant(dims, x)?;
        let case = |(build, _): &Case<T>| build(b, x).and_then(|y| b.convert(y, T::DTYPE));
        cases.iter().map(case).collect()
    });
    for (number, (result, (_, expected))) in results.iter().zip(cases).enumerate() {
        let given = result.to_vec::<T>().unwrap();
        let agree = given.iter().zip(*expected).all(|(&a, &b)| same(a, b));
        assert!(agree && given.len() == expected.len(), "case {number} gives {given:?}");
    }
}

/// `op(x, scalar)`.
macro_rules! with {
    ($op:ident, $scalar:expr) => {
        |b, x| b.scalar($scalar).and_then(|y| b.$op(x, y))
    };
}

#[test]
fn integer_arithmetic_is_exact() {
    let cases: &[Case<i32>] = &[
        (Builder::neg, &[7, -2, -6]),
        (Builder::abs, &[7, 2, 6]),
        (Builder::sign, &[-1, 1, 1]),
        (Builder::not, &[6, -3, -7]),
        (with!(add, 2), &[-5, 4, 8]),
        (with!(sub, 2), &[-9, 0, 4]),
        (with!(mul, 2), &[-14, 4, 12]),
        (with!(div, 2), &[-3, 1, 3]),
        (with!(rem, 4), &[-3, 2, 2]),
        (with!(pow, 2), &[49, 4, 36]),
        (with!(max, 2), &[2, 2, 6]),
        (with!(min, 2), &[-7, 2, 2]),
        (with!(and, 3), &[1, 2, 2]),
        (with!(or, 3), &[-5, 3, 7]),
        (with!(xor, 3), &[-6, 1, 5]),
        (with!(shift_left, 2), &[-28, 8, 24]),
        (with!(shift_right_logical, 30), &[3, 0, 0]),
        (with!(shift_right_arithmetic, 1), &[-4, 1, 3]),
        (with!(eq, 2), &[0, 1, 0]),
        (with!(ne, 2), &[1, 0, 1]),
        (with!(lt, 2), &[1, 0, 0]),
        (with!(le, 2), &[1, 1, 0]),
        (with!(gt, 2), &[0, 0, 1]),
        (with!(ge, 2), &[0, 1, 1]),
    ];
    check(&[3], &[-7, 2, 6], cases, |a, b| a == b);
}

#[test]
fn float_functions_are_those_of_their_names() {
    let cases: &[Case<f64>] = &[
        (Builder::floor, &[2.0]),
        (Builder::ceil, &[3.0]),
        (Builder::round_ties_even, &[2.0]),
        (Builder::is_finite, &[1.0]),
        (Builder::sqrt, &[1.581139]),
        (Builder::rsqrt, &[0.632456]),
        (Builder::exp, &[12.182494]),
        (Builder::exp_m1, &[11.182494]),
        (Builder::ln, &[0.916291]),
        (Builder::ln_1p, &[1.252763]),
        (Builder::logistic, &[0.924142]),
        (Builder::sin, &[0.598472]),
        (Builder::cos, &[-0.801144]),
        (Builder::tanh, &[0.986614]),
    ];
    check(&[], &[2.5], cases, |a, b| (a - b).abs() < 1e-6);
}

#[test]
fn elements_move_and_combine() {
    let cases: &[Case<i32>] = &[
        (|b, x| b.transpose(x, &[1, 0]), &[1, 4, 2, 5, 3, 6]),
        (|b, x| b.reverse(x, &[1]), &[3, 2, 1, 6, 5, 4]),
        (|b, x| b.slice(x, 1, 1..3), &[2, 3, 5, 6]),
        (|b, x| b.broadcast(x, &[2, 2, 3], &[0, 2]), &[1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6]),
        (|b, x| b.concatenate(&[x, x], 0), &[1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6]),
        (|b, x| b.scalar(9).and_then(|fill| b.pad(x, fill, &[(-1, 0), (1, 0)])), &[9, 4, 5, 6]),
        (|b, x| b.scalar(7).and_then(|at| b.dynamic_slice(x, &[at, at], &[1, 2])), &[5, 6]),
        (|b, x| b.constant(&[2], &[2, 0]).and_then(|at| b.take(x, 1, at)), &[3, 1, 6, 4]),
        (
            |b, x| b.constant(&[1, 2], &[5u8, 0]).and_then(|at| b.take(x, 0, at)),
            &[4, 5, 6, 1, 2, 3],
        ),
        (|b, _| b.iota(&i32s(&[2, 2]), 0), &[0, 0, 1, 1]),
        (|b, _| b.constant::<i32>(&[0], &[]), &[]),
        (|b, x| b.sum(x, &[1, 0]), &[21]),
        (|b, x| b.scalar(1).and_then(|one| b.reduce(x, &[0], one, Builder::mul)), &[4, 10, 18]),
        (|b, x| b.reshape(x, &[3, 2]).and_then(|y| b.matmul(x, y)), &[22, 28, 49, 64]),
        (|b, x| b.dot(x, x, &[(1, 1)], &[(0, 0)]), &[14, 77]),
        (
            |b, x| {
                let (block, at) = (b.constant(&[1, 1], &[0])?, b.scalar(1)?);
                b.dynamic_update_slice(x, block, &[at, at])
            },
            &[1, 2, 3, 4, 0, 6],
        ),
        (
            |b, x| {
                let mask = b.constant(&[2, 3], &[true, false, true, false, false, true])?;
                b.scalar(0).and_then(|zero| b.select(mask, x, zero))
            },
            &[1, 0, 3, 0, 0, 6],
        ),
        (
            |b, x| {
                let (input, filter) =
                    (b.reshape(x, &[1, 6, 1])?, b.constant(&[2, 1, 1], &[10, 1])?);
                b.convolution(input, filter, &[2], &[(1, 0)])
            },
            &[1, 23, 45],
        ),
    ];
    check(&[2, 3], &[1, 2, 3, 4, 5, 6], cases, |a, b| a == b);
}

#[test]
fn a_branch_within_a_loop_sees_the_values_around_both() -> Result<()> {
    let mut b = Builder::new("collatz \"steps\"\n");
    let start = b.parameter(&i32s(&[]))?;
    let [zero, one, two, three] = [0, 1, 2, 3].map(|number| b.scalar(number).unwrap());
    let state = b.while_loop(
        vec![start, zero],
        |b, state| b.ne(state[0], one),
        |b, state| {
            let (n, parity) = (state[0], b.rem(state[0], two)?);
            let is_even = b.eq(parity, zero)?;
            let [next] = b.if_else(
                is_even,
                |b| Ok([b.div(n, two)?]),
                |b| Ok([b.mul(n, three).and_then(|tripled| b.add(tripled, one))?]),
            )?;
            Ok(vec![next, b.add(state[1], one)?])
        },
    )?;
    let (program, device) = (b.finish(&state[1..])?, device());
    assert_eq!(program.name(), "collatz \"steps\"\n");
    let steps = device.compile(&program)?.run(&[&device.upload(&[], &[27])?])?;
    assert_eq!(steps[0].to_vec::<i32>()?, [111]);
    Ok(())
}

#[test]
fn every_element_type_has_a_spelling() {
    for &dtype in fusee::internal::DType::ALL {
        let shape = fusee::internal::shape(&fusee::internal::Type::scalar(dtype));
        let mut b = Builder::new("identity");
        let x = b.parameter(&shape).unwrap();
        assert_eq!(b.finish(&[x]).unwrap().results(), [shape]);
    }
}

#[test]
fn a_combiner_that_is_passed_by_name_has_the_line_that_passes_it() -> Result<()> {
    let mut b = Builder::new("combiners");
    let (x, zero) = (b.parameter(&Shape::new(DType::F32, &[3]))?, b.scalar(0.0f32)?);
    let at = |line: u32| format!("(at {}:{line})", file!());
    assert_refused(b.reduce(x, &[0], zero, Builder::matmul), &at(line!()));
    let pointer: fn(&mut Builder, _, _) -> _ = Builder::matmul;
    assert_refused(b.reduce(x, &[0], zero, pointer), &at(line!()));
    let (closure, line) = (|b: &mut Builder, x, y| b.matmul(x, y), line!());
    assert_refused(b.reduce(x, &[0], zero, closure), &at(line));
    Ok(())
}

#[test]
fn a_mistake_names_the_shapes_and_the_line_and_spoils_nothing() -> Result<()> {
    let mut b = Builder::new("mistakes");
    let x = b.parameter(&i32s(&[2, 3]))?;
    let y = b.parameter(&Shape::new(DType::F32, &[2, 3]))?;
    let (flag, mut escaped) = (b.scalar(true)?, x);
    assert_refused(b.add(x, y), &format!("(at {}:{})", file!(), line!()));
    assert_refused(
        b.add(x, y),
        "add(i32[2,3], f32[2,3]): it is not defined on these element types",
    );
    assert_refused(b.matmul(x, x), "matmul(i32[2,3], i32[2,3]): the operands must be [.., m, k]");
    assert_refused(b.slice(x, 2, 0..1), "slice(i32[2,3]): it has no dimension 2");
    assert_refused(b.sum(x, &[5]), &format!("(at {}:{})", file!(), line!()));
    assert_refused(b.constant(&[2], &[1]), "i32[2] has 2 elements, but got 1");
    assert_refused(b.parameter(&i32s(&[usize::MAX, 2])), "too large");
    assert_refused(b.concatenate(&[], 0), "concatenate()");
    assert_refused(
        b.while_loop([x], |_, _| Ok(flag), |_, _| Ok([y])),
        "while_loop: the body gives (f32[2,3]), but must give (i32[2,3])",
    );
    let escape = |b: &mut Builder| b.neg(x).inspect(|&negated| escaped = negated).map(|x| [x]);
    b.if_else(flag, escape, |_| Ok([x]))?;
    assert_refused(b.neg(escaped), "from a closure that has ended");
    assert_refused(Builder::new("other").neg(x), "from another builder");
    assert_eq!(b.finish(&[x])?.parameters().len(), 2);
    Ok(())
}
