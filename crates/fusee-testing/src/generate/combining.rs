//! Recipes for operations with a combiner or a comparator.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Elementwise, Op, Region, Scalar, Type, Unary, Value,
    Values, Window,
};
use smallvec::smallvec;

use super::Generator;

fn scalars(dtypes: &[DType]) -> Vec<Type> {
    dtypes.iter().map(|&dtype| Type::scalar(dtype)).collect()
}

/// A combiner that may take its operands in any order, with its inputs and initial values.
fn commutative(g: &mut Generator, x: Value, dim: usize) -> Option<(Region, Values)> {
    use Binary::{Add, And, Max, Min, Mul, Or, Xor};
    let dtype = g.b.dtype(x);
    match g.random.below(8) {
        0 => {
            let least = Max.identity(dtype)?;
            let positions = g.b.iota(DType::I32, &g.b.shape(x), dim);
            let (least, first) = (g.b.scalar(least), g.b.scalar(Min.identity(DType::I32)?));
            Some((argmax(dtype), smallvec![x, positions, least, first]))
        }
        1 if dtype.is_integer() => {
            let other = g.operand(&Type::new(DType::I64, &g.b.shape(x)));
            let pair = [dtype, DType::I64];
            let combiner = Builder::region(&scalars(&[pair, pair].concat()), |b, args| {
                smallvec![b.binary(Add, args[0], args[2]), b.binary(Xor, args[1], args[3])]
            });
            let [first, second] = pair.map(|dtype| g.b.scalar(Scalar::from_int(dtype, 0)));
            Some((combiner, smallvec![x, other, first, second]))
        }
        _ => {
            let op = g.random.pick(&[Add, Add, Add, Add, Max, Max, Min, Mul, And, Or, Xor]);
            let identity = op.identity(dtype).filter(|_| op.accepts(dtype))?;
            let init = match g.random.below(6) {
                0 => g.operand(&Type::scalar(dtype)),
                1..5 if op == Add => g.b.scalar(Scalar::from_int(dtype, 0)),
                _ => g.b.scalar(identity),
            };
            Some((Builder::combiner(op, dtype), smallvec![x, init]))
        }
    }
}

/// The first of the greatest elements with its position. NaN is greatest.
fn argmax(dtype: DType) -> Region {
    Builder::region(&scalars(&[dtype, DType::I32, dtype, DType::I32]), |b, args| {
        let beats = |b: &mut Builder, x, y| {
            let (greater, is_nan) =
                (b.compare(Direction::Gt, x, y), b.compare(Direction::Ne, x, x));
            let is_number = b.compare(Direction::Eq, y, y);
            let only_nan = b.binary(Binary::And, is_nan, is_number);
            b.binary(Binary::Or, greater, only_nan)
        };
        let (wins, loses) = (beats(b, args[0], args[2]), beats(b, args[2], args[0]));
        let earlier = b.compare(Direction::Lt, args[1], args[3]);
        let ties = b.compare(Direction::Eq, wins, loses);
        let stays = b.select(ties, earlier, wins);
        smallvec![b.select(stays, args[0], args[2]), b.select(stays, args[1], args[3])]
    })
}

pub(super) fn reduce(g: &mut Generator) -> Option<Values> {
    let (x, dim) = g.any_with_dim()?;
    let (combiner, args) = commutative(g, x, dim)?;
    // Positions tell elements apart only along their own dimension.
    let single = args.len() == 4 && g.b.dtype(x).is_float() || g.random.one_in(2);
    let dims = if single { smallvec![dim] } else { g.random.subset(g.b.ty(x).rank()) };
    g.add(Op::Reduce(dims, combiner), &args)
}

/// A window of any kind; one that is `plain` has no dilation and removes nothing.
pub(super) fn window(g: &mut Generator, plain: bool) -> Window {
    let mut dilation = || if plain { 1 } else { g.random.pick(&[1, 1, 1, 2, 3]) };
    let (input_dilation, dilation) = (dilation(), dilation());
    let mut padding =
        || if g.random.one_in(2) { 0 } else { g.random.signed(if plain { 0 } else { -1 }..=3) };
    let (low, high) = (padding(), padding());
    let (size, stride) = (g.random.within(1..=4), g.random.pick(&[1, 1, 2, 2, 3]));
    Window { size, stride, low, high, input_dilation, dilation }
}

fn windows(g: &mut Generator, rank: usize) -> Vec<Window> {
    let (moving, plain) = (g.random.permutation(rank), !g.random.one_in(3));
    let moving = &moving[..rank.min(g.random.within(1..=2))];
    (0..rank)
        .map(|dim| if moving.contains(&dim) { window(g, plain) } else { Window::UNIT })
        .collect()
}

pub(super) fn reduce_window(g: &mut Generator) -> Option<Values> {
    let (x, dim) = g.any_with_dim()?;
    let (combiner, args) = commutative(g, x, dim)?;
    let mut windows = windows(g, g.b.ty(x).rank());
    if args.len() == 4 && g.b.dtype(x).is_float() {
        windows.fill(Window::UNIT);
        windows[dim] = window(g, false);
    }
    g.add(Op::ReduceWindow(windows, combiner), &args)
}

/// A scan, or the window reduction that JAX writes for one.
pub(super) fn cumulative(g: &mut Generator) -> Option<Values> {
    let (x, dim) = g.any_with_dim()?;
    let (ty, reverse) = (g.b.ty(x).clone(), g.random.one_in(3));
    if ty.dtype.is_integer() && g.random.one_in(3) {
        // The latest nonzero element: associative, but not commutative.
        let combiner = Builder::region(&scalars(&[ty.dtype; 2]), |b, args| {
            let is_zero = b.compare_int(Direction::Eq, args[1], 0);
            smallvec![b.select(is_zero, args[0], args[1])]
        });
        let zero = g.b.scalar(Scalar::from_int(ty.dtype, 0));
        return g.add(Op::Scan { dim, reverse, combiner }, &[x, zero]);
    }
    let (combiner, mut args) = commutative(g, x, dim)?;
    let size = ty.shape[dim];
    if (1..=64).contains(&size) && ty.count() * size <= 1 << 18 && g.random.one_in(2) {
        let (low, high) = if reverse { (0, size as i64 - 1) } else { (size as i64 - 1, 0) };
        let mut windows = vec![Window::UNIT; ty.rank()];
        windows[dim] = Window { size, low, high, ..Window::UNIT };
        return g.add(Op::ReduceWindow(windows, combiner), &args);
    }
    if let Some((_, identity)) = combiner.as_monoid() {
        args[1] = g.b.scalar(identity);
    }
    g.add(Op::Scan { dim, reverse, combiner }, &args)
}

/// `x` with its NaNs made numbers, so that comparisons order it.
fn without_nan(g: &mut Generator, x: Value) -> Value {
    let (is_number, one) = (g.b.compare(Direction::Eq, x, x), g.b.int_like(x, 1));
    if g.b.dtype(x).real().is_float() { g.b.select(is_number, x, one) } else { x }
}

pub(super) fn select_and_scatter(g: &mut Generator) -> Option<Values> {
    let (x, _) = g.any_with_dim()?;
    let (ty, x) = (g.b.ty(x).clone(), without_nan(g, x));
    let windows = windows(g, ty.rank());
    let counts: Dims = windows.iter().zip(&ty.shape).map(|(w, &n)| w.count(n)).collect();
    g.fits(&counts).then_some(())?;
    let direction = g.random.pick(&[Direction::Ge, Direction::Ge, Direction::Le, Direction::Gt]);
    let select = Builder::region(&scalars(&[ty.dtype; 2]), |b, args| {
        smallvec![b.compare(direction, args[0], args[1])]
    });
    let (source, init) =
        (g.operand(&Type::new(ty.dtype, &counts)), g.operand(&Type::scalar(ty.dtype)));
    let scatter = Builder::combiner(Binary::Add, ty.dtype);
    g.add(Op::SelectAndScatter(windows, [select, scatter]), &[x, source, init])
}

/// How one operand takes part in a comparator.
#[derive(Clone, Copy)]
struct Criterion {
    direction: Direction,
    total: bool,
    by_size: bool,
}

/// The lexicographic order of the first operands. An `obscured` one is not written as a chain.
fn comparator(dtypes: &[DType], criteria: &[Criterion], obscured: bool) -> Region {
    let pairs: Vec<DType> = dtypes.iter().flat_map(|&dtype| [dtype; 2]).collect();
    Builder::region(&scalars(&pairs), |b, args| {
        let mut rest = None;
        for (criterion, pair) in criteria.iter().zip(args.chunks(2)).rev() {
            // The total order shows a NaN's payload, which a narrow float's size need not keep.
            let is_narrow = b.dtype(pair[0]).is_float() && b.dtype(pair[0]).bits() < 32;
            let by_size = criterion.by_size && !(criterion.total && is_narrow);
            let keys = [pair[0], pair[1]].map(|x| if by_size { b.unary(Unary::Abs, x) } else { x });
            let compare =
                if criterion.total { Elementwise::TotalCompare } else { Elementwise::Compare };
            let [less, equal] = [criterion.direction, Direction::Eq]
                .map(|direction| b.add(Op::Elementwise(compare(direction)), &keys));
            rest = Some(match rest {
                None if obscured => b.compare(Direction::Gt, less, equal),
                None => less,
                Some(rest) if criterion.by_size => b.select(equal, rest, less),
                Some(rest) => {
                    let tie = b.binary(Binary::And, equal, rest);
                    b.binary(Binary::Or, less, tie)
                }
            });
        }
        rest.into_iter().collect()
    })
}

pub(super) fn sort(g: &mut Generator) -> Option<Values> {
    let (x, dim) = g.any_with_dim()?;
    let shape = g.b.shape(x);
    let mut args = vec![x];
    for _ in 0..g.random.below(3) {
        let ty = Type::new(g.dtype(), &shape);
        args.push(if g.random.one_in(3) {
            g.b.iota(ty.dtype, &shape, dim)
        } else {
            g.operand(&ty)
        });
    }
    let dtypes: Vec<DType> = args.iter().map(|&arg| g.b.dtype(arg)).collect();
    let mut criteria = Vec::new();
    for position in 0..g.random.within(1..=args.len()) {
        let dtype = dtypes[position];
        let total = dtype.is_float() && g.random.one_in(2);
        if !total {
            args[position] = without_nan(g, args[position]);
        }
        let direction = g.random.pick(&[Direction::Lt, Direction::Lt, Direction::Gt]);
        let by_size = (dtype.is_integer() || dtype == DType::F32) && g.random.one_in(4);
        criteria.push(Criterion { direction, total, by_size });
    }
    let obscured = g.b.ty(x).count() <= 1000 && g.random.one_in(5);
    g.add(Op::Sort(dim, comparator(&dtypes, &criteria, obscured)), &args)
}

pub(super) fn top_k(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let length = *g.b.ty(x).shape.last()?;
    let k = g.random.within(length.min(1)..=length.min(70));
    g.add(Op::TopK(k), &[x])
}
