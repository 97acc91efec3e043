//! What the readers of StableHLO text and of HLO text both do: lists, nesting and source lines.

use std::borrow::Cow;

use fusee_graph::Result;

use super::{Scanner, Source};
use crate::limits::Size;
use crate::module::{Attribute, AttributeId, Module, Place};

/// The first attribute of a module that [`empty_module`] has started: the name of its file.
pub(crate) const FILE: AttributeId = AttributeId(0);

/// Named attributes, as they are collected.
pub(crate) type Fields<'a> = Vec<(&'a str, AttributeId)>;

/// A module to read `source` into.
pub(crate) fn empty_module(source: Source<'_>) -> Module<'_> {
    let mut module = Module::default();
    module.attributes.push(Attribute::String(Cow::Borrowed(source.file.as_bytes())));
    module
}

/// How far a reader has come.
#[derive(Default)]
pub(crate) struct Progress {
    /// The position up to which lines have been counted, and how many end before it.
    counted: usize,
    lines: u32,
    /// How many steps that may recurse are open.
    depth: usize,
}

/// A reader that fills a module from a text.
pub(crate) trait Reader<'a>: Sized {
    /// How deep [`Reader::nested`] may go.
    const MAX_NESTING: usize;

    fn parts(&mut self) -> (&mut Scanner<'a>, &mut Module<'a>, &mut Progress);

    /// Runs a step that may recurse.
    fn nested<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (input, module, Progress { depth, .. }) = self.parts();
        module.count(Size::default())?;
        if *depth == Self::MAX_NESTING {
            return Err(input.error(format_args!("this is nested over {depth} deep")));
        }
        *depth += 1;
        let result = step(self);
        self.parts().2.depth -= 1;
        result
    }

    /// Items between brackets, parted by commas.
    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parts().0.expect(open)?;
        let mut items = Vec::new();
        while !self.parts().0.eat(close) {
            items.push(item(self)?);
            let (input, module, _) = self.parts();
            module.count(Size::parts(1))?;
            if !input.eat(",") && !input.at(close) {
                return Err(input.expected(format_args!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn add(&mut self, attribute: Attribute<'a>) -> AttributeId {
        let (_, Module { attributes, .. }, _) = self.parts();
        attributes.push(attribute);
        AttributeId(attributes.len() as u32 - 1)
    }

    fn add_string(&mut self, text: &'a str) -> AttributeId {
        self.add(Attribute::String(Cow::Borrowed(text.as_bytes())))
    }

    /// The location of the line of the text that `place` is on. Places only go forwards.
    fn line_of(&mut self, place: &Scanner) -> AttributeId {
        let (Source { text, first_line, .. }, (.., progress)) = (place.source(), self.parts());
        let passed = text.get(progress.counted..place.position()).unwrap_or_default();
        let ends = passed.bytes().filter(|&byte| byte == b'\n').count();
        progress.counted += passed.len();
        progress.lines = progress.lines.saturating_add(ends as u32);
        let line = first_line.saturating_add(progress.lines);
        self.add(Attribute::Place(Place::Line { file: FILE, line }))
    }
}
