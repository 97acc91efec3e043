//! Conversion to and from the arrays of `ndarray`.

use ndarray::{Array, ArrayRef, Dimension, IxDyn};

use crate::{Buffer, Device, Element, Error, Result};

/// With the feature `ndarray`.
impl Device {
    /// Copies an array or a view, of any layout, to the device.
    ///
    /// ```
    /// use ndarray::{Array2, array};
    ///
    /// # let client = fusee::Client::cpu(&fusee::Options::default())?;
    /// # let device = &client.devices()[0];
    /// let matrix = array![[1, 2, 3], [4, 5, 6]];
    /// let turned: Array2<i32> = device.upload_array(&matrix.t())?.to_array()?;
    /// assert_eq!(turned, array![[1, 4], [2, 5], [3, 6]]);
    /// # Ok::<(), fusee::Error>(())
    /// ```
    pub fn upload_array<T: Element, D: Dimension>(&self, array: &ArrayRef<T, D>) -> Result<Buffer> {
        match array.as_slice() {
            Some(elements) => self.upload(array.shape(), elements),
            None => self.upload(array.shape(), &array.iter().copied().collect::<Vec<_>>()),
        }
    }
}

/// With the feature `ndarray`.
impl Buffer {
    /// Waits for the contents, and copies them into an array.
    ///
    /// It is an error if `T` is not the type of the elements, or `D` has another rank.
    pub fn to_array<T: Element, D: Dimension>(&self) -> Result<Array<T, D>> {
        let shape = self.shape();
        let refuse = |rank| Error::invalid(format!("the buffer is {shape}, not of rank {rank}"));
        let rank = D::NDIM.unwrap_or(shape.dims().len());
        let array = Array::from_shape_vec(IxDyn(shape.dims()), self.to_vec()?);
        array.and_then(Array::into_dimensionality).map_err(|_| refuse(rank))
    }
}
