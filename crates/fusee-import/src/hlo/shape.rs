//! Shapes: arrays with their layouts, and tuples of them.

use std::rc::Rc;

use fusee_graph::{self as graph, Class, DType, Result};
use smallvec::{SmallVec, smallvec};

use super::{MAX_NESTING, Parser, tokens};
use crate::module::{Attribute, AttributeId, MAX_RANK, Type, TypeId};
use crate::text::Reader;

/// One array of a shape.
#[derive(Clone, Copy)]
pub(super) struct Array {
    pub ty: TypeId,
    /// Its dimensions from the innermost in storage, unless it is row-major.
    pub layout: Option<AttributeId>,
    /// Whether it is stored in tiles.
    pub tiled: bool,
}

/// An array, or a tuple.
pub(super) struct Shape {
    /// At all levels, in order.
    pub arrays: SmallVec<[Array; 1]>,
    /// A tuple's parts, each with the position of its first array.
    pub parts: Option<Vec<(usize, Rc<Shape>)>>,
    depth: usize,
}

impl Shape {
    pub fn array(array: Array) -> Rc<Shape> {
        Rc::new(Shape { arrays: smallvec![array], parts: None, depth: 0 })
    }

    /// A tuple's part, and the position of its first array.
    pub fn part(&self, index: i64) -> Option<&(usize, Rc<Shape>)> {
        self.parts.as_ref()?.get(usize::try_from(index).ok()?)
    }

    /// The positions of the arrays of the part that `path` leads to.
    pub fn reach(&self, path: &[i64]) -> Option<std::ops::Range<usize>> {
        let (first, shape) = path.iter().try_fold((0, self), |(first, shape), &index| {
            shape.part(index).map(|(offset, part)| (first + offset, &**part))
        })?;
        Some(first..first + shape.arrays.len())
    }

    pub fn types(&self) -> impl Iterator<Item = TypeId> {
        self.arrays.iter().map(|array| array.ty)
    }
}

/// The element type that HLO calls `name`.
pub(super) fn element_named(name: &str) -> Option<DType> {
    match name.strip_prefix('s') {
        Some(bits) => DType::integer(Class::Signed, bits.parse().ok()?),
        None if name == "pred" => Some(DType::Bool),
        None => {
            let named_alike = |dtype: &DType| !dtype.is_signed() && *dtype != DType::Bool;
            DType::ALL.iter().copied().filter(named_alike).find(|dtype| dtype.name() == name)
        }
    }
}

impl Parser<'_> {
    /// Whether a shape is next, and not a name or an opcode.
    pub(super) fn at_shape(&self) -> bool {
        let mut ahead = self.input;
        let word = ahead.peek_word();
        ahead.advance(word.len());
        if word.is_empty() || word == "b" { ahead.at("(") } else { ahead.at("[") }
    }

    pub(super) fn shape(&mut self) -> Result<Rc<Shape>> {
        let start = self.input;
        if self.input.at("(") {
            let parts = self.nested(|parser| parser.list(["(", ")"], Self::shape))?;
            return self.tuple(parts);
        }
        let name = self.input.word().map_err(|_| start.expected("a shape"))?;
        // A buffer is an array that custom calls update in place.
        if name == "b" {
            self.input.expect("(")?;
            let shape = self.nested(Self::shape)?;
            return self.input.expect(")").map(|()| shape);
        }
        let unknown = || start.error(format_args!("{name} is not a known element type"));
        let dtype = element_named(name).ok_or_else(unknown)?;
        let extents = self.list(["[", "]"], |Parser { input, .. }| {
            if input.eat("?") {
                return Ok(-1);
            }
            // Only an instruction that is refused can make an array smaller than its bound.
            input.eat("<=");
            let start = *input;
            i64::try_from(input.unsigned()?).map_err(|_| start.error("this extent is too large"))
        })?;
        if extents.len() > MAX_RANK {
            return Err(start.error(format_args!("this has over {MAX_RANK} dimensions")));
        }
        let mut array = Array { ty: self.array_type(dtype, &extents), layout: None, tiled: false };
        self.layout(&mut array, extents.len())?;
        Ok(Shape::array(array))
    }

    /// `{1,0}` or `{1,0:T(8,128)S(1)}`, if that is next, and not a body.
    fn layout(&mut self, array: &mut Array, rank: usize) -> Result<()> {
        let (start, mut ahead) = (self.input, self.input);
        if !ahead.eat("{") || !matches!(ahead.peek(), Some(b'0'..=b'9' | b':' | b'}')) {
            return Ok(());
        }
        self.input = ahead;
        let mut dims = Vec::new();
        while !self.input.at(":") && !self.input.at("}") {
            dims.push(self.input.integer()?);
            self.input.eat(",");
        }
        if self.input.eat(":") {
            while !self.input.at("}") {
                array.tiled |= self.input.at("T(");
                if !self.input.eat("#") && !self.input.eat("*") {
                    tokens::skip_value(&mut self.input)?;
                }
            }
        }
        self.input.expect("}")?;
        if !dims.iter().copied().eq((0..rank as i64).rev()) {
            let mut sorted = dims.clone();
            sorted.sort_unstable();
            if !sorted.into_iter().eq(0..rank as i64) {
                return Err(start.error(format_args!("this is not a layout of {rank} dimensions")));
            }
            array.layout = Some(self.add(Attribute::Integers(dims)));
        }
        Ok(())
    }

    pub(super) fn tuple(&mut self, shapes: Vec<Rc<Shape>>) -> Result<Rc<Shape>> {
        let depth = 1 + shapes.iter().map(|shape| shape.depth).max().unwrap_or(0);
        if depth > MAX_NESTING {
            return Err(self.input.error(format_args!("tuples nest over {MAX_NESTING} deep")));
        }
        self.spend(shapes.iter().map(|shape| shape.arrays.len()).sum())?;
        let (mut arrays, mut parts) = (SmallVec::new(), Vec::new());
        for shape in shapes {
            let first = arrays.len();
            arrays.extend_from_slice(&shape.arrays);
            parts.push((first, shape));
        }
        Ok(Rc::new(Shape { arrays, parts: Some(parts), depth }))
    }

    /// The one id of this type, so that equal types have equal ids.
    pub(super) fn array_type(&mut self, dtype: DType, extents: &[i64]) -> TypeId {
        let key = (dtype, SmallVec::from_slice(extents));
        if let Some(&known) = self.type_ids.get(&key) {
            return known;
        }
        let mut element = self.add_type(Type::Element(dtype.real()));
        if dtype.is_complex() {
            element = self.add_type(Type::Complex(element));
        }
        let ty = self.add_type(Type::Tensor { shape: key.1.clone(), element });
        self.type_ids.insert(key, ty);
        ty
    }

    /// The row-major array of a graph's type.
    pub(super) fn array_of(&mut self, ty: &graph::Type) -> Rc<Shape> {
        let extents: Vec<_> = ty.shape.iter().map(|&extent| extent as i64).collect();
        Shape::array(Array { ty: self.array_type(ty.dtype, &extents), layout: None, tiled: false })
    }

    pub(super) fn add_type(&mut self, ty: Type) -> TypeId {
        self.module.types.push(ty);
        TypeId(self.module.types.len() as u32 - 1)
    }

    pub(super) fn extents(&self, ty: TypeId) -> &[i64] {
        match &self.module[ty] {
            Type::Tensor { shape, .. } => shape,
            _ => &[],
        }
    }

    /// For each of `arrays`, its dimensions from the innermost in storage.
    pub(super) fn layouts(&mut self, arrays: &[Array]) -> AttributeId {
        let layout = |array: &Array| {
            let rank = self.extents(array.ty).len() as i64;
            array.layout.unwrap_or_else(|| self.add(Attribute::Integers((0..rank).rev().collect())))
        };
        let layouts = arrays.iter().map(layout).collect();
        self.add(Attribute::Array(layouts))
    }

    /// The types of some arrays, in words.
    pub(super) fn spell(&self, types: impl Iterator<Item = TypeId>) -> String {
        let spell = |ty| self.module.tensor_type(ty).map_or("?".to_owned(), |ty| ty.to_string());
        format!("({})", types.map(spell).collect::<Vec<_>>().join(", "))
    }
}
