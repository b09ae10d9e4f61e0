//! NVIDIA GPUs, through the CUDA driver API.

use std::ffi::{c_char, c_int, c_uint};
use std::ptr;

use crate::device::driver::{Driver, Handle, Peer, Registration, Span};
use crate::device::library::{Library, call, functions, text_of};
use crate::device::{Error, ErrorKind};

/// Never the unversioned `libcuda.so`, which may be the toolkit's stub for linking.
const LIBRARY: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};

type Status = c_int;
const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;
const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
const PEER_ACCESS_NOT_ENABLED: Status = 705;
const NOT_SUPPORTED: Status = 801;

/// Pinned for every context, not only the current one.
const PORTABLE: c_uint = 1;
/// A stream that the default stream does not wait for.
const NON_BLOCKING: c_uint = 1;

/// With unified addressing, an address alone tells the driver where the memory is.
type Address = u64;

functions! {
    struct Cuda {
        fn cuInit(c_uint) -> Status;
        fn cuGetErrorName(Status, *mut *const c_char) -> Status;
        fn cuDeviceGetCount(*mut c_int) -> Status;
        fn cuDeviceGetName(*mut c_char, c_int, c_int) -> Status;
        fn cuDevicePrimaryCtxRetain(*mut Handle, c_int) -> Status;
        fn cuCtxGetCurrent(*mut Handle) -> Status;
        fn cuCtxSetCurrent(Handle) -> Status;
        fn cuCtxPushCurrent_v2(Handle) -> Status;
        fn cuCtxPopCurrent_v2(*mut Handle) -> Status;
        fn cuCtxGetDevice(*mut c_int) -> Status;
        fn cuMemAlloc_v2(*mut Address, usize) -> Status;
        fn cuMemFree_v2(Address) -> Status;
        fn cuMemsetD8_v2(Address, u8, usize) -> Status;
        fn cuMemcpy(Address, Address, usize) -> Status;
        fn cuMemcpyAsync(Address, Address, usize, Handle) -> Status;
        fn cuStreamCreate(*mut Handle, c_uint) -> Status;
        fn cuStreamSynchronize(Handle) -> Status;
        fn cuStreamDestroy_v2(Handle) -> Status;
        fn cuDeviceCanAccessPeer(*mut c_int, c_int, c_int) -> Status;
        fn cuCtxEnablePeerAccess(Handle, c_uint) -> Status;
        fn cuCtxDisablePeerAccess(Handle) -> Status;
        fn cuMemHostRegister_v2(*mut u8, usize, c_uint) -> Status;
        fn cuMemHostUnregister(*mut u8) -> Status;
        fn cuMemHostAlloc(*mut *mut u8, usize, c_uint) -> Status;
        fn cuMemFreeHost(*mut u8) -> Status;
    }
}

pub(crate) fn load() -> Result<Box<dyn Driver>, Error> {
    let cuda = Cuda::resolve(&Library::open(&[LIBRARY], &[])?)?;
    // SAFETY: the flags must be 0.
    unsafe { call!(cuda.cuInit(0)) }?;
    Ok(Box::new(cuda))
}

impl Cuda {
    fn check(&self, function: &str, status: Status) -> Result<(), Error> {
        let kind = match status {
            SUCCESS => return Ok(()),
            NO_DEVICE => return Err(Error::new(ErrorKind::Absent, "no device")),
            OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            _ => ErrorKind::Driver,
        };
        let mut name = ptr::null();
        // SAFETY: the driver stores a static string, or null for a status that it does not know.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            text_of(name)
        };
        let name = name.as_deref().unwrap_or("an unknown error");
        Err(Error::new(
            kind,
            format!("{function} returned {name} ({status})"),
        ))
    }

    /// Even the blocking calls may return while the default stream is still writing to the device.
    fn finish_default_stream(&self) -> Result<(), Error> {
        // SAFETY: null names the default stream.
        unsafe { call!(self.cuStreamSynchronize(Handle::NULL)) }
    }
}

impl Driver for Cuda {
    fn device_names(&self) -> Result<Vec<String>, Error> {
        let mut count = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuDeviceGetCount(&mut count)) }?;
        let name_of = |device| {
            let mut name = [0; 256];
            // SAFETY: the driver is not told of the last byte, so a NUL always ends the name.
            unsafe {
                call!(self.cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, device))?;
                Ok(text_of(name.as_ptr()).unwrap_or_default())
            }
        };
        (0..count).map(name_of).collect()
    }

    fn current_device(&self) -> Result<Option<usize>, Error> {
        if self.current_context()? == Handle::NULL {
            return Ok(None);
        }
        let mut device = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuCtxGetDevice(&mut device)) }?;
        Ok(Some(device as usize))
    }

    fn current_context(&self) -> Result<Handle, Error> {
        let mut context = Handle::NULL;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuCtxGetCurrent(&mut context)) }?;
        Ok(context)
    }

    fn retain_context(&self, ordinal: usize) -> Result<Handle, Error> {
        let mut context = Handle::NULL;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuDevicePrimaryCtxRetain(&mut context, ordinal as c_int)) }?;
        Ok(context)
    }

    unsafe fn set_context(&self, context: Handle) -> Result<(), Error> {
        while self.current_context()? != context {
            // SAFETY: the trait's contract.
            unsafe { call!(self.cuCtxSetCurrent(context)) }?;
            // Null takes only one context off the thread's stack, and there may be more.
            if context != Handle::NULL {
                break;
            }
        }
        Ok(())
    }

    /// A destroyed context may still be current, and is freed once it leaves the thread's stack.
    /// Setting it again would corrupt the heap, so it stays on the stack, beneath ours.
    unsafe fn enter_context(&self, context: Handle) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuCtxPushCurrent_v2(context)) }
    }

    unsafe fn leave_context(&self, saved: Handle) -> Result<(), Error> {
        let mut popped = Handle::NULL;
        // SAFETY: the output is a live local, and the rest is the trait's contract. If the user's
        // code left the stack unbalanced, the pop fails or falls short, and setting mends that.
        unsafe {
            (self.cuCtxPopCurrent_v2)(&mut popped);
            self.set_context(saved)
        }
    }

    fn allocate(&self, bytes: usize) -> Result<*mut u8, Error> {
        let mut address = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuMemAlloc_v2(&mut address, bytes)) }?;
        Ok(address as *mut u8)
    }

    unsafe fn free(&self, start: *mut u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuMemFree_v2(start as Address)) }
    }

    unsafe fn fill(&self, span: Span, byte: u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuMemsetD8_v2(span.start as Address, byte, span.len)) }?;
        self.finish_default_stream()
    }

    unsafe fn copy(&self, from: Span, to: Span) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuMemcpy(to.start as Address, from.start as Address, from.len)) }?;
        self.finish_default_stream()
    }

    unsafe fn enqueue(&self, from: Span, to: Span, stream: Handle) -> Result<(), Error> {
        let (source, destination) = (from.start as Address, to.start as Address);
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuMemcpyAsync(destination, source, from.len, stream)) }
    }

    fn create_stream(&self) -> Result<Handle, Error> {
        let mut stream = Handle::NULL;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuStreamCreate(&mut stream, NON_BLOCKING)) }?;
        Ok(stream)
    }

    unsafe fn synchronize(&self, stream: Handle) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuStreamSynchronize(stream)) }
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuStreamDestroy_v2(stream)) }
    }

    fn can_access_peer(&self, ordinal: usize, peer: usize) -> Result<bool, Error> {
        let mut can = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuDeviceCanAccessPeer(&mut can, ordinal as c_int, peer as c_int)) }?;
        Ok(can != 0)
    }

    fn set_peer_access(&self, peer: Peer, enabled: bool) -> Result<bool, Error> {
        // SAFETY: the context is a retained primary one, and the flags must be 0.
        let (function, status) = unsafe {
            match enabled {
                true => (
                    "cuCtxEnablePeerAccess",
                    (self.cuCtxEnablePeerAccess)(peer.context, 0),
                ),
                false => (
                    "cuCtxDisablePeerAccess",
                    (self.cuCtxDisablePeerAccess)(peer.context),
                ),
            }
        };
        match status {
            PEER_ACCESS_ALREADY_ENABLED | PEER_ACCESS_NOT_ENABLED => Ok(false),
            status => self.check(function, status).map(|()| true),
        }
    }

    unsafe fn register(&self, span: Span) -> Result<Registration, Error> {
        // SAFETY: the trait's contract.
        match unsafe { (self.cuMemHostRegister_v2)(span.start, span.len, PORTABLE) } {
            NOT_SUPPORTED => Ok(Registration::NotOffered),
            status => self
                .check("cuMemHostRegister_v2", status)
                .map(|()| Registration::Locked),
        }
    }

    unsafe fn unregister(&self, span: Span) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuMemHostUnregister(span.start)) }
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8, Error> {
        let mut start = ptr::null_mut();
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuMemHostAlloc(&mut start, bytes, PORTABLE)) }?;
        Ok(start)
    }

    unsafe fn free_pinned(&self, start: *mut u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuMemFreeHost(start)) }
    }
}
