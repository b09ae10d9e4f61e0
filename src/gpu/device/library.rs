//! Finds a vendor's library and resolves the few functions that we call.

#![allow(unsafe_code)]

use std::error::Error as _;
use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use super::{Error, ErrorKind};

/// A loaded library. It is never unloaded, so its functions can be kept as plain pointers.
pub(super) struct Library {
    path: PathBuf,
    loaded: &'static libloading::Library,
}

impl Library {
    /// The library that the process has already, since a second copy would have a state of its own.
    /// Otherwise the first of `names` that opens: on the system's search path, then in `folders`.
    pub(super) fn open(names: &[&str], folders: &[PathBuf]) -> Result<Self, Error> {
        let known = names.iter().map(PathBuf::from).chain(mapped_kin(names));
        for path in known {
            if let Some(library) = already_loaded(&path) {
                return Ok(Self::keep(path, library));
            }
        }
        let in_folders = folders
            .iter()
            .flat_map(|folder| names.iter().map(|name| folder.join(name)))
            .filter(|path| path.exists());
        let mut broken = None;
        for path in names.iter().map(PathBuf::from).chain(in_folders) {
            // SAFETY: loading runs the vendor's initialisers, which we trust as we do its calls.
            match unsafe { libloading::Library::new(path.as_os_str()) } {
                Ok(library) => return Ok(Self::keep(path, library)),
                Err(error) => {
                    let reason = error.source().unwrap_or(&error).to_string();
                    if was_found(&path, &reason) {
                        broken.get_or_insert(reason);
                    }
                }
            }
        }
        let mut tried = format!("tried {}", names.join(", "));
        for folder in folders {
            tried += &format!(", also in {}", folder.display());
        }
        Err(match broken {
            Some(reason) => Error::new(
                ErrorKind::Driver,
                format!("its library does not load: {reason} ({tried})"),
            ),
            None => Error::new(ErrorKind::Absent, format!("no library found ({tried})")),
        })
    }

    fn keep(path: PathBuf, library: libloading::Library) -> Self {
        let loaded = Box::leak(Box::new(library));
        Self { path, loaded }
    }

    /// # Safety
    /// `F` is the function's true pointer type.
    pub(super) unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, Error> {
        const { assert!(size_of::<F>() == size_of::<fn()>()) };
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        Ok(unsafe { std::mem::transmute_copy(&self.untyped(name)?) })
    }

    /// Apart from [`function`](Self::function), so that it is compiled once and not for each type.
    fn untyped(&self, name: &str) -> Result<unsafe extern "C" fn(), Error> {
        // SAFETY: any function pointer has this size, and it is not called as this type.
        let symbol = unsafe { self.loaded.get(name) };
        symbol.map(|symbol| *symbol).map_err(|_| {
            let message = format!("{} has no function {name}", self.path.display());
            Error::new(ErrorKind::Driver, message)
        })
    }
}

#[cfg(unix)]
fn already_loaded(path: &Path) -> Option<libloading::Library> {
    let flags = libc::RTLD_NOLOAD | libc::RTLD_LAZY;
    // SAFETY: nothing new is loaded, so no initialiser runs.
    let library = unsafe { libloading::os::unix::Library::open(Some(path.as_os_str()), flags) };
    library.ok().map(Into::into)
}

#[cfg(windows)]
fn already_loaded(path: &Path) -> Option<libloading::Library> {
    let library = libloading::os::windows::Library::open_already_loaded(path.as_os_str());
    library.ok().map(Into::into)
}

/// The process's mapped files that are one of `names` in any version. That finds a release newer
/// than we know, and a copy in a Python wheel, whose name has a hash. Only Linux lists them.
fn mapped_kin(names: &[&str]) -> Vec<PathBuf> {
    fn stem(name: &str) -> Option<&str> {
        name.rsplit('/').next()?.split(['.', '-']).next()
    }
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]))
        .filter(|path| names.iter().any(|name| stem(name) == stem(path)))
        .map(PathBuf::from)
        .collect()
}

/// Tells a broken library from a missing one. glibc starts its message with the bare name only
/// if the search failed, and otherwise with the file it found, or what that file lacks.
fn was_found(path: &Path, reason: &str) -> bool {
    let searched_in_vain = reason.starts_with(&format!("{}: ", path.display()));
    path.is_absolute() || (cfg!(all(target_os = "linux", target_env = "gnu")) && !searched_in_vain)
}

/// The text of a vendor's string.
///
/// # Safety
/// `text` is null, or points to a string that ends in a NUL.
pub(super) unsafe fn text_of(text: *const c_char) -> Option<String> {
    // SAFETY: not null here, and the caller vouches for the rest.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?;
    Some(text.to_string_lossy().into_owned())
}

/// The name that `get` writes to a buffer of the length that it is given.
pub(super) fn name_from(
    get: impl FnOnce(*mut c_char, c_int) -> Result<(), Error>,
) -> Result<String, Error> {
    let mut name = [0; 256];
    get(name.as_mut_ptr(), name.len() as c_int - 1)?;
    // SAFETY: `get` was not told of the last byte, so a NUL ends the name.
    Ok(unsafe { text_of(name.as_ptr()) }.unwrap_or_default())
}

/// Declares a table of C functions, and `resolve` to fill it. Each must be declared as in the
/// vendor's header. Those that are `optional` are `None` in a release that lacks them.
macro_rules! functions {
    (
        struct $table:ident { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }
        $(optional { $(fn $extra:ident($($extra_argument:ty),*) -> $extra_result:ty;)* })?
    ) => {
        #[allow(non_snake_case)]
        struct $table {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $($($extra: Option<unsafe extern "C" fn($($extra_argument),*) -> $extra_result>,)*)?
        }

        impl $table {
            fn resolve(library: &Library) -> Result<Self, Error> {
                // SAFETY: each type is the function's declaration in the vendor's header.
                unsafe {
                    Ok(Self {
                        $($name: library.function(stringify!($name))?,)*
                        $($($extra: library.function(stringify!($extra)).ok(),)*)?
                    })
                }
            }
        }
    };
}

/// Calls a function of a table, and has the table's `check` turn its status into a result.
macro_rules! call {
    ($owner:ident.$table:ident.$name:ident($($argument:expr),*)) => {
        $owner.$table.check(stringify!($name), ($owner.$table.$name)($($argument),*))
    };
    ($table:ident.$name:ident($($argument:expr),*)) => {
        $table.check(stringify!($name), ($table.$name)($($argument),*))
    };
}

pub(super) use {call, functions};
