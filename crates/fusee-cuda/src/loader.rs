//! Finds NVIDIA's shared libraries and binds their entry points at run time.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::path::{Path, PathBuf};

use fusee_runtime::{Error, ErrorKind, Result};
use fusee_toolchain::{find_library, find_library_under};

const DRIVER_FILE: &str = "libcuda.so.1";

/// An opaque object of the driver or of a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) *mut c_void);

// SAFETY: a handle is never dereferenced here, and CUDA's objects are not tied to a thread. Those
// that allow one user at a time are used under a lock.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub(crate) const NULL: Handle = Handle(std::ptr::null_mut());
}

impl Default for Handle {
    fn default() -> Self {
        Handle::NULL
    }
}

/// Returns what `fill` writes through a C-style output parameter.
pub(crate) fn output<T: Default>(fill: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    fill(&mut value)?;
    Ok(value)
}

/// An object that is destroyed on drop.
pub(crate) struct Owned<T: Copy = Handle> {
    pub(crate) raw: T,
    destroy: unsafe extern "C" fn(T) -> i32,
}

impl<T: Copy + Default> Owned<T> {
    /// Owns the object that `create` writes through its output parameter.
    ///
    /// # Safety
    /// `destroy` is the entry point that destroys such an object.
    pub(crate) unsafe fn new(
        destroy: unsafe extern "C" fn(T) -> i32,
        create: impl FnOnce(*mut T) -> Result<()>,
    ) -> Result<Self> {
        Ok(Self { raw: output(create)?, destroy })
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`. This fails only once the context is lost or the process is
        // ending, and then there is nothing left to free.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// Copies a C string.
///
/// # Safety
/// `text` is null or points to a string that ends in a zero byte.
pub(crate) unsafe fn c_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// One of NVIDIA's libraries, as it is shipped.
pub(crate) struct Package {
    /// The name that people know it by.
    pub(crate) name: &'static str,
    /// The wheel that holds it.
    pub(crate) wheel: &'static str,
    pub(crate) file: &'static str,
    /// Libraries that it opens by bare name. Those that lie beside it are opened first, so that the
    /// system's loader cannot mix in another installation's.
    pub(crate) companions: &'static [&'static str],
}

impl Package {
    fn advice(&self) -> String {
        format!(
            "run `pip install 'fusee[cuda]'`, which installs {}, or set FUSEE_CUDA_DIR to a CUDA 13 \
             installation",
            self.wheel
        )
    }

    /// Finds the library under `roots`, or else in the usual places.
    pub(crate) fn locate(&self, roots: &[PathBuf]) -> Result<PathBuf> {
        let Package { name, file, .. } = self;
        find_library(roots, file).ok_or_else(|| {
            unavailable(format!("{name} is needed, and {file} was not found: {}", self.advice()))
        })
    }

    /// Opens the library by its absolute path.
    pub(crate) fn open(&self, roots: &[PathBuf]) -> Result<Library> {
        let (name, advice, path) = (self.name, self.advice(), self.locate(roots)?);
        for companion in self.companions {
            // If one is absent or broken, the library itself says so.
            let _ = open(path.with_file_name(companion));
        }
        let library = open(&path)
            .map_err(|cause| unavailable(format!("{name} did not load ({cause}): {advice}")))?;
        Ok(Library { library, name, advice })
    }
}

/// Opens the driver. Unless `roots` hold one, the system's loader knows best where it is.
pub(crate) fn open_driver(roots: &[PathBuf]) -> Result<Library> {
    let chosen = find_library_under(roots, DRIVER_FILE);
    let advice = "install NVIDIA's driver, version 580 or newer".to_owned();
    let library = open(chosen.as_deref().unwrap_or(Path::new(DRIVER_FILE)))
        .map_err(|cause| unavailable(format!("no NVIDIA GPU is usable ({cause}): {advice}")))?;
    Ok(Library { library, name: "the NVIDIA driver", advice })
}

pub(crate) fn unavailable(message: String) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}

/// Opens a library for the rest of the process: CUDA's threads and exit handlers outlive any owner.
fn open(file: impl AsRef<OsStr>) -> Result<&'static libloading::Library, String> {
    // SAFETY: the initialisers of NVIDIA's libraries have no preconditions.
    let library = unsafe { libloading::Library::new(file) }.map_err(|error| error.to_string())?;
    Ok(Box::leak(Box::new(library)))
}

/// An open shared library.
pub(crate) struct Library {
    library: &'static libloading::Library,
    name: &'static str,
    advice: String,
}

impl Library {
    /// Looks up an entry point.
    ///
    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub(crate) unsafe fn symbol<F: Copy>(&self, symbol: &str) -> Result<F> {
        // SAFETY: the caller's promise. The library is never closed, so the pointer stays valid.
        let found = unsafe { self.library.get::<F>(symbol.as_bytes()) };
        found.map(|function| *function).map_err(|_| {
            let Library { name, advice, .. } = self;
            unavailable(format!("{name} is too old, as it lacks {symbol}: {advice}"))
        })
    }
}

/// Declares a table of entry points that return a status, of which zero is success.
///
/// Each row becomes an unsafe method that turns the status into a [`Result`]. The table needs a
/// method `describe(&self, status: i32) -> String`. `bind` passes each row's name through `spell`,
/// so that one table can serve a family such as `cublas?trsm`.
macro_rules! entry_points {
    ($(#[$doc:meta])* $visibility:vis struct $table:ident {
        $($method:ident = $symbol:literal ($($argument:ident: $type:ty),* $(,)?);)*
    }) => {
        $(#[$doc])*
        $visibility struct $table {
            $($visibility $method: unsafe extern "C" fn($($type),*) -> i32,)*
        }

        // Some rows are only used as pointers, to destroy an object or to tell statuses apart.
        #[allow(clippy::too_many_arguments, dead_code)]
        impl $table {
            $visibility fn bind(
                library: &$crate::loader::Library,
                spell: impl Fn(&str) -> String,
            ) -> ::fusee_runtime::Result<Self> {
                // SAFETY: each row repeats the declaration in NVIDIA's header.
                unsafe { Ok(Self { $($method: library.symbol(&spell($symbol))?,)* }) }
            }

            $($visibility unsafe fn $method(
                &self,
                $($argument: $type),*
            ) -> ::fusee_runtime::Result<()> {
                // SAFETY: the caller meets the entry point's documented requirements.
                self.check($symbol, unsafe { (self.$method)($($argument),*) })
            })*

            $visibility fn check(&self, symbol: &str, status: i32) -> ::fusee_runtime::Result<()> {
                match status {
                    0 => Ok(()),
                    _ => Err(::fusee_runtime::Error::internal(
                        format!("{symbol} failed with {}", self.describe(status)),
                    )),
                }
            }
        }
    };
}
pub(crate) use entry_points;

/// Puts a status in words, given the names of a library's statuses.
pub(crate) fn status_name(names: &[(i32, &str)], status: i32) -> String {
    match names.iter().find(|(known, _)| *known == status) {
        Some((_, name)) => format!("status {status} ({name})"),
        None => format!("status {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABSENT: Package =
        Package { name: "cuNone", wheel: "nvidia-none", file: "libcunone.so.1", companions: &[] };

    fn refusal(roots: &[PathBuf]) -> String {
        ABSENT.open(roots).err().expect("there is no such library").to_string()
    }

    #[test]
    fn a_missing_library_says_what_to_install_in_one_line() {
        let message = refusal(&[]);
        assert!(message.contains("libcunone.so.1") && message.contains("nvidia-none"), "{message}");
        assert_eq!(message.lines().count(), 1);
    }

    #[test]
    fn the_chosen_installation_comes_before_the_wheels() {
        let root = std::env::temp_dir().join(format!("fusee-loader-{}", std::process::id()));
        for folder in ["toolkit/lib64", "site/nvidia/cu13/lib"] {
            std::fs::create_dir_all(root.join(folder)).unwrap();
            std::fs::write(root.join(folder).join(ABSENT.file), "not a library").unwrap();
        }
        let roots = [root.join("toolkit"), root.join("site")];
        let (from_wheels, from_both) = (refusal(&roots[1..]), refusal(&roots));
        std::fs::remove_dir_all(root).unwrap();
        assert!(from_wheels.contains("site/nvidia/cu13/lib/libcunone"), "{from_wheels}");
        assert!(from_both.contains("toolkit/lib64/libcunone"), "{from_both}");
    }
}
