//! Parses attributes.

use fusee_graph::Result;

use super::{Draft, Fields, Parser, Reader};
use crate::limits::Size;
use crate::module::{Attribute, AttributeId, Place, element_named};

/// Attributes whose fields VHLO stores as attributes of the operation itself.
const FLATTENED: [&str; 5] = [
    "#stablehlo.dot",
    "#stablehlo.dot_algorithm",
    "#stablehlo.gather",
    "#stablehlo.scatter",
    "#chlo.ragged_dot",
];

/// For each array of a convolution: its two lettered axes, and the name of its numbered ones.
pub(crate) const CONVOLUTION_AXES: [([(&str, &str); 2], &str); 3] = [
    (
        [("b", "input_batch_dimension"), ("f", "input_feature_dimension")],
        "input_spatial_dimensions",
    ),
    (
        [("i", "kernel_input_feature_dimension"), ("o", "kernel_output_feature_dimension")],
        "kernel_spatial_dimensions",
    ),
    (
        [("b", "output_batch_dimension"), ("f", "output_feature_dimension")],
        "output_spatial_dimensions",
    ),
];

impl<'a> Parser<'a> {
    /// `#name = attribute`
    pub(super) fn attribute_alias(&mut self) -> Result<()> {
        let name = self.input.identifier("#")?;
        self.input.expect("=")?;
        let value = self.attribute(true)?;
        self.module.count(Size::parts(1))?;
        self.aliases.insert(name, value);
        if let Attribute::Place(place) = self.module[value] {
            let awaited = self.place_named(name);
            self.module.attributes[awaited.0 as usize] = Attribute::Place(place);
        }
        Ok(())
    }

    /// An operation's `{name = value, ...}`, if it is there.
    pub(super) fn operation_attributes(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        if !self.input.at("{") {
            return Ok(());
        }
        self.list(["{", "}"], |parser| {
            let mut ahead = parser.input;
            ahead.name()?;
            let kind = if ahead.eat("=") { ahead.identifier("#").unwrap_or_default() } else { "" };
            if FLATTENED.contains(&kind) || kind == "#stablehlo.conv" && ahead.at("<") {
                parser.input = ahead;
                let convolution = kind == "#stablehlo.conv";
                let fields =
                    if convolution { parser.convolution()? } else { parser.structure()? };
                draft.attributes.extend(fields);
            } else {
                draft.attributes.push(parser.field(true)?);
            }
            Ok(())
        })?;
        Ok(())
    }

    /// `name = value`, or a name alone, which is true.
    pub(super) fn field(&mut self, typed: bool) -> Result<(&'a str, AttributeId)> {
        let name = self.input.name()?;
        let has_value = self.input.eat("=");
        Ok((name, if has_value { self.attribute(typed)? } else { self.add(Attribute::Bool(true)) }))
    }

    /// `<name = value, ...>`
    pub(super) fn structure(&mut self) -> Result<Fields<'a>> {
        self.list(["<", ">"], |parser| parser.field(false))
    }

    /// `@name`
    pub(super) fn symbol(&mut self) -> Result<AttributeId> {
        self.input.expect("@")?;
        let name = self.input.name()?;
        Ok(self.add_string(name))
    }

    /// Any attribute. Unless it is `typed`, a colon after a number belongs to what follows.
    pub(super) fn attribute(&mut self, typed: bool) -> Result<AttributeId> {
        let attribute = match self.input.peek() {
            Some(b'@') => return self.symbol(),
            Some(b'#') => return self.nested(Self::dialect_attribute),
            Some(b'"') => Attribute::String(self.input.string()?),
            Some(b'-' | b'0'..=b'9') => self.number(typed)?,
            Some(b'(' | b'!') => Attribute::Type(self.ty()?),
            Some(b'[') => Attribute::Array(
                self.list(["[", "]"], |parser| parser.nested(|parser| parser.attribute(true)))?,
            ),
            Some(b'{') => Attribute::Dictionary(self.list(["{", "}"], |parser| {
                let (name, value) = parser.nested(|parser| parser.field(true))?;
                Ok((parser.add_string(name), value))
            })?),
            _ => match self.input.peek_word() {
                "" => return Err(self.input.expected("an attribute")),
                "dense" => return Ok(self.dense()?.1),
                "array" => return self.dense_array(),
                "true" | "false" | "unit" => Attribute::Bool(self.input.word()? != "false"),
                "loc" => self
                    .location()?
                    .map_or(Attribute::Opaque, |inner| Attribute::Place(Place::Within(inner))),
                word if matches!(word, "tensor" | "tf32") || element_named(word).is_some() => {
                    Attribute::Type(self.ty()?)
                }
                _ => {
                    let enumerator = self.input.word()?;
                    return Ok(self.add_string(enumerator));
                }
            },
        };
        Ok(self.add(attribute))
    }

    fn dialect_attribute(&mut self) -> Result<AttributeId> {
        let start = self.input;
        let attribute = match self.input.identifier("#")? {
            // An enumerator: `#stablehlo<precision HIGH>`.
            "#stablehlo" | "#chlo" => {
                self.input.expect("<")?;
                self.input.word()?;
                let enumerator = self.input.word()?;
                self.input.expect(">")?;
                return Ok(self.add_string(enumerator));
            }
            "#stablehlo.output_operand_alias" => {
                let fields = self.structure()?;
                let path = |name| {
                    let field = fields.iter().find(|(key, _)| *key == name)?;
                    self.module.integers(&self.module[field.1])
                };
                let operand = path("operand_index").and_then(|index| index.first().copied());
                Attribute::Alias {
                    result_path: path("output_tuple_indices").unwrap_or_default().to_vec(),
                    operand: operand.ok_or_else(|| start.error("this has no operand_index"))?,
                }
            }
            "#sdy.mesh" => return self.mesh(),
            "#sdy.sharding" => return self.sharding(),
            "#sdy.sharding_per_value" => return self.shardings(),
            "#stablehlo.axis_ref"
            | "#stablehlo.channel_handle"
            | "#stablehlo.replica_group_mesh_axes" => {
                Attribute::Record(self.list(["<", ">"], |parser| {
                    if !parser.input.eat_word("sub_axis_info") {
                        return parser.field(false);
                    }
                    parser.input.expect("=")?;
                    Ok(("sub_axis_info", parser.axis_part()?))
                })?)
            }
            _ if self.input.at("<") => {
                self.input.skip_brackets()?;
                Attribute::Opaque
            }
            name => {
                let defined = self.aliases.get(name).copied();
                return defined.ok_or_else(|| start.error(format_args!("{name} is not defined")));
            }
        };
        Ok(self.add(attribute))
    }

    /// What follows `#stablehlo.conv`.
    fn convolution(&mut self) -> Result<Fields<'a>> {
        self.input.expect("<")?;
        let raw = self.input.eat_word("raw");
        let fields = if raw {
            self.several(|parser| parser.field(false))?
        } else {
            self.convolution_axes()?
        };
        self.input.expect(">")?;
        Ok(fields)
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`
    pub(super) fn convolution_axes(&mut self) -> Result<Fields<'a>> {
        let mut fields = Vec::new();
        for (before, (lettered, numbered)) in ["", "x", "->"].into_iter().zip(CONVOLUTION_AXES) {
            self.input.expect(before)?;
            let start = self.input;
            let labels = self.list(["[", "]"], |p| p.input.word().or_else(|_| p.input.number()))?;
            let axis = |label: &str| match labels.iter().position(|&known| known == label) {
                Some(axis) => Ok(axis as i64),
                None => Err(start.error(format_args!("these axes lack `{label}`"))),
            };
            for (letter, name) in lettered {
                fields.push((name, self.add(Attribute::Integer(axis(letter)?, None))));
            }
            let spatial = (0..labels.len() - 2).map(|n| axis(&n.to_string()));
            fields.push((numbered, self.add(Attribute::Integers(spatial.collect::<Result<_>>()?))));
        }
        Ok(fields)
    }
}
