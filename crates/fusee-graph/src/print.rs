//! The text form of a graph.

use std::fmt::{self, Write};

use crate::{Elementwise, Exchange, Graph, Op, Placement, Precision, Value};

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index())
    }
}

/// One line for each node. The alternate form, `{:#}`, adds source lines.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with_locations = f.alternate();
        Printer { out: f, with_locations, callees: Vec::new() }.program(self)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct Printer<'a, W> {
    out: W,
    with_locations: bool,
    /// Called graphs are printed once, after the main one, however often they are called.
    callees: Vec<&'a Graph>,
}

impl<'a, W: Write> Printer<'a, W> {
    fn program(&mut self, main: &'a Graph) -> fmt::Result {
        self.graph(main, 0)?;
        let mut next = 0;
        while let Some(&callee) = self.callees.get(next) {
            write!(self.out, "\n@{next} = ")?;
            self.graph(callee, 0)?;
            next += 1;
        }
        Ok(())
    }

    fn graph(&mut self, graph: &'a Graph, depth: usize) -> fmt::Result {
        let typed = |value: Value| format!("{value}: {}", graph.ty(value));
        writeln!(self.out, "({}) {{", list(graph.parameters().iter().copied().map(typed)))?;
        let indent = "  ".repeat(depth);
        for node in graph.nodes().iter().filter(|node| !matches!(node.op, Op::Parameter(..))) {
            let (results, args) = (list(node.results().map(typed)), list(&node.args));
            write!(self.out, "{indent}  {results} = {}({args})", node.op.name())?;
            if let Some(attributes) = attributes(&node.op) {
                write!(self.out, " {attributes}")?;
            }
            for region in node.op.regions() {
                self.out.write_char(' ')?;
                self.region(&node.op, region, depth + 1)?;
            }
            if let Op::Sweep(sweep) = &node.op {
                self.out.write_char(' ')?;
                self.graph(&sweep.body, depth + 1)?;
            }
            match node.location.as_str() {
                Some(line) if self.with_locations => writeln!(self.out, "  // {line}")?,
                _ => writeln!(self.out)?,
            }
        }
        write!(self.out, "{indent}  return {}\n{indent}}}", list(graph.results()))
    }

    fn region(&mut self, op: &Op, region: &'a Graph, depth: usize) -> fmt::Result {
        if let Op::Call(_) = op {
            let known = self.callees.iter().position(|&callee| std::ptr::eq(callee, region));
            let number = known.unwrap_or_else(|| {
                self.callees.push(region);
                self.callees.len() - 1
            });
            return write!(self.out, "@{number}");
        }
        match (op, region.as_monoid()) {
            (Op::While(_) | Op::Case(_) | Op::Spread(_) | Op::Placement(_), _) | (_, None) => {
                self.graph(region, depth)
            }
            (_, Some((op, _))) => self.out.write_str(op.name()),
        }
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The attributes that the result's type does not already show.
fn attributes(op: &Op) -> Option<String> {
    Some(match op {
        Op::Scalar(scalar) => format!("{scalar:?}"),
        Op::Constant(literal) => format!("{literal:?}"),
        Op::Elementwise(Elementwise::Compare(relation) | Elementwise::TotalCompare(relation)) => {
            relation.name().to_owned()
        }
        Op::Elementwise(Elementwise::ReducePrecision { exponent_bits, mantissa_bits }) => {
            format!("e{exponent_bits}m{mantissa_bits}")
        }
        Op::Broadcast { dims, .. }
        | Op::Transpose(dims)
        | Op::Reverse(dims)
        | Op::Reduce(dims, _) => {
            format!("{dims:?}")
        }
        Op::Iota(dim, _) | Op::Concat(dim) | Op::Sort(dim, _) => format!("[{dim}]"),
        Op::Scan { dim, reverse, .. } => {
            format!("[{dim}]{}", if *reverse { " reverse" } else { "" })
        }
        Op::Slice(ranges) => {
            format!(
                "[{}]",
                list(ranges.iter().map(|r| format!("{}:{}:{}", r.start, r.limit, r.stride)))
            )
        }
        Op::Pad(padding) => {
            format!(
                "[{}]",
                list(padding.iter().map(|p| format!("{}_{}_{}", p.low, p.high, p.interior)))
            )
        }
        Op::Gather(indexing, _) => format!("{indexing:?}"),
        Op::Scatter(scatter) => format!("{:?} unique={}", scatter.indexing, scatter.unique),
        Op::ReduceWindow(windows, _) | Op::SelectAndScatter(windows, _) => format!("{windows:?}"),
        Op::Dot(dot) => {
            let precision = if dot.precision == Precision::Highest { " highest" } else { "" };
            format!("batch={:?} contracted={:?}{precision}", dot.batch, dot.contracted)
        }
        Op::Spread(spread) => {
            format!(
                "tasks={} updated={} stacked={:?}",
                spread.count, spread.updated, spread.stacked
            )
        }
        Op::Conv(conv) => format!("{conv:?}"),
        Op::Sweep(sweep) => sweep.to_string(),
        Op::Routine(routine) => format!("{routine:?}"),
        Op::CustomCall(call) => format!("{:?} {:?}", call.target, call.attributes),
        Op::Exchange(exchange) => match exchange {
            Exchange::Rank => return None,
            Exchange::Gather { groups } | Exchange::Swap { groups } => format!("{groups:?}"),
            Exchange::Permute { sources } => format!("sources={sources:?}"),
            Exchange::Send(channel) | Exchange::Receive(channel) => format!("{channel:?}"),
        },
        Op::Placement(placement) => match &**placement {
            Placement::Constraint(sharding) => format!("{sharding:?}"),
            Placement::Manual { axes, operands, results, .. } => {
                format!("{axes:?} {operands:?} -> {results:?}")
            }
            Placement::Once { device, .. } => format!("device={device}"),
        },
        _ => return None,
    })
}
