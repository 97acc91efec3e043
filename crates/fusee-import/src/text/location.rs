//! Parses source locations. Their aliases may be defined after their uses.

use fusee_graph::Result;

use super::{Parser, Reader};
use crate::module::{Attribute, AttributeId, Place};

impl<'a> Parser<'a> {
    /// `loc(...)`, if that is next.
    pub(super) fn location(&mut self) -> Result<Option<AttributeId>> {
        if self.input.eat_word("loc") { self.enclosed_place().map(Some) } else { Ok(None) }
    }

    /// What the alias `name` stands for within a location: nothing, until it is defined.
    pub(super) fn place_named(&mut self, name: &'a str) -> AttributeId {
        *self.places.entry(name).or_insert_with(|| {
            self.module.attributes.push(Attribute::Opaque);
            AttributeId(self.module.attributes.len() as u32 - 1)
        })
    }

    fn enclosed_place(&mut self) -> Result<AttributeId> {
        self.input.expect("(")?;
        let place = self.nested(Self::place)?;
        self.input.expect(")").map(|()| place)
    }

    fn place(&mut self) -> Result<AttributeId> {
        if self.input.at("#") {
            let name = self.input.identifier("#")?;
            return Ok(self.place_named(name));
        }
        if self.input.eat_word("unknown") {
            return Ok(self.add(Attribute::Opaque));
        }
        if self.input.eat_word("callsite") {
            self.input.expect("(")?;
            let callee = self.nested(Self::place)?;
            self.input.expect("at")?;
            let caller = self.nested(Self::place)?;
            self.input.expect(")")?;
            return Ok(self.add(Attribute::Place(Place::Call { callee, caller })));
        }
        if self.input.eat_word("fused") {
            if self.input.at("<") {
                self.input.skip_brackets()?;
            }
            let parts = self.list(["[", "]"], |parser| parser.nested(Self::place))?;
            return Ok(parts.first().copied().unwrap_or_else(|| self.add(Attribute::Opaque)));
        }

        // A file with its line and columns, or a name for another place.
        let text = self.input.string()?;
        let file = self.add(Attribute::String(text));
        if !self.input.eat(":") {
            return if self.input.at("(") { self.enclosed_place() } else { Ok(file) };
        }
        let line = self.input.parsed("a line")?;
        self.has_source_lines = true;
        while self.input.eat(":") || self.input.eat_word("to") {
            if !self.input.at(":") {
                self.input.unsigned()?;
            }
        }
        Ok(self.add(Attribute::Place(Place::Line { file, line })))
    }
}
