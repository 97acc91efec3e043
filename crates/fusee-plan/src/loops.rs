//! Finds how often a counted loop runs.

use fusee_graph::{Binary, Direction, Elementwise, Graph, Op, Value};

/// The number of trips of a loop that `outer` applies to `args`, if its condition compares a
/// counter, which starts and steps by constants and does not wrap, with a constant.
pub(crate) fn trip_count(
    outer: &Graph,
    condition: &Graph,
    body: &Graph,
    args: &[Value],
) -> Option<u64> {
    let test = condition.node(condition.results()[0]);
    let (Op::Elementwise(Elementwise::Compare(direction)), false) =
        (&test.op, condition.has_effects())
    else {
        return None;
    };
    let Op::Parameter(position, ref ty) = condition.node(test.args[0]).op else { return None };
    let (least, greatest) = ty.dtype.integer_range().filter(|_| ty.dtype.is_integer())?;
    let bound = condition.splat(test.args[1])?.to_int()?;
    let start = outer.splat(args[position])?.to_int()?;

    let next = body.node(*body.results().get(position)?);
    let sign = match next.op {
        Op::Elementwise(Elementwise::Binary(Binary::Add)) => 1,
        Op::Elementwise(Elementwise::Binary(Binary::Sub)) => -1,
        _ => return None,
    };
    let step = sign
        * body
            .splat(next.args[1])
            .filter(|_| next.args[0] == body.parameters()[position])?
            .to_int()?;
    let distance = match direction {
        Direction::Lt if step > 0 => bound - start,
        Direction::Le if step > 0 => bound - start + 1,
        Direction::Gt if step < 0 => start - bound,
        Direction::Ge if step < 0 => start - bound + 1,
        _ => return None,
    };
    let trips = (distance.max(0) as u128).div_ceil(step.unsigned_abs());
    (least..=greatest).contains(&(start + trips as i128 * step)).then_some(trips as u64)
}
