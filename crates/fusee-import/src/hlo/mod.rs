//! The reader of HLO text: the module, its computations and the list of their instructions.
//!
//! A computation becomes a function of the generic form, and an instruction the StableHLO operation
//! that means the same. Tuples, copies and the halves of asynchronous pairs only rename values,
//! so they leave no operation.

mod attributes;
mod devices;
mod header;
mod instruction;
mod literal;
mod opcodes;
mod shape;
mod tokens;

use std::borrow::Cow;
use std::rc::Rc;

use fusee_graph::{DType, Result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::limits::Size;
use crate::module::{
    Attribute, AttributeId, Dialect, Module, Name, Operation, Region, Span, TypeId, ValueId,
};
use crate::text::{FILE, Fields, Progress, Reader, Scanner, Source, empty_module};
use devices::Needs;
use header::Header;
use shape::Shape;

/// How deep tuples, and instructions or computations written in place, may nest.
const MAX_NESTING: usize = 100;

/// Whether `source` is HLO, and not MLIR.
pub(crate) fn recognises(source: Source) -> bool {
    let mut input = Scanner::new(source);
    match input.peek_word() {
        "HloModule" | "ENTRY" => true,
        "module" | "builtin.module" | "func.func" => false,
        // A computation's name, where MLIR would have a result's and `=`.
        _ => tokens::name(&mut input).is_ok() && (input.at("{") || input.at("(")),
    }
}

/// Parses a whole text.
pub(crate) fn parse(source: Source<'_>) -> Result<Module<'_>> {
    let parser = Parser {
        input: Scanner::new(source),
        module: empty_module(source),
        progress: Progress::default(),
        header: Header::default(),
        type_ids: FxHashMap::default(),
        places: FxHashMap::default(),
        computations: Vec::new(),
        by_name: FxHashMap::default(),
        body: Body::default(),
        elided_words: 0,
    };
    parser.module()
}

struct Parser<'a> {
    input: Scanner<'a>,
    module: Module<'a>,
    progress: Progress,
    header: Header<'a>,
    type_ids: FxHashMap<(DType, SmallVec<[i64; 4]>), TypeId>,
    /// The location of each line of the user's source, by its file's spelling.
    places: FxHashMap<(&'a str, u32), AttributeId>,
    computations: Vec<Computation>,
    by_name: FxHashMap<&'a str, usize>,
    /// The computation being read.
    body: Body<'a>,
    /// How many 32-bit words the constants written as `{...}` have had so far.
    elided_words: u32,
}

/// What an instruction gives: a value for each array of its shape.
#[derive(Clone)]
struct Datum {
    shape: Rc<Shape>,
    values: Rc<[ValueId]>,
}

/// A computation that has been read.
struct Computation {
    /// The name of its function.
    symbol: AttributeId,
    parameters: Vec<Rc<Shape>>,
    result: Rc<Shape>,
    region: Region,
    needs: Needs,
}

/// A computation whose instructions are being collected.
#[derive(Default)]
struct Body<'a> {
    named: FxHashMap<&'a str, Datum>,
    operations: Vec<Operation<'a>>,
    /// Each parameter's number, where that is written, and its values.
    parameters: Vec<(usize, Scanner<'a>, Datum)>,
    needs: Needs,
}

/// A name of StableHLO's.
const fn stablehlo(base: &str) -> Name<'_> {
    Name { dialect: Dialect::Stablehlo, base }
}

impl<'a> Reader<'a> for Parser<'a> {
    const MAX_NESTING: usize = MAX_NESTING;

    fn parts(&mut self) -> (&mut Scanner<'a>, &mut Module<'a>, &mut Progress) {
        (&mut self.input, &mut self.module, &mut self.progress)
    }
}

impl<'a> Parser<'a> {
    fn module(mut self) -> Result<Module<'a>> {
        self.header()?;
        let mut entry = None;
        while self.input.peek().is_some() || self.computations.is_empty() {
            let start = self.input;
            let is_entry = self.input.eat_word("ENTRY");
            let index = self.named_computation()?;
            if is_entry && entry.replace(index).is_some() {
                return Err(start.error("this is a second ENTRY"));
            }
        }
        let entry = entry.unwrap_or(self.computations.len() - 1);

        self.module.attributes[self.computations[entry].symbol.0 as usize] =
            Attribute::String(Cow::Borrowed(b"main"));
        let mut functions = Vec::new();
        for index in 0..self.computations.len() {
            let Computation { symbol, region, .. } = self.computations[index];
            let mut fields = vec![("sym_name", symbol)];
            if index == entry {
                fields.push(("arg_attrs", self.donations(entry)?));
            }
            functions.push(self.operation(stablehlo("func"), FILE, &[], fields, &[region]));
        }
        let fields = self.module_attributes(self.computations[entry].needs);
        let operations = Span::append(&mut self.module.operations, functions);
        let contents = Region { operations, ..Region::default() };
        let whole = self.operation(stablehlo("module"), FILE, &[], fields, &[contents]);
        self.module.top.operations = Span::append(&mut self.module.operations, [whole]);
        Ok(self.module)
    }

    /// `name (x: shape) -> shape { ... }`. The signature may be left out, and says nothing new.
    fn named_computation(&mut self) -> Result<usize> {
        let start = self.input;
        let name = tokens::name(&mut self.input).map_err(|_| start.expected("a computation"))?;
        if self.input.at("(") {
            self.list(["(", ")"], |parser| {
                tokens::name(&mut parser.input)?;
                parser.input.expect(":")?;
                parser.shape()
            })?;
            self.input.expect("->")?;
            self.shape()?;
        }
        let index = self.computation()?;
        while self.input.eat(",") {
            tokens::name(&mut self.input)?;
            self.input.expect("=")?;
            tokens::skip_value(&mut self.input)?;
        }
        match self.by_name.insert(name, index) {
            None => Ok(index),
            Some(_) => Err(start.error(format_args!("the computation {name} is defined twice"))),
        }
    }

    /// `{ instruction... }`. Its result is the `ROOT`, or else the last.
    fn computation(&mut self) -> Result<usize> {
        self.input.expect("{")?;
        let outer = std::mem::take(&mut self.body);
        let (mut root, mut last) = (None, None);
        while last.is_none() || !self.input.eat("}") {
            let start = self.input;
            let is_root = self.input.eat_word("ROOT");
            let name = tokens::name(&mut self.input);
            let name = name.map_err(|_| self.input.expected("an instruction"))?;
            self.input.expect("=")?;
            let datum = self.instruction(true)?;
            if is_root && root.replace(datum.clone()).is_some() {
                return Err(start.error("this is a second ROOT"));
            }
            if self.body.named.insert(name, datum.clone()).is_some() {
                return Err(start.error(format_args!("{name} is defined twice")));
            }
            last = Some(datum);
        }
        let body = std::mem::replace(&mut self.body, outer);
        let root = root.or(last).ok_or_else(|| self.input.expected("an instruction"))?;
        self.close(body, root)
    }

    /// Makes a function of `body`, whose arguments are the arrays of its parameters in order.
    fn close(&mut self, mut body: Body<'a>, root: Datum) -> Result<usize> {
        body.parameters.sort_by_key(|(number, ..)| *number);
        let mut used = Vec::new();
        for (position, (number, place, datum)) in body.parameters.iter().enumerate() {
            if *number != position {
                return Err(place.error(format_args!(
                    "expected parameter {position}: each number from 0 up must be used once"
                )));
            }
            used.extend_from_slice(&datum.values);
        }
        self.module.count(Size { operations: used.len(), parts: root.values.len() })?;
        // The instructions already use values that are neither adjacent nor in order.
        let types: Vec<_> = used.iter().map(|&value| self.module[value]).collect();
        let arguments = Span::append(&mut self.module.value_types, types);
        let mut operations = Vec::with_capacity(used.len() + body.operations.len() + 1);
        for (argument, value) in arguments.values().zip(used) {
            let renaming = self.operation(stablehlo("tuple"), FILE, &[argument], Vec::new(), &[]);
            let results = Span { start: value.0, end: value.0 + 1 };
            operations.push(Operation { results, ..renaming });
        }
        operations.append(&mut body.operations);
        operations.push(self.operation(stablehlo("return"), FILE, &root.values, Vec::new(), &[]));
        let operations = Span::append(&mut self.module.operations, operations);

        let index = self.computations.len();
        let symbol = self.add(Attribute::String(format!("computation{index}").into_bytes().into()));
        self.computations.push(Computation {
            symbol,
            parameters: body.parameters.into_iter().map(|(.., datum)| datum.shape).collect(),
            result: root.shape,
            region: Region { arguments, operations },
            needs: body.needs,
        });
        Ok(index)
    }

    /// The name of an earlier computation, or one that is written in place.
    fn callee(&mut self) -> Result<usize> {
        let start = self.input;
        let index = if self.input.at("{") {
            self.nested(Self::computation)?
        } else {
            let name = tokens::name(&mut self.input)?;
            let undefined = || start.error(format_args!("no computation {name} comes before this"));
            *self.by_name.get(name).ok_or_else(undefined)?
        };
        self.body.needs.include(self.computations[index].needs);
        Ok(index)
    }

    /// An operation, as yet with no results.
    fn operation(
        &mut self,
        name: Name<'a>,
        location: AttributeId,
        operands: &[ValueId],
        fields: Fields<'a>,
        regions: &[Region],
    ) -> Operation<'a> {
        Operation {
            name,
            location,
            operands: Span::append(&mut self.module.operands, operands.iter().copied()),
            results: Span::default(),
            attributes: Span::append(&mut self.module.named, fields),
            regions: Span::append(&mut self.module.regions, regions.iter().copied()),
        }
    }

    /// New values for the arrays of `shape`.
    fn values(&mut self, shape: &Shape) -> Span {
        Span::append(&mut self.module.value_types, shape.arrays.iter().map(|array| array.ty))
    }

    /// Counts tensors against the limits. A short name may stand for a long tuple.
    fn spend(&self, tensors: usize) -> Result<()> {
        self.module.count(Size::parts(tensors))
    }

    fn integers(&mut self, brackets: [&str; 2]) -> Result<Vec<i64>> {
        self.list(brackets, |parser| parser.input.integer())
    }

    fn add_integer(&mut self, value: i64) -> AttributeId {
        self.add(Attribute::Integer(value, None))
    }
}
