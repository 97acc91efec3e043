//! The entry through which the Python package runs the `fusee` command.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

/// Runs a command line, and returns its exit status.
///
/// # Safety
/// `words` points to `count` C strings, of which the first is the program's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fusee_main(count: c_int, words: *const *const c_char) -> c_int {
    // SAFETY: the caller gives `count` pointers, each to a C string.
    let word = |index: c_int| unsafe { CStr::from_ptr(*words.add(index as usize)) };
    fusee_cli::run((0..count).map(|index| OsStr::from_bytes(word(index).to_bytes()).into())).into()
}
