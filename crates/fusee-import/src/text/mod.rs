//! The reader of StableHLO text: operations in generic form, their regions and their values.

mod attributes;
mod dense;
mod elements;
mod location;
mod pretty;
mod reader;
mod scanner;
mod shardy;
mod types;

use fusee_graph::Result;
use rustc_hash::FxHashMap;

use crate::limits::Size;
use crate::module::{
    Attribute, AttributeId, MAX_DEPTH, Module, Name, Operation, Place, Region, Span, TypeId,
    ValueId,
};
pub(crate) use attributes::CONVOLUTION_AXES;
pub(crate) use elements::Notation;
pub(crate) use reader::{FILE, Fields, Progress, Reader, empty_module};
pub(crate) use scanner::{Scanner, Source};

/// Parses a whole text.
pub(crate) fn parse(source: Source<'_>) -> Result<Module<'_>> {
    let mut parser = Parser::new(empty_module(source), Scanner::new(source));
    let mut operations = Vec::new();
    while let Some(next) = parser.input.peek() {
        match next {
            b'#' => parser.attribute_alias()?,
            b'!' => parser.type_alias()?,
            _ => operations.push(parser.operation()?),
        }
    }
    let mut module = parser.module;
    // JAX gives the operations of its own functions no line. That of their call says more than the
    // text's does, and an operation that has none takes it.
    for stand_in in parser.stand_ins.into_iter().filter(|_| parser.has_source_lines) {
        module.attributes[stand_in.0 as usize] = Attribute::Opaque;
    }
    module.top.operations = Span::append(&mut module.operations, operations);
    Ok(module)
}

/// Parses the one attribute at `input`, which is within other text, into `module`.
pub(crate) fn attribute<'a>(module: &mut Module<'a>, input: Scanner<'a>) -> Result<AttributeId> {
    let mut parser = Parser::new(std::mem::take(module), input);
    let attribute = parser.attribute(true);
    *module = parser.module;
    attribute
}

/// A block's arguments, where they are declared ahead of it.
type Arguments<'a> = Vec<(&'a str, TypeId)>;

struct Parser<'a> {
    input: Scanner<'a>,
    module: Module<'a>,
    progress: Progress,
    /// What each visible `%name` stands for.
    values: FxHashMap<&'a str, Span>,
    /// For each definition in an open region, what its name stood for before.
    shadowed: Vec<(&'a str, Option<Span>)>,
    /// Types by their spelling, and by their aliases.
    type_ids: FxHashMap<&'a str, TypeId>,
    aliases: FxHashMap<&'a str, AttributeId>,
    /// The aliases that locations use or define.
    places: FxHashMap<&'a str, AttributeId>,
    /// Whether some location has named a line.
    has_source_lines: bool,
    /// Whether the function that is being read is private.
    is_private: bool,
    /// The lines of the text that stand in for the locations within private functions.
    stand_ins: Vec<AttributeId>,
}

/// An operation whose parts are being collected.
struct Draft<'a> {
    name: Name<'a>,
    location: AttributeId,
    /// How many results the text gives names to.
    named_results: usize,
    operands: Vec<ValueId>,
    attributes: Fields<'a>,
    regions: Vec<Region>,
    results: Vec<TypeId>,
}

impl<'a> Reader<'a> for Parser<'a> {
    const MAX_NESTING: usize = MAX_DEPTH;

    fn parts(&mut self) -> (&mut Scanner<'a>, &mut Module<'a>, &mut Progress) {
        (&mut self.input, &mut self.module, &mut self.progress)
    }
}

impl<'a> Parser<'a> {
    fn new(module: Module<'a>, input: Scanner<'a>) -> Self {
        Self {
            input,
            module,
            progress: Progress::default(),
            values: FxHashMap::default(),
            shadowed: Vec::new(),
            type_ids: FxHashMap::default(),
            aliases: FxHashMap::default(),
            places: FxHashMap::default(),
            has_source_lines: false,
            is_private: false,
            stand_ins: Vec::new(),
        }
    }

    /// One or more items parted by commas.
    fn several<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.input.eat(",") {
            self.module.count(Size::parts(1))?;
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn define(&mut self, name: &'a str, values: Span) {
        self.shadowed.push((name, self.values.insert(name, values)));
    }

    /// A use of a value: `%name` or `%name#1`.
    fn value(&mut self) -> Result<ValueId> {
        let start = self.input;
        let name = self.input.identifier("%")?;
        let index = if self.input.eat("#") { self.input.unsigned()? } else { 0 };
        let defined = self.values.get(name).and_then(|span| span.range().nth(index));
        defined
            .map(|value| ValueId(value as u32))
            .ok_or_else(|| start.error(format_args!("{} is not defined", self.input.since(&start))))
    }

    fn operation(&mut self) -> Result<Operation<'a>> {
        let start = self.input;
        self.module.count(Size::OPERATION)?;
        let location = self.line_of(&start);
        let mut names = Vec::new();
        if self.input.at("%") {
            names = self.several(|parser| {
                let name = parser.input.identifier("%")?;
                Ok((name, if parser.input.eat(":") { parser.input.unsigned()? } else { 1 }))
            })?;
            self.input.expect("=")?;
        }
        let generic = self.input.at("\"");
        let name = self.input.name().map_err(|_| self.input.expected("an operation"))?;
        let named_results = names.iter().fold(0_usize, |sum, &(_, n)| sum.saturating_add(n));
        let mut draft = Draft::new(Name::parse(name), location, named_results);
        if generic {
            self.generic_form(&mut draft)?;
        } else {
            self.pretty_form(&mut draft)?;
        }
        // The line of the text serves if the location names none.
        if let Some(callee) = self.location()? {
            draft.location = self.add(Attribute::Place(Place::Call { callee, caller: location }));
            self.stand_ins.extend(self.is_private.then_some(location));
        }

        if !names.is_empty() && named_results != draft.results.len() {
            let actual = draft.results.len();
            return Err(start.error(format_args!("this names {named_results} results of {actual}")));
        }
        let operation = self.finish(draft);
        let mut next = operation.results.start as usize;
        for (name, count) in names {
            self.define(name, Span::new(next, next + count));
            next += count;
        }
        Ok(operation)
    }

    fn finish(&mut self, draft: Draft<'a>) -> Operation<'a> {
        let module = &mut self.module;
        Operation {
            name: draft.name,
            location: draft.location,
            operands: Span::append(&mut module.operands, draft.operands),
            results: Span::append(&mut module.value_types, draft.results),
            attributes: Span::append(&mut module.named, draft.attributes),
            regions: Span::append(&mut module.regions, draft.regions),
        }
    }

    /// `(operands) <{properties}> (regions) {attributes} : type`
    fn generic_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        draft.operands = self.list(["(", ")"], Self::value)?;
        if self.input.eat("<") {
            self.operation_attributes(draft)?;
            self.input.expect(">")?;
        }
        if self.input.at("(") {
            self.regions(draft)?;
        }
        self.operation_attributes(draft)?;
        self.input.expect(":")?;
        self.function_signature(draft)
    }

    /// `(operand types) -> result types`
    fn function_signature(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let start = self.input;
        let declared = self.list(["(", ")"], Self::ty)?;
        if declared.len() != draft.operands.len() {
            let (types, operands) = (declared.len(), draft.operands.len());
            return Err(start.error(format_args!("this has {types} types for {operands} operands")));
        }
        for (index, (&ty, &operand)) in declared.iter().zip(&draft.operands).enumerate() {
            let types = [ty, self.module[operand]].map(|id| self.module.tensor_type(id));
            if let [Ok(declared), Ok(actual)] = types
                && declared != actual
            {
                return Err(
                    start.error(format_args!("operand {index} is {actual}, not {declared}"))
                );
            }
        }
        self.input.expect("->")?;
        draft.results = self.result_types()?;
        Ok(())
    }

    fn regions(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        draft.regions = self.list(["(", ")"], |parser| parser.region(Vec::new()))?;
        Ok(())
    }

    /// `%name: type`
    fn argument(&mut self) -> Result<(&'a str, TypeId)> {
        let name = self.input.identifier("%")?;
        self.input.expect(":")?;
        let ty = self.ty()?;
        self.location()?;
        Ok((name, ty))
    }

    /// `{ ^label(arguments): operations }`, where the label and its arguments are optional.
    fn region(&mut self, mut arguments: Arguments<'a>) -> Result<Region> {
        self.input.expect("{")?;
        if self.input.at("^") {
            self.input.identifier("^")?;
            if self.input.at("(") {
                arguments = self.list(["(", ")"], Self::argument)?;
            }
            self.input.expect(":")?;
        }
        let outer = self.shadowed.len();
        let values = Span::append(&mut self.module.value_types, arguments.iter().map(|a| a.1));
        for (index, (name, _)) in values.range().zip(arguments) {
            self.define(name, Span::new(index, index + 1));
        }
        let mut operations = Vec::new();
        while !self.input.eat("}") {
            if self.input.at("^") {
                return Err(self.input.error("a StableHLO region has only one block"));
            }
            operations.push(self.nested(Self::operation)?);
        }
        for (name, earlier) in self.shadowed.drain(outer..).rev() {
            match earlier {
                Some(earlier) => self.values.insert(name, earlier),
                None => self.values.remove(name),
            };
        }
        let operations = Span::append(&mut self.module.operations, operations);
        Ok(Region { arguments: values, operations })
    }
}

impl<'a> Draft<'a> {
    fn new(name: Name<'a>, location: AttributeId, named_results: usize) -> Self {
        Self {
            name,
            location,
            named_results,
            operands: Vec::new(),
            attributes: Vec::new(),
            regions: Vec::new(),
            results: Vec::new(),
        }
    }
}
