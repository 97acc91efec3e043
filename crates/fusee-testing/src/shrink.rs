//! Makes a failing case smaller, one edit at a time, while it still fails.

use fusee_graph::{
    Builder, DType, Donation, Graph, Literal, Op, Program, Region, Type, Value, Values,
};

use crate::Case;

/// The most cases that are tried.
const BUDGET: usize = 600;

/// The smallest case found for which `fault` finds something, and what it finds.
pub(crate) fn shrink(
    case: &Case,
    found: String,
    fault: impl Fn(&Case) -> Option<String>,
) -> (Case, String) {
    let (mut smallest, mut budget) = ((case.clone(), found), BUDGET);
    loop {
        let limit = size(&smallest.0);
        let smaller = variants(&smallest.0).into_iter().filter(|variant| size(variant) < limit);
        let mut tried = smaller.take(budget).inspect(|_| budget -= 1);
        match tried.find_map(|variant| fault(&variant).map(|found| (variant, found))) {
            Some(failing) => smallest = failing,
            None => return smallest,
        }
    }
}

fn size(case: &Case) -> (usize, usize) {
    fn operations(graph: &Graph) -> usize {
        let nodes = graph.nodes().iter().filter(|node| !matches!(node.op, Op::Parameter(..)));
        nodes.map(|node| 1 + node.op.regions().iter().map(|r| operations(r)).sum::<usize>()).sum()
    }
    let donated = case.program.donations.iter().filter(|&&d| d != Donation::Kept).count();
    let graph = &case.program.graph;
    (operations(graph), graph.results().len() + graph.parameters().len() + donated)
}

/// Cases that are likely to be smaller, the boldest first.
fn variants(case: &Case) -> Vec<Case> {
    let graph = &case.program.graph;
    let computed: Vec<Value> = graph
        .nodes()
        .iter()
        .filter(|node| !node.args.is_empty())
        .flat_map(|n| n.results())
        .collect();
    let everything = rebuilt(case, &computed, None);
    let values = fusee_reference::run(&everything.program.graph, &everything.args);
    let values = values.expect("the reference runs every generated program");

    let mut variants: Vec<Case> = computed.iter().map(|&v| rebuilt(case, &[v], None)).collect();
    for dropped in 0..graph.results().len() {
        let mut results = graph.results().to_vec();
        results.remove(dropped);
        variants.push(rebuilt(case, &results, None));
    }
    let given = computed.iter().copied().zip(&values).rev();
    variants.extend(given.map(|given| rebuilt(case, graph.results(), Some(given))));
    let with = |program| Case { program, args: case.args.clone() };
    variants.push(with(Program::new("case", graph.clone())));
    variants.push(rebuilt(case, graph.results(), None));
    variants.extend(
        bypassed(graph).into_iter().map(|graph| with(Program { graph, ..case.program.clone() })),
    );
    variants
}

/// `case` with other `results`, with one value `given` as an argument, and with no unused parameter.
fn rebuilt(case: &Case, results: &[Value], given: Option<(Value, &Literal)>) -> Case {
    let graph = &case.program.graph;
    let live = graph.live_nodes(results);
    let (mut b, mut args, mut donations) = (Builder::new(), Vec::new(), Vec::new());
    let mut mapped: Vec<Option<Value>> = vec![None; graph.value_count()];
    let mut parameter = |b: &mut Builder, arg: &Literal, donation| {
        args.push(arg.clone());
        donations.push(match donation {
            Donation::AliasedTo(_) if results != graph.results() => Donation::Donated,
            other => other,
        });
        b.parameter(arg.ty().clone())
    };
    for (node, _) in graph.nodes().iter().zip(live).filter(|&(_, live)| live) {
        let made = if let Op::Parameter(i, _) = node.op {
            Values::from_elem(parameter(&mut b, &case.args[i], case.program.donations[i]), 1)
        } else {
            let operands: Values = node.args.iter().filter_map(|arg| mapped[arg.index()]).collect();
            b.add_multi(node.op.clone(), &operands)
        };
        for (old, new) in node.results().zip(made) {
            mapped[old.index()] = Some(match given {
                Some((value, arg)) if value == old => parameter(&mut b, arg, Donation::Kept),
                _ => new,
            });
        }
    }
    let results: Values = results.iter().filter_map(|result| mapped[result.index()]).collect();
    Case { program: Program { donations, ..Program::new("case", b.finish(&results)) }, args }
}

/// Every graph that is `graph` with one value, here or within control flow, replaced by the first
/// value of its type. Values that could steer a loop are left alone, so that loops still end.
fn bypassed(graph: &Graph) -> Vec<Region> {
    let with = |edited: usize, edit: &dyn Fn(&mut Builder, &[Value]) -> Values| {
        Builder::region(&graph.types(graph.parameters()), |b, parameters| {
            let Ok(results) = b.replay(graph, parameters, |b, node, args| {
                let here = std::ptr::eq(node, &graph.nodes()[edited]);
                Ok::<_, std::convert::Infallible>(match here {
                    true => edit(b, args),
                    false => b.add_multi(node.op.clone(), args),
                })
            });
            results
        })
    };
    let steers = |ty: &Type| ty.rank() <= 1 && matches!(ty.dtype, DType::I32 | DType::Bool);
    let mut graphs = Vec::new();
    for (index, node) in graph.nodes().iter().enumerate().rev() {
        let types = graph.types(&node.results().collect::<Values>());
        if let ([ty], [_, ..]) = (&types[..], &node.args[..])
            && !steers(ty)
        {
            graphs.push(with(index, &|b, args| {
                let earlier = b.nodes().iter().flat_map(|node| node.results());
                let stand_in = args.iter().copied().chain(earlier).find(|&x| b.ty(x) == ty);
                let one = fusee_graph::Scalar::from_int(ty.dtype, 1);
                Values::from_elem(stand_in.unwrap_or_else(|| b.full(&ty.shape, one)), 1)
            }));
        }
        if matches!(node.op, Op::While(_) | Op::Case(_) | Op::Call(_)) {
            for (which, region) in node.op.regions().iter().enumerate() {
                for smaller in bypassed(region) {
                    let mut op = node.op.clone();
                    op.regions_mut()[which] = smaller;
                    graphs.push(with(index, &|b, args| b.add_multi(op.clone(), args)));
                }
            }
        }
    }
    graphs
}

#[cfg(test)]
mod tests {
    use fusee_graph::{Binary, Elementwise};

    use super::*;
    use crate::Scale;

    /// A compiler that exchanges the operands of subtractions.
    fn faulty(case: &Case) -> Result<Vec<Literal>, String> {
        let graph = &case.program.graph;
        let wrong = Builder::region(&graph.types(graph.parameters()), |b, parameters| {
            let results = b.replay(graph, parameters, |b, node, args| match node.op {
                Op::Elementwise(Elementwise::Binary(Binary::Sub)) => {
                    b.try_add(node.op.clone(), &[args[1], args[0]])
                }
                _ => b.try_add(node.op.clone(), args),
            });
            results.unwrap()
        });
        fusee_reference::run(&wrong, &case.args).map_err(|error| error.to_string())
    }

    #[test]
    fn a_fault_is_found_and_shrunk_to_its_operation() {
        let cases = (0..40).map(|seed| Case::generate(seed, Scale::Small));
        let mut reports = cases.filter_map(|case| case.verify(&case.expected(), &faulty).err());
        let report = reports.next().expect("some program shows the fault");
        let operations: Vec<&str> = report.lines().filter(|line| line.starts_with("  %")).collect();
        assert!(matches!(operations[..], [only] if only.contains("subtract")), "{report}");
    }
}
