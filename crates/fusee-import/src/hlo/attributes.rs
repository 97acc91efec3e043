//! The attributes of an instruction, under the names that the translation knows them by.

use std::rc::Rc;

use fusee_graph::Result;

use super::header::Part;
use super::opcodes::{self, Syntax};
use super::shape::{Shape, element_named};
use super::{Datum, Fields, Parser, tokens};
use crate::module::{Attribute, AttributeId, Type};
use crate::text::{self, CONVOLUTION_AXES, Reader, Scanner};

/// An instruction whose parts are being collected.
pub(super) struct Draft<'a> {
    /// Where its opcode is.
    pub place: Scanner<'a>,
    /// The opcode, less the `-start` of an asynchronous one.
    pub opcode: &'a str,
    pub location: AttributeId,
    /// Text may leave it out.
    pub shape: Option<Rc<Shape>>,
    pub operands: Vec<Datum>,
    pub fields: Fields<'a>,
    /// The computations that it calls, each after its position among them.
    pub callees: Vec<(usize, usize)>,
    /// How many ids its groups of devices imply.
    pub ids: usize,
    /// The path to each result of a custom call that shares a buffer, and the operand's part.
    pub aliases: Vec<(Vec<i64>, Part)>,
    /// Where its `backend_config` is.
    pub configuration: Option<Scanner<'a>>,
}

impl<'a> Parser<'a> {
    /// The attribute of `draft` that StableHLO calls `name`.
    pub(super) fn field(&self, draft: &Draft, name: &str) -> Option<&Attribute<'a>> {
        draft.fields.iter().find(|(key, _)| *key == name).map(|&(_, id)| &self.module[id])
    }

    pub(super) fn integer(&self, draft: &Draft, name: &str) -> Option<i64> {
        self.field(draft, name)?.as_integer()
    }

    /// `key=value`
    pub(super) fn attribute(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let start = self.input;
        let key = tokens::name(&mut self.input).map_err(|_| start.expected("an attribute"))?;
        self.input.expect("=")?;
        let fields = &mut draft.fields;
        match key {
            "metadata" => draft.location = self.metadata()?.unwrap_or(draft.location),
            "window" => self.window(draft)?,
            "dim_labels" => self.labels(fields)?,
            "algorithm" if draft.opcode != "rng-bit-generator" => self.algorithm(fields)?,
            "slice" => {
                let ranges = self.list(["{", "}"], Self::range)?;
                self.columns(fields, ["start_indices", "limit_indices", "strides"], &ranges, 1);
            }
            "padding" => {
                let pads = tokens::groups(&mut self.input, 2..=3)?;
                let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
                self.columns(fields, names, &pads, 0);
            }
            "replica_groups" | "source_target_pairs" => {
                let groups;
                (groups, draft.ids) = self.groups()?;
                fields.push((key, groups));
            }
            "operand_precision" => {
                let levels = self.list(["{", "}"], |parser| parser.plain(Syntax::Word))?;
                fields.push(("precision_config", self.add(Attribute::Array(levels))));
            }
            "operand_layout_constraints" => {
                let shapes = self.list(["{", "}"], Self::shape)?;
                let arrays = self.tuple(shapes)?;
                fields.push(("operand_layouts", self.layouts(&arrays.arrays)));
            }
            "output_to_operand_aliasing" => {
                draft.aliases = self.list(["{", "}"], |p| Ok((p.alias()?, p.part()?)))?;
            }
            "backend_config" => {
                draft.configuration = Some(self.input);
                tokens::skip_value(&mut self.input)?;
            }
            "branch_computations" | "called_computations" => {
                draft.callees.extend(self.list(["{", "}"], Self::callee)?.into_iter().enumerate());
            }
            "outfeed_shape" => _ = self.shape()?,
            "literal" => {
                let shape = self.shape()?;
                self.literal(&shape, &mut Vec::new())?;
            }
            _ => match (opcodes::region_position(key), opcodes::attribute(draft.opcode, key)) {
                (Some(position), _) => draft.callees.push((position, self.callee()?)),
                (_, Some((syntax, name))) => {
                    fields.push((name.unwrap_or(key), self.plain(syntax)?))
                }
                _ => return Err(start.error(format_args!("{key} is not a known attribute"))),
            },
        }
        Ok(())
    }

    fn plain(&mut self, syntax: Syntax) -> Result<AttributeId> {
        let start = self.input;
        let attribute = match syntax {
            Syntax::Integers => Attribute::Integers(self.integers(["{", "}"])?),
            Syntax::Integer => Attribute::Integer(self.input.integer()?, None),
            Syntax::Float => Attribute::Float(self.input.parsed("a number")?, None),
            Syntax::Flag => {
                let flag = tokens::run(&mut self.input)?.parse();
                Attribute::Bool(flag.map_err(|_| start.expected("true or false"))?)
            }
            Syntax::String => {
                Attribute::String(tokens::unescape(tokens::raw_string(&mut self.input)?))
            }
            Syntax::Word => {
                let word = self.input.word()?.trim_start_matches("rng_");
                Attribute::String(word.to_ascii_uppercase().into_bytes().into())
            }
            Syntax::Ignored => tokens::skip_value(&mut self.input).map(|()| Attribute::Opaque)?,
        };
        Ok(self.add(attribute))
    }

    /// `[start:limit]` or `[start:limit:stride]`
    fn range(&mut self) -> Result<Vec<i64>> {
        self.input.expect("[")?;
        let mut bounds = vec![self.input.integer()?];
        while bounds.len() < 2 || bounds.len() == 2 && self.input.at(":") {
            self.input.expect(":")?;
            bounds.push(self.input.integer()?);
        }
        self.input.expect("]").map(|()| bounds)
    }

    /// Makes a list of each column of `rows`, of which the short ones end with `default`.
    fn columns(
        &mut self,
        fields: &mut Fields<'a>,
        names: [&'a str; 3],
        rows: &[Vec<i64>],
        default: i64,
    ) {
        for (column, name) in names.into_iter().enumerate() {
            let list = rows.iter().map(|row| row.get(column).copied().unwrap_or(default));
            fields.push((name, self.add(Attribute::Integers(list.collect()))));
        }
    }

    /// `{size=3x3 stride=2x2 pad=1_1x1_1}`
    fn window(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let pools = matches!(draft.opcode, "reduce-window" | "select-and-scatter");
        self.record(|parser, key| {
            let (name, width) = match (key, pools) {
                ("size", _) => ("window_dimensions", 1),
                ("stride", _) => ("window_strides", 1),
                ("pad", _) => ("padding", 2),
                ("lhs_dilate", true) => ("base_dilations", 1),
                ("rhs_dilate", true) => ("window_dilations", 1),
                ("lhs_dilate", false) => ("lhs_dilation", 1),
                ("rhs_dilate", false) => ("rhs_dilation", 1),
                ("rhs_reversal", _) => ("window_reversal", 1),
                _ => return Err(parser.input.error(format_args!("a window has no {key}"))),
            };
            let list = tokens::groups(&mut parser.input, width..=width)?.concat();
            draft.fields.push((name, parser.add(Attribute::Integers(list))));
            Ok(())
        })
    }

    /// `b01f_01io->b01f`. A `?` stands for a dimension with no role.
    fn labels(&mut self, fields: &mut Fields<'a>) -> Result<()> {
        let start = self.input;
        let wrong = || start.expected("labels in the form b01f_01io->b01f");
        let (operands, output) =
            tokens::run(&mut self.input)?.split_once("->").ok_or_else(wrong)?;
        let (input, filter) = operands.split_once('_').ok_or_else(wrong)?;
        for (labels, (lettered, spatial)) in [input, filter, output].iter().zip(CONVOLUTION_AXES) {
            for (letter, name) in lettered {
                let dim = labels.find(letter).ok_or_else(wrong)?;
                fields.push((name, self.add_integer(dim as i64)));
            }
            let dims = ('0'..='9').map_while(|digit| labels.find(digit)).map(|dim| dim as i64);
            fields.push((spatial, self.add(Attribute::Integers(dims.collect()))));
        }
        Ok(())
    }

    /// `dot_bf16_bf16_f32_x3`: the types of the operands and of the sum, and how many products.
    fn algorithm(&mut self, fields: &mut Fields<'a>) -> Result<()> {
        let start = self.input;
        let name = self.input.word()?;
        if name == "unset" || name.starts_with("dot_any_f8") {
            return Ok(());
        }
        let wrong = || start.error(format_args!("{name} is not a known algorithm"));
        let mut parts = name.strip_prefix("dot_").ok_or_else(wrong)?.split('_');
        for field in ["lhs_precision_type", "rhs_precision_type", "accumulation_type"] {
            let ty = match parts.next().ok_or_else(wrong)? {
                "tf32" => Type::Tf32,
                part => Type::Element(element_named(part).ok_or_else(wrong)?),
            };
            let ty = self.add_type(ty);
            fields.push((field, self.add(Attribute::Type(ty))));
        }
        let products = parts.next().map_or(Some(1), |part| part.strip_prefix('x')?.parse().ok());
        fields.push(("num_primitive_operations", self.add_integer(products.ok_or_else(wrong)?)));
        Ok(())
    }

    /// A custom call's `backend_config`: MLIR's dictionary if the call is typed, and else a string.
    pub(super) fn configuration(
        &mut self,
        mut input: Scanner<'a>,
        typed: bool,
    ) -> Result<AttributeId> {
        let start = input;
        if !input.at("{") {
            let raw = tokens::raw_string(&mut input)?;
            return Ok(self.add(Attribute::String(tokens::unescape(raw))));
        }
        if typed && let Ok(dictionary) = text::attribute(&mut self.module, start) {
            return Ok(dictionary);
        }
        tokens::skip_value(&mut input)?;
        // What was skipped may end with a comment.
        let skipped = input.since(&start);
        Ok(self.add_string(skipped.rfind('}').map_or(skipped, |end| &skipped[..=end])))
    }
}
