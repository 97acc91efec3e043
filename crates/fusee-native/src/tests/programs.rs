//! Random functions with nested loops, branches, calls and more live values than registers.

use fusee_kernel::lane::{
    Access, Base, Binary, Builder, Cast, Expr, Function, Kind, Mask, Reg, Relation, Shuffle, Ty,
};

use super::operations::{UNARIES, binaries, converted, guarded, relations, samples};
use super::{Failures, ISAS, NUMBERS, Random, STOP, plain, settled};
use crate::Isa;

/// The bytes of the buffer that is read and written at random, and of scratch memory.
const MEMORY: usize = 1024;

struct Generator {
    b: Builder,
    random: Random,
    /// The registers that are visible.
    pool: Vec<Reg>,
    /// The types that this function favours, so that their registers run out.
    types: Vec<Ty>,
    /// How far back in the pool operands are taken from.
    reach: usize,
    /// The bytes of results that have been given places.
    results: usize,
}

impl Generator {
    fn ty(&mut self) -> Ty {
        self.random.pick(&self.types)
    }

    fn number(&mut self) -> Ty {
        let ty = self.ty();
        if ty.kind == Kind::Bool { Ty { kind: self.random.pick(&NUMBERS), ..ty } } else { ty }
    }

    /// A register of `ty`, or of its uniform form.
    fn operand(&mut self, ty: Ty) -> Reg {
        let fits =
            |&reg: &Reg| self.b.kind(reg) == ty.kind && (ty.varying || !self.b.is_varying(reg));
        let found: Vec<Reg> =
            self.pool.iter().rev().copied().filter(fits).take(self.reach).collect();
        match self.random.below(8) {
            0 if ty.kind == Kind::Bool => self.b.bool(self.random.below(2) == 0),
            0 => self.b.bits(ty.kind, self.random.pick(&samples(ty.kind)[..8])),
            choice if choice > 1 && !found.is_empty() => self.random.pick(&found),
            _ if ty.kind == Kind::Bool => self.comparison(ty.varying),
            _ => self.load(ty),
        }
    }

    /// A register of exactly `ty`.
    fn exactly(&mut self, ty: Ty) -> Reg {
        let reg = self.operand(ty);
        if ty.varying { self.b.splat(reg) } else { reg }
    }

    fn comparison(&mut self, varying: bool) -> Reg {
        let ty = Ty { varying, ..self.number() };
        let (x, y) = (self.operand(ty), self.operand(ty));
        self.b.compare(self.random.pick(relations(ty.kind)), x, y)
    }

    fn access(&mut self, ty: Ty) -> Access {
        let mut access = plain(&mut self.b, 0, self.random.below(8) * 64, ty.kind, ty.varying);
        match self.random.below(12) {
            0 => access.base = Base::Scratch,
            1 => access.mask = Mask::First(1 + self.random.below(7) as u32),
            2 => access.mask = Mask::Where(self.comparison(ty.varying)),
            3 => {
                let kind = self.random.pick(&[Kind::I32, Kind::I64]);
                let index = self.operand(Ty { kind, varying: false });
                access.index = Some(self.b.binary_int(Binary::And, index, 15));
            }
            _ => {}
        }
        access
    }

    /// Memory holds integers, so that floats are of moderate size.
    fn load(&mut self, ty: Ty) -> Reg {
        if ty.kind.is_float() && self.random.below(2) == 0 {
            let (argument, offset) =
                (2 + u32::from(ty.kind == Kind::F64), self.random.below(8) * 64);
            let access = plain(&mut self.b, argument, offset, ty.kind, ty.varying);
            return self.b.load(ty.kind, 1, Access { read_only: true, ..access })[0];
        }
        let access = self.access(Ty { kind: ty.kind.integer(), ..ty });
        let value = self.b.load(ty.kind.integer(), 1, access)[0];
        self.b.cast(Cast::Value, value, ty.kind)
    }

    fn expression(&mut self) -> Reg {
        let ty = self.ty();
        let (x, y) = (self.operand(ty), self.operand(ty));
        let (choice, width) = (self.random.below(12), self.b.machine().width as usize);
        match choice {
            0..3 if ty.kind == Kind::Bool => self.comparison(ty.varying),
            3 if ty.kind == Kind::Bool => self.b.expr(Expr::Any(x)),
            0..3 if ty.kind.is_float() => {
                let z = self.operand(ty);
                self.b.fma(x, y, z)
            }
            3 if ty.kind.is_float() => self.b.unary(self.random.pick(&UNARIES), x),
            4 => {
                let condition = self.operand(Ty { kind: Kind::Bool, ..ty });
                self.b.select(condition, x, y)
            }
            5 if ty.kind != Kind::Bool => {
                let to = self.number().kind;
                converted(&mut self.b, x, to)
            }
            6 => self.b.shuffle(Shuffle::Xor(self.random.below(width) as u32), x),
            7 => self.b.extract(x, self.random.below(width) as u32),
            8 => self.b.binary(binaries(ty.kind)[0], x, y),
            _ => guarded(&mut self.b, self.random.pick(binaries(ty.kind)), x, y),
        }
    }

    /// Stores `value` in a place of its own, mixed with what earlier trips left there.
    fn observe(&mut self, value: Reg) {
        let value = settled(&mut self.b, value);
        let (kind, varying) = (self.b.kind(value).integer(), self.b.is_varying(value));
        let access = plain(&mut self.b, 1, self.results, kind, varying);
        self.results += 128;
        let (bits, old) = (self.b.cast(Cast::Bits, value, kind), self.b.load(kind, 1, access)[0]);
        let mixed = self.b.add(old, bits);
        self.b.store(&[mixed], access);
    }

    fn block(&mut self, depth: usize) {
        for _ in 0..self.random.pick(&[0, 3, 10, 40]) + 10 * usize::from(depth == 0) {
            match self.random.below(if depth < 3 { 40 + 20 * depth } else { 10_000 }) {
                0..3 => self.repeat(depth + 1),
                3..6 => self.branch(depth + 1),
                6 => self.b.call(self.random.below(STOP as usize) as u32),
                choice if choice % 16 == 7 => {
                    let ty = Ty { kind: self.number().kind.integer(), ..self.ty() };
                    let (value, access) = (self.exactly(ty), self.access(ty));
                    self.b.store(&[value], access);
                }
                choice if choice % 16 == 8 => {
                    let ty = self.ty();
                    let value = self.operand(ty);
                    self.observe(value);
                }
                _ => {
                    let value = self.expression();
                    self.pool.push(value);
                }
            }
        }
    }

    fn some_types(&mut self) -> Vec<Ty> {
        (0..self.random.pick(&[0, 1, 3, 8, 24, 40])).map(|_| self.ty()).collect()
    }

    fn repeat(&mut self, depth: usize) {
        let (types, visible) = (self.some_types(), self.pool.len());
        let mut inits: Vec<Reg> = types.iter().map(|&ty| self.exactly(ty)).collect();
        inits.push(self.b.int(Kind::I64, 0));
        let current = self.b.begin_loop(&inits);
        self.pool.extend(&current);
        self.block(depth);
        let mut next = Vec::new();
        for (&ty, &own) in types.iter().zip(&current) {
            let other = self.exactly(ty);
            let mixed = self.b.binary(binaries(ty.kind)[0], own, other);
            next.push(self.random.pick(&[other, other, mixed, mixed, own]));
        }
        let count = self.b.binary_int(Binary::Add, current[types.len()], 1);
        next.push(count);
        let again = self.b.compare_int(Relation::Lt, count, 1 + self.random.below(3) as i64);
        self.b.end_loop(&inits, &current, &next, again);
        self.pool.truncate(visible);
        self.pool.extend(&current);
    }

    fn branch(&mut self, depth: usize) {
        let (types, visible) = (self.some_types(), self.pool.len());
        let condition = self.operand(Ty { kind: Kind::Bool, varying: false });
        let [then, otherwise] = [(); 2].map(|()| {
            self.b.begin_arm();
            self.block(depth);
            let yields: Vec<Reg> = types.iter().map(|&ty| self.operand(ty)).collect();
            self.pool.truncate(visible);
            self.b.end_arm(&yields)
        });
        self.pool.extend(self.b.choose(condition, then, otherwise));
    }
}

fn generate(isa: Isa, seed: u64) -> (Function, Vec<Vec<u8>>) {
    let mut random = Random(seed);
    let kinds = [Kind::Bool, Kind::I32, Kind::I64, Kind::F32, Kind::F64];
    let count = random.pick(&[1, 2, 4, 10]);
    let types = (0..count).map(|_| Ty { kind: random.pick(&kinds), varying: random.below(2) == 0 });
    let (types, reach) = (types.collect(), random.pick(&[3, 12, 100]));
    let b = Builder::new(isa.machine());
    let mut g = Generator { b, random, pool: Vec::new(), types, reach, results: 0 };

    // Some frames are of many pages. Scratch memory must be written before it is read.
    g.b.reserve(g.random.pick(&[MEMORY as u32, 5000, 256 << 10]));
    for offset in (0..MEMORY).step_by(4 * isa.machine().width as usize) {
        let (lane, access) = (g.b.expr(Expr::Lane), plain(&mut g.b, 0, offset, Kind::I32, true));
        g.b.store(&[lane], Access { base: Base::Scratch, ..access });
    }
    g.block(0);
    for (number, value) in g.pool.clone().into_iter().enumerate() {
        if number % 64 == 63 && seed.is_multiple_of(8) {
            g.b.call(STOP);
        }
        g.observe(value);
    }
    let floats = (0..MEMORY / 4).map(|i| (i * 37 % 101) as f32 / 29.0 - 1.7);
    let buffers = vec![
        g.random.bytes(MEMORY),
        vec![0; g.results],
        floats.clone().flat_map(f32::to_le_bytes).collect(),
        floats.flat_map(|value| f64::from(value).to_le_bytes()).collect(),
    ];
    (g.b.finish(4, 1, 1), buffers)
}

#[test]
fn random_functions() {
    let count = std::env::var("FUSEE_TEST_SEEDS").map_or(100, |count| count.parse().unwrap());
    let mut failures = Failures::default();
    for (seed, isa) in (0..count).flat_map(|seed| ISAS.map(|isa| (seed, isa))) {
        let (function, buffers) = generate(isa, seed);
        failures.compare(&format!("seed {seed}"), isa, &function, &buffers);
    }
    failures.report();
}
