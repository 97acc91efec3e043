//! One operation as its translation sees it: operands, result types, regions and attributes.

use fusee_graph::{Dims, Error, Region, Result, Type, Value, Values};
use smallvec::{SmallVec, smallvec};

use crate::module::{Attribute, Module, Operation};

pub(super) type Integers = SmallVec<[i64; 8]>;

/// An operation, with its tuples flattened and its quantized values made real.
pub(super) struct Step<'m, 'a> {
    pub module: &'m Module<'a>,
    pub operation: &'m Operation<'a>,
    pub args: Values,
    /// The types that the program declares for the results.
    pub results: SmallVec<[Type; 1]>,
    /// The combiners and comparators.
    pub regions: Vec<Region>,
    /// A dictionary that is read in place of the operation's own attributes.
    pub configuration: Option<&'m Attribute<'a>>,
}

/// The error for an attribute that is absent, or not of the right kind.
pub(super) fn bad_attribute(name: &str) -> Error {
    Error::invalid(format!("the attribute {name} is missing or malformed"))
}

fn exactly<T: Clone, const N: usize>(items: &[T], what: &str) -> Result<[T; N]> {
    let array = <&[T; N]>::try_from(items).cloned();
    array.map_err(|_| Error::invalid(format!("it needs {N} {what}, and has {}", items.len())))
}

/// Integers that count or number something.
pub(super) fn naturals(integers: &[i64], name: &str) -> Result<Dims> {
    integers.iter().map(|&n| usize::try_from(n).map_err(|_| bad_attribute(name))).collect()
}

impl<'m, 'a> Step<'m, 'a> {
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        exactly(&self.args, "operands")
    }

    pub fn result_types<const N: usize>(&self) -> Result<[Type; N]> {
        exactly(&self.results, "results")
    }

    /// The type of the only result.
    pub fn result(&self) -> Result<Type> {
        self.result_types().map(|[ty]| ty)
    }

    pub fn regions<const N: usize>(&self) -> Result<[Region; N]> {
        exactly(&self.regions, "regions")
    }

    pub fn attribute(&self, name: &str) -> Option<&'m Attribute<'a>> {
        match self.configuration {
            Some(dictionary) => self.module.entry(dictionary, name),
            None => self.module.attribute(self.operation, name),
        }
    }

    pub fn string(&self, name: &str) -> Result<&'m str> {
        self.attribute(name).and_then(Attribute::as_str).ok_or_else(|| bad_attribute(name))
    }

    /// A string that need not be text.
    pub fn bytes(&self, name: &str) -> Option<&'m [u8]> {
        let Attribute::String(bytes) = self.attribute(name)? else { return None };
        Some(bytes)
    }

    /// The value that `table` pairs with an enumerator.
    pub fn choice<T: Copy>(&self, name: &str, table: &[(&str, T)]) -> Result<T> {
        let chosen = self.string(name)?;
        let entry = table.iter().find(|(enumerator, _)| *enumerator == chosen);
        entry.map(|&(_, value)| value).ok_or_else(|| bad_attribute(name))
    }

    pub fn float(&self, name: &str) -> Result<f64> {
        self.attribute(name).and_then(Attribute::as_float).ok_or_else(|| bad_attribute(name))
    }

    /// An integer that the text may leave out.
    pub fn integer_or(&self, name: &str, default: i64) -> Result<i64> {
        let value = self.attribute(name).map_or(Some(default), Attribute::as_integer);
        value.ok_or_else(|| bad_attribute(name))
    }

    /// A boolean, which is false if it is left out.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.integer_or(name, 0)? != 0)
    }

    /// A count or a dimension's number, which the text may leave out.
    pub fn natural_or(&self, name: &str, default: i64) -> Result<usize> {
        usize::try_from(self.integer_or(name, default)?).map_err(|_| bad_attribute(name))
    }

    /// A count or a dimension's number.
    pub fn natural(&self, name: &str) -> Result<usize> {
        self.natural_or(name, -1)
    }

    /// A list, which is empty if it is left out.
    pub fn integers(&self, name: &str) -> Result<Integers> {
        let Some(attribute) = self.attribute(name) else { return Ok(Integers::new()) };
        self.module.integers(attribute).ok_or_else(|| bad_attribute(name))
    }

    /// A list of `length` integers, which are all `default` if it is left out.
    pub fn integers_or(&self, name: &str, length: usize, default: i64) -> Result<Integers> {
        match self.integers(name)? {
            list if list.is_empty() => Ok(smallvec![default; length]),
            list if list.len() == length => Ok(list),
            _ => Err(bad_attribute(name)),
        }
    }

    /// Whether a product asks for all the bits of its operands.
    pub fn asks_for_highest_precision(&self) -> bool {
        let mut levels = self.module.elements(self.attribute("precision_config"));
        levels.any(|level| level.as_str() == Some("HIGHEST"))
    }

    /// A list of extents or of dimensions' numbers.
    pub fn dims(&self, name: &str) -> Result<Dims> {
        naturals(&self.integers(name)?, name)
    }
}
