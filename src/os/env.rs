//! The environment, through libc: `std::env` allocates.

#![allow(unsafe_code)]

use std::ffi::CStr;

use super::Text;

/// A copy of a variable's value, as long as the longest path.
pub type Value = Text<4096>;

pub fn get(name: &str) -> Option<Value> {
    let mut name = Text::<64>::concat(&[name.as_bytes()]);
    name.terminate(0);
    // SAFETY: `name` ends in a NUL. Changing the environment while another thread reads it is
    // ruled out by the contract of `set_var`.
    let value = unsafe { libc::getenv(name.as_bytes().as_ptr().cast()) };
    // SAFETY: `getenv` returns null or a C string.
    (!value.is_null()).then(|| Value::concat(&[unsafe { CStr::from_ptr(value) }.to_bytes()]))
}

/// Visits the name of each variable. Visits none on Windows.
pub fn for_each_name(mut visit: impl FnMut(&[u8])) {
    let mut entry = environ();
    // SAFETY: the environment is null or a null-terminated array of C strings, and nothing
    // changes it meanwhile (see `get`).
    unsafe {
        while !entry.is_null() && !(*entry).is_null() {
            let assignment = CStr::from_ptr(*entry).to_bytes();
            assignment
                .split(|&byte| byte == b'=')
                .take(1)
                .for_each(&mut visit);
            entry = entry.add(1);
        }
    }
}

#[cfg(unix)]
fn environ() -> *const *const libc::c_char {
    unsafe extern "C" {
        static mut environ: *const *const libc::c_char;
    }
    // SAFETY: a plain read of libc's variable (see `get`).
    unsafe { environ }
}

#[cfg(not(unix))]
fn environ() -> *const *const libc::c_char {
    std::ptr::null()
}
