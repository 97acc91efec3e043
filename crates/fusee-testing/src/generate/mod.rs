//! Random valid programs.
//!
//! A program grows by recipes, each of which applies an operation or an idiom to values that are
//! already there. A few element types and extents are drawn for the whole program, so that values
//! often suit each other and fuse.

mod arithmetic;
mod attention;
mod combining;
mod control;
mod data;
mod indexing;
mod loops;
mod products;
mod views;

use fusee_graph::{
    Binary, Builder, DType, Dims, Donation, Literal, Op, Program, Scalar, Type, Value, Values,
};

use crate::Case;
use crate::random::Random;

/// How large a program's tensors are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// Up to a few hundred elements, and sometimes none.
    Small,
    /// Up to a few thousand elements: several vectors and warps, with odd tails.
    Medium,
    /// Enough for every split, tile and many tasks.
    Large,
}

impl Scale {
    /// The extents that are drawn from, the most elements in a tensor, and the most recipes.
    fn limits(self) -> (&'static [usize], usize, usize) {
        match self {
            Scale::Small => (&[1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17], 400, 14),
            Scale::Medium => {
                (&[2, 3, 4, 8, 15, 16, 24, 31, 32, 33, 40, 64, 65, 100, 128, 257], 6000, 8)
            }
            Scale::Large => (
                &[2, 3, 8, 33, 64, 100, 256, 300, 513, 1024, 4099, 20000, 65536, 70001],
                220_000,
                4,
            ),
        }
    }
}

/// Adds some operations, or nothing if the operands drawn do not suit them.
type Recipe = fn(&mut Generator) -> Option<Values>;

/// Each recipe's name and weight.
const RECIPES: &[(&str, usize, Recipe)] = &[
    ("unary", 10, arithmetic::unary),
    ("binary", 16, arithmetic::binary),
    ("select", 6, arithmetic::select),
    ("convert", 6, arithmetic::convert),
    ("multiply_add", 2, arithmetic::multiply_add),
    ("softmax", 2, arithmetic::softmax),
    ("layer_norm", 2, arithmetic::layer_norm),
    ("centre", 4, arithmetic::centre),
    ("broadcast", 4, views::broadcast),
    ("reshape", 5, views::reshape),
    ("transpose", 6, views::transpose),
    ("reverse", 3, views::reverse),
    ("slice", 5, views::slice),
    ("pad", 4, views::pad),
    ("concat", 4, views::concat),
    ("dynamic_slice", 3, indexing::dynamic_slice),
    ("dynamic_update", 5, indexing::dynamic_update),
    ("gather", 4, indexing::gather),
    ("scatter", 4, indexing::scatter),
    ("reduce", 9, combining::reduce),
    ("reduce_window", 3, combining::reduce_window),
    ("cumulative", 3, combining::cumulative),
    ("select_and_scatter", 2, combining::select_and_scatter),
    ("sort", 2, combining::sort),
    ("top_k", 1, combining::top_k),
    ("dot", 5, products::dot),
    ("layer", 3, products::layer),
    ("convolution", 3, products::convolution),
    ("fft", 1, products::fft),
    ("linalg", 1, products::linalg),
    ("attention", 1, attention::attention),
    ("while", 5, control::repeat),
    ("scan", 3, control::scan),
    ("batched_while", 2, control::batched),
    ("stencil", 1, loops::stencil),
    ("recurrent", 1, loops::recurrent),
    ("iterated", 1, loops::iterated),
    ("stack", 1, loops::stack),
    ("case", 2, control::case),
    ("call", 1, control::call),
    ("barrier", 1, control::barrier),
];

struct Generator {
    b: Builder,
    random: Random,
    scale: Scale,
    /// One for each recipe.
    weights: Vec<usize>,
    dtypes: Vec<DType>,
    extents: Vec<usize>,
    /// Whether floats hold only small whole numbers, whose sums are exact.
    whole: bool,
    /// The values of the graph being built that recipes may use.
    pool: Vec<Value>,
    /// How many regions enclose that graph. Only the outermost one gains parameters.
    depth: usize,
    args: Vec<Literal>,
}

impl Case {
    /// The program that `seed` names.
    pub fn generate(seed: u64, scale: Scale) -> Case {
        let mut g = Generator::new(seed, scale);
        let stretch = if scale == Scale::Small && g.random.one_in(8) { 5 } else { 1 };
        let steps = g.random.within(1..=stretch * scale.limits().2);
        g.grow(steps);
        g.finish()
    }

    /// `program` on small whole numbers.
    pub fn of_program(program: Program) -> Case {
        let (graph, mut random) = (&program.graph, Random(0));
        let types = graph.types(graph.parameters());
        let args = types.iter().map(|ty| data::literal(&mut random, ty, data::Style::Whole));
        Case { args: args.collect(), program }
    }

    /// A program of one application of the recipe with this name, such as `sort`.
    pub fn of_recipe(name: &str, seed: u64, scale: Scale) -> Case {
        let recipe = RECIPES.iter().find(|recipe| recipe.0 == name).expect("a recipe's name").2;
        let mut seeds = Random(seed);
        loop {
            let mut g = Generator::new(seeds.bits(), scale);
            if let Some(results) = recipe(&mut g) {
                return Case { program: Program::new(name, g.b.finish(&results)), args: g.args };
            }
        }
    }
}

impl Generator {
    fn new(seed: u64, scale: Scale) -> Generator {
        use DType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8, U32};
        let mut random = Random(seed);
        let dtypes = (0..random.within(1..=3)).map(|_| match random.below(8) {
            0..3 => F32,
            3..6 => random.pick(&[I32, I32, F64, BF16, F16, I64, U32, I8, U8, Bool, DType::C64]),
            _ => random.pick(&DType::ALL[..DType::ALL.len() - 1]),
        });
        let dtypes = dtypes.collect();
        let count = random.pick(&[1, 2, 3, 4, 4]);
        let mut extents: Vec<usize> = (0..count).map(|_| random.pick(scale.limits().0)).collect();
        if scale == Scale::Small && random.one_in(12) {
            extents.push(0);
        }
        // Most programs favour a few recipes, so that those meet each other again and again.
        let favour = random.pick(&[1, 50, 50]);
        let weights = RECIPES.iter().map(|r| r.1 * if random.one_in(6) { favour } else { 1 });
        let weights = weights.collect();
        let whole = random.one_in(2);
        let (b, pool, args) = (Builder::new(), Vec::new(), Vec::new());
        Generator { b, random, scale, weights, dtypes, extents, whole, pool, depth: 0, args }
    }

    fn grow(&mut self, mut steps: usize) {
        let total = self.weights.iter().sum();
        while steps > 0 {
            let (mut ticket, mut drawn) = (self.random.below(total), 0);
            while let Some(rest) = ticket.checked_sub(self.weights[drawn]) {
                (ticket, drawn) = (rest, drawn + 1);
            }
            if let Some(results) = RECIPES[drawn].2(self) {
                self.pool.extend(results);
                steps -= 1;
            }
        }
    }

    /// Returns what nothing else uses, and a few values that something does.
    fn finish(mut self) -> Case {
        let uses = self.b.use_counts();
        let mut results = self.pool.clone();
        results.retain(|value| uses[value.index()] == 0 || self.random.one_in(6));
        let mut program = Program::new("case", self.b.finish(&results));
        let mut unclaimed: Vec<Option<&Type>> =
            program.graph.results().iter().map(|&result| Some(program.graph.ty(result))).collect();
        let donating = self.random.one_in(2);
        for (donation, arg) in program.donations.iter_mut().zip(&self.args).filter(|_| donating) {
            let result = unclaimed.iter().rposition(|&ty| ty == Some(arg.ty()));
            *donation = match (result, self.random.below(4)) {
                (_, 0) => Donation::Kept,
                (Some(result), 1 | 2) => {
                    unclaimed[result] = None;
                    Donation::AliasedTo(result)
                }
                _ => Donation::Donated,
            };
        }
        Case { program, args: self.args }
    }

    fn most_elements(&self) -> usize {
        self.scale.limits().1
    }

    fn fits(&self, shape: &[usize]) -> bool {
        let count = shape.iter().fold(1usize, |count, &n| count.saturating_mul(n.max(1)));
        shape.len() <= 6 && count <= self.most_elements()
    }

    /// Applies `op`, unless its operands do not suit it or a result is too large.
    fn add(&mut self, op: Op, args: &[Value]) -> Option<Values> {
        let results = self.b.try_add(op, args).ok()?;
        results.iter().all(|&result| self.fits(&self.b.ty(result).shape)).then_some(results)
    }

    fn dtype(&mut self) -> DType {
        self.random.pick(&self.dtypes)
    }

    fn extent(&mut self) -> usize {
        self.random.pick(&self.extents)
    }

    fn shape(&mut self) -> Dims {
        let mut shape = Dims::new();
        let rank = self.random.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4]);
        for _ in 0..if self.scale == Scale::Small { rank } else { rank + 1 } {
            let (extent, place) = (self.extent(), self.random.within(0..=shape.len()));
            shape.insert(place, extent);
            if !self.fits(&shape) {
                shape.remove(place);
            }
        }
        shape
    }

    /// Any value, most often a recent one.
    fn any(&mut self) -> Value {
        if self.pool.is_empty() || (self.depth == 0 && self.random.one_in(8)) {
            let ty = Type::new(self.dtype(), &self.shape());
            return self.fresh(&ty);
        }
        let reach = if self.random.one_in(2) { self.pool.len().min(2) } else { self.pool.len() };
        self.pool[self.pool.len() - 1 - self.random.below(reach)]
    }

    /// Any value that has dimensions, and one of them.
    fn any_with_dim(&mut self) -> Option<(Value, usize)> {
        let x = self.any();
        let rank = self.b.ty(x).rank();
        (rank > 0).then(|| (x, self.random.below(rank)))
    }

    /// A value of this type: one that is there, a new one, or a view of another.
    fn operand(&mut self, ty: &Type) -> Value {
        let mut suitable = self.pool.clone();
        suitable.retain(|&value| self.b.ty(value).shape == ty.shape);
        let x = match self.random.below(6) {
            0..4 if !suitable.is_empty() => self.random.pick(&suitable),
            4 if !self.pool.is_empty() => self.any(),
            _ => return self.fresh(ty),
        };
        let x = self.fitted(x, &ty.shape);
        self.b.convert(x, ty.dtype)
    }

    fn operand_like(&mut self, x: Value) -> Value {
        self.operand(&self.b.ty(x).clone())
    }

    /// The elements of `x`, cut or repeated to fill `shape`.
    fn fitted(&mut self, x: Value, shape: &[usize]) -> Value {
        let (from, wanted) = (self.b.ty(x).clone(), shape.iter().product::<usize>());
        let mut free = 0..shape.len();
        let dims: Option<Dims> =
            from.shape.iter().map(|&n| free.find(|&d| shape[d] == n)).collect();
        match dims {
            Some(dims) => self.b.broadcast(x, shape, &dims),
            None if from.count() == 0 => self.fresh(&Type::new(from.dtype, shape)),
            None => {
                let times = wanted.div_ceil(from.count()).max(1);
                let flat = self.b.reshape(x, &[from.count()]);
                let repeated = self.b.broadcast(flat, &[times, from.count()], &[1]);
                let flat = self.b.reshape(repeated, &[times * from.count()]);
                let cut = self.b.slice_dim(flat, 0, 0, wanted);
                self.b.reshape(cut, shape)
            }
        }
    }

    /// `x` reduced by a monoid from its identity.
    fn reduced(&mut self, op: Binary, x: Value, dims: &[usize]) -> Option<Value> {
        let dtype = self.b.dtype(x);
        let identity = op.identity(dtype).filter(|_| op.accepts(dtype))?;
        let init = if op == Binary::Add { Scalar::from_int(dtype, 0) } else { identity };
        let init = self.b.scalar(init);
        Some(self.b.reduce(op, x, init, dims))
    }
}

fn one(value: Value) -> Option<Values> {
    Some(Values::from_elem(value, 1))
}
