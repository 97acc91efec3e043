//! Parses types.

use fusee_graph::{Class, DType, Result};
use smallvec::SmallVec;

use super::{Parser, Reader};
use crate::limits::Size;
use crate::module::{MAX_RANK, Quantization, Type, TypeId, element_named};

impl<'a> Parser<'a> {
    /// `!name = type`
    pub(super) fn type_alias(&mut self) -> Result<()> {
        let name = self.input.identifier("!")?;
        self.input.expect("=")?;
        let ty = self.ty()?;
        self.type_ids.insert(name, ty);
        self.module.count(Size::parts(1))
    }

    /// One type, or any number in parentheses.
    pub(super) fn result_types(&mut self) -> Result<Vec<TypeId>> {
        if self.input.at("(") { self.list(["(", ")"], Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    pub(super) fn ty(&mut self) -> Result<TypeId> {
        let start = self.input;
        // An alias is not copied, since a short name may stand for a long tuple.
        let mut ahead = start;
        if start.at("!")
            && let Some(&alias) = self.type_ids.get(ahead.identifier("!")?)
        {
            self.input = ahead;
            return Ok(alias);
        }
        let ty = self.nested(Self::new_type)?;
        Ok(self.intern(self.input.since(&start), ty))
    }

    fn intern(&mut self, spelling: &'a str, ty: Type) -> TypeId {
        *self.type_ids.entry(spelling).or_insert_with(|| {
            self.module.types.push(ty);
            TypeId(self.module.types.len() as u32 - 1)
        })
    }

    fn new_type(&mut self) -> Result<Type> {
        let start = self.input;
        if self.input.at("(") {
            self.list(["(", ")"], Self::ty)?;
            self.input.expect("->")?;
            self.result_types()?;
            return Ok(Type::Other("functions as values"));
        }
        let name = if self.input.at("!") { self.input.identifier("!") } else { self.input.word() };
        Ok(match name.map_err(|_| start.expected("a type"))? {
            "tensor" | "memref" => self.tensor_type()?,
            "tuple" => Type::Tuple(self.list(["<", ">"], Self::ty)?),
            "complex" => {
                self.input.expect("<")?;
                let part = self.ty()?;
                self.input.expect(">")?;
                Type::Complex(part)
            }
            "tf32" => Type::Tf32,
            "!stablehlo.token" => Type::Element(DType::Token),
            "!quant.uniform" => Type::Quantized(Box::new(self.quantization()?)),
            "!stablehlo.future" => {
                self.input.skip_brackets()?;
                Type::Other("future types")
            }
            name => match element_named(name) {
                Some(dtype) => Type::Element(dtype),
                None => return Err(start.error(format_args!("{name} is not a known type"))),
            },
        })
    }

    /// `<2x?xf32>`, with an encoding after a comma or without.
    fn tensor_type(&mut self) -> Result<Type> {
        self.input.expect("<")?;
        let (mut shape, mut ranked) = (SmallVec::new(), true);
        loop {
            let start = self.input;
            match self.input.peek() {
                Some(b'0'..=b'9') => {
                    let extent = i64::try_from(self.input.unsigned()?);
                    shape.push(extent.map_err(|_| start.error("this extent is too large"))?);
                }
                _ if self.input.eat("?") => shape.push(-1),
                _ if self.input.eat("*") => ranked = false,
                _ => break,
            }
            self.input.expect("x")?;
            if shape.len() > MAX_RANK {
                return Err(start.error(format_args!("this has over {MAX_RANK} dimensions")));
            }
        }
        let element = self.ty()?;
        if self.input.eat(",") {
            self.attribute(true)?;
        }
        self.input.expect(">")?;
        Ok(if ranked {
            Type::Tensor { shape, element }
        } else {
            Type::Other("tensors of unknown rank")
        })
    }

    /// `<i8<min:max>:f32, scale:zero>`, or `<i8:f32:axis, {scale:zero, ...}>`.
    fn quantization(&mut self) -> Result<Quantization> {
        self.input.expect("<")?;
        let start = self.input;
        let name = self.input.word()?;
        let unsigned = name.strip_prefix('u').and_then(|bits| bits.parse().ok());
        let dtype =
            unsigned.map_or(element_named(name), |bits| DType::integer(Class::Unsigned, bits));
        let (dtype, (min, max)) = dtype
            .and_then(|dtype| Some((dtype, dtype.integer_range()?)))
            .ok_or_else(|| start.expected("an integer type"))?;
        let storage = self.intern(name, Type::Element(dtype));
        let mut range = [min as i64, max as i64];
        if self.input.eat("<") {
            range[0] = self.input.integer()?;
            self.input.expect(":")?;
            range[1] = self.input.integer()?;
            self.input.expect(">")?;
        }
        self.input.expect(":")?;
        let expressed = self.ty()?;
        let axis = if self.input.eat(":") { Some(self.input.unsigned()?) } else { None };
        self.input.expect(",")?;
        let pair = |Parser { input, .. }: &mut Self| {
            Ok((input.parsed::<f64>("a scale")?, if input.eat(":") { input.integer()? } else { 0 }))
        };
        let pairs = if axis.is_some() { self.list(["{", "}"], pair)? } else { vec![pair(self)?] };
        self.input.expect(">")?;
        let (scales, zero_points) = pairs.into_iter().unzip();
        let signed = dtype.is_signed();
        Ok(Quantization { storage, signed, expressed, axis, scales, zero_points, range })
    }
}
