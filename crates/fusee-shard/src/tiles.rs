//! What the devices hold of each tensor, and how an operation is divided given that.
//!
//! A tensor is resharded only when a user asks for it in another layout, and each layout is made
//! once. Terms are summed as late as that, so that the user's layout decides between an all-reduce
//! and a reduce-scatter.

use fusee_graph::{Binary, Builder, Elementwise, Location, Op, Result, Type, Value, Values};

use crate::Gathered;
use crate::division::Division;
use crate::layout::Layout;
use crate::local::{Local, gives_terms};
use crate::mesh::Mesh;
use crate::reshard::{cost, reshard};
use crate::rules::{Kind, Rule};

/// How many multiplications take as long as receiving one byte.
const PRODUCTS_PER_BYTE: f64 = 32.0;
/// The most tensors of one operation whose layouts are each tried as the one that prevails.
const MAX_LEADERS: usize = 8;
/// The longest chain of operations that is made afresh for each layout.
const MAX_RECIPE_DEPTH: usize = 64;

/// A position in [`Tiles::tensors`].
pub(crate) type Id = usize;

struct Tensor {
    /// The type of the whole.
    ty: Type,
    /// How it would best lie.
    layout: Layout,
    /// Its tile in each layout that has been made.
    copies: Vec<(Layout, Value)>,
    source: Source,
}

/// Where the first copy of a tensor comes from.
enum Source {
    /// It is there.
    Made,
    /// This device's term, which may be of a wider type.
    Term(Layout, Value),
    /// It is cheaper to make in any layout than to move.
    Recipe { op: Op, operands: Vec<Id>, location: Location, depth: usize },
}

/// The tensors of a program. Each belongs to the graph that was being built when it was added.
pub(crate) struct Tiles {
    pub devices: usize,
    tensors: Vec<Tensor>,
    pub gathered: Vec<Gathered>,
}

impl Tiles {
    pub fn new(devices: usize) -> Tiles {
        Tiles { devices, tensors: Vec::new(), gathered: Vec::new() }
    }

    fn add(&mut self, ty: &Type, layout: Layout, source: Source) -> Id {
        self.tensors.push(Tensor { ty: ty.clone(), layout, copies: Vec::new(), source });
        self.tensors.len() - 1
    }

    /// A tensor of type `ty`, of which this device has `tile`.
    pub fn hold(&mut self, ty: &Type, layout: Layout, tile: Value) -> Id {
        if !layout.terms.is_empty() {
            return self.add(ty, layout.clone(), Source::Term(layout, tile));
        }
        let id = self.add(ty, layout.clone(), Source::Made);
        self.tensors[id].copies.push((layout, tile));
        id
    }

    /// A tensor that `op` makes when it is fetched, unless its chain of such would be too long.
    pub fn defer(
        &mut self,
        b: &Builder,
        op: &Op,
        operands: &[Id],
        (ty, layout): &(&Type, Layout),
    ) -> Option<Id> {
        let depth = |&id: &Id| match self.tensors[id].source {
            Source::Recipe { depth, .. } => depth + 1,
            _ => 0,
        };
        let depth = operands.iter().map(depth).max().unwrap_or(0);
        let (operands, location) = (operands.to_vec(), b.location.clone());
        let recipe = Source::Recipe { op: op.clone(), operands, location, depth };
        (depth < MAX_RECIPE_DEPTH).then(|| self.add(ty, layout.clone(), recipe))
    }

    /// How a tensor would best lie.
    pub fn layout(&self, id: Id) -> &Layout {
        &self.tensors[id].layout
    }

    /// This device's tile of a tensor, in the layout `wanted`.
    pub fn fetch(&mut self, b: &mut Builder, id: Id, wanted: &Layout) -> Result<Value> {
        let Tensor { ty, copies, source, .. } = &self.tensors[id];
        if let Some((_, tile)) = copies.iter().find(|(layout, _)| layout == wanted) {
            return Ok(*tile);
        }
        let dtype = ty.dtype;
        let (layout, tile) = match source {
            Source::Recipe { op, operands, location, .. } => {
                let (op, operands, ty) = (op.clone(), operands.clone(), ty.clone());
                let user = std::mem::replace(&mut b.location, location.clone());
                let (rule, division) = self.remaking(&op, &operands, &ty, wanted);
                let made = self.compute(b, &op, &operands, &[&ty], &rule, &division)?.remove(0);
                b.location = user;
                made
            }
            _ => self.nearest(id, wanted).1.expect("only a recipe has no tile"),
        };
        let tile = reshard(b, self.devices, tile, dtype, [&layout, wanted])?;
        if wanted.terms.is_empty() {
            self.tensors[id].copies.push((wanted.clone(), tile));
        }
        Ok(tile)
    }

    /// What fetching would cost, and the tile that it would start from.
    fn nearest(&self, id: Id, wanted: &Layout) -> (f64, Option<(Layout, Value)>) {
        let Tensor { ty, copies, source, .. } = &self.tensors[id];
        let from = |layout: &Layout, tile| (cost(ty, layout, wanted), Some((layout.clone(), tile)));
        match source {
            Source::Recipe { op: op @ Op::Broadcast { .. }, operands, .. } => {
                let (rule, division) = self.remaking(op, operands, ty, wanted);
                (self.nearest(operands[0], &division.layout(&rule, 0, Vec::new())).0, None)
            }
            Source::Term(layout, tile) if copies.is_empty() || !wanted.terms.is_empty() => {
                from(layout, *tile)
            }
            Source::Recipe { .. } => (0.0, None),
            _ => {
                let starts = copies.iter().map(|(layout, tile)| from(layout, *tile));
                starts.min_by(|a, b| a.0.total_cmp(&b.0)).expect("it has been made")
            }
        }
    }

    fn rule(&self, op: &Op, operands: &[Id], results: &[&Type]) -> Rule {
        let types = operands.iter().map(|&id| &self.tensors[id].ty).chain(results.iter().copied());
        Rule::of(op, &types.collect::<Vec<_>>(), operands.len())
    }

    /// The division of a recipe that comes nearest to giving the layout `wanted`.
    fn remaking(&self, op: &Op, operands: &[Id], ty: &Type, wanted: &Layout) -> (Rule, Division) {
        let rule = self.rule(op, operands, &[ty]);
        let division = Division::following(&rule, [(operands.len(), wanted)]);
        (rule, division)
    }

    /// Applies `op` in the cheapest way. Each result comes with how it would best lie.
    pub fn apply(
        &mut self,
        b: &mut Builder,
        op: &Op,
        operands: &[Id],
        results: &[(&Type, Layout)],
    ) -> Result<Vec<Id>> {
        let types: Vec<&Type> = results.iter().map(|result| result.0).collect();
        let rule = self.rule(op, operands, &types);
        let division = self.cheapest(op, operands, results, &rule);
        self.note_gathers(b, op, operands, &rule, &division);
        let made = self.compute(b, op, operands, &types, &rule, &division)?;
        let hold = |((ty, best), (layout, tile)): (&(&Type, Layout), (Layout, Value))| match layout
            .terms
            .is_empty()
        {
            true => self.hold(ty, layout, tile),
            false => self.add(ty, best.summed(), Source::Term(layout, tile)),
        };
        Ok(results.iter().zip(made).map(hold).collect())
    }

    /// Applies `op` to its operands' terms, if it is linear and they lie as it needs them. One sum
    /// then serves several operands, and may still become a reduce-scatter. The terms of an operand
    /// that `has_other_users` are used only if the program itself asked for terms.
    pub fn apply_to_terms(
        &mut self,
        b: &mut Builder,
        op: &Op,
        operands: &[Id],
        has_other_users: impl Fn(usize) -> bool,
        (ty, best): &(&Type, Layout),
    ) -> Result<Option<Id>> {
        let adds = *op == Op::Elementwise(Elementwise::Binary(Binary::Add));
        let term = |(at, &id): (usize, &Id)| match &self.tensors[id] {
            Tensor { source: Source::Term(layout, tile), layout: asked, .. }
                if (!asked.terms.is_empty() || !has_other_users(at))
                    && (!adds || b.dtype(*tile) == ty.dtype) =>
            {
                Some((layout.clone(), *tile))
            }
            _ => None,
        };
        let terms: Vec<_> = operands.iter().enumerate().map(term).collect();
        let linear = adds || matches!(op, Op::Transpose(_) | Op::Reshape(_));
        let Some((first, _)) = terms.iter().flatten().next().filter(|_| linear) else {
            return Ok(None);
        };
        let rule = self.rule(op, operands, &[ty]);
        let division = Division::following(&rule, [(0, first)]);
        let layout = |tensor| division.layout(&rule, tensor, first.terms.clone());
        // A scalar that is summed already joins in as one more term, as in the norm of a gradient.
        let suits = |(at, term): (usize, &Option<(Layout, _)>)| match term {
            Some((own, _)) => *own == layout(at),
            None => ty.rank() == 0,
        };
        if !terms.iter().enumerate().all(suits) {
            return Ok(None);
        }
        let tile = |(term, &id): (&Option<(_, Value)>, _)| match term {
            Some((_, tile)) => Ok(*tile),
            None => self.fetch(b, id, first),
        };
        let tiles = terms.iter().zip(operands).map(tile).collect::<Result<Values>>()?;
        let layout = layout(operands.len());
        let tile = match op {
            Op::Reshape(_) => b.reshape(tiles[0], &layout.tile_shape(&ty.shape)),
            _ => b.try_add(op.clone(), &tiles)?[0],
        };
        Ok(Some(self.add(ty, best.summed(), Source::Term(layout, tile))))
    }

    /// Tries letting each tensor's layout prevail, and counts the bytes moved and the work left.
    fn cheapest(
        &self,
        op: &Op,
        operands: &[Id],
        results: &[(&Type, Layout)],
        rule: &Rule,
    ) -> Division {
        let of_results = (operands.len()..).zip(results.iter().map(|result| &result.1));
        let of_operands = operands.iter().map(|&id| self.layout(id)).enumerate();
        let mut cut: Vec<(usize, &Layout)> = of_results.clone().chain(of_operands).collect();
        cut.retain(|(_, layout)| layout.tiles() > 1);
        let mut candidates = vec![Division::following(rule, of_results)];
        for leader in cut.iter().take(MAX_LEADERS) {
            let division = Division::following(rule, [leader].into_iter().chain(&cut).copied());
            let rerouted = division.rerouted(rule, leader.0, leader.1);
            for division in [division, rerouted] {
                if !candidates.contains(&division) {
                    candidates.push(division);
                }
            }
        }
        if candidates.len() == 1 {
            return candidates.remove(0);
        }

        let types = operands.iter().map(|&id| &self.tensors[id].ty);
        let largest = types.chain(results.iter().map(|result| result.0)).map(Type::bytes).max();
        let mut work = largest.unwrap_or(0) as f64 / 4.0;
        if let Op::Dot(_) | Op::Conv(_) = op {
            work += rule.factors.iter().map(|f| f.0 as f64).product::<f64>() / PRODUCTS_PER_BYTE;
        }
        let price = |division: &Division| {
            let fetch = |(at, &id)| self.nearest(id, &division.layout(rule, at, Vec::new())).0;
            let settle = |(at, (ty, best)): (usize, &(&Type, Layout))| {
                cost(ty, &division.layout(rule, at, division.partial(rule)), best)
            };
            operands.iter().enumerate().map(fetch).sum::<f64>()
                + (operands.len()..).zip(results).map(settle).sum::<f64>()
                + work / division.pieces() as f64
        };
        let priced = candidates.into_iter().map(|division| (price(&division), division));
        priced.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a candidate").1
    }

    /// Records the operands that `division` gathers because the rule lets it do nothing else.
    fn note_gathers(&mut self, b: &Builder, op: &Op, operands: &[Id], rule: &Rule, by: &Division) {
        let mut bytes = 0;
        for (at, &id) in operands.iter().enumerate() {
            let Tensor { ty, layout, source, .. } = &self.tensors[id];
            let is_barred = rule.tensors[at].iter().zip(&layout.cuts).any(|(factors, cut)| {
                let is_whole = |&factor: &usize| rule.factors[factor].1 == Kind::Whole;
                !cut.is_empty() && (factors.is_empty() || factors.iter().any(is_whole))
            });
            if is_barred && !matches!(source, Source::Recipe { .. }) {
                let tile = ty.bytes() / by.layout(rule, at, Vec::new()).tiles();
                bytes += tile.saturating_sub(ty.bytes() / layout.tiles());
            }
        }
        if bytes > 0 {
            let location = b.location.clone();
            self.gathered.push(Gathered { operation: op.name(), location, bytes });
        }
    }

    /// The layout and the tile of each result.
    fn compute(
        &mut self,
        b: &mut Builder,
        op: &Op,
        operands: &[Id],
        results: &[&Type],
        rule: &Rule,
        division: &Division,
    ) -> Result<Vec<(Layout, Value)>> {
        let partial = division.partial(rule);
        let layout = |at: usize| {
            let has_terms = at >= operands.len() && gives_terms(op);
            division.layout(rule, at, if has_terms { partial.clone() } else { Vec::new() })
        };
        let mut layouts: Vec<Layout> = (0..rule.tensors.len()).map(layout).collect();
        let tiles = operands.iter().zip(&layouts).map(|(&id, layout)| self.fetch(b, id, layout));
        let tiles = tiles.collect::<Result<Values>>()?;
        let types = operands.iter().map(|&id| &self.tensors[id].ty).chain(results.iter().copied());
        let types: Vec<&Type> = types.collect();
        let mesh = Mesh { devices: self.devices, order: &division.mesh };
        let local = Local { mesh, types: &types, layouts: &layouts, partial: &partial };
        let made = local.compute(b, op, &tiles)?;
        Ok(layouts.drain(operands.len()..).zip(made).collect())
    }
}
