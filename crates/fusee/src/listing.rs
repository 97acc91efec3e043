//! Writes what each device of a sharded program runs as StableHLO, which jaxlib shows as HLO.
//!
//! The text is for reading, not for running: an operation with no plain counterpart appears as a
//! custom call of its name.

use std::fmt::Display;
use std::sync::Arc;

use fusee_graph::{Class, DType, Elementwise, Graph, Node, Op, Region, Unary, Value};
use fusee_runtime::Result;

use crate::compile::on_deep_stack;
use crate::spelling::{self, dense, list, quoted, tensor};

/// The text for `source`, if that has Shardy's operations or attributes, which jaxlib cannot show.
pub fn sharded_text(source: &[u8]) -> Result<Option<String>> {
    if !source.windows(4).any(|word| matches!(word, b"sdy\0" | b"sdy.")) {
        return Ok(None);
    }
    on_deep_stack(|| {
        let mut program = fusee_import::read(source)?;
        if let devices @ 2.. = program.devices {
            program = fusee_shard::partition(program, devices)?.program;
        }
        let mut writer = Writer { functions: vec![program.graph], values: 0 };
        let (mut text, mut next) = (format!("module @{} {{\n", quoted(&program.name)), 0);
        while let Some(graph) = writer.functions.get(next).cloned() {
            text += &writer.function(next, &graph);
            next += 1;
        }
        Ok(Some(text + "}\n"))
    })
}

struct Writer {
    /// The main graph, and then those that are called.
    functions: Vec<Region>,
    /// How many values have been named.
    values: usize,
}

impl Writer {
    fn names(&mut self, count: usize) -> Vec<String> {
        self.values += count;
        (self.values - count..self.values).map(|number| format!("%{number}")).collect()
    }

    fn callee(&mut self, graph: &Region) -> String {
        let known = self.functions.iter().position(|other| Arc::ptr_eq(other, graph));
        symbol(known.unwrap_or_else(|| {
            self.functions.push(graph.clone());
            self.functions.len() - 1
        }))
    }

    /// Names for the parameters of `graph`, and their declarations.
    fn parameters(&mut self, graph: &Graph) -> (Vec<String>, String) {
        let names = self.names(graph.parameters().len());
        let declare = |(name, &x)| format!("{name}: {}", tensor(graph.ty(x)));
        let declarations = list(names.iter().zip(graph.parameters()).map(declare));
        (names, declarations)
    }

    fn function(&mut self, number: usize, graph: &Graph) -> String {
        let (names, parameters) = self.parameters(graph);
        let (results, body) =
            (types(graph, graph.results()), self.body(graph, &names, "func", &[]));
        format!("func.func {}({parameters}) -> ({results}) {{\n{body}}}\n", symbol(number))
    }

    /// A region that returns its results and then `kept`.
    fn region(&mut self, graph: &Graph, kept: &[Value]) -> String {
        let (names, parameters) = self.parameters(graph);
        format!("{{\n^bb0({parameters}):\n{}}}", self.body(graph, &names, "stablehlo", kept))
    }

    fn body(&mut self, graph: &Graph, args: &[String], dialect: &str, kept: &[Value]) -> String {
        let (mut text, mut names) = (String::new(), Vec::<String>::new());
        for node in graph.nodes() {
            if let Op::Parameter(position, _) = node.op {
                names.push(args[position].clone());
                continue;
            }
            let operands: Vec<_> = node.args.iter().map(|x| names[x.index()].clone()).collect();
            // StableHLO's loop gives back its invariant operands too.
            let is_loop = matches!(node.op, Op::While(_));
            let results = self.names(if is_loop { operands.len() } else { node.results().len() });
            if !results.is_empty() {
                text += &format!("{} = ", list(&results));
            }
            text += &self.operation(graph, node, &operands);
            names.extend(results.into_iter().take(node.results().len()));
        }
        let results = [graph.results(), kept].concat();
        let returned = list(results.iter().map(|x| &names[x.index()]));
        text + &format!("\"{dialect}.return\"({returned}) : ({}) -> ()\n", types(graph, &results))
    }

    /// An operation in MLIR's generic form, without the names of its results.
    fn operation(&mut self, graph: &Graph, node: &Node, mut operands: &[String]) -> String {
        let (mut args, mut results) = (&node.args[..], node.results().collect::<Vec<_>>());
        let regions = match &node.op {
            Op::Reduce(_, region) | Op::Sort(_, region) => vec![self.region(region, &[])],
            Op::Case(branches) => {
                let mut branch = |branch| self.body(branch, &operands[1..], "stablehlo", &[]);
                let regions = branches.iter().map(|x| format!("{{\n{}}}", branch(x))).collect();
                (args, operands) = (&args[..1], &operands[..1]);
                regions
            }
            Op::While([condition, body]) => {
                let invariant = &body.parameters()[results.len()..];
                results = args.to_vec();
                vec![self.region(condition, &[]), self.region(body, invariant)]
            }
            _ => Vec::new(),
        };
        let (name, attributes) = match (&node.op, plain(graph, node)) {
            (Op::Call(callee), _) => {
                ("func.call".into(), format!("callee = {}", self.callee(callee)))
            }
            (_, Some((name, attributes))) => (format!("stablehlo.{name}"), attributes),
            (op, None) => {
                let target = match op {
                    Op::CustomCall(call) => quoted(&call.target),
                    _ => quoted(&op.name().replace('_', "-")),
                };
                // HLO lets a custom call have one at most.
                let callees = list(op.regions().last().map(|region| self.callee(region)));
                let attributes =
                    format!("call_target_name = {target}, called_computations = [{callees}]");
                ("stablehlo.custom_call".into(), attributes)
            }
        };
        let regions =
            if regions.is_empty() { String::new() } else { format!("({})", list(regions)) };
        let (operands, from, to) = (list(operands), types(graph, args), types(graph, &results));
        format!("\"{name}\"({operands}) {regions} {{{attributes}}} : ({from}) -> ({to})\n")
    }
}

/// StableHLO's name and attributes for a node, if it has them.
fn plain(graph: &Graph, node: &Node) -> Option<(&'static str, String)> {
    let dtype = node.results().next().map_or(DType::Token, |result| graph.ty(result).dtype);
    let elements =
        |bytes: &[u8]| format!("value = {} : {}", dense(bytes), tensor(graph.ty(node.result(0))));
    let alike = |starts: &[Value]| starts.iter().all(|&x| graph.ty(x) == graph.ty(starts[0]));
    let attributes = match &node.op {
        Op::Scalar(_) if dtype == DType::Token => return Some(("after_all", String::new())),
        Op::Scalar(x) if dtype == DType::Bool => {
            format!("value = dense<{}> : tensor<i1>", x.bits != 0)
        }
        Op::Constant(_) | Op::Iota(..) if dtype == DType::Bool => return None,
        Op::Scalar(x) => elements(&x.bits.to_le_bytes()[..dtype.size()]),
        Op::Constant(literal) => elements(literal.bytes()),
        Op::Iota(dim, _) => format!("iota_dimension = {dim}"),
        Op::Elementwise(op) => match op {
            Elementwise::Unary(op) if op.is_newer() => return None,
            Elementwise::Binary(op) if op.is_newer() => return None,
            Elementwise::Unary(Unary::Abs | Unary::Sign) if dtype.class() == Class::Unsigned => {
                return None;
            }
            Elementwise::Compare(direction) => {
                let direction = direction.name().to_uppercase();
                format!("comparison_direction = #stablehlo<comparison_direction {direction}>")
            }
            Elementwise::Bitcast(_) => return Some(("bitcast_convert", String::new())),
            Elementwise::Unary(_)
            | Elementwise::Binary(_)
            | Elementwise::Select
            | Elementwise::Convert(_) => String::new(),
            _ => return None,
        },
        Op::Broadcast { dims, .. } => {
            return Some(("broadcast_in_dim", array("broadcast_dimensions", dims)));
        }
        Op::Transpose(order) => array("permutation", order),
        Op::Reverse(dims) | Op::Reduce(dims, _) => array("dimensions", dims),
        Op::Concat(dim) | Op::Sort(dim, _) => format!("dimension = {dim}"),
        Op::DynamicSlice(sizes) if alike(&node.args[1..]) => array("slice_sizes", sizes),
        Op::DynamicUpdateSlice if alike(&node.args[2..]) => String::new(),
        Op::Slice(ranges) => list([
            array("start_indices", ranges.iter().map(|range| range.start)),
            array("limit_indices", ranges.iter().map(|range| range.limit)),
            array("strides", ranges.iter().map(|range| range.stride)),
        ]),
        Op::Pad(padding) => list([
            array("edge_padding_low", padding.iter().map(|pad| pad.low)),
            array("edge_padding_high", padding.iter().map(|pad| pad.high)),
            array("interior_padding", padding.iter().map(|pad| pad.interior)),
        ]),
        Op::Dot(dot) => {
            let kinds = [("batching", &dot.batch), ("contracting", &dot.contracted)];
            let fields = kinds.iter().flat_map(|(kind, sides)| {
                let field =
                    move |(side, dims)| format!("{side}_{kind}_dimensions = [{}]", list(dims));
                ["lhs", "rhs"].into_iter().zip(*sides).map(field)
            });
            let numbers = format!("dot_dimension_numbers = #stablehlo.dot<{}>", list(fields));
            return Some(("dot_general", numbers));
        }
        Op::Barrier if !node.args.is_empty() => {
            return Some(("optimization_barrier", String::new()));
        }
        Op::Reshape(_) | Op::Case(_) | Op::While(_) => String::new(),
        _ => return None,
    };
    Some((node.op.name(), attributes))
}

fn symbol(number: usize) -> String {
    if number == 0 { "@main".into() } else { format!("@function{number}") }
}

fn array(name: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    format!("{name} = {}", spelling::array(items))
}

fn types(graph: &Graph, values: &[Value]) -> String {
    list(values.iter().map(|&x| tensor(graph.ty(x))))
}
