//! An MLIR module in generic form: what all three readers produce.
//!
//! Everything sits in flat tables and borrows from the input. Operations carry StableHLO's names
//! without a version, and VHLO's flat attributes. The readers guarantee that every id is in
//! range, and nothing else: types and attributes may even refer to themselves.

mod attribute;
mod types;

use std::cell::RefCell;
use std::ops::{Index, Range};

use fusee_graph::{Literal, Result};
use rustc_hash::FxHashMap;

pub(crate) use attribute::{Attribute, Dense, Place};
pub(crate) use types::{MAX_RANK, Quantization, Type, element_named};

use crate::limits::{self, Size, Tally};

/// How deep regions, tuples and attributes may nest, and calls be chained. This bounds every
/// recursion, here and in the passes that follow.
pub(crate) const MAX_DEPTH: usize = 1000;

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident in $table:ident: $item:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub(crate) struct $id(pub u32);

        impl<'a> Index<$id> for Module<'a> {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.0 as usize]
            }
        }
    )*};
}

ids! {
    /// Names a type.
    TypeId in types: Type;
    /// Names an attribute.
    AttributeId in attributes: Attribute<'a>;
    /// Names a block argument or a result. The module maps it to its type.
    ValueId in value_types: TypeId;
}

/// A run of entries in one of the module's tables.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// Appends `items` to `table`.
    pub fn append<T>(table: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Self {
        let start = table.len();
        table.extend(items);
        Self::new(start, table.len())
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn len(self) -> usize {
        self.range().len()
    }

    /// The ids of a span of values.
    pub fn values(self) -> impl ExactSizeIterator<Item = ValueId> + Clone {
        (self.start..self.end).map(ValueId)
    }
}

/// The family that an operation belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// Also `func` and `builtin`, whose operations' names do not clash with StableHLO's.
    Stablehlo,
    /// Only those operations that are not known. The others become StableHLO's.
    Vhlo,
    Chlo,
    Sdy,
    Check,
    /// What HLO has and StableHLO lacks. No MLIR spells these.
    Hlo,
    /// The operation's name is then kept whole, to be refused by it.
    Other,
}

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Name<'a> {
    pub dialect: Dialect,
    pub base: &'a str,
}

impl<'a> Name<'a> {
    const DIALECTS: [(&'static str, Dialect); 7] = [
        ("stablehlo", Dialect::Stablehlo),
        ("func", Dialect::Stablehlo),
        ("builtin", Dialect::Stablehlo),
        ("vhlo", Dialect::Vhlo),
        ("chlo", Dialect::Chlo),
        ("sdy", Dialect::Sdy),
        ("check", Dialect::Check),
    ];

    /// The operation `base` of the dialect that is spelt `dialect`, if that one is known.
    pub fn known(dialect: &str, base: &'a str) -> Option<Self> {
        let &(_, dialect) = Self::DIALECTS.iter().find(|(name, _)| *name == dialect)?;
        Some(Self { dialect, base })
    }

    /// Splits `dialect.operation`. A name with no dialect is `func`'s or `builtin`'s.
    pub fn parse(whole: &'a str) -> Self {
        let (dialect, base) = whole.split_once('.').unwrap_or(("func", whole));
        Self::known(dialect, base).unwrap_or(Self { dialect: Dialect::Other, base: whole })
    }

    pub fn is(self, base: &str) -> bool {
        self.dialect == Dialect::Stablehlo && self.base == base
    }
}

impl std::fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dialect = match self.base {
            "func" | "call" if self.dialect == Dialect::Stablehlo => Some("func"),
            _ => Self::DIALECTS.iter().find(|(_, d)| *d == self.dialect).map(|(name, _)| *name),
        };
        match dialect {
            Some(dialect) => write!(f, "{dialect}.{}", self.base),
            None => f.write_str(self.base),
        }
    }
}

/// One operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation<'a> {
    pub name: Name<'a>,
    pub location: AttributeId,
    /// In [`Module::operands`].
    pub operands: Span,
    /// Of values.
    pub results: Span,
    /// In [`Module::named`].
    pub attributes: Span,
    /// In [`Module::regions`].
    pub regions: Span,
}

/// A region. StableHLO's have one block each.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Region {
    /// Of values.
    pub arguments: Span,
    /// In [`Module::operations`].
    pub operations: Span,
}

/// A whole input.
#[derive(Debug, Default)]
pub(crate) struct Module<'a> {
    pub types: Vec<Type>,
    pub attributes: Vec<Attribute<'a>>,
    pub value_types: Vec<TypeId>,
    pub operands: Vec<ValueId>,
    pub named: Vec<(&'a str, AttributeId)>,
    pub operations: Vec<Operation<'a>>,
    pub regions: Vec<Region>,
    /// The outermost operations.
    pub top: Region,
    /// What its reader has kept, and afterwards what its translation has.
    pub tally: Tally,
    /// The long tensors that have been decoded, by their types and the addresses of their bytes.
    decoded: RefCell<FxHashMap<(TypeId, usize), Literal>>,
}

impl<'a> Module<'a> {
    /// Counts what is about to be kept against the limits.
    pub fn count(&self, size: Size) -> Result<()> {
        limits::check_attributes_and_types(self.attributes.len() + self.types.len())?;
        self.tally.add(size)
    }

    pub fn operands_of(&self, operation: &Operation) -> &[ValueId] {
        &self.operands[operation.operands.range()]
    }

    pub fn regions_of(&self, operation: &Operation) -> &[Region] {
        &self.regions[operation.regions.range()]
    }

    pub fn operations_of(&self, region: &Region) -> &[Operation<'a>] {
        &self.operations[region.operations.range()]
    }

    pub fn type_of(&self, value: ValueId) -> &Type {
        &self[self[value]]
    }

    /// The attribute of `operation` that is called `name`.
    pub fn attribute(&self, operation: &Operation, name: &str) -> Option<&Attribute<'a>> {
        let named = &self.named[operation.attributes.range()];
        named.iter().find(|(key, _)| *key == name).map(|&(_, id)| &self[id])
    }

    /// The entries of a dictionary. Any other attribute has none.
    pub fn entries<'m>(
        &'m self,
        dictionary: &'m Attribute<'a>,
    ) -> impl Iterator<Item = (&'m str, &'m Attribute<'a>)> {
        let pairs = match dictionary {
            Attribute::Dictionary(pairs) => &pairs[..],
            _ => &[],
        };
        pairs.iter().filter_map(|&(key, value)| Some((self[key].as_str()?, &self[value])))
    }

    /// The entry of a dictionary that is called `name`.
    pub fn entry<'m>(
        &'m self,
        dictionary: &'m Attribute<'a>,
        name: &str,
    ) -> Option<&'m Attribute<'a>> {
        self.entries(dictionary).find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    /// The field of a record that is called `name`. Any other attribute has none.
    pub fn field(&self, record: &Attribute<'a>, name: &str) -> Option<&Attribute<'a>> {
        let Attribute::Record(fields) = record else { return None };
        fields.iter().find(|(key, _)| *key == name).map(|&(_, id)| &self[id])
    }

    /// The elements of an array. Any other attribute has none.
    pub fn elements<'m>(
        &'m self,
        array: Option<&'m Attribute<'a>>,
    ) -> impl ExactSizeIterator<Item = &'m Attribute<'a>> {
        let ids = match array {
            Some(Attribute::Array(ids)) => &ids[..],
            _ => &[],
        };
        ids.iter().map(|&id| &self[id])
    }
}
