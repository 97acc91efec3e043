//! Parses the forms that operations have of their own, into the attributes of the generic form.

use fusee_graph::Result;

use super::{Arguments, Draft, Parser, Reader};
use crate::module::{Attribute, AttributeId, Dialect, Name, Region, Span, TypeId};

/// The attribute that a `keyword = value` of an operation sets.
fn attribute_for<'a>(operation: &str, keyword: &'a str) -> &'a str {
    match (operation, keyword) {
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("transpose", "dims") => "permutation",
        (_, "dims") => "dimensions",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        (_, "dim") => "dimension",
        ("broadcast", "sizes") => "broadcast_sizes",
        (_, "sizes") => "slice_sizes",
        ("pad", "low") => "edge_padding_low",
        ("pad", "high") => "edge_padding_high",
        ("pad", "interior") => "interior_padding",
        ("fft", "type") => "fft_type",
        ("fft", "length") => "fft_length",
        ("rng", "distribution") => "rng_distribution",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        (_, "precision") => "precision_config",
        (_, "config") => "einsum_config",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        _ => keyword,
    }
}

/// The attributes that an operation's symbols, strings and bare words set, in order.
fn positional_attributes(operation: &str) -> &'static [&'static str] {
    match operation {
        "compare" => &["comparison_direction", "compare_type"],
        "call" => &["callee"],
        "custom_call" => &["call_target_name"],
        "composite" => &["name"],
        _ => &[],
    }
}

impl<'a> Parser<'a> {
    pub(super) fn pretty_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        match (draft.name.dialect, draft.name.base) {
            (Dialect::Stablehlo, "module") => self.module_form(draft),
            (Dialect::Stablehlo, "func") => self.function_form(draft),
            (Dialect::Stablehlo, "while") => self.while_form(draft),
            (Dialect::Stablehlo, "reduce") => self.reduce_form(draft),
            (Dialect::Stablehlo | Dialect::Sdy, "return") => self.return_form(draft),
            (Dialect::Chlo, "scan") => self.scan_form(draft),
            (Dialect::Sdy, "mesh") => self.mesh_form(draft),
            (Dialect::Sdy, _) => self.sharding_form(draft),
            _ => self.common_form(draft),
        }
    }

    /// Most operations are operands and attributes in some order, then `: type`.
    fn common_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let mut positional = positional_attributes(draft.name.base).iter();
        while !self.input.eat(":") {
            let mut ahead = self.input;
            let word = ahead.word().unwrap_or_default();
            match self.input.peek() {
                Some(b'%') => draft.operands.push(self.value()?),
                Some(b'(') if ahead.eat("(") && ahead.at("{") => self.regions(draft)?,
                Some(b',' | b'(' | b')') => _ = [",", "(", ")"].iter().any(|s| self.input.eat(s)),
                Some(b'{') => self.operation_attributes(draft)?,
                Some(b'[') => self.subscript(draft)?,
                _ if word == "dense" => return self.constant_form(draft),
                _ if !word.is_empty() && ahead.eat("=") => {
                    self.input = ahead;
                    self.keyword(draft, word)?;
                }
                _ => match positional.next() {
                    Some(&name) => draft.attributes.push((name, self.attribute(false)?)),
                    None => return Err(self.input.expected("an operand, an attribute or `:`")),
                },
            }
        }
        self.signature(draft)
    }

    /// The types after the colon. A plain list ends with the results' types.
    pub(super) fn signature(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        if self.input.at("(") {
            return self.function_signature(draft);
        }
        let mut types = self.several(Self::ty)?;
        draft.results = match self.input.eat("->") {
            true => self.result_types()?,
            false => types.split_off(types.len().saturating_sub(draft.named_results)),
        };
        Ok(())
    }

    /// `dense<...> : type`, which gives both the value and the operation's type.
    fn constant_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let (ty, value) = self.dense()?;
        draft.attributes.push(("value", value));
        if draft.name.dialect != Dialect::Check {
            draft.results = vec![ty];
        }
        if self.input.eat(",") {
            let keyword = self.input.word()?;
            self.input.expect("=")?;
            self.keyword(draft, keyword)?;
        }
        self.operation_attributes(draft)
    }

    /// The value after `keyword =`.
    fn keyword(&mut self, draft: &mut Draft<'a>, keyword: &'a str) -> Result<()> {
        match (draft.name.base, keyword) {
            (_, "batching_dims") => {
                self.pair(draft, ["lhs_batching_dimensions", "rhs_batching_dimensions"])?;
            }
            (_, "contracting_dims") => {
                self.pair(draft, ["lhs_contracting_dimensions", "rhs_contracting_dimensions"])?;
            }
            ("dot_general", "algorithm") => draft.attributes.extend(self.structure()?),
            (_, "dim_numbers") => draft.attributes.extend(self.convolution_axes()?),
            (operation, "window") => {
                let fields = self.list(["{", "}"], |parser| parser.field(false))?;
                draft
                    .attributes
                    .extend(fields.iter().map(|&(k, v)| (attribute_for(operation, k), v)));
            }
            ("reduce_precision", "format") => {
                self.input.expect("e")?;
                let exponent = self.input.unsigned()?;
                self.input.expect("m")?;
                for (name, bits) in
                    [("exponent_bits", exponent), ("mantissa_bits", self.input.unsigned()?)]
                {
                    draft.attributes.push((name, self.add(Attribute::Integer(bits as i64, None))));
                }
            }
            (operation, _) => {
                draft.attributes.push((attribute_for(operation, keyword), self.attribute(false)?));
            }
        }
        Ok(())
    }

    /// `[...] x [...]`
    fn pair(&mut self, draft: &mut Draft<'a>, [left, right]: [&'a str; 2]) -> Result<()> {
        draft.attributes.push((left, self.attribute(false)?));
        self.input.expect("x")?;
        draft.attributes.push((right, self.attribute(false)?));
        Ok(())
    }

    /// A tuple's `[index]`, or a slice's `[start:limit:stride, ...]`.
    fn subscript(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        if draft.name.is("get_tuple_element") {
            self.input.expect("[")?;
            draft.attributes.push(("index", self.attribute(false)?));
            return self.input.expect("]");
        }
        let ranges = self.list(["[", "]"], |Parser { input, .. }| {
            let start = input.integer()?;
            input.expect(":")?;
            Ok([start, input.integer()?, if input.eat(":") { input.integer()? } else { 1 }])
        })?;
        for (part, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            let list = ranges.iter().map(|range| range[part]).collect();
            draft.attributes.push((name, self.add(Attribute::Integers(list))));
        }
        Ok(())
    }

    fn return_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        if self.input.at("%") {
            draft.operands = self.several(Self::value)?;
            self.operation_attributes(draft)?;
            self.input.expect(":")?;
            self.several(Self::ty)?;
        }
        Ok(())
    }

    /// `attributes {...}`, if it is there.
    fn labelled_attributes(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        if self.input.eat_word("attributes") { self.operation_attributes(draft) } else { Ok(()) }
    }

    fn module_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        if self.input.at("@") {
            draft.attributes.push(("sym_name", self.symbol()?));
        }
        self.labelled_attributes(draft)?;
        draft.regions.push(self.region(Vec::new())?);
        Ok(())
    }

    /// The attributes of an argument or a result, which may be left out.
    fn port_attributes(&mut self) -> Result<AttributeId> {
        if self.input.at("{") { self.attribute(true) } else { Ok(self.add(Attribute::Opaque)) }
    }

    fn function_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let visibility =
            ["public", "private", "nested"].into_iter().find(|w| self.input.eat_word(w));
        self.is_private = visibility == Some("private");
        draft.attributes.push(("sym_name", self.symbol()?));
        let arguments = self.list(["(", ")"], |parser| {
            // A function that is only declared gives its arguments no names.
            let argument =
                if parser.input.at("%") { parser.argument()? } else { ("", parser.ty()?) };
            let attributes = parser.port_attributes()?;
            parser.location()?;
            Ok((argument, attributes))
        })?;
        let (arguments, argument_attributes): (Arguments, Vec<_>) = arguments.into_iter().unzip();
        let mut result_attributes = Vec::new();
        if self.input.eat("->") {
            if self.input.at("(") {
                result_attributes = self.list(["(", ")"], |parser| {
                    parser.ty()?;
                    parser.port_attributes()
                })?;
            } else {
                self.ty()?;
            }
        }
        for (name, list) in [("arg_attrs", argument_attributes), ("res_attrs", result_attributes)] {
            draft.attributes.push((name, self.add(Attribute::Array(list))));
        }
        self.labelled_attributes(draft)?;
        let body = if self.input.at("{") { self.region(arguments)? } else { Region::default() };
        draft.regions.push(body);
        self.is_private = false;
        Ok(())
    }

    /// `(%carried = %initial, ...) : types cond {...} do {...}`
    fn while_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let names = self.list(["(", ")"], |parser| {
            let name = parser.input.identifier("%")?;
            parser.input.expect("=")?;
            draft.operands.push(parser.value()?);
            Ok(name)
        })?;
        if self.input.eat(":") {
            draft.results = self.several(Self::ty)?;
        }
        self.labelled_attributes(draft)?;
        let arguments: Arguments = names.into_iter().zip(draft.results.iter().copied()).collect();
        for label in ["cond", "do"] {
            self.input.expect(label)?;
            draft.regions.push(self.region(arguments.clone())?);
        }
        Ok(())
    }

    /// `(%x init: %zero), ... applies OPERATION across dimensions = [...] : type`, or the same with
    /// `reducer(arguments) {...}` at the end in place of `applies`.
    fn reduce_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let initial = self.several(|parser| {
            parser.input.expect("(")?;
            draft.operands.push(parser.value()?);
            parser.input.expect("init")?;
            parser.input.expect(":")?;
            let initial = parser.value()?;
            parser.input.expect(")")?;
            Ok(initial)
        })?;
        draft.operands.extend(&initial);
        let applied = if self.input.eat_word("applies") { Some(self.input.word()?) } else { None };
        self.input.expect("across")?;
        self.common_form(draft)?;

        let body = if let Some(applied) = applied {
            self.binary_region(Name::parse(applied), self.module[initial[0]], draft.location)
        } else {
            // Each pair of arguments belongs to one input, but the block takes all the left ones first.
            self.input.expect("reducer")?;
            let (mut left, mut right) = (Vec::new(), Vec::new());
            while self.input.eat("(") {
                left.push(self.argument()?);
                self.input.expect(",")?;
                right.push(self.argument()?);
                self.input.expect(")")?;
            }
            left.append(&mut right);
            self.region(left)?
        };
        draft.regions.push(body);
        Ok(())
    }

    /// A region that applies one operation to its two arguments.
    fn binary_region(&mut self, name: Name<'a>, ty: TypeId, location: AttributeId) -> Region {
        let arguments = Span::append(&mut self.module.value_types, [ty, ty]);
        let mut apply = Draft::new(name, location, 1);
        apply.operands.extend(arguments.values());
        apply.results.push(ty);
        let apply = self.finish(apply);
        let mut end = Draft::new(Name::parse("return"), location, 0);
        end.operands.extend(apply.results.values());
        let end = self.finish(end);
        Region { arguments, operations: Span::append(&mut self.module.operations, [apply, end]) }
    }

    /// `(inputs) inits(initial values) dimension = 0 attributes {...} {...} : type`
    fn scan_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        draft.operands = self.list(["(", ")"], Self::value)?;
        self.input.expect("inits")?;
        let initial = self.list(["(", ")"], Self::value)?;
        let counts = vec![draft.operands.len() as i64, initial.len() as i64];
        draft.operands.extend(initial);
        draft.attributes.push(("operandSegmentSizes", self.add(Attribute::Integers(counts))));
        draft.attributes.push(self.field(false)?);
        self.labelled_attributes(draft)?;
        draft.regions.push(self.region(Vec::new())?);
        self.common_form(draft)
    }
}
