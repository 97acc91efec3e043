//! Layouts: the orders in which a tensor's dimensions may be stored.
//!
//! The runtime knows only shapes and bytes. A program that asks for another order than row-major
//! transposes for itself, so here an order is a label that says how to read a buffer's bytes.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use fusee::internal::{Error, Result, Strided, Type, inverse, pick, strides};

use crate::abi::{Handle, Header, Out, OwnedBytes, Span, entries};
use crate::buffer::Buffer;

/// The dimensions of a tensor, from the outermost in storage. Few exist, so each is made once and
/// kept.
pub struct Order(Vec<usize>);

impl Order {
    /// The order `dims`, or else row-major for `rank` dimensions.
    pub fn new(dims: Option<&[usize]>, rank: usize) -> &'static Self {
        static OTHERS: Mutex<BTreeMap<Vec<usize>, &'static Order>> = Mutex::new(BTreeMap::new());
        static COMMON: LazyLock<[Order; 8]> =
            LazyLock::new(|| std::array::from_fn(|rank| Order((0..rank).collect())));
        if let Some(order) = COMMON.get(rank).filter(|_| dims.is_none_or(<[usize]>::is_sorted)) {
            return order;
        }
        let dims = dims.map_or_else(|| (0..rank).collect(), <[usize]>::to_vec);
        let mut others = OTHERS.lock().unwrap_or_else(PoisonError::into_inner);
        others.entry(dims).or_insert_with_key(|dims| Box::leak(Box::new(Self(dims.clone()))))
    }

    /// The order that the caller describes for `ty`. No description means row-major.
    pub fn read(layout: &Handle<Layout>, ty: &Type) -> Result<&'static Self> {
        let Some(layout) = layout.get() else { return Ok(Self::new(None, ty.rank())) };
        // SAFETY: the layout is an order by the time that this field is read.
        if layout.is_strides != 0 || unsafe { layout.tiles.assume_init() } != 0 {
            return Err(Error::unsupported("Fusee does not support tiled or strided layouts"));
        }
        let dims: Vec<usize> = layout.numbers.iter().rev().map(|&dim| dim as usize).collect();
        if dims.len() != ty.rank() || !(0..ty.rank()).all(|dim| dims.contains(&dim)) {
            return Err(Error::invalid(format!("{:?} is not a layout of {ty}", &*layout.numbers)));
        }
        Ok(Self::new(Some(&dims), ty.rank()))
    }

    /// Whether a `ty` has the same bytes in both orders.
    pub fn agrees(&self, other: &Self, ty: &Type) -> bool {
        let is_long = |dim: &&usize| ty.shape[**dim] > 1;
        ty.bytes() == 0 || self.0.iter().filter(is_long).eq(other.0.iter().filter(is_long))
    }

    /// The byte strides of a dense `ty` in this order.
    pub fn strides(&self, ty: &Type) -> Vec<i64> {
        let strides = pick(&strides(&pick(&ty.shape, &self.0)), &inverse(&self.0));
        strides.iter().map(|&stride| (stride * ty.dtype.size()) as i64).collect()
    }

    /// A view that visits in this order the elements of a `ty` with these byte strides.
    ///
    /// # Safety
    /// As for [`Strided::new`].
    pub unsafe fn view<'a>(&self, start: *const u8, ty: &Type, strides: &[i64]) -> Strided<'a> {
        let strides: Vec<_> = self.0.iter().map(|&dim| strides[dim]).collect();
        // SAFETY: these are the same elements, in another order.
        unsafe { Strided::new(start, ty.dtype.size(), &pick(&ty.shape, &self.0), &strides) }
    }
}

/// As in HLO text: the dimensions, innermost first.
impl std::fmt::Display for Order {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dims: Vec<_> = self.0.iter().rev().map(usize::to_string).collect();
        write!(f, "{{{}}}", dims.join(","))
    }
}

/// `PJRT_Buffer_MemoryLayout`: an order of dimensions, or byte strides.
#[repr(C)]
pub struct Layout {
    _headers: [Header; 2],
    numbers: Span<i64>,
    _tile_shapes: [usize; 2],
    /// Only part of an order.
    tiles: Out<usize>,
    is_strides: u32,
}

entries!(
    fn text(order: &'static Order, text: Out<OwnedBytes>) {
        text.write(order.to_string().into_bytes().into());
    }

    fn of_shape(_owner: usize, _element: u32, shape: Span<i64>, order: Out<&'static Order>) {
        order.write(Order::new(None, shape.len()));
    }

    fn of_buffer(buffer: Handle<Buffer>, order: Out<&'static Order>) {
        order.write(buffer.order);
    }
);
