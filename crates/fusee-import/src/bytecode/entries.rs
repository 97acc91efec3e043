//! Decodes the tables of attributes and types. Each entry starts with a code of its dialect.

use std::borrow::Cow;
use std::cell::RefCell;

use fusee_graph::{Class, DType, Result, Scalar};

use super::cursor::{Cursor, checked_index};
use super::{Tables, malformed};
use crate::limits;
use crate::module::{Attribute, AttributeId, Module, Place, Quantization, Type, TypeId};

/// Which dialect's codes an entry uses.
#[derive(Clone, Copy)]
enum Encoding {
    Builtin,
    Vhlo,
    Shardy,
    /// Another dialect's, or plain text.
    Other,
}

pub(super) fn read<'a>(
    tables: &Tables<'a>,
    mut sizes: Cursor<'a>,
    mut data: Cursor<'a>,
    module: &mut Module<'a>,
) -> Result<()> {
    let (attribute_count, type_count) = (sizes.count()?, sizes.count()?);
    let count = attribute_count + type_count;
    limits::check_attributes_and_types(count)?;
    let miscounted = || malformed("it miscounts its attributes and types");
    let mut entries = Vec::with_capacity(count);
    while !sizes.is_empty() {
        let encoding = match tables.dialect(sizes.varint()?)? {
            "builtin" => Encoding::Builtin,
            "vhlo" => Encoding::Vhlo,
            "sdy" => Encoding::Shardy,
            _ => Encoding::Other,
        };
        let run = sizes.count()?;
        if entries.len() + run > count {
            return Err(miscounted());
        }
        for _ in 0..run {
            let (size, binary) = sizes.flagged()?;
            entries
                .push((if binary { encoding } else { Encoding::Other }, data.take(size as usize)?));
        }
    }
    if entries.len() != count {
        return Err(miscounted());
    }

    // Types come first, because the width of a number depends on its type.
    let (attributes, types) = entries.split_at(attribute_count);
    let parts = RefCell::new(Vec::new());
    let entry = |input| Entry { input, tables, attribute_count, type_count, parts: &parts };
    module.types.reserve(type_count);
    for &(encoding, input) in types {
        module.types.push(match encoding {
            Encoding::Builtin => entry(input).builtin_type()?,
            Encoding::Vhlo => entry(input).vhlo_type()?,
            Encoding::Shardy | Encoding::Other => FOREIGN,
        });
    }
    module.attributes.reserve(attribute_count);
    for &(encoding, input) in attributes {
        limits::check_attributes_and_types(count + parts.borrow().len())?;
        module.attributes.push(match encoding {
            Encoding::Builtin => entry(input).builtin_attribute(&module.types)?,
            Encoding::Vhlo => entry(input).vhlo_attribute(&module.types)?,
            Encoding::Shardy => entry(input).shardy_attribute()?,
            Encoding::Other => Attribute::Opaque,
        });
    }
    module.attributes.extend(parts.into_inner());
    Ok(())
}

const FOREIGN: Type = Type::Other("types that are not StableHLO's");

/// The element type that has this code in VHLO.
fn vhlo_element(code: u64) -> Option<DType> {
    use DType::*;
    #[rustfmt::skip]
    const CODES: [(u64, DType); 30] = [
        (0, Bool), (2, BF16), (3, F16), (4, F32), (5, F64), (6, F8E4M3FN), (7, F8E5M2),
        (9, I64), (10, I4), (11, I8), (12, I16), (13, I32), (14, I64),
        (15, U4), (16, U8), (17, U16), (18, U32), (19, U64), (22, Token),
        (27, F8E4M3FNUZ), (28, F8E5M2FNUZ), (29, F8E4M3B11FNUZ), (31, I2), (32, U2),
        (35, F8E4M3), (36, F8E3M4), (37, F4E2M1FN), (38, F6E2M3FN), (39, F6E3M2FN), (40, F8E8M0FNU),
    ];
    CODES.iter().find(|&&(known, _)| known == code).map(|&(_, dtype)| dtype)
}

/// The enumerators, in order of value, of the attribute that has this code in VHLO.
fn vhlo_enumerators(code: u64) -> &'static [&'static str] {
    match code {
        3 => &["EQ", "NE", "GE", "GT", "LE", "LT"],
        4 => &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"],
        7 => &["FFT", "IFFT", "RFFT", "IRFFT"],
        11 => &["DEFAULT", "HIGH", "HIGHEST"],
        12 => &["DEFAULT", "THREE_FRY", "PHILOX"],
        13 => &["INVALID", "UNIFORM", "NORMAL"],
        16 => &["INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"],
        _ => &[],
    }
}

/// How a field of a record is stored.
#[derive(Clone, Copy)]
enum Field {
    Attribute,
    /// An attribute's index, with a flag that says if it is present.
    Flagged,
    /// A boolean, and if that is true an attribute.
    Announced,
    Attributes,
    Bool,
    Integer,
    Integers,
    String,
}

/// The fields that matter of the record that has this code. They have the names that the text
/// reader gives them.
#[rustfmt::skip]
fn record_fields(encoding: Encoding, code: u64) -> &'static [(&'static str, Field)] {
    use Encoding::{Builtin, Shardy, Vhlo};
    use Field::*;
    const SHARDING: &[(&str, Field)] = &[("mesh", Attribute), ("cuts", Attributes),
        ("replicated", Attributes), ("unreduced", Attributes), ("reduction", Integer)];
    match (encoding, code) {
        (Builtin, 4) => &[("symbol", Attribute)],
        (Shardy, 1) => &[("name", String), ("size", Integer)],
        (Shardy, 2) => &[("axes", Attributes), ("device_ids", Integers)],
        (Shardy, 3) | (Vhlo, 21) => &[("pre_size", Integer), ("size", Integer)],
        (Shardy, 4) => &[("name", String), ("sub_axis_info", Flagged)],
        (Shardy, 5) => &[("axes", Attributes), ("closed", Bool)],
        (Shardy, 6) => &SHARDING[..3],
        (Shardy, 15) => &SHARDING[..4],
        (Shardy, 17) => SHARDING,
        (Vhlo, 22) => &[("name", Attribute), ("sub_axis_info", Announced)],
        (Vhlo, 23) => &[("mesh", Attribute), ("axes", Attribute)],
        (Vhlo, 24) => &[("name", Attribute), ("size", Integer)],
        (Vhlo, 25) => &[("axes", Attribute), ("device_ids", Flagged)],
        _ => &[],
    }
}

/// One entry, being read.
struct Entry<'t, 'a> {
    input: Cursor<'a>,
    tables: &'t Tables<'a>,
    attribute_count: usize,
    type_count: usize,
    /// Fields that are stored within their records. They are numbered after the table's entries.
    parts: &'t RefCell<Vec<Attribute<'a>>>,
}

impl<'a> Entry<'_, 'a> {
    fn ty(&mut self) -> Result<TypeId> {
        checked_index(self.input.varint()?, self.type_count, "type").map(TypeId)
    }

    fn attribute(&mut self) -> Result<AttributeId> {
        checked_index(self.input.varint()?, self.attribute_count, "attribute").map(AttributeId)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.input.count()?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn blob(&mut self) -> Result<Cow<'a, [u8]>> {
        Ok(Cow::Borrowed(self.input.blob()?.rest()))
    }

    fn string(&mut self) -> Result<Attribute<'a>> {
        Ok(Attribute::String(Cow::Borrowed(self.tables.string(self.input.varint()?)?)))
    }

    fn dictionary(&mut self) -> Result<Attribute<'a>> {
        self.list(|entry| Ok((entry.attribute()?, entry.attribute()?))).map(Attribute::Dictionary)
    }

    fn record(&mut self, encoding: Encoding, code: u64) -> Result<Attribute<'a>> {
        let mut fields = Vec::new();
        for &(name, field) in record_fields(encoding, code) {
            fields.extend(self.field(field)?.map(|id| (name, id)));
        }
        Ok(if fields.is_empty() { Attribute::Opaque } else { Attribute::Record(fields) })
    }

    fn field(&mut self, field: Field) -> Result<Option<AttributeId>> {
        let part = match field {
            Field::Attribute => return self.attribute().map(Some),
            Field::Announced => {
                return (self.input.varint()? != 0).then(|| self.attribute()).transpose();
            }
            Field::Flagged => {
                let (index, present) = self.input.flagged()?;
                let id =
                    || checked_index(index, self.attribute_count, "attribute").map(AttributeId);
                return present.then(id).transpose();
            }
            Field::Attributes => Attribute::Array(self.list(Self::attribute)?),
            Field::Bool => Attribute::Bool(self.input.byte()? != 0),
            Field::Integer => Attribute::Integer(self.input.signed()?, None),
            Field::Integers => Attribute::Integers(self.input.list(Cursor::signed)?),
            Field::String => self.string()?,
        };
        let mut parts = self.parts.borrow_mut();
        parts.push(part);
        Ok(Some(AttributeId((self.attribute_count + parts.len() - 1) as u32)))
    }

    fn shardy_attribute(mut self) -> Result<Attribute<'a>> {
        match self.input.varint()? {
            // The names of manual axes, or a sharding for each value.
            0 | 7 | 16 => self.list(Self::attribute).map(Attribute::Array),
            code => self.record(Encoding::Shardy, code),
        }
    }

    /// A type, then an integer or a float of that type.
    fn number(&mut self, types: &[Type]) -> Result<Attribute<'a>> {
        let ty = self.ty()?;
        let Type::Element(dtype) = types[ty.0 as usize] else { return Ok(Attribute::Opaque) };
        let bits = u128::from(self.input.bits(dtype.bits())?) & ((1 << dtype.bits()) - 1);
        let scalar = Scalar { dtype, bits };
        Ok(match (scalar.to_int(), scalar.to_f64()) {
            _ if dtype == DType::Bool => Attribute::Bool(bits != 0),
            (Some(value), _) => Attribute::Integer(value as i64, Some(ty)),
            (_, Some(value)) => Attribute::Float(value, Some(ty)),
            _ => Attribute::Opaque,
        })
    }

    fn double(&mut self) -> Result<f64> {
        self.input.bits(64).map(f64::from_bits)
    }

    fn tensor_type(&mut self) -> Result<Type> {
        let shape = (0..self.input.count()?).map(|_| self.input.signed()).collect::<Result<_>>()?;
        Ok(Type::Tensor { shape, element: self.ty()? })
    }

    fn quantized_type(&mut self, per_axis: bool) -> Result<Type> {
        let signed = self.input.varint()? & 1 == 1;
        let (storage, expressed) = (self.ty()?, self.ty()?);
        let (axis, range, scales, zero_points);
        if per_axis {
            axis = Some(self.input.varint()? as usize);
            range = [self.input.signed()?, self.input.signed()?];
            scales = self.list(Self::double)?;
            zero_points = self.input.list(Cursor::signed)?;
        } else {
            axis = None;
            scales = vec![self.double()?];
            zero_points = vec![self.input.signed()?];
            range = [self.input.signed()?, self.input.signed()?];
        }
        let quantization =
            Quantization { storage, signed, expressed, axis, scales, zero_points, range };
        Ok(Type::Quantized(Box::new(quantization)))
    }

    fn vhlo_type(mut self) -> Result<Type> {
        Ok(match self.input.varint()? {
            1 => Type::Complex(self.ty()?),
            // A buffer is a tensor that its calls update in place.
            20 | 41 => self.tensor_type()?,
            21 => {
                let _bounds = self.attribute()?;
                self.tensor_type()?
            }
            23 => Type::Tuple(self.list(Self::ty)?),
            24 => self.quantized_type(false)?,
            25 => Type::Other("tensors of unknown rank"),
            30 => self.quantized_type(true)?,
            34 => Type::Tf32,
            42 => Type::Other("future types"),
            code => vhlo_element(code).map_or(FOREIGN, Type::Element),
        })
    }

    fn builtin_type(mut self) -> Result<Type> {
        Ok(match self.input.varint()? {
            0 => {
                let both = self.input.varint()?;
                let class = if both & 3 == 2 { Class::Unsigned } else { Class::Signed };
                match (both >> 2) as u32 {
                    1 => Type::Element(DType::Bool),
                    bits => DType::integer(class, bits).map_or(FOREIGN, Type::Element),
                }
            }
            1 => Type::Element(DType::I64),
            3 => Type::Element(DType::BF16),
            4 => Type::Element(DType::F16),
            5 => Type::Element(DType::F32),
            6 => Type::Element(DType::F64),
            9 => Type::Complex(self.ty()?),
            13 => self.tensor_type()?,
            _ => FOREIGN,
        })
    }

    fn vhlo_attribute(mut self, types: &[Type]) -> Result<Attribute<'a>> {
        Ok(match self.input.varint()? {
            1 => Attribute::Array(self.list(Self::attribute)?),
            2 => Attribute::Bool(self.input.varint()? != 0),
            5 => Attribute::Integer(self.input.varint()? as i64, None),
            6 => self.dictionary()?,
            8 | 9 => self.number(types)?,
            10 => Attribute::Alias {
                result_path: self.input.list(Cursor::signed)?,
                operand: self.input.signed()?,
            },
            14 => self.string()?,
            15 => Attribute::Dense(self.ty()?, self.blob()?),
            17 => Attribute::Type(self.ty()?),
            code => match vhlo_enumerators(code) {
                [] => self.record(Encoding::Vhlo, code)?,
                names => {
                    let value = checked_index(self.input.varint()?, names.len(), "enumerator")?;
                    Attribute::String(Cow::Borrowed(names[value as usize].as_bytes()))
                }
            },
        })
    }

    fn builtin_attribute(mut self, types: &[Type]) -> Result<Attribute<'a>> {
        Ok(match self.input.varint()? {
            0 => Attribute::Array(self.list(Self::attribute)?),
            1 => self.dictionary()?,
            2 | 3 => self.string()?,
            6 => Attribute::Type(self.ty()?),
            7 => Attribute::Bool(true),
            8 | 9 => self.number(types)?,
            17 => {
                let (element, _length) = (self.ty()?, self.input.varint()?);
                Attribute::DenseArray(element, self.blob()?)
            }
            18 => Attribute::Dense(self.ty()?, self.blob()?),
            code => match self.place(code)? {
                Some(place) => Attribute::Place(place),
                None => self.record(Encoding::Builtin, code)?,
            },
        })
    }

    fn place(&mut self, code: u64) -> Result<Option<Place>> {
        Ok(match code {
            10 => Some(Place::Call { callee: self.attribute()?, caller: self.attribute()? }),
            11 => Some(Place::Line { file: self.attribute()?, line: self.input.varint()? as u32 }),
            // Several places fused into one.
            12 | 13 => self.list(Self::attribute)?.first().copied().map(Place::Within),
            14 => {
                let _name = self.attribute()?;
                Some(Place::Within(self.attribute()?))
            }
            // A range: up to four numbers, of which the first is its first line.
            22 => {
                let file = self.attribute()?;
                let line = if self.input.varint()? > 0 { self.input.varint()? as u32 } else { 0 };
                Some(Place::Line { file, line })
            }
            _ => None,
        })
    }
}
