//! cuFile, which moves data between NVIDIA device memory and a file.
//!
//! The driver opens itself with the first file, and buffers are never registered.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{self, PathBuf};

use once_cell::sync::Lazy;

use super::driver::Span;
use super::library::{Library, functions};
use super::{Backend, Device, Error, ErrorKind};
use crate::allocator::admission::internal;

#[repr(C)]
struct Status {
    code: c_int,
    cuda_code: c_int,
}

#[repr(C)]
struct Descriptor {
    kind: c_int,
    file: FileUnion,
    file_system_operations: *const c_void,
}

#[repr(C)]
union FileUnion {
    descriptor: c_int,
    pointer: *mut c_void,
}

type FileHandle = *mut c_void;

const LINUX_DESCRIPTOR: c_int = 1;

functions! {
    struct Api {
        fn cuFileHandleRegister(*mut FileHandle, *mut Descriptor) -> Status;
        fn cuFileHandleDeregister(FileHandle);
        fn cuFileRead(FileHandle, *mut u8, usize, i64, i64) -> isize;
        fn cuFileWrite(FileHandle, *mut u8, usize, i64, i64) -> isize;
    }
}

/// `cuFileRead` or `cuFileWrite`: handle, base address, size, file offset, offset from the base.
type Move = unsafe extern "C" fn(FileHandle, *mut u8, usize, i64, i64) -> isize;

static API: Lazy<Result<Api, Error>> =
    Lazy::new(|| internal(|| Api::resolve(&Library::open(&["libcufile.so.0"], &[])?)));

/// An open file that cuFile has accepted.
pub(crate) struct CuFile<'file> {
    api: &'static Api,
    device: Device,
    handle: FileHandle,
    _file: &'file File,
    _log: StrayLog,
}

impl<'file> CuFile<'file> {
    pub(crate) fn register(device: Device, file: &'file File) -> Result<Self, Error> {
        if device.backend() != Backend::Cuda {
            return Err(Error::new(
                ErrorKind::Absent,
                "it serves only the cuda back end",
            ));
        }
        let log = StrayLog::expect();
        let api = API.as_ref().map_err(Error::clone)?;
        let mut descriptor = Descriptor {
            kind: LINUX_DESCRIPTOR,
            file: FileUnion {
                pointer: std::ptr::null_mut(),
            },
            file_system_operations: std::ptr::null(),
        };
        descriptor.file.descriptor = file.as_raw_fd();
        let mut handle = std::ptr::null_mut();
        // SAFETY: both are live locals, and the file stays open as long as the handle.
        let status = device
            .call(|_| unsafe { Ok((api.cuFileHandleRegister)(&mut handle, &mut descriptor)) })?;
        if status.code != 0 {
            return Err(failure("cuFileHandleRegister", status.code as isize));
        }
        Ok(Self {
            api,
            device,
            handle,
            _file: file,
            _log: log,
        })
    }

    /// Writes `span` to the start of the file.
    ///
    /// # Safety
    /// `span` is live memory of this device that nothing writes.
    pub(crate) unsafe fn write_all(&self, span: Span) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.move_all("cuFileWrite", self.api.cuFileWrite, span) }
    }

    /// Fills `span` from the start of the file.
    ///
    /// # Safety
    /// `span` is live memory of this device that nothing else uses.
    pub(crate) unsafe fn read_exact(&self, span: Span) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.move_all("cuFileRead", self.api.cuFileRead, span) }
    }

    /// # Safety
    /// `function` may use all of `span`.
    unsafe fn move_all(&self, name: &str, function: Move, span: Span) -> Result<(), Error> {
        self.device.call(|_| {
            let mut done = 0;
            while done < span.len {
                let (left, offset) = (span.len - done, done as i64);
                // SAFETY: this is the rest of `span`.
                match unsafe { function(self.handle, span.start, left, offset, offset) } {
                    moved @ 1.. => done += moved as usize,
                    0 => {
                        let message = format!("{name} stopped after {done} of {} bytes", span.len);
                        return Err(Error::new(ErrorKind::Driver, message));
                    }
                    -1 => {
                        let cause = io::Error::last_os_error();
                        if cause.kind() != io::ErrorKind::Interrupted {
                            return Err(Error::system(format_args!("finish {name}"), cause));
                        }
                    }
                    negated_code => return Err(failure(name, -negated_code)),
                }
            }
            Ok(())
        })
    }
}

impl Drop for CuFile<'_> {
    fn drop(&mut self) {
        self.device.release("a cuFile handle", |_| {
            // SAFETY: the handle is registered, and is not used again.
            unsafe { (self.api.cuFileHandleDeregister)(self.handle) };
            Ok(())
        });
    }
}

/// The library exports no function that explains its codes.
fn failure(function: &str, code: isize) -> Error {
    let meaning = match code {
        5001 | 5033 => ": its driver did not start",
        5007 => ": this platform is not supported",
        5008 => ": this file system is not supported",
        5011 => ": a CUDA call failed",
        5018..=5020 => ": it does not take this kind of file",
        5027 => ": it cannot identify the disk, as happens without /run/udev",
        5030 => ": an internal error, as happens on overlay file systems",
        5031 => ": it cannot open the file again",
        _ => "",
    };
    Error::new(
        ErrorKind::Driver,
        format!("{function} returned {code}{meaning}"),
    )
}

/// cuFile starts a log in the working folder. This removes it, unless one was there before.
///
/// `CUFILE_LOGFILE_PATH` would move it, but a library cannot safely set a variable.
struct StrayLog(Option<PathBuf>);

impl StrayLog {
    fn expect() -> Self {
        let path = path::absolute("cufile.log").ok();
        Self(path.filter(|path| path.symlink_metadata().is_err()))
    }
}

impl Drop for StrayLog {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            let _ = fs::remove_file(path);
        }
    }
}
