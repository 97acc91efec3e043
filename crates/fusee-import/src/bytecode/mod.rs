//! The reader of MLIR bytecode, versions 0 to 6, in the dialects `vhlo`, `builtin` and `sdy`.

mod cursor;
mod entries;
mod ir;
mod operations;

use std::fmt::Display;

use fusee_graph::{Error, Result};

use crate::limits;
use crate::module::Module;
use cursor::{Cursor, checked_index};
use operations::Layout;

/// How all bytecode starts.
pub(crate) const MAGIC: &[u8] = b"ML\xefR";

/// The version of the format that first had each feature.
mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const NESTED_SECTIONS: u64 = 2;
    pub const USE_LIST_ORDERS: u64 = 3;
    pub const OPTIONAL_ARGUMENT_LOCATIONS: u64 = 4;
    pub const OPERATION_NAME_COUNT: u64 = 4;
    pub const PROPERTIES: u64 = 5;
}
const NEWEST_VERSION: u64 = 6;

fn malformed(why: impl Display) -> Error {
    Error::invalid(format!("the MLIR bytecode is malformed: {why}"))
}

/// The sections that are read. Resources and dialect versions are never needed.
#[derive(Default)]
struct Sections<'a> {
    strings: Cursor<'a>,
    dialects: Cursor<'a>,
    entries: Cursor<'a>,
    entry_sizes: Cursor<'a>,
    ir: Cursor<'a>,
    properties: Cursor<'a>,
}

/// What the IR section refers to by index, apart from attributes and types.
struct Tables<'a> {
    version: u64,
    strings: Vec<&'a [u8]>,
    dialects: Vec<&'a str>,
    layouts: Vec<Layout<'a>>,
    properties: Vec<Cursor<'a>>,
}

/// Decodes a whole file, which starts with [`MAGIC`].
pub(crate) fn parse(input: &[u8]) -> Result<Module<'_>> {
    let mut file = Cursor::new(input);
    file.bytes(MAGIC.len())?;
    let version = file.varint()?;
    let producer = String::from_utf8_lossy(file.until_null()?);
    if version > NEWEST_VERSION {
        return Err(Error::unsupported(format!(
            "MLIR bytecode version {version}, from {producer} (the newest known is {NEWEST_VERSION})"
        )));
    }

    let mut sections = Sections::default();
    while !file.is_empty() {
        match file.section()? {
            (0, contents) => sections.strings = contents,
            (1, contents) => sections.dialects = contents,
            (2, contents) => sections.entries = contents,
            (3, contents) => sections.entry_sizes = contents,
            (4, contents) => sections.ir = contents,
            (8, contents) => sections.properties = contents,
            _ => {}
        }
    }
    if [sections.strings, sections.dialects, sections.ir].iter().any(Cursor::is_empty) {
        return Err(malformed("a section is missing"));
    }

    let mut tables = Tables {
        version,
        strings: strings(sections.strings)?,
        dialects: Vec::new(),
        layouts: Vec::new(),
        properties: Vec::new(),
    };
    tables.read_dialects(sections.dialects)?;
    if !sections.properties.is_empty() {
        tables.properties = sections.properties.list(Cursor::blob)?;
    }
    let mut module = Module::default();
    entries::read(&tables, sections.entry_sizes, sections.entries, &mut module)?;
    ir::read(&tables, sections.ir, &mut module)?;
    Ok(module)
}

/// The lengths come first, from the last string to the first. Each counts a closing null.
fn strings(mut section: Cursor<'_>) -> Result<Vec<&[u8]>> {
    let lengths = section.list(Cursor::length)?;
    let mut string = |length: usize| Ok(&section.bytes(length)?[..length.saturating_sub(1)]);
    lengths.into_iter().rev().map(&mut string).collect()
}

impl<'a> Tables<'a> {
    fn string(&self, index: u64) -> Result<&'a [u8]> {
        Ok(self.strings[checked_index(index, self.strings.len(), "string")? as usize])
    }

    fn name(&self, index: u64) -> Result<&'a str> {
        str::from_utf8(self.string(index)?).map_err(|_| malformed("a name is not UTF-8"))
    }

    fn dialect(&self, index: u64) -> Result<&'a str> {
        Ok(self.dialects[checked_index(index, self.dialects.len(), "dialect")? as usize])
    }

    /// Reads an index that has had a flag beside it since version `since`.
    fn flagged_since(&self, since: u64, cursor: &mut Cursor) -> Result<(u64, bool)> {
        if self.version >= since { cursor.flagged() } else { Ok((cursor.varint()?, false)) }
    }

    /// Reads the dialects' names, then their operations' names.
    fn read_dialects(&mut self, mut section: Cursor<'a>) -> Result<()> {
        self.dialects = section.list(|section| {
            let (name, has_version) = self.flagged_since(since::DIALECT_VERSIONS, section)?;
            if has_version {
                section.section()?;
            }
            self.name(name)
        })?;
        if self.version >= since::OPERATION_NAME_COUNT {
            let _names = section.count()?;
        }
        while !section.is_empty() {
            let dialect = self.dialect(section.varint()?)?;
            // These dialects' encodings change without notice. A portable artifact has none of them.
            if matches!(dialect, "func" | "mhlo" | "stablehlo") {
                return Err(Error::unsupported(format!(
                    "bytecode of the `{dialect}` dialect: save the program as text, or as a portable \
                     artifact such as the `mlir_module_serialized` of `jax.export`"
                )));
            }
            let names = section.count()?;
            limits::check_attributes_and_types(self.layouts.len() + names)?;
            for _ in 0..names {
                let (name, _registered) = self.flagged_since(since::PROPERTIES, &mut section)?;
                self.layouts.push(Layout::of(dialect, self.name(name)?));
            }
        }
        Ok(())
    }
}
