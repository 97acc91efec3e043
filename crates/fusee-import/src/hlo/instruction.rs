//! One instruction: its operands, and the operations that it becomes.

use std::fmt::Display;
use std::rc::Rc;

use fusee_graph::{DType, Error, Result};

use super::attributes::Draft;
use super::opcodes::{self, COLLECTIVES, COMPARISONS, NEED_A_SHAPE, REFUSED};
use super::shape::Shape;
use super::{Datum, Fields, Parser, stablehlo, tokens};
use crate::limits::Size;
use crate::module::{Attribute, AttributeId, Dialect, Name, Operation, Region, Span, ValueId};
use crate::text::Reader;
use crate::translate;

impl Draft<'_> {
    fn error(&self, message: impl Display) -> Error {
        self.place.error(format_args!("{}: {message}", self.opcode))
    }

    fn declared(&self) -> Result<Rc<Shape>> {
        self.shape.clone().ok_or_else(|| self.error("it needs a shape"))
    }

    fn first(&self) -> Result<&Datum> {
        self.operands.first().ok_or_else(|| self.error("it needs an operand"))
    }

    fn arguments(&self) -> Vec<ValueId> {
        self.operands.iter().flat_map(|operand| &*operand.values).copied().collect()
    }

    /// The part `index` of the first operand.
    fn part(&self, index: i64) -> Result<Datum> {
        let whole = self.first()?;
        let missing = || self.error(format_args!("its operand has no element {index}"));
        let (first, shape) = whole.shape.part(index).ok_or_else(missing)?;
        Ok(Datum {
            shape: shape.clone(),
            values: whole.values[*first..][..shape.arrays.len()].into(),
        })
    }
}

const fn hlo(base: &str) -> Name<'_> {
    Name { dialect: Dialect::Hlo, base }
}

impl<'a> Parser<'a> {
    /// `shape opcode(operands), attributes`. One that is written as an operand has no attributes.
    pub(super) fn instruction(&mut self, has_attributes: bool) -> Result<Datum> {
        let start = self.input;
        let shape = if self.at_shape() { Some(self.shape()?) } else { None };
        let place = self.input;
        let whole = tokens::name(&mut self.input).map_err(|_| place.expected("an opcode"))?;
        let mut draft = Draft {
            place,
            opcode: whole.strip_suffix("-start").unwrap_or(whole),
            location: self.line_of(&start),
            shape,
            operands: Vec::new(),
            fields: Fields::new(),
            callees: Vec::new(),
            ids: 0,
            aliases: Vec::new(),
            configuration: None,
        };
        self.module.count(Size::OPERATION)?;
        let (mut number, mut tensors) = (0, Vec::new());
        if let "parameter" | "constant" = whole {
            self.input.expect("(")?;
            match whole {
                "parameter" => number = self.input.unsigned()?,
                _ => self.literal(&*draft.declared()?, &mut tensors)?,
            }
            self.input.expect(")")?;
        } else {
            draft.operands = self.list(["(", ")"], Self::operand)?;
            // Taking one part of a long tuple does not cost its length.
            if whole != "get-tuple-element" {
                self.spend(draft.operands.iter().map(|operand| operand.values.len()).sum())?;
            }
        }
        while has_attributes && self.input.eat(",") {
            self.attribute(&mut draft)?;
        }
        draft.callees.sort_by_key(|&(position, _)| position);

        match whole {
            "parameter" => {
                let shape = draft.declared()?;
                let datum = Datum { values: self.values(&shape).values().collect(), shape };
                self.body.parameters.push((number, place, datum.clone()));
                Ok(datum)
            }
            "constant" => self.constant(&draft, &tensors),
            _ if whole.ends_with("-start") => self.start(draft),
            _ => self.apply(draft),
        }
    }

    /// A name, perhaps after its shape; or an instruction.
    fn operand(&mut self) -> Result<Datum> {
        let start = self.input;
        let declared = if self.at_shape() { Some(self.shape()?) } else { None };
        let place = self.input;
        let name = tokens::name(&mut self.input).map_err(|_| place.expected("an operand"))?;
        if self.input.at("(") {
            self.input = start;
            return self.nested(|parser| parser.instruction(false));
        }
        let undefined = || place.error(format_args!("no instruction {name} comes before this"));
        let datum = self.body.named.get(name).ok_or_else(undefined)?.clone();
        if let Some(declared) = declared.filter(|shape| !shape.types().eq(datum.shape.types())) {
            let [is, said] = [&datum.shape, &declared].map(|shape| self.spell(shape.types()));
            return Err(start.error(format_args!("{name} is {is}, not {said}")));
        }
        Ok(datum)
    }

    /// `datum` under the instruction's own shape, which may only differ in its layouts.
    fn renamed(&self, draft: &Draft, datum: Datum) -> Result<Datum> {
        let Some(shape) = draft.shape.clone() else { return Ok(datum) };
        if !shape.types().eq(datum.shape.types()) {
            let [gives, declares] = [&datum.shape, &shape].map(|shape| self.spell(shape.types()));
            return Err(draft.error(format_args!("it gives {gives}, but declares {declares}")));
        }
        Ok(Datum { shape, ..datum })
    }

    /// The tuple of `parts`.
    fn joined(&mut self, parts: &[Datum]) -> Result<Datum> {
        let shape = self.tuple(parts.iter().map(|part| part.shape.clone()).collect())?;
        Ok(Datum { shape, values: parts.iter().flat_map(|part| &*part.values).copied().collect() })
    }

    /// Adds `operation` to the computation, with results of `shape`.
    fn emit(&mut self, operation: Operation<'a>, shape: Rc<Shape>) -> Result<Datum> {
        self.spend(shape.arrays.len())?;
        let results = self.values(&shape);
        self.body.operations.push(Operation { results, ..operation });
        Ok(Datum { shape, values: results.values().collect() })
    }

    fn constant(&mut self, draft: &Draft<'a>, tensors: &[Option<AttributeId>]) -> Result<Datum> {
        let shape = draft.declared()?;
        let mut values = Vec::new();
        for (&array, &tensor) in shape.arrays.iter().zip(tensors) {
            let (name, fields) = match tensor {
                Some(tensor) => (stablehlo("constant"), vec![("value", tensor)]),
                None => {
                    let first = self.add_integer(self.elided_words.into());
                    let words = self.module.tensor_type(array.ty)?.bytes() / 4;
                    self.elided_words = self.elided_words.wrapping_add(words as u32);
                    let layouts = self.layouts(&[array]);
                    (hlo("elided_constant"), vec![("first", first), ("result_layouts", layouts)])
                }
            };
            let operation = self.operation(name, draft.location, &[], fields, &[]);
            values.push(self.emit(operation, Shape::array(array))?.values[0]);
        }
        Ok(Datum { shape, values: values.into() })
    }

    /// The first half of an asynchronous pair does all the work. It gives its operands, its
    /// results and perhaps some scratch; or, for some collectives, the results alone.
    fn start(&mut self, mut draft: Draft<'a>) -> Result<Datum> {
        let (shape, mut values) = (draft.declared()?, draft.arguments());
        let (result_shape, with_operands) = match shape.part(1) {
            Some((first, results)) if *first == values.len() => (results.clone(), true),
            _ => (shape.clone(), false),
        };
        let location = draft.location;
        draft.shape = Some(result_shape);
        let results = self.apply(draft)?;
        if !with_operands {
            return Ok(results);
        }
        values.extend_from_slice(&results.values);
        for &array in &shape.arrays[values.len()..] {
            let scratch = self.operation(hlo("zeros"), location, &[], Fields::new(), &[]);
            values.push(self.emit(scratch, Shape::array(array))?.values[0]);
        }
        // This has the translation compare the operands' types with the declared ones.
        let whole = self.operation(stablehlo("tuple"), location, &values, Fields::new(), &[]);
        self.emit(whole, shape)
    }

    fn apply(&mut self, draft: Draft<'a>) -> Result<Datum> {
        let datum = match draft.opcode {
            opcode if REFUSED.contains(&opcode) => return self.refused(draft),
            "tuple" => self.joined(&draft.operands)?,
            "get-tuple-element" => {
                let index = self.integer(&draft, "index");
                draft.part(index.ok_or_else(|| draft.error("it needs an index"))?)?
            }
            "copy" | "domain" | "add-dependency" => draft.first()?.clone(),
            opcode if opcode.ends_with("-update") => draft.first()?.clone(),
            opcode if opcode.ends_with("-done") => {
                let started = draft.first()?;
                let is_all = draft.declared()?.arrays.len() == started.values.len();
                if is_all { started.clone() } else { draft.part(1)? }
            }
            _ => return self.compute(draft),
        };
        self.spend(datum.values.len())?;
        self.renamed(&draft, datum)
    }

    /// An instruction that is a graph's call of code that no device has, so that compiling it
    /// fails with its name.
    fn refused(&mut self, draft: Draft<'a>) -> Result<Datum> {
        let target = format!("hlo.{}", draft.opcode);
        let target = self.add(Attribute::String(target.into_bytes().into()));
        let fields = vec![("call_target_name", target), ("has_side_effect", self.add_integer(1))];
        let arguments = draft.arguments();
        let call =
            self.operation(stablehlo("custom_call"), draft.location, &arguments, fields, &[]);
        self.emit(call, draft.declared()?)
    }

    /// An instruction that is one operation of the generic form.
    fn compute(&mut self, mut draft: Draft<'a>) -> Result<Datum> {
        if let Some(direction) = opcodes::lookup(&COMPARISONS, draft.opcode) {
            draft.fields.push(("comparison_direction", self.add_string(direction)));
            draft.opcode = "compare";
        }
        let opcode = draft.opcode;
        let unknown = || draft.place.error(format_args!("{opcode} is not a known opcode"));
        let mut name = opcodes::operation(opcode).ok_or_else(unknown)?;
        let (mut arguments, mut regions) = (draft.arguments(), Vec::new());
        if let Some(Attribute::Integers(dims)) = self.field(&draft, "dimensions")
            && let [dim] = dims[..]
        {
            let dim = self.add_integer(dim);
            draft.fields.extend(opcodes::single_dimension(opcode).iter().map(|&name| (name, dim)));
        }
        if COLLECTIVES.contains(&opcode) {
            self.note_devices(opcode, &draft);
        }

        let mut defaults = Vec::new();
        match name.base {
            "call" => {
                let [(_, callee)] = std::mem::take(&mut draft.callees)[..] else {
                    return Err(draft.error("it needs one computation"));
                };
                draft.fields.push(("callee", self.computations[callee].symbol));
                draft.shape.get_or_insert_with(|| self.computations[callee].result.clone());
            }
            "while" | "optimization_barrier" if draft.shape.is_none() => {
                draft.shape = Some(draft.first()?.shape.clone());
            }
            "case" => {
                regions = self.branches(&mut draft)?;
                arguments.truncate(1);
                let index = arguments.first().map(|&index| self.module[index]);
                if index == Some(self.array_type(DType::Bool, &[])) {
                    name = stablehlo("if");
                }
            }
            "custom_call" => {
                // A manual sharding's tiles mean nothing in a module that runs whole.
                let target = self.field(&draft, "call_target_name").and_then(Attribute::as_str);
                if let Some("SPMDFullToShardShape" | "SPMDShardToFullShape") = target
                    && !draft.declared()?.types().eq(draft.first()?.shape.types())
                {
                    draft.opcode = "manual-sharding";
                    return self.refused(draft);
                }
                self.custom_call(&mut draft)?;
            }
            "all_reduce" if self.has_unequal_groups(&draft) => {
                draft.opcode = "all-reduce-in-unequal-groups";
                return self.refused(draft);
            }
            "bitcast" => {
                let [from, to] = [draft.first()?.shape.clone(), draft.declared()?];
                if from.arrays.iter().chain(&to.arrays).any(|array| array.tiled) {
                    return self.refused(draft);
                }
                draft.fields.push(("operand_layouts", self.layouts(&from.arrays)));
                draft.fields.push(("result_layouts", self.layouts(&to.arrays)));
            }
            // With no dimension it sends each operand to one member.
            "all_to_all" if self.field(&draft, "dimensions").is_none() => {
                return self.refused(draft);
            }
            // Older text has all the starts in one vector.
            "dynamic_slice" | "dynamic_update_slice"
                if arguments.last().is_some_and(|&x| self.extents(self.module[x]).len() == 1) =>
            {
                name = hlo(name.base);
            }
            "scan" => {
                let carries = self.integer(&draft, "num_carries").unwrap_or(0);
                let sizes = vec![(arguments.len() as i64).saturating_sub(carries), carries];
                draft.fields.push(("operandSegmentSizes", self.add(Attribute::Integers(sizes))));
            }
            "convolution" => defaults = vec!["feature_group_count", "batch_group_count"],
            "triangular_solve" => {
                draft.fields.push(("transpose_a", self.add_string("NO_TRANSPOSE")))
            }
            _ => {}
        }
        // Of two attributes with one name, the first counts.
        draft.fields.extend(defaults.into_iter().map(|name| (name, self.add_integer(1))));
        if COLLECTIVES.contains(&opcode) && self.field(&draft, "replica_groups").is_none() {
            let none = Attribute::Dense(self.array_type(DType::I64, &[0, 0]), Vec::new().into());
            draft.fields.push(("replica_groups", self.add(none)));
        }
        if !draft.callees.is_empty() {
            let symbols = draft.callees.iter().map(|&(_, callee)| self.computations[callee].symbol);
            let symbols = Attribute::Array(symbols.collect());
            draft.fields.push(("called_computations", self.add(symbols)));
        }

        let fields = std::mem::take(&mut draft.fields);
        let operation = self.operation(name, draft.location, &arguments, fields, &regions);
        let shape = match &draft.shape {
            None if name.dialect == Dialect::Stablehlo && !NEED_A_SHAPE.contains(&opcode) => {
                let types = translate::result_types(&self.module, &operation);
                let types =
                    types.map_err(|why| draft.error(format_args!("it has no shape: {why}")))?;
                let parts: Vec<_> = types.iter().map(|ty| self.array_of(ty)).collect();
                if let [only] = &parts[..] { only.clone() } else { self.tuple(parts)? }
            }
            _ => draft.declared()?,
        };
        self.emit(operation, shape)
    }

    /// For each branch of a conditional, a region that calls it on its own operand.
    fn branches(&mut self, draft: &mut Draft<'a>) -> Result<Vec<Region>> {
        let callees = std::mem::take(&mut draft.callees);
        if draft.operands.len() != callees.len() + 1 {
            return Err(draft.error("it needs an index, and an operand for each branch"));
        }
        let mut regions = Vec::new();
        for ((_, callee), operand) in callees.into_iter().zip(&draft.operands[1..]) {
            let shape = self.computations[callee].result.clone();
            let fields = vec![("callee", self.computations[callee].symbol)];
            let call =
                self.operation(stablehlo("call"), draft.location, &operand.values, fields, &[]);
            self.spend(shape.arrays.len())?;
            let results = self.values(&shape);
            let returned: Vec<_> = results.values().collect();
            let end =
                self.operation(stablehlo("return"), draft.location, &returned, Vec::new(), &[]);
            let operations = [Operation { results, ..call }, end];
            let operations = Span::append(&mut self.module.operations, operations);
            regions.push(Region { operations, ..Region::default() });
            draft.shape.get_or_insert(shape);
        }
        Ok(regions)
    }

    /// Adds the attributes of a custom call that depend on several of its parts.
    fn custom_call(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let shape = draft.declared()?;
        if let Some(place) = draft.configuration {
            let version = self.field(draft, "api_version").and_then(Attribute::as_str);
            let typed = version == Some("API_VERSION_TYPED_FFI");
            draft.fields.push(("backend_config", self.configuration(place, typed)?));
        }
        if self.field(draft, "operand_layouts").is_some() {
            draft.fields.push(("result_layouts", self.layouts(&shape.arrays)));
        }
        let operands = self.joined(&draft.operands)?.shape;
        let mut aliases = Vec::new();
        for (result, (number, path)) in &draft.aliases {
            let parts = shape.reach(result).zip(operands.reach(&[&[*number], &path[..]].concat()));
            let (results, operands) =
                parts.ok_or_else(|| draft.error("an alias is out of range"))?;
            self.spend(results.len())?;
            for (result, operand) in results.zip(operands) {
                let (result_path, operand) = (vec![result as i64], operand as i64);
                aliases.push(self.add(Attribute::Alias { result_path, operand }));
            }
        }
        draft.fields.push(("output_operand_aliases", self.add(Attribute::Array(aliases))));
        Ok(())
    }
}
