//! Turns a comparator into unsigned integers that have the same order.

use fusee_graph::{
    Binary, Builder, Class, DType, Direction, Elementwise, Graph, Op, Result, Unary, Value, Values,
};

/// A `u32` or `u64` tensor of which only the low `bits` bits are used.
#[derive(Clone, Copy)]
pub(super) struct Key {
    pub(super) value: Value,
    pub(super) bits: u32,
    /// The integers that the key is made of, if it only flips some of their bits, and those bits.
    origin: Option<(Value, i128)>,
}

fn word(bits: u32) -> DType {
    if bits <= 32 { DType::U32 } else { DType::U64 }
}

impl Key {
    pub(super) fn new(value: Value, bits: u32) -> Key {
        Key { value, bits, origin: None }
    }

    /// The key in the order of `x`, which for floats is the total order.
    pub(super) fn total(b: &mut Builder, x: Value) -> Key {
        let dtype = b.dtype(x);
        let bits = dtype.bits();
        let pattern = match DType::integer(Class::Unsigned, bits) {
            Some(unsigned) => b.bitcast(x, unsigned),
            None if dtype == DType::Bool => x,
            // No integer has the width of a six-bit float, but `f16` holds all its values.
            None => {
                let wider = b.convert(x, DType::F16);
                return Key::total(b, wider);
            }
        };
        let pattern = b.convert(pattern, word(bits));
        let sign = 1 << (bits - 1);
        let value = match dtype.class() {
            Class::Signed => b.binary_int(Binary::Xor, pattern, sign),
            Class::Float if dtype != DType::F8E8M0FNU => {
                let negative = b.compare_int(Direction::Ge, pattern, sign);
                let [all, sign] = [2 * sign - 1, sign].map(|mask| b.int_like(pattern, mask));
                let flipped = b.select(negative, all, sign);
                b.binary(Binary::Xor, pattern, flipped)
            }
            _ => pattern,
        };
        let flipped = if dtype.class() == Class::Signed { sign } else { 0 };
        Key { value, bits, origin: dtype.is_integer().then_some((x, flipped)) }
    }

    /// The key in the order of `<`, under which zeros tie. NaN, which that leaves open, is greatest.
    fn partial(b: &mut Builder, x: Value) -> Key {
        if !b.dtype(x).is_float() {
            return Key::total(b, x);
        }
        let zero = b.float_like(x, 0.0);
        let is_zero = b.compare(Direction::Eq, x, zero);
        let canonical = b.select(is_zero, zero, x);
        let Key { value, bits, .. } = Key::total(b, canonical);
        let is_nan = b.compare(Direction::Ne, x, x);
        let greatest = b.int_like(value, (1 << bits) - 1);
        Key::new(b.select(is_nan, greatest, value), bits)
    }

    /// The key in the opposite order.
    pub(super) fn reversed(self, b: &mut Builder) -> Key {
        let all = (1 << self.bits) - 1;
        let origin = self.origin.map(|(x, flipped)| (x, flipped ^ all));
        Key { value: b.binary_int(Binary::Xor, self.value, all), origin, ..self }
    }

    /// The elements of `x` that have these `keys`, if the key tells them.
    pub(super) fn restore(self, b: &mut Builder, x: Value, keys: Value) -> Option<Value> {
        let (_, flipped) = self.origin.filter(|&(origin, _)| origin == x)?;
        let pattern = b.binary_int(Binary::Xor, keys, flipped);
        let pattern = b.convert(pattern, DType::integer(Class::Unsigned, self.bits)?);
        Some(b.bitcast(pattern, b.dtype(x)))
    }
}

/// Joins neighbouring keys into as few words as keep their lexicographic order.
pub(super) fn pack(b: &mut Builder, keys: &[Key]) -> Vec<Key> {
    let mut words: Vec<Key> = Vec::new();
    for &key in keys {
        match words.last_mut() {
            Some(high) if high.bits + key.bits <= 64 => {
                let bits = high.bits + key.bits;
                let [upper, lower] = [high.value, key.value].map(|x| b.convert(x, word(bits)));
                let upper = b.binary_int(Binary::ShiftLeft, upper, key.bits.into());
                *high = Key::new(b.binary(Binary::Or, upper, lower), bits);
            }
            _ => words.push(key),
        }
    }
    words
}

/// The keys of `args`, most significant first, if `comparator` orders lexicographically by
/// functions of each element.
pub(super) fn of_comparator(
    b: &mut Builder,
    comparator: &Graph,
    args: &[Value],
) -> Result<Option<Vec<Key>>> {
    let analysis = Analysis::new(comparator)?;
    let Some(links) = analysis.chain() else { return Ok(None) };
    let subjects: Values = links.iter().map(|link| link.subject).collect();
    let subjects = b.map(&analysis.merged.finish(&subjects), &b.shape(args[0]), args)?;

    let mut keys = Vec::new();
    for (link, x) in links.iter().zip(subjects) {
        let parts = match b.dtype(x).is_complex() {
            true => vec![b.unary(Unary::Real, x), b.unary(Unary::Imag, x)],
            false => vec![x],
        };
        for part in parts {
            let key = if link.total { Key::total(b, part) } else { Key::partial(b, part) };
            keys.push(if link.descending { key.reversed(b) } else { key });
        }
    }
    Ok(Some(keys))
}

/// A comparison of `f(first)` with `f(second)`.
#[derive(Clone, Copy)]
struct Link {
    /// `f`, as a value of [`Analysis::merged`].
    subject: Value,
    total: bool,
    direction: Direction,
    descending: bool,
}

const FIRST: u8 = 1;
const SECOND: u8 = 2;

struct Analysis {
    /// The comparator, as plain arithmetic.
    graph: fusee_graph::Region,
    /// The comparator applied to one element and itself. Equal nodes merge, so two values that
    /// are the same function of either element have one image here.
    merged: Builder,
    /// For each value of `graph`, its image and the elements that it depends on.
    images: Vec<(Value, u8)>,
}

impl Analysis {
    fn new(comparator: &Graph) -> Result<Analysis> {
        let types = comparator.types(comparator.parameters());
        let mut flat = Builder::new();
        let parameters: Values = types.iter().map(|ty| flat.parameter(ty.clone())).collect();
        let results = flat.map(comparator, &[], &parameters)?;
        let graph = flat.finish(&results);

        let mut merged = Builder::new();
        let element: Values =
            types.iter().step_by(2).map(|ty| merged.parameter(ty.clone())).collect();
        let mut images: Vec<(Value, u8)> = Vec::new();
        for node in graph.nodes() {
            let image = if let Op::Parameter(position, _) = node.op {
                (element[position / 2], [FIRST, SECOND][position % 2])
            } else {
                let args: Values = node.args.iter().map(|arg| images[arg.index()].0).collect();
                let sides = node.args.iter().fold(0, |sides, arg| sides | images[arg.index()].1);
                (merged.add(node.op.clone(), &args), sides)
            };
            images.push(image);
        }
        Ok(Analysis { graph, merged, images })
    }

    fn chain(&self) -> Option<Vec<Link>> {
        let (mut links, mut rest) = (Vec::new(), self.graph.results()[0]);
        while let Some((link, tie_break)) = self.step(rest) {
            links.push(link);
            rest = tie_break;
        }
        // A last link that is not strict leaves the order of ties open, so it may be stable.
        let last = self.link(rest)?;
        links.push(last);
        (!matches!(last.direction, Direction::Eq | Direction::Ne)).then_some(links)
    }

    /// Reads `less | (equal & tie_break)`, or the same written as a selection.
    fn step(&self, value: Value) -> Option<(Link, Value)> {
        let reading = |less: Value, test: Value, direction: Direction, tie_break: Value| {
            let (less, test) = (self.link(less)?, self.link(test)?);
            let strict = matches!(less.direction, Direction::Lt | Direction::Gt);
            let alike = (less.subject, less.total) == (test.subject, test.total);
            (strict && alike && test.direction == direction).then_some((less, tie_break))
        };
        let node = self.graph.node(value);
        if let (Op::Elementwise(Elementwise::Select), &[test, yes, no]) = (&node.op, &*node.args) {
            return reading(no, test, Direction::Eq, yes).or(reading(yes, test, Direction::Ne, no));
        }
        self.both_ways(value, Binary::Or)?.into_iter().find_map(|[less, tie]| {
            let mut ways = self.both_ways(tie, Binary::And)?.into_iter();
            ways.find_map(|[equal, tie_break]| reading(less, equal, Direction::Eq, tie_break))
        })
    }

    /// The operands in both orders, if `op` gives `value`.
    fn both_ways(&self, value: Value, op: Binary) -> Option<[[Value; 2]; 2]> {
        let node = self.graph.node(value);
        let matches = node.op == Op::Elementwise(Elementwise::Binary(op));
        matches.then(|| [[node.args[0], node.args[1]], [node.args[1], node.args[0]]])
    }

    fn link(&self, value: Value) -> Option<Link> {
        let node = self.graph.node(value);
        let (direction, total) = match node.op {
            Op::Elementwise(Elementwise::Compare(direction)) => (direction, false),
            Op::Elementwise(Elementwise::TotalCompare(direction)) => (direction, true),
            _ => return None,
        };
        let [(subject, left), (other, right)] = [0, 1].map(|i| self.images[node.args[i].index()]);
        let exchanged = match (left, right) {
            (FIRST, SECOND) => false,
            (SECOND, FIRST) => true,
            _ => return None,
        };
        let descending = matches!(direction, Direction::Gt | Direction::Ge) != exchanged;
        (subject == other).then_some(Link { subject, total, direction, descending })
    }
}
