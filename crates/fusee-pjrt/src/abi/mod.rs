//! The vocabulary of the PJRT C API, version 0.114, and the macro that defines its entry points.
//!
//! Each function of the API takes one struct: a [`Header`], then inputs and outputs. [`entries!`]
//! declares that struct from the function's parameter list, so the list *is* the C layout: order
//! and types must match `pjrt_c_api.h`, though fields after the last one used may be left out.
//! Pointers arrive wrapped in [`Handle`] and [`Span`]. Only the caller can make those, and PJRT
//! obliges it to make them valid, which is what their safe methods rest on.

pub mod error;
pub mod table;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Deref;

use fusee::internal::{Error, Result};

/// A field that the plugin writes.
pub type Out<T> = MaybeUninit<T>;

/// How nearly every struct starts.
#[repr(C)]
pub struct Header {
    size: usize,
    extensions: *const c_void,
}

// SAFETY: extensions are only read.
unsafe impl Send for Header {}
// SAFETY: as above.
unsafe impl Sync for Header {}

impl Header {
    /// The header of a `T` that has no extensions.
    pub const fn of<T>() -> Self {
        Self { size: size_of::<T>(), extensions: std::ptr::null() }
    }
}

/// A pointer to an object, or null.
#[repr(transparent)]
pub struct Handle<T>(*const T);

// SAFETY: a handle is a shared reference, or an owning box, in another form.
unsafe impl<T: Send + Sync> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub const NULL: Self = Self(std::ptr::null());

    /// Hands `value` to the caller, who destroys it later.
    pub fn new(value: T) -> Self {
        Self(Box::into_raw(Box::new(value)))
    }

    /// Shows the caller an object that stays ours.
    pub const fn to(value: &'static T) -> Self {
        Self(value)
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: the caller passes only null or a live object.
        unsafe { self.0.as_ref() }
    }

    /// Takes back what [`Handle::new`] handed out.
    ///
    /// # Safety
    /// The handle is null or came from `new`, and nothing uses the object again.
    pub unsafe fn destroy(&self) {
        if !self.0.is_null() {
            // SAFETY: by this function's contract.
            drop(unsafe { Box::from_raw(self.0.cast_mut()) });
        }
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.get().expect("the caller passed a null pointer")
    }
}

/// A pointer followed by a length.
#[repr(C)]
pub struct Span<T> {
    start: *const T,
    len: usize,
}

/// Characters, with no zero after them.
pub type Text = Span<u8>;

// SAFETY: a span is a shared slice in another form.
unsafe impl<T: Sync> Send for Span<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Span<T> {}

impl<T> Span<T> {
    /// Shows `items` to the caller. The object being asked about must own them.
    pub const fn of(items: &[T]) -> Self {
        Self { start: items.as_ptr(), len: items.len() }
    }
}

impl Text {
    /// Shows `text` to the caller. The object being asked about must own it.
    pub const fn text(text: &str) -> Self {
        Self::of(text.as_bytes())
    }
}

impl<T> Deref for Span<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the caller passes only spans of live items.
        unsafe { slice(self.start, self.len) }
    }
}

/// The items of a C array, which may be null if it is empty.
///
/// # Safety
/// `start` is null or points to `len` items that outlive `'a`.
pub unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: by this function's contract.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// Bytes that the caller frees with the function beside them.
#[repr(C)]
pub struct OwnedBytes {
    bytes: Text,
    owner: Handle<Vec<u8>>,
    free: unsafe extern "C" fn(Handle<Vec<u8>>),
}

impl From<Vec<u8>> for OwnedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        unsafe extern "C" fn free(owner: Handle<Vec<u8>>) {
            // SAFETY: the caller frees the owner below once.
            unsafe { owner.destroy() }
        }
        Self { bytes: Text::of(&bytes), owner: Handle::new(bytes), free }
    }
}

/// An option or an attribute.
#[repr(C)]
pub struct NamedValue {
    header: Header,
    pub name: Text,
    kind: u32,
    /// An integer, the bits of a float, or the address of `len` items.
    value: u64,
    len: usize,
}

impl NamedValue {
    const TEXT: u32 = 0;
    const INTEGER: u32 = 1;
    const INTEGERS: u32 = 2;
    const FLOAT: u32 = 3;

    fn new(name: &'static str, kind: u32, value: u64, len: usize) -> Self {
        Self { header: Header::of::<Self>(), name: Text::text(name), kind, value, len }
    }

    pub fn text(name: &'static str, text: &'static str) -> Self {
        Self::new(name, Self::TEXT, text.as_ptr() as u64, text.len())
    }

    pub fn integers(name: &'static str, values: &'static [i64]) -> Self {
        Self::new(name, Self::INTEGERS, values.as_ptr() as u64, values.len())
    }

    pub fn float(name: &'static str, value: f32) -> Self {
        Self::new(name, Self::FLOAT, value.to_bits().into(), 1)
    }

    pub fn as_text(&self) -> Result<String> {
        self.expect(Self::TEXT, "a string")?;
        // SAFETY: a value of this kind holds the address of `len` bytes.
        Ok(String::from_utf8_lossy(unsafe { slice(self.value as *const u8, self.len) }).into())
    }

    pub fn as_integer(&self) -> Result<i64> {
        self.expect(Self::INTEGER, "an integer").map(|()| self.value as i64)
    }

    pub fn as_integers(&self) -> Result<&[i64]> {
        self.expect(Self::INTEGERS, "a list of integers")?;
        // SAFETY: a value of this kind holds the address of `len` integers.
        Ok(unsafe { slice(self.value as *const i64, self.len) })
    }

    fn expect(&self, kind: u32, wanted: &str) -> Result<()> {
        if self.kind == kind {
            return Ok(());
        }
        let name = String::from_utf8_lossy(&self.name);
        Err(Error::invalid(format!("the option `{name}` must be {wanted}")))
    }
}

/// Runs the body of an entry point, so that neither an error nor a panic escapes as such.
///
/// # Safety
/// `args` points to a struct that starts with its size, and agrees with `A` as far as it goes.
pub unsafe fn enter<A>(
    args: *mut c_void,
    name: &str,
    body: impl FnOnce(&mut A) -> Result<()>,
) -> error::Status {
    error::status(fusee::internal::catch_panic(|| {
        // SAFETY: by this function's contract.
        let size = unsafe { *args.cast::<usize>() };
        if size.next_multiple_of(align_of::<A>()) < size_of::<A>() {
            return Err(Error::invalid(format!("the caller's PJRT is too old for `{name}`")));
        }
        // SAFETY: the struct is long enough to be an `A`, and is ours for the call.
        body(unsafe { &mut *args.cast::<A>() })
    }))
}

/// Defines C entry points. In a body, each parameter is a mutable reference to its field.
macro_rules! entries {
    ($($(#[$attribute:meta])* fn $name:ident($($field:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$attribute])*
        pub unsafe extern "C" fn $name(args: *mut std::ffi::c_void) -> $crate::abi::error::Status {
            #[repr(C)]
            struct Args {
                _header: $crate::abi::Header,
                $($field: $type,)*
            }
            let body = |Args { $($field,)* .. }: &mut Args| {
                $body;
                Ok(())
            };
            // SAFETY: the table puts each entry in the slot whose arguments it declares.
            unsafe { $crate::abi::enter(args, stringify!($name), body) }
        }
    )*};
}
pub(crate) use entries;
