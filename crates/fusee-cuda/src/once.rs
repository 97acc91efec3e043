//! A value that is made when it is first needed, by work that can fail.

use std::sync::{Mutex, OnceLock, PoisonError};

use fusee_runtime::Result;

/// Keeps the first success. A failure is not kept, since it may be a passing lack of memory.
pub(crate) struct Once<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), making: Mutex::default() }
    }
}

impl<T> Once<T> {
    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// The value. One caller at a time tries to `make` it, and the others wait.
    pub(crate) fn get_or_try(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let _turn = self.making.lock().unwrap_or_else(PoisonError::into_inner);
        match self.get() {
            Some(value) => Ok(value),
            None => make().map(|value| self.value.get_or_init(|| value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use fusee_runtime::Error;

    use super::*;

    #[test]
    fn a_failure_is_tried_again_and_a_success_is_not() {
        let once = Once::default();
        assert!(once.get_or_try(|| Err(Error::internal("no memory"))).is_err());
        assert_eq!(once.get_or_try(|| Ok(1)).unwrap(), &1);
        assert_eq!(once.get_or_try(|| Ok(2)).unwrap(), &1);
    }
}
