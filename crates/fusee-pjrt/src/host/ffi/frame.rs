//! The call frame that a handler gets, laid out as in `xla/ffi/api/c_api.h`.

use std::any::Any;
use std::ffi::c_void;
use std::mem::offset_of;

use fusee::internal::{Address, Attribute, DType, Error, Event, Result, Type};

use super::Stage;
use super::api::{API, Api, Invocation};
use crate::abi::{Header, Text};
use crate::element::Element;

/// The one kind of operand and of result.
pub const TENSOR: u32 = 1;

pub fn data_type(dtype: DType) -> Result<u32> {
    let message = || format!("Fusee does not support passing {dtype} to an FFI handler");
    Element::of(dtype).ffi.ok_or_else(|| Error::unsupported(message()))
}

#[repr(C)]
pub struct Frame {
    size: usize,
    extensions: usize,
    api: &'static Api,
    invocation: *mut c_void,
    stage: Stage,
    tensors: [Tensors; 2],
    attributes: Dictionary,
    /// Set by a handler that finishes later.
    pub future: Option<Box<Event>>,
}

impl Frame {
    pub(super) fn new(
        invocation: &mut Invocation,
        stage: Stage,
        kinds: &[u32],
        tensors: [&[&Tensor]; 2],
        attributes: &Attributes,
    ) -> Self {
        let list = |list: &[&Tensor]| Tensors {
            header: Header::of::<Tensors>(),
            count: list.len(),
            kinds: kinds.as_ptr(),
            tensors: list.as_ptr().cast(),
        };
        Self {
            // Handlers insist on this very size, which leaves the last field out.
            size: offset_of!(Self, future),
            extensions: 0,
            api: &API,
            invocation: std::ptr::from_mut(invocation).cast(),
            stage,
            tensors: tensors.map(list),
            attributes: attributes.dictionary(),
            future: None,
        }
    }
}

#[repr(C)]
struct Tensors {
    header: Header,
    count: usize,
    kinds: *const u32,
    tensors: *const *const Tensor,
}

#[repr(C)]
pub struct Tensor {
    header: Header,
    data_type: u32,
    address: Address,
    rank: usize,
    extents: *const usize,
}

impl Tensor {
    pub fn new(data_type: u32, ty: &Type, address: Address) -> Self {
        let header = Header::of::<Self>();
        Self { header, data_type, address, rank: ty.rank(), extents: ty.shape.as_ptr() }
    }
}

#[repr(C)]
struct Dictionary {
    header: Header,
    count: usize,
    kinds: Address,
    names: Address,
    values: Address,
}

#[repr(C)]
struct Scalar {
    data_type: u32,
    value: Address,
}

#[repr(C)]
struct Array {
    data_type: u32,
    count: usize,
    values: Address,
}

/// A call's attributes in C's form. They never change, so every execution shares them.
#[derive(Default)]
pub struct Attributes {
    kinds: Vec<u32>,
    names: Vec<Address>,
    values: Vec<Address>,
    /// All that the addresses lead to.
    storage: Vec<Box<dyn Any + Send + Sync>>,
}

impl Attributes {
    pub fn new(attributes: &[(String, Attribute)]) -> Result<Self> {
        let mut all = Self::default();
        for (name, attribute) in attributes {
            let (kind, value) = all.value(attribute)?;
            let name = all.keep_text(name.as_bytes());
            all.kinds.push(kind);
            all.names.push(name);
            all.values.push(value);
        }
        Ok(all)
    }

    fn dictionary(&self) -> Dictionary {
        Dictionary {
            header: Header::of::<Dictionary>(),
            count: self.kinds.len(),
            kinds: self.kinds.as_ptr() as Address,
            names: self.names.as_ptr() as Address,
            values: self.values.as_ptr() as Address,
        }
    }

    /// The attribute's `XLA_FFI_AttrType`, and its address.
    fn value(&mut self, attribute: &Attribute) -> Result<(u32, Address)> {
        Ok(match attribute {
            Attribute::Array(literal) => {
                let (data_type, count) = (data_type(literal.ty().dtype)?, literal.ty().count());
                let values = self.keep_aligned(literal.bytes());
                (1, self.keep(Array { data_type, count, values }))
            }
            Attribute::Dictionary(entries) => {
                let inner = Self::new(entries)?;
                let dictionary = self.keep(inner.dictionary());
                self.keep(inner);
                (2, dictionary)
            }
            Attribute::Scalar(scalar) => {
                let value = self.keep(scalar.bits);
                (3, self.keep(Scalar { data_type: data_type(scalar.dtype)?, value }))
            }
            Attribute::Bytes(bytes) => (4, self.keep_text(bytes)),
        })
    }

    fn keep<T: Any + Send + Sync>(&mut self, value: T) -> Address {
        let value = Box::new(value);
        let address = &raw const *value as Address;
        self.storage.push(value);
        address
    }

    fn keep_text(&mut self, text: &[u8]) -> Address {
        let text = text.to_vec();
        let span = self.keep(Text::of(&text));
        self.keep(text);
        span
    }

    /// Keeps bytes where elements of any type may be read from them.
    fn keep_aligned(&mut self, bytes: &[u8]) -> Address {
        let word = |chunk: &[u8]| {
            u64::from_ne_bytes(std::array::from_fn(|i| chunk.get(i).copied().unwrap_or(0)))
        };
        let words: Vec<u64> = bytes.chunks(8).map(word).collect();
        let address = words.as_ptr() as Address;
        self.keep(words);
        address
    }
}
