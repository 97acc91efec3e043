//! Moves the elementwise work after a product or a convolution into the library's call.
//!
//! Each operation in turn joins the call that gives its operand, if nothing else reads that operand.
//! So the sums are never stored, and no value comes to exist in two roundings.

use fusee_graph::{
    Activation, Binary, Builder, Convolution, ConvolutionKind, DType, Elementwise, Epilogue, Graph,
    Op, Routine, Scalar, Unary, Value, Values,
};
use smallvec::SmallVec;

use crate::fuse::storage;
use crate::rewrite::Site;
use crate::{Epilogues, Target};

/// A library works along rows, so shorter ones are better left to a kernel.
const LEAST_COLUMNS: usize = 8;
/// How often GELU's expression reads its argument: thrice in the cube, and twice besides.
const GELU_READS: u32 = 5;
/// No product in that expression has more factors.
const MOST_FACTORS: usize = 4;

pub(crate) fn concerns(op: &Op) -> bool {
    matches!(op, Op::Routine(routine) if routine.epilogue().is_some())
}

/// The replacement of a node whose operands have become `args`, if it can join a call.
pub(crate) fn fold(b: &mut Builder, site: &Site, args: &[Value], target: &Target) -> Option<Value> {
    let Op::Elementwise(Elementwise::Binary(op)) = site.node.op else { return None };
    let operands = [0, 1].map(|side| Twin { old: site.node.args[side], new: args[side] });
    let reader = Reader { b, site, target };
    let call = match op {
        Binary::Add | Binary::Sub => (0..2).find_map(|side| {
            let is_negated = |side| op == Binary::Sub && side == 1;
            let negated = [side, 1 - side].map(is_negated);
            reader.added(operands[side], operands[1 - side], negated)
        }),
        Binary::Mul => reader.scaled(operands).or_else(|| reader.gelu(operands)),
        Binary::Max if b.splat(args[1]).is_some_and(|floor| floor.bits == 0) => {
            reader.call(operands[0], 1)?.activated(Activation::Relu)
        }
        _ => None,
    }?;
    // Libraries have convolution kernels for epilogues with a bias, and compile any other.
    if matches!(call.routine, Routine::Convolution(_)) && !call.epilogue.bias {
        return None;
    }
    let result = call.emit(b);
    Some(b.reshape(result, &b.shape(args[0])))
}

/// A value of the graph as it was, where its uses are known, and what it has become.
#[derive(Clone, Copy)]
struct Twin {
    old: Value,
    new: Value,
}

/// A library call that is being extended.
struct Call {
    routine: Routine,
    allowed: Epilogues,
    dtype: DType,
    /// The extent of the result's last dimension.
    columns: usize,
    epilogue: Epilogue,
    factors: [Value; 2],
    addend: Option<Value>,
    bias: Option<Value>,
}

impl Call {
    fn activated(mut self, activation: Activation) -> Option<Self> {
        let dtypes = match activation {
            Activation::Relu => self.allowed.relu,
            Activation::Gelu => self.allowed.gelu,
        };
        self.epilogue.activation = Some(activation);
        dtypes.contains(&self.dtype).then_some(self)
    }

    fn emit(self, b: &mut Builder) -> Value {
        let args: Values = self.factors.into_iter().chain(self.addend).chain(self.bias).collect();
        b.add(Op::Routine(Box::new(self.routine.with_epilogue(self.epilogue))), &args)
    }
}

struct Reader<'a> {
    b: &'a Builder,
    site: &'a Site<'a>,
    target: &'a Target,
}

impl Reader<'_> {
    fn uses(&self, old: Value) -> u32 {
        self.site.uses[old.index()]
    }

    /// The call whose result is `x`, if `x` has just these `uses` and the call can do more.
    fn call(&self, x: Twin, uses: u32) -> Option<Call> {
        let result = storage(self.b, x.new);
        let node = self.b.node(result);
        let Op::Routine(routine) = &node.op else { return None };
        let epilogue = *routine.epilogue().filter(|epilogue| epilogue.activation.is_none())?;
        let allowed = match **routine {
            Routine::MatMul(_) => self.target.product_epilogues,
            Routine::Convolution(Convolution {
                kind: ConvolutionKind::Forward, groups: 1, ..
            }) => self.target.convolution_epilogues,
            _ => return None,
        };
        let source = storage(self.site.graph, x.old);
        let is_private = self.uses(x.old) == uses && (source == x.old || self.uses(source) == 1);
        let ty = self.b.ty(result);
        let served =
            [ty.dtype, self.b.dtype(node.args[0])].iter().all(|of| allowed.sums.contains(of));
        let [addend, bias] = epilogue.operands(&node.args).map(|operand| operand.copied());
        let columns = ty.shape[ty.rank() - 1];
        (is_private && served && columns >= LEAST_COLUMNS).then(|| Call {
            routine: (**routine).clone(),
            allowed,
            dtype: ty.dtype,
            columns,
            epilogue,
            factors: [node.args[0], node.args[1]],
            addend,
            bias,
        })
    }

    /// The operands of `x`, if it is a product that nothing else reads.
    fn factors(&self, x: Twin) -> Option<[Twin; 2]> {
        let old = private(self.site, x.old, Elementwise::Binary(Binary::Mul))?;
        let new = self.b.node(x.new);
        (new.op == self.site.graph.node(x.old).op)
            .then(|| [0, 1].map(|side| Twin { old: old[side], new: new.args[side] }))
    }

    /// The value of a constant factor that a library may apply. With a zero it would skip its
    /// operand, NaNs and all.
    fn factor(&self, x: Twin) -> Option<f64> {
        self.b.splat(x.new)?.to_f64().filter(|factor| factor.is_normal())
    }

    /// A negative scale would make a negative zero, which a library may lose.
    fn scaled(&self, [x, factor]: [Twin; 2]) -> Option<Call> {
        let scale = self.factor(factor).filter(|&scale| scale > 0.0)?;
        let mut call = self.call(x, 1).filter(|call| call.epilogue.is_empty())?;
        call.epilogue.scale = Some(Scalar::from_f64(call.dtype, scale));
        Some(call)
    }

    /// The call that gives `x` with `term` added, where either may be `negated`.
    fn added(&self, x: Twin, term: Twin, negated: [bool; 2]) -> Option<Call> {
        let mut call = self.call(x, 1)?;
        if call.bias.is_none()
            && negated == [false; 2]
            && let Some(bias) = self.as_bias(term.new, call.columns)
        {
            (call.epilogue.bias, call.bias) = (true, Some(bias));
            return Some(call);
        }
        let scaled = self.factors(term).and_then(|[x, factor]| Some((x, self.factor(factor)?)));
        let (term, factor) = scaled.unwrap_or((term, 1.0));
        if call.addend.is_some() || negated[0] && call.bias.is_some() || !self.is_stored(term) {
            return None;
        }
        let signed = |x: f64, negated| Scalar::from_f64(call.dtype, if negated { -x } else { x });
        if negated[0] {
            call.epilogue.scale = Some(signed(call.epilogue.factors()[0], true));
        }
        call.epilogue.addend = Some(signed(factor, negated[1]));
        call.addend = Some(term.new);
        Some(call)
    }

    /// The tensor that `x` repeats, if that fills its trailing `columns` elements.
    fn as_bias(&self, x: Value, columns: usize) -> Option<Value> {
        let node = self.b.node(x);
        let Op::Broadcast { shape, dims } = &node.op else {
            return (self.b.ty(x).count() == columns && self.b.splat(x).is_none()).then_some(x);
        };
        let trailing: usize = shape[*dims.first()?..].iter().product();
        let fills = trailing == columns && self.b.ty(node.args[0]).count() == columns;
        (fills && dims.is_sorted()).then_some(node.args[0])
    }

    /// Whether `x` would be in memory in any case. Otherwise it is cheaper within a kernel.
    fn is_stored(&self, x: Twin) -> bool {
        match self.b.node(storage(self.b, x.new)).op {
            Op::Parameter(..) | Op::Routine(_) | Op::While(_) | Op::Case(_) => true,
            Op::Elementwise(_) => self.uses(x.old) > 1,
            _ => false,
        }
    }

    /// The call that gives `x` in a product of `x`, a half, and one plus GELU's tangent of `x`.
    fn gelu(&self, operands: [Twin; 2]) -> Option<Call> {
        let mut factors = SmallVec::<[Twin; MOST_FACTORS]>::from_slice(&operands);
        let (at, pair) = (0..2).find_map(|at| Some((at, self.factors(factors[at])?)))?;
        factors[at] = pair[0];
        factors.push(pair[1]);
        factors.retain(|factor| !is_constant(self.site.graph, factor.old, 0.5));
        let [first, second] = factors[..] else { return None };
        let (x, _) = [(first, second), (second, first)]
            .into_iter()
            .find(|(x, gate)| is_gate(self.site, gate.old, x.old).is_some())?;
        self.call(x, GELU_READS)?.activated(Activation::Gelu)
    }
}

/// The operands of `x`, if `op` gives it and it has one use.
fn private<'a>(site: &Site<'a>, x: Value, op: Elementwise) -> Option<&'a [Value]> {
    let node = site.graph.node(x);
    (site.uses[x.index()] == 1 && node.op == Op::Elementwise(op)).then_some(&node.args[..])
}

fn is_constant(graph: &Graph, x: Value, value: f64) -> bool {
    graph.splat(x).is_some_and(|scalar| scalar == Scalar::from_f64(scalar.dtype, value))
}

/// The factors of `x` other than `constant`, which must be one of them, however they are grouped.
fn times(site: &Site, x: Value, constant: f64) -> Option<Values> {
    let (mut factors, mut at) = (Values::from_slice(&[x]), 0);
    while at < factors.len() && factors.len() <= MOST_FACTORS {
        match private(site, factors[at], Elementwise::Binary(Binary::Mul)) {
            Some(pair) => {
                factors[at] = pair[0];
                factors.push(pair[1]);
            }
            None => at += 1,
        }
    }
    factors.remove(factors.iter().position(|&x| is_constant(site.graph, x, constant))?);
    Some(factors)
}

/// Succeeds if `gate` is `1 + tanh(slope * (x + cubic * x³))`.
fn is_gate(site: &Site, gate: Value, x: Value) -> Option<()> {
    let beside = |sum: Value, is_term: &dyn Fn(Value) -> bool| {
        let terms = private(site, sum, Elementwise::Binary(Binary::Add))?;
        Some(terms[1 - terms.iter().position(|&term| is_term(term))?])
    };
    let tangent = beside(gate, &|term| is_constant(site.graph, term, 1.0))?;
    let argument = private(site, tangent, Elementwise::Unary(Unary::Tanh))?[0];
    let [sum] = times(site, argument, Activation::GELU_SLOPE)?[..] else { return None };
    let cube = times(site, beside(sum, &|term| term == x)?, Activation::GELU_CUBIC)?;
    (cube[..] == [x; 3]).then_some(())
}
