//! StableHLO's tests of several processes, each of which becomes a device of one program.
//!
//! Every device runs the test's entry function. At `interpreter.run_parallel` it calls its own
//! function on its own share of the operands, and then all of them get all the results.

use std::sync::Arc;

use fusee_graph::{
    Builder, DType, Error, Graph, Literal, Op, Region, Result, Scalar, Type, Value, Values, ensure,
};
use rustc_hash::FxHashMap;

use super::step::{Step, bad_attribute};
use super::{Translator, collective};
use crate::module::{Attribute, Module, Operation};

pub(super) const RUN_PARALLEL: &str = "interpreter.run_parallel";

/// The processes of a test.
pub(super) struct Processes<'m> {
    /// The function of each: all the partitions of the first replica, and so on.
    functions: Vec<&'m str>,
    /// For each channel, the first process that sends on it and the first that receives. The test
    /// plays the host, and hands what one sends to the other.
    channels: FxHashMap<i64, [Option<usize>; 2]>,
}

fn symbol<'m>(module: &'m Module, attribute: &'m Attribute) -> Result<&'m str> {
    let name = module.field(attribute, "symbol").unwrap_or(attribute).as_str();
    name.ok_or_else(|| bad_attribute("programs"))
}

impl<'m, 'a> Translator<'m, 'a> {
    /// Makes the module one for the processes that `run` starts. Gives what is in their infeed.
    pub(super) fn enlist(&mut self, run: &'m Operation<'a>) -> Result<Vec<Literal>> {
        let module = self.module;
        let (mut functions, mut channels) =
            (Vec::new(), FxHashMap::<_, [Option<usize>; 2]>::default());
        let replicas = module.elements(module.attribute(run, "programs"));
        self.devices.replicas = replicas.len();
        for replica in replicas {
            let partitions = module.elements(Some(replica));
            self.devices.partitions = partitions.len();
            for function in partitions {
                functions.push(symbol(module, function)?);
            }
        }
        let count = functions.len();
        ensure!(count > 0 && count == self.devices.count(), "its programs do not form a grid");
        ensure!(count <= super::mesh::MAX_DEVICES, "it has too many processes");
        for (process, function) in functions.iter().enumerate() {
            for operation in module.operations_of(self.definition(function)?.1) {
                if let Some(side) = ["send", "recv"].iter().position(|&end| operation.name.is(end))
                {
                    let ends: &mut [Option<usize>; 2] =
                        channels.entry(collective::channel(module, operation)).or_default();
                    ends[side].get_or_insert(process);
                }
            }
        }
        let mut infeed = Vec::new();
        for function in module.elements(module.attribute(run, "infeed")) {
            ensure!(count == 1, "only a test of one process may have an infeed");
            let graph = self.function(symbol(module, function)?)?;
            for &result in graph.results() {
                infeed.push(constant(&graph, result)?);
            }
        }
        self.processes = Some(Processes { functions, channels });
        Ok(infeed)
    }

    /// A send to the host or a receive from it, in such a test.
    pub(super) fn relay(&mut self, step: &Step) -> Result<Values> {
        let channel = collective::channel(self.module, step.operation);
        let ends = self.processes.as_ref().and_then(|all| all.channels.get(&channel));
        let Some(&[Some(source), Some(target)]) = ends else {
            return Err(Error::invalid(format!("channel {channel} does not join two processes")));
        };
        collective::transfer(self.builder(), step, vec![[source, target]])
    }

    pub(super) fn run_parallel(&mut self, step: &Step) -> Result<Values> {
        let names = self.processes.iter().flat_map(|all| all.functions.clone()).collect::<Vec<_>>();
        let functions = names.into_iter().map(|name| self.function(name));
        let functions = functions.collect::<Result<Vec<Region>>>()?;
        let b = self.builder();
        let (taken, given): (Vec<_>, Vec<_>) =
            functions.iter().map(|f| (f.types(f.parameters()), f.types(f.results()))).unzip();
        let agrees = b.types(&step.args) == taken.concat() && step.results[..] == given.concat();
        ensure!(agrees, "its operands and results are not those of its programs");

        // Processes that have one function must share its branch, to meet in its collectives.
        let first = |function| functions.iter().take_while(|f| !Arc::ptr_eq(f, function)).count();
        let firsts: Vec<usize> = functions.iter().map(first).collect();
        let branch = |leader: usize| {
            Builder::region(&taken.concat(), |b, mut rest| {
                let shares = taken.iter().map(|types| rest.split_off(..types.len()));
                let shares: Vec<&[Value]> = shares.flatten().collect();
                let share = |process: usize| {
                    shares[if firsts[process] == leader { process } else { leader }]
                };
                let own =
                    |at| pick(b, (0..shares.len()).map(|process| share(process)[at]).collect());
                let args: Values = (0..shares[leader].len()).map(own).collect();
                let results = b.add_multi(Op::Call(Arc::clone(&functions[leader])), &args);
                let mut all = Values::new();
                for (types, &first) in given.iter().zip(&firsts) {
                    let blank = |ty: &Type| b.full(&ty.shape, Scalar { dtype: ty.dtype, bits: 0 });
                    match first == leader {
                        true => all.extend_from_slice(&results),
                        false => all.extend(types.iter().map(blank)),
                    }
                }
                all
            })
        };
        let mut leaders = firsts.clone();
        leaders.sort_unstable();
        leaders.dedup();
        let taking: Vec<usize> =
            firsts.iter().map(|f| leaders.partition_point(|l| l < f)).collect();
        let args = [&[b.by_rank(&taking)], &step.args[..]].concat();
        let results = b.try_add(Op::Case(leaders.into_iter().map(branch).collect()), &args)?;
        let owners =
            given.iter().enumerate().flat_map(|(process, types)| vec![process; types.len()]);
        results
            .into_iter()
            .zip(owners)
            .map(|(x, owner)| b.permute(x, vec![owner; given.len()]))
            .collect()
    }
}

/// The one of `values` that is at this device's position.
fn pick(b: &mut Builder, mut values: Values) -> Value {
    if b.dtype(values[0]) == DType::Token {
        return values[0];
    }
    let row = [&[1], &b.shape(values[0])[..]].concat();
    values.iter_mut().for_each(|value| *value = b.reshape(*value, &row));
    let (stack, own) = (b.concat(&values, 0), b.by_rank(&Vec::from_iter(0..values.len())));
    b.row(stack, own)
}

fn constant(graph: &Graph, value: Value) -> Result<Literal> {
    match (&graph.node(value).op, graph.splat(value)) {
        (Op::Constant(literal), _) => Ok(literal.clone()),
        (_, Some(scalar)) => Ok(Literal::from_fn(graph.ty(value).clone(), |_| scalar)),
        _ => Err(Error::unsupported("an infeed of a test that is not a constant")),
    }
}
