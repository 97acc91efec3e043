//! The code behind custom calls: Python callbacks, and handlers written for XLA's FFI.

mod ffi;
mod python;

use std::any::Any;
use std::ffi::{CString, c_char};

use fusee::internal::{CustomCall, HostFunction, Linker, Result, Type};

use crate::abi::NamedValue;

/// What the caller passes along with one execution: type numbers, each with an address.
#[derive(Default)]
pub struct UserData(pub Vec<(i64, usize)>);

impl UserData {
    fn entries(context: &dyn Any) -> &[(i64, usize)] {
        context.downcast_ref::<Self>().map_or(&[], |data| &data.0)
    }
}

/// Fills in the handlers that are registered for a target on a platform.
type FindHandlers = unsafe extern "C" fn(*const c_char, *const c_char, &mut ffi::Handlers);

/// The functions of `python/fusee/_hooks.py`. The library itself links to no Python.
#[derive(Clone, Copy, Default)]
pub struct Hooks {
    call_python: Option<python::CallPython>,
    find_handlers: Option<FindHandlers>,
    /// Whether Python's handler of SIGINT is its default one.
    pub sigint_is_default: Option<extern "C" fn() -> bool>,
}

impl Hooks {
    /// Takes `option` if it is the address of a hook.
    pub fn accept(&mut self, option: &NamedValue) -> Result<()> {
        let address = || option.as_integer().map(|address| address as usize);
        // SAFETY: under each of these names, the Python package passes a function of that type.
        unsafe {
            use std::mem::transmute;
            match &*option.name {
                b"call_python" => {
                    self.call_python = transmute::<usize, Option<python::CallPython>>(address()?);
                }
                b"find_handlers" => {
                    self.find_handlers = transmute::<usize, Option<FindHandlers>>(address()?);
                }
                b"sigint_is_default" => {
                    self.sigint_is_default =
                        transmute::<usize, Option<extern "C" fn() -> bool>>(address()?);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The call targets of one platform.
pub struct Targets {
    pub hooks: Hooks,
    pub platform: &'static str,
}

impl Linker for Targets {
    fn link(&self, call: &CustomCall, operands: &[Type]) -> Result<Option<Box<dyn HostFunction>>> {
        if python::TARGETS.contains(&call.target.as_str()) {
            let Some(hook) = self.hooks.call_python else { return Ok(None) };
            return Ok(Some(Box::new(python::Callback::new(hook, call, operands)?)));
        }
        let names = (CString::new(&*call.target), CString::new(self.platform));
        let (Some(find), (Ok(target), Ok(platform))) = (self.hooks.find_handlers, names) else {
            return Ok(None);
        };
        let mut handlers = ffi::Handlers::default();
        // SAFETY: both names end with a zero.
        unsafe { find(target.as_ptr(), platform.as_ptr(), &mut handlers) };
        if !handlers.can_execute() {
            return Ok(None);
        }
        Ok(Some(Box::new(ffi::Function::new(handlers, call, operands)?)))
    }
}
