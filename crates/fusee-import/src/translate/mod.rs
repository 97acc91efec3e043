//! The one translation from MLIR's generic form to the graph. This file walks functions and
//! regions, and keeps track of values; its modules translate operations.

mod attention;
mod bitcast;
mod chlo;
mod collective;
mod collective_calls;
mod contraction;
mod control;
mod cudnn;
mod custom_call;
mod entry;
mod formula;
mod frame;
mod gamma;
mod hlo;
mod indexing;
mod layout;
mod libraries;
mod linalg;
mod lookup;
mod loops;
mod lstm;
mod mesh;
mod normalisation;
mod parallel;
mod placement;
mod quantized;
mod random;
mod sparse;
mod special;
mod stablehlo;
mod step;
#[cfg(test)]
mod twins;

use fusee_graph::{Builder, Error, Location, Region, Result, Type, Value, Values, ensure};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::check::Check;
use crate::limits::{self, Size};
use crate::module::{self, Attribute, Dialect, MAX_DEPTH, Module, Operation, Place, Span, ValueId};
pub(crate) use entry::{program, test};
use frame::{Access, Frame};
pub(crate) use hlo::result_types;
use mesh::Devices;
use step::Step;

/// The most bytes of a file's name that each location in it keeps.
const MAX_FILE_NAME: usize = 512;

/// What an MLIR value has become.
#[derive(Clone, Copy)]
struct Slot {
    /// The position in [`Translator::frames`] of the region that defines it.
    frame: u32,
    /// In [`Translator::tensors`]: one value, or a tuple's.
    tensors: Span,
}

/// How far a function's translation has come.
enum Progress {
    NotBegun,
    Begun,
    /// With how deep its regions and calls nest, and its size with those calls inlined.
    Done(Region, usize, Size),
}

struct Translator<'m, 'a> {
    module: &'m Module<'a>,
    devices: Devices<'m, 'a>,
    functions: FxHashMap<&'m str, (&'m Operation<'a>, Progress)>,
    /// The regions being translated, outermost first.
    frames: Vec<Frame>,
    slots: Vec<Option<Slot>>,
    tensors: Vec<Value>,
    /// By the id of each [`Place::Line`].
    locations: FxHashMap<module::AttributeId, Location>,
    /// How deep the current block is, and the deepest that the current function has gone.
    depth: usize,
    deepest: usize,
    /// The size of the current function so far, with its calls inlined.
    inlined: Size,
    /// Whether the module has a quantized type.
    quantized: bool,
    /// For a test, its checks so far, each with its actual and expected value.
    checks: Option<Vec<(Check, [Value; 2])>>,
    /// For a test of several processes, what they are.
    processes: Option<parallel::Processes<'m>>,
    /// How many `rng` operations have been met.
    generators: u64,
    /// Whether the error on its way out already names its operation.
    blamed: bool,
}

impl<'m, 'a> Translator<'m, 'a> {
    /// A translator for the functions among `operations`, which `outer` holds.
    fn new(
        module: &'m Module<'a>,
        outer: Option<&Operation>,
        operations: &'m [Operation<'a>],
    ) -> Result<Self> {
        module.tally.reset();
        let mut functions = FxHashMap::default();
        for function in operations.iter().filter(|operation| operation.name.is("func")) {
            let name = module.attribute(function, "sym_name").and_then(Attribute::as_str);
            let name = name.ok_or_else(|| Error::invalid("a function has no name"))?;
            let earlier = functions.insert(name, (function, Progress::NotBegun));
            ensure!(earlier.is_none(), "the function @{name} is defined twice");
        }
        Ok(Self {
            module,
            devices: Devices::new(module, outer, operations)?,
            functions,
            frames: Vec::new(),
            slots: vec![None; module.value_types.len()],
            tensors: Vec::with_capacity(module.value_types.len()),
            locations: FxHashMap::default(),
            depth: 0,
            deepest: 0,
            inlined: Size::default(),
            quantized: module.types.iter().any(|ty| matches!(ty, module::Type::Quantized(_))),
            checks: None,
            processes: None,
            generators: 0,
            blamed: false,
        })
    }

    fn builder(&mut self) -> &mut Builder {
        let innermost = self.frames.len() - 1;
        &mut self.frames[innermost].builder
    }

    fn location(&mut self, operation: &Operation) -> Location {
        let module = self.module;
        let Some(id) = module.innermost_line(operation.location) else {
            return Location::default();
        };
        let spell = || match module[id] {
            Attribute::Place(Place::Line { file, line }) => {
                let name = match &module[file] {
                    Attribute::String(name) => &name[name.len().saturating_sub(MAX_FILE_NAME)..],
                    _ => &[],
                };
                Location::new(&String::from_utf8_lossy(name), line.into())
            }
            _ => Location::default(),
        };
        self.locations.entry(id).or_insert_with(spell).clone()
    }

    /// Counts what has been built against the limits.
    fn count(&mut self, size: Size) -> Result<()> {
        self.module.count(size)?;
        self.inlined = self.inlined.plus(size).checked_as_inlined()?;
        Ok(())
    }

    fn slot(&self, value: ValueId) -> Result<Slot> {
        let slot = self.slots[value.0 as usize];
        slot.ok_or_else(|| Error::invalid("a value is used before it is defined"))
    }

    /// The tensors of `values`, brought into the innermost region.
    fn fetch(&mut self, values: &[ValueId]) -> Result<Values> {
        let mut fetched = Values::new();
        for &value in values {
            let slot = self.slot(value)?;
            limits::check_parts(fetched.len() + slot.tensors.len())?;
            for position in slot.tensors.range() {
                let mut tensor = self.tensors[position];
                for inner in slot.frame as usize + 1..self.frames.len() {
                    let (outside, inside) = self.frames.split_at_mut(inner);
                    let first = inside[0].builder.nodes().len();
                    tensor = inside[0].import(&outside[inner - 1].builder, tensor)?;
                    let imported = Size::of_nodes(&inside[0].builder, first);
                    self.count(imported)?;
                }
                fetched.push(tensor);
            }
        }
        Ok(fetched)
    }

    /// The types of the tensors of `values`.
    fn flat_types(&self, values: Span) -> Result<SmallVec<[Type; 1]>> {
        let mut types = SmallVec::new();
        for value in values.values() {
            let first = types.len();
            self.module.flatten(self.module[value], &mut types)?;
            self.module.count(Size::of_types(&types[first..]))?;
        }
        Ok(types)
    }

    /// Shares out `tensors`, which are as many as [`Self::flat_types`] gives, among `values`.
    fn bind(&mut self, values: Span, mut tensors: &[Value]) -> Result<()> {
        let frame = self.frames.len() as u32 - 1;
        for value in values.values() {
            let (own, rest) = tensors.split_at(self.module.tensor_count(self.module[value])?);
            let own = Span::append(&mut self.tensors, own.iter().copied());
            self.slots[value.0 as usize] = Some(Slot { frame, tensors: own });
            tensors = rest;
        }
        Ok(())
    }

    /// Makes each of `values` another name for the same one of `sources`.
    fn forward(&mut self, values: Span, sources: &[ValueId]) -> Result<()> {
        let (given, needed) = (sources.len(), values.len());
        ensure!(given >= needed, "it has {given} values for {needed} names");
        for (value, &source) in values.values().zip(sources) {
            self.slots[value.0 as usize] = Some(self.slot(source)?);
        }
        Ok(())
    }

    /// Notes that nesting goes `levels` below the current block.
    fn descend(&mut self, levels: usize) -> Result<()> {
        self.deepest = self.deepest.max(self.depth + levels);
        if self.deepest > MAX_DEPTH {
            return Err(Error::limit(format!("calls and regions nest over {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    /// Translates the operations of `region`, whose arguments are bound. Gives what it returns.
    fn block(&mut self, region: &module::Region) -> Result<&'m [ValueId]> {
        let module = self.module;
        let (end, operations) = match module.operations_of(region).split_last() {
            Some((end, operations)) if end.name.base == "return" => (end, operations),
            _ => return Err(Error::invalid("a function or region does not end with a return")),
        };
        self.descend(1)?;
        self.depth += 1;
        for operation in operations {
            self.operation(operation).map_err(|error| self.blame(error, operation))?;
        }
        self.depth -= 1;
        Ok(module.operands_of(end))
    }

    /// Makes an error name the innermost operation that it arose in, and the nearest known line.
    fn blame(&mut self, mut error: Error, operation: &Operation) -> Error {
        let name = operation.name.to_string();
        if !std::mem::replace(&mut self.blamed, true) && !error.message.contains(&name) {
            error.message = format!("{name}: {}", error.message);
        }
        error.at(&self.location(operation))
    }

    /// Translates `region` in a frame of its own, whose parameters are the region's arguments
    /// and then the outer values `captured`. Gives the frame, still open, and the results.
    fn frame(
        &mut self,
        region: &module::Region,
        access: Access,
        captured: &[Value],
    ) -> Result<(Frame, Values)> {
        let mut frame = Frame::new(access);
        let types = self.flat_types(region.arguments)?;
        self.count(Size { operations: types.len() + captured.len(), parts: 0 })?;
        let parameters = types.into_iter().map(|ty| frame.builder.try_parameter(ty));
        let parameters = parameters.collect::<Result<Values>>()?;
        for &value in captured {
            frame.capture(self.builder(), value);
        }
        self.frames.push(frame);
        let results = self
            .bind(region.arguments, &parameters)
            .and_then(|()| self.block(region))
            .and_then(|returned| self.fetch(returned))
            .and_then(|results| self.count(Size::parts(results.len())).map(|()| results));
        Ok((self.frames.swap_remove(self.frames.len() - 1), results?))
    }

    fn definition(&self, name: &str) -> Result<(&'m Operation<'a>, &'m module::Region)> {
        let function = self.functions.get(name).map(|&(function, _)| function);
        match function.map(|function| (function, self.module.regions_of(function))) {
            Some((function, [body])) if body.operations.len() > 0 => Ok((function, body)),
            _ => Err(Error::invalid(format!("the function @{name} is not defined"))),
        }
    }

    /// The graph of a function, which is translated the first time that it is needed.
    fn function(&mut self, name: &'m str) -> Result<Region> {
        let (function, body) = self.definition(name)?;
        let (graph, height, size) = match self.functions.insert(name, (function, Progress::Begun)) {
            Some((_, Progress::Done(graph, height, size))) => (graph, height, size),
            Some((_, Progress::Begun)) => {
                return Err(Error::unsupported(format!("recursion, as in @{name}")));
            }
            _ => {
                let outer = std::mem::replace(&mut self.deepest, self.depth);
                let caller = std::mem::take(&mut self.inlined);
                let (frame, results) = self.frame(body, Access::Open, &[])?;
                let height = std::mem::replace(&mut self.deepest, outer) - self.depth;
                (
                    frame.builder.finish(&results),
                    height,
                    std::mem::replace(&mut self.inlined, caller),
                )
            }
        };
        self.descend(height)?;
        self.inlined = self.inlined.plus(size).checked_as_inlined()?;
        self.functions.insert(name, (function, Progress::Done(graph.clone(), height, size)));
        Ok(graph)
    }

    fn operation(&mut self, operation: &'m Operation<'a>) -> Result<()> {
        let module = self.module;
        let operands = module.operands_of(operation);
        if operation.name.dialect == Dialect::Sdy || operation.name.is("unrealized_conversion_cast")
        {
            return self.shardy(operation);
        }
        self.builder().location = self.location(operation);
        let mut step = Step {
            module,
            operation,
            args: self.fetch(operands)?,
            results: self.flat_types(operation.results)?,
            regions: Vec::new(),
            configuration: None,
        };
        let first = self.builder().nodes().len();
        let through_reals = self.quantized && quantized::dequantize(self.builder(), &mut step)?;
        let mut results = match self.devices.count() {
            1 => self.dispatch(&mut step)?,
            _ => self.dispatch_placed(&mut step)?,
        };

        let builder = self.builder();
        let made = results.iter().map(|&result| builder.ty(result));
        if !made.clone().eq(&step.results) {
            let (made, declared) = (list(made), list(step.results.iter()));
            return Err(Error::invalid(format!("it gives ({made}), but declares ({declared})")));
        }
        if through_reals {
            quantized::quantize(builder, &step, &mut results)?;
        }
        let built = Size::of_nodes(builder, first);
        // A `constant` holds the input's own bytes, which all that name them share.
        if operation.name.base != "constant" {
            module.count(Size::of_constants(builder, first))?;
        }
        self.count(built)?;
        self.bind(operation.results, &results)
    }
}

fn list<'t>(types: impl Iterator<Item = &'t Type>) -> String {
    types.map(Type::to_string).collect::<Vec<_>>().join(", ")
}

/// The results of an operation that has one.
fn one(value: Value) -> Result<Values> {
    Ok(Values::from_slice(&[value]))
}

/// The error for an operation that has no translation.
fn unknown(step: &Step) -> Error {
    Error::unsupported(format!("the operation {}", step.operation.name))
}
