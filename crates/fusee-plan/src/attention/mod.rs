//! Replaces attention, forward and backward, by sweeps that store no score matrix.
//!
//! No spelling of attention is matched. [`scores`] finds the tensors that follow point by point
//! from short products and end only in reductions and further products, the *sinks*. [`trace`]
//! makes one [`formula`] of whatever masks, biases and scales them, which each sink can recompute.
//! [`group`] then lets sinks share that work, and [`emit`] writes the sweeps.

mod axes;
mod band;
mod emit;
mod formula;
mod group;
mod rounding;
mod scores;
mod trace;

use fusee_graph::{Builder, Graph, Op, Region, Value, Values};
use rustc_hash::FxHashMap;

use self::emit::{Emitter, Rebuilt, sequel};
use self::group::Attention;
use self::scores::{Survey, is_seed};
use crate::passes::is_control_flow;
use crate::switches::Optional;
use crate::target::Attending;

/// What gives the twin of a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Job {
    /// A copy of the node at this position.
    Copy(usize),
    /// The position of a set of scores, and of one of its groups.
    Group(usize, usize),
    /// The same for one of its shortcuts.
    Shortcut(usize, usize),
}

/// `graph` with sweeps; `None` if neither it nor the control flow in it has use for one.
pub(crate) fn fuse_attention(graph: &Graph, target: &Attending) -> Option<Region> {
    let mut changed_ops = FxHashMap::default();
    for (index, node) in graph.nodes().iter().enumerate().filter(|(_, n)| is_control_flow(&n.op)) {
        for (position, region) in node.op.regions().iter().enumerate() {
            if let Some(fused) = fuse_attention(region, target) {
                let op: &mut Op = changed_ops.entry(index).or_insert_with(|| node.op.clone());
                op.regions_mut()[position] = fused;
            }
        }
    }
    let seeds = || (0..graph.nodes().len()).filter(|&index| is_seed(graph, &graph.nodes()[index]));
    let multiplies = graph.nodes().iter().any(|node| matches!(node.op, Op::Dot(_)));
    if changed_ops.is_empty() && !(multiplies && seeds().next().is_some()) {
        return None;
    }

    let mut survey = Survey::new(graph, target);
    let (mut found, mut taken) = (Vec::new(), vec![false; graph.nodes().len()]);
    for seed in seeds() {
        let scores = survey.scores(seed);
        let Some(attention) = scores.and_then(|s| Attention::new(&survey, s)) else {
            continue;
        };
        let nodes = replaced_nodes(&survey, &attention);
        // One attention's product can be another's sink, and only one of them can have it.
        let reads = attention.reads(graph, &attention.formula.sinks);
        let is_score = |&value: &Value| attention.scores.has_member(graph.node_index(value));
        if !nodes.iter().any(|&node| taken[node])
            && !reads.iter().any(is_score)
            && Optional::Attention
                .may_change(&graph.nodes()[seed].op, &graph.nodes()[seed].location)
        {
            nodes.into_iter().for_each(|node| taken[node] = true);
            found.push(attention);
        }
    }
    if found.is_empty() && changed_ops.is_empty() {
        return None;
    }
    let previous_effects = place_sinks(graph, &mut found, target);
    Some(Rebuilder::new(&survey, &found, changed_ops, previous_effects).run())
}

fn replaced_nodes(survey: &Survey, attention: &Attention) -> Vec<usize> {
    let sequels = (0..attention.scores.sinks.len()).flat_map(|at| sequel(survey, attention, at));
    let members = attention.scores.members.iter().map(|member| member.0);
    members.chain(sequels.map(|link| survey.graph.node_index(link.value))).collect()
}

/// Decides how each sink is computed. Gives the effect before each node that has effects.
fn place_sinks(
    graph: &Graph,
    found: &mut [Attention],
    target: &Attending,
) -> FxHashMap<usize, usize> {
    let mut sinks = FxHashMap::default();
    for (set, attention) in found.iter().enumerate() {
        let own = attention.scores.sinks.iter().enumerate();
        sinks.extend(own.map(|(position, sink)| (sink.node, (set, position))));
    }
    let (mut levels, mut previous_effects, mut last_effect) = (vec![], FxHashMap::default(), None);
    for (index, node) in graph.nodes().iter().enumerate() {
        let previous = if node.op.has_effects() { last_effect.replace(index) } else { None };
        previous_effects.extend(previous.map(|previous| (index, previous)));
        let earlier = node.args.iter().map(|&arg| graph.node_index(arg)).chain(previous);
        levels.push(match sinks.get(&index) {
            Some(&(set, sink)) => found[set].place(graph, sink, &levels, target),
            None => earlier.map(|earlier| levels[earlier]).max().unwrap_or(0),
        });
    }
    previous_effects
}

/// Copies a graph in order, except that a sweep brings forward whatever its later sinks need.
struct Rebuilder<'a> {
    survey: &'a Survey<'a>,
    found: &'a [Attention],
    changed_ops: FxHashMap<usize, Op>,
    previous_effects: FxHashMap<usize, usize>,
    /// For each node; `None` for scores, which have no twin.
    jobs: Vec<Option<Job>>,
    new: Rebuilt,
}

impl<'a> Rebuilder<'a> {
    fn new(
        survey: &'a Survey<'a>,
        found: &'a [Attention],
        changed_ops: FxHashMap<usize, Op>,
        previous_effects: FxHashMap<usize, usize>,
    ) -> Self {
        let graph = survey.graph;
        let mut jobs: Vec<_> = (0..graph.nodes().len()).map(|i| Some(Job::Copy(i))).collect();
        for (set, attention) in found.iter().enumerate() {
            attention.scores.members.iter().for_each(|member| jobs[member.0] = None);
            let groups = attention.groups.iter().enumerate().flat_map(|(at, group)| {
                group.parts.iter().map(move |part| (part.sink, Job::Group(set, at)))
            });
            let shortcuts = attention.shortcuts.iter().enumerate();
            for (sink, job) in
                groups.chain(shortcuts.map(|(at, s)| (s.sink, Job::Shortcut(set, at))))
            {
                for link in sequel(survey, attention, sink) {
                    jobs[graph.node_index(link.value)] = Some(job);
                }
            }
        }
        let twins = vec![None; graph.value_count()];
        let new = Rebuilt { b: Builder::new(), twins, totals: FxHashMap::default() };
        Rebuilder { survey, found, changed_ops, previous_effects, jobs, new }
    }

    fn run(mut self) -> Region {
        let graph = self.survey.graph;
        for &parameter in graph.parameters() {
            self.new.b.location.clone_from(&graph.node(parameter).location);
            let twin = self.new.b.parameter(graph.ty(parameter).clone());
            self.new.twins[parameter.index()] = Some(twin);
        }
        let mut started = rustc_hash::FxHashSet::default();
        let mut pending: Vec<_> =
            self.jobs.iter().rev().flatten().map(|&job| (job, false)).collect();
        while let Some((job, is_ready)) = pending.pop() {
            if is_ready {
                self.emit(job);
            } else if started.insert(job) {
                pending.push((job, true));
                let needs = self.needs(job).into_iter().rev().filter_map(|node| self.jobs[node]);
                pending.extend(needs.map(|job| (job, false)));
            }
        }
        let results = self.twins(graph.results());
        self.new.b.finish(&results)
    }

    fn twins(&self, values: &[Value]) -> Values {
        let twin = |value: &Value| self.new.twins[value.index()].expect("operands come first");
        values.iter().map(twin).collect()
    }

    /// The nodes whose twins `job` uses or follows.
    fn needs(&self, job: Job) -> Vec<usize> {
        let graph = self.survey.graph;
        let (values, node): (Vec<Value>, _) = match job {
            Job::Copy(index) => {
                (graph.nodes()[index].args.to_vec(), self.previous_effects.get(&index).copied())
            }
            Job::Group(set, group) => {
                let (attention, parts) = (&self.found[set], &self.found[set].groups[group].parts);
                let values: Values = parts.iter().map(|part| part.value).collect();
                let vectors = parts.iter().filter_map(|part| attention.vectors(part.sink));
                let reads = attention.reads(graph, &values).into_iter();
                (reads.chain(vectors.map(|vectors| vectors.tensor.value)).collect(), None)
            }
            Job::Shortcut(set, at) => {
                let (attention, shortcut) = (&self.found[set], &self.found[set].shortcuts[at]);
                let mut reads = attention.reads(graph, &[shortcut.scale]);
                reads.push(shortcut.vectors.tensor.value);
                let sink = attention.groups[shortcut.weighted.0].parts[0].sink;
                (reads, Some(attention.scores.sinks[sink].node))
            }
        };
        values.into_iter().map(|value| graph.node_index(value)).chain(node).collect()
    }

    fn emit(&mut self, job: Job) {
        let (survey, graph, found) = (self.survey, self.survey.graph, self.found);
        let mut emitter = |set: usize, sink: usize| {
            let node = &graph.nodes()[found[set].scores.sinks[sink].node];
            self.new.b.location.clone_from(&node.location);
            &found[set]
        };
        match job {
            Job::Group(set, at) => {
                let group = &found[set].groups[at];
                let attention = emitter(set, group.parts[group.parts.len() - 1].sink);
                Emitter { survey, attention, new: &mut self.new }.group(group);
            }
            Job::Shortcut(set, at) => {
                let shortcut = &found[set].shortcuts[at];
                let attention = emitter(set, shortcut.sink);
                Emitter { survey, attention, new: &mut self.new }.shortcut(shortcut);
            }
            Job::Copy(index) => {
                let node = &graph.nodes()[index];
                if let Op::Parameter(..) = node.op {
                    return;
                }
                let op = self.changed_ops.remove(&index).unwrap_or_else(|| node.op.clone());
                let args = self.twins(&node.args);
                self.new.b.location.clone_from(&node.location);
                for (old, new) in node.results().zip(self.new.b.add_multi(op, &args)) {
                    self.new.twins[old.index()] = Some(new);
                }
            }
        }
    }
}
