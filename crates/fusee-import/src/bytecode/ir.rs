//! Decodes the IR section: operations, their regions and their values.

use std::borrow::Cow;

use fusee_graph::{Error, Result};

use super::cursor::{Cursor, checked_index};
use super::operations::Layout;
use super::{Tables, malformed, since};
use crate::limits::Size;
use crate::module::{
    Attribute, AttributeId, MAX_DEPTH, Module, Operation, Region, Span, TypeId, ValueId,
};

/// The bits that say which parts an operation has.
mod has {
    pub const ATTRIBUTES: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_LIST_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

pub(super) fn read<'a>(
    tables: &Tables<'a>,
    mut section: Cursor<'a>,
    module: &mut Module<'a>,
) -> Result<()> {
    // A typical operation takes ten bytes.
    let expected = (section.rest().len() / 10).min(1 << 20);
    module.operations.reserve(expected);
    module.operands.reserve(2 * expected);
    let mut reader = Reader {
        tables,
        module,
        budget: section.rest().len(),
        numbered: Vec::new(),
        scope: 0,
        open: Vec::new(),
        depth: 0,
    };
    reader.module.top = reader.block(&mut section, Span::default())?;
    Ok(())
}

struct Reader<'r, 'a> {
    tables: &'r Tables<'a>,
    module: &'r mut Module<'a>,
    /// How many more values the section has the bytes to define.
    budget: usize,
    /// The values of the regions that are open. Operands are positions here, from `scope`.
    numbered: Vec<ValueId>,
    /// Where the values of the nearest region that sees nothing outside it begin.
    scope: usize,
    /// The operations of the blocks that are open. Each block's move to the module together.
    open: Vec<Operation<'a>>,
    depth: usize,
}

fn several_blocks() -> Error {
    Error::unsupported("a region of several blocks")
}

impl<'a> Reader<'_, 'a> {
    fn region(&mut self, input: &mut Cursor<'a>) -> Result<Region> {
        match input.varint()? {
            0 => return Ok(Region::default()),
            1 => {}
            _ => return Err(several_blocks()),
        }
        if self.depth == MAX_DEPTH {
            return Err(Error::limit(format!("regions nest over {MAX_DEPTH} deep")));
        }
        let count = input.count()?;
        self.budget =
            self.budget.checked_sub(count).ok_or_else(|| malformed("it counts too many values"))?;
        self.module.count(Size::parts(count))?;
        let placeholders = std::iter::repeat_n(TypeId(0), count);
        let values = Span::append(&mut self.module.value_types, placeholders);
        let outer = self.numbered.len();
        self.numbered.extend(values.values());
        self.depth += 1;
        let region = self.block(input, values)?;
        self.depth -= 1;
        self.numbered.truncate(outer);
        Ok(region)
    }

    /// Reads a block, which must define exactly the values `undefined`.
    fn block(&mut self, input: &mut Cursor<'a>, mut undefined: Span) -> Result<Region> {
        let (operation_count, has_arguments) = input.flagged()?;
        let mut arguments = Span::default();
        if has_arguments {
            let tables = self.tables;
            arguments = self.define(input, &mut undefined, |input| {
                let since = since::OPTIONAL_ARGUMENT_LOCATIONS;
                let (ty, has_location) = tables.flagged_since(since, input)?;
                if has_location || tables.version < since {
                    input.varint()?;
                }
                Ok(ty)
            })?;
            if tables.version >= since::USE_LIST_ORDERS && input.byte()? != 0 {
                skip_use_list_orders(input, arguments.len())?;
            }
        }
        let outer = self.open.len();
        for _ in 0..input.bounded(operation_count)? {
            let operation = self.operation(input, &mut undefined)?;
            self.open.push(operation);
        }
        if undefined.len() != 0 {
            return Err(malformed("a region defines fewer values than it counts"));
        }
        let operations = Span::append(&mut self.module.operations, self.open.drain(outer..));
        Ok(Region { arguments, operations })
    }

    /// Reads a count and that many types, and gives them to the next values of `undefined`.
    fn define(
        &mut self,
        input: &mut Cursor<'a>,
        undefined: &mut Span,
        read_type: impl Fn(&mut Cursor<'a>) -> Result<u64>,
    ) -> Result<Span> {
        let count = input.count()?;
        if count > undefined.len() {
            return Err(malformed("a region defines more values than it counts"));
        }
        let defined = Span { start: undefined.start, end: undefined.start + count as u32 };
        undefined.start = defined.end;
        for slot in &mut self.module.value_types[defined.range()] {
            *slot = TypeId(checked_index(read_type(input)?, self.module.types.len(), "type")?);
        }
        Ok(defined)
    }

    fn attribute(&self, index: u64) -> Result<AttributeId> {
        checked_index(index, self.module.attributes.len(), "attribute").map(AttributeId)
    }

    fn operation(&mut self, input: &mut Cursor<'a>, undefined: &mut Span) -> Result<Operation<'a>> {
        let layouts = &self.tables.layouts;
        let layout = &layouts[checked_index(input.varint()?, layouts.len(), "operation")? as usize];
        let parts = input.byte()?;
        let location = self.attribute(input.varint()?)?;

        let first_attribute = self.module.named.len();
        if parts & has::ATTRIBUTES != 0 {
            self.dictionary(input.varint()?)?;
        }
        if parts & has::PROPERTIES != 0 {
            self.properties(layout, input.varint()?)?;
        }
        let attributes = Span::new(first_attribute, self.module.named.len());
        self.module.count(Size { operations: 1, parts: attributes.len() })?;

        let mut results = Span::default();
        if parts & has::RESULTS != 0 {
            results = self.define(input, undefined, Cursor::varint)?;
        }
        let first_operand = self.module.operands.len();
        if parts & has::OPERANDS != 0 {
            let visible = &self.numbered[self.scope..];
            let count = input.count()?;
            self.module.count(Size::parts(count))?;
            for _ in 0..count {
                let position = checked_index(input.varint()?, visible.len(), "value")?;
                self.module.operands.push(visible[position as usize]);
            }
        }
        let operands = Span::new(first_operand, self.module.operands.len());
        if parts & has::SUCCESSORS != 0 {
            return Err(several_blocks());
        }
        if parts & has::USE_LIST_ORDERS != 0 {
            skip_use_list_orders(input, results.len())?;
        }
        let regions =
            if parts & has::REGIONS != 0 { self.regions(input)? } else { Span::default() };
        Ok(Operation { name: layout.name, location, operands, results, attributes, regions })
    }

    /// Adds the entries of a dictionary to the attributes of the operation being read.
    fn dictionary(&mut self, index: u64) -> Result<()> {
        let id = self.attribute(index)?;
        let Module { attributes, named, .. } = &mut *self.module;
        let Attribute::Dictionary(pairs) = &attributes[id.0 as usize] else {
            return Err(malformed("an operation's attributes are not a dictionary"));
        };
        for &(key, value) in pairs {
            if let Attribute::String(Cow::Borrowed(key)) = attributes[key.0 as usize]
                && let Ok(key) = str::from_utf8(key)
            {
                named.push((key, value));
            }
        }
        Ok(())
    }

    fn properties(&mut self, layout: &Layout, index: u64) -> Result<()> {
        let all = &self.tables.properties;
        let mut stored = all[checked_index(index, all.len(), "property list")? as usize];
        for &name in layout.properties {
            let (index, present) =
                if layout.optional { stored.flagged()? } else { (stored.varint()?, true) };
            if present {
                self.module.named.push((name, self.attribute(index)?));
            }
        }
        Ok(())
    }

    fn regions(&mut self, input: &mut Cursor<'a>) -> Result<Span> {
        let (count, isolated) = input.flagged()?;
        let count = input.bounded(count)?;
        self.module.count(Size::parts(count))?;
        let outer_scope = self.scope;
        let mut nested;
        let mut input = input;
        if isolated {
            self.scope = self.numbered.len();
            if self.tables.version >= since::NESTED_SECTIONS {
                nested = input.section()?.1;
                input = &mut nested;
            }
        }
        let regions = (0..count).map(|_| self.region(input)).collect::<Result<Vec<_>>>()?;
        self.scope = outer_scope;
        Ok(Span::append(&mut self.module.regions, regions))
    }
}

/// The order of a value's uses has no effect on what a program computes.
fn skip_use_list_orders(input: &mut Cursor, values: usize) -> Result<()> {
    let several = values > 1;
    for _ in 0..if several { input.count()? } else { 1 } {
        if several {
            input.varint()?;
        }
        for _ in 0..input.flagged()?.0 {
            input.varint()?;
        }
    }
    Ok(())
}
