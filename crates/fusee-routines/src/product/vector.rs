//! The few vector instructions that the product kernels need, and the types that they load.

use bytemuck::Pod;

use crate::number::Real;

/// A register of floats.
///
/// Every method requires its instruction set, and pointers that are valid for the lanes in use.
pub(super) trait Vector: Copy {
    type Element: Real;
    type Mask: Copy;
    const LANES: usize;

    unsafe fn splat(value: Self::Element) -> Self;
    unsafe fn load(from: *const Self::Element) -> Self;
    unsafe fn store(self, to: *mut Self::Element);
    /// Selects the first `count` lanes.
    unsafe fn mask(count: usize) -> Self::Mask;
    /// Unselected lanes read as zero.
    unsafe fn load_masked(from: *const Self::Element, mask: Self::Mask) -> Self;
    unsafe fn store_masked(self, to: *mut Self::Element, mask: Self::Mask);
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    unsafe fn sum(self) -> Self::Element;
}

/// A vector whose halves can be transposed as two squares.
pub(super) trait Transpose: Vector {
    /// Sets `to[j * stride + i]` to `lines[i][at + j]` for `i < LANES` and `j < LANES / 2`.
    unsafe fn transpose<S: LoadHalves<Self>>(
        lines: &[*const S],
        at: usize,
        to: *mut Self::Element,
        stride: usize,
    );
}

/// A type that can be loaded into the lanes of a `V`, under that vector's conditions.
pub(super) trait Load<V: Vector>: Pod {
    unsafe fn load(from: *const Self) -> V;

    /// Loads the first `count` lanes, which `mask` selects, and clears the others.
    #[inline(always)]
    unsafe fn load_first(from: *const Self, count: usize, _mask: V::Mask) -> V {
        let mut lanes = [Self::zeroed(); 16];
        // SAFETY: the caller's promise. No vector has more lanes.
        unsafe {
            if count == V::LANES {
                return Self::load(from);
            }
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            Self::load(lanes.as_ptr())
        }
    }
}

/// A type that can be loaded into each half of a `V` from a different place.
pub(super) trait LoadHalves<V: Vector>: Load<V> {
    unsafe fn load_halves(high: *const Self, low: *const Self) -> V;

    unsafe fn load_one(from: *const Self) -> V::Element;
}

impl<T: Real, V: Vector<Element = T>> Load<V> for T {
    #[inline(always)]
    unsafe fn load(from: *const T) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load(from) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const T, _count: usize, mask: V::Mask) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load_masked(from, mask) }
    }
}
