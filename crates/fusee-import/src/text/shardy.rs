//! Parses Shardy's operations, meshes and shardings.

use fusee_graph::Result;

use super::{Draft, Parser, Reader};
use crate::module::{Attribute, AttributeId};

/// A method that parses one kind of attribute.
type Item<'a> = fn(&mut Parser<'a>) -> Result<AttributeId>;

impl<'a> Parser<'a> {
    /// `@name = <mesh>`
    pub(super) fn mesh_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        draft.attributes.push(("sym_name", self.symbol()?));
        self.input.expect("=")?;
        draft.attributes.push(("mesh", self.mesh()?));
        self.operation_attributes(draft)
    }

    /// Any other operation. What has no bearing on values or on where they lie is passed over.
    pub(super) fn sharding_form(&mut self, draft: &mut Draft<'a>) -> Result<()> {
        let has_body = matches!(draft.name.base, "manual_computation" | "named_computation");
        let constrains = matches!(draft.name.base, "sharding_constraint" | "reshard");
        let mut operands_read = false;
        while !self.input.eat(":") {
            match self.input.peek() {
                Some(b'%') => draft.operands.push(self.value()?),
                Some(b'(') if has_body && !operands_read => {
                    draft.operands = self.list(["(", ")"], Self::value)?;
                    operands_read = true;
                }
                Some(b'(') => {
                    let arguments = self.list(["(", ")"], Self::argument)?;
                    draft.regions.push(self.region(arguments)?);
                }
                Some(b'<') if constrains => draft.attributes.push(("sharding", self.sharding()?)),
                Some(b'<' | b'[' | b'{') => self.input.skip_brackets()?,
                Some(b'=') => self.input.expect("=")?,
                Some(b'0'..=b'9') => _ = self.input.unsigned()?,
                _ => {
                    let keyword = self.input.word()?;
                    let (brackets, item): (_, Item) = match keyword {
                        "in_shardings" | "out_shardings" => (["[", "]"], Self::sharding),
                        "manual_axes" => (["{", "}"], Self::axis_name),
                        _ => continue,
                    };
                    self.input.expect("=")?;
                    draft.attributes.push((keyword, self.array(brackets, item)?));
                }
            }
        }
        self.signature(draft)
    }

    /// `<[sharding, ...]>`
    pub(super) fn shardings(&mut self) -> Result<AttributeId> {
        self.input.expect("<")?;
        let shardings = self.array(["[", "]"], Self::sharding)?;
        self.input.expect(">")?;
        Ok(shardings)
    }

    /// `<@mesh, [{"x"}, {?}], replicated={"y"}>`
    pub(super) fn sharding(&mut self) -> Result<AttributeId> {
        self.input.expect("<")?;
        let mesh = if self.input.eat_word("mesh") { self.mesh()? } else { self.symbol()? };
        self.input.expect(",")?;
        let mut fields = vec![("mesh", mesh), ("cuts", self.array(["[", "]"], Self::cut)?)];
        while self.input.eat(",") {
            let keyword = self.input.word()?;
            self.input.expect("=")?;
            if !self.input.at("{") && !self.input.eat_word("sum") {
                let reduction = self.input.word()?;
                fields.push(("reduction", self.add_string(reduction)));
            }
            fields.push((keyword, self.array(["{", "}"], Self::axis)?));
        }
        self.input.expect(">")?;
        Ok(self.add(Attribute::Record(fields)))
    }

    /// `<["x"=2, "y"=4], device_ids=[...]>`
    pub(super) fn mesh(&mut self) -> Result<AttributeId> {
        self.input.expect("<")?;
        let axes = self.array(["[", "]"], |parser| {
            let name = parser.axis_name()?;
            parser.input.expect("=")?;
            let fields = vec![("name", name), ("size", parser.size()?)];
            Ok(parser.add(Attribute::Record(fields)))
        })?;
        let mut fields = vec![("axes", axes)];
        if self.input.eat(",") {
            fields.push(self.field(false)?);
        }
        self.input.expect(">")?;
        Ok(self.add(Attribute::Record(fields)))
    }

    /// `{"x", "y", ?}p1`
    fn cut(&mut self) -> Result<AttributeId> {
        let items = self.list(["{", "}"], |parser| match parser.input.eat("?") {
            true => Ok(None),
            false => parser.axis().map(Some),
        })?;
        if self.input.at("p") {
            let _priority = self.input.word()?;
        }
        let closed = self.add(Attribute::Bool(!items.contains(&None)));
        let axes = self.add(Attribute::Array(items.into_iter().flatten().collect()));
        Ok(self.add(Attribute::Record(vec![("axes", axes), ("closed", closed)])))
    }

    /// `"x"`, or a part of it: `"x":(2)4`.
    fn axis(&mut self) -> Result<AttributeId> {
        let mut fields = vec![("name", self.axis_name()?)];
        if self.input.eat(":") {
            fields.push(("sub_axis_info", self.axis_part()?));
        }
        Ok(self.add(Attribute::Record(fields)))
    }

    /// `(2)4`
    pub(super) fn axis_part(&mut self) -> Result<AttributeId> {
        self.input.expect("(")?;
        let before = self.size()?;
        self.input.expect(")")?;
        let fields = vec![("pre_size", before), ("size", self.size()?)];
        Ok(self.add(Attribute::Record(fields)))
    }

    fn axis_name(&mut self) -> Result<AttributeId> {
        let name = self.input.string()?;
        Ok(self.add(Attribute::String(name)))
    }

    fn size(&mut self) -> Result<AttributeId> {
        let size = self.input.integer()?;
        Ok(self.add(Attribute::Integer(size, None)))
    }

    fn array(&mut self, brackets: [&str; 2], item: Item<'a>) -> Result<AttributeId> {
        let items = self.list(brackets, item)?;
        Ok(self.add(Attribute::Array(items)))
    }
}
