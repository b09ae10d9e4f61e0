//! NVIDIA GPUs, through the CUDA driver API.

use std::ffi::{c_char, c_int, c_uint};
use std::ptr;

use crate::gpu::device::driver::{
    CaptureMode, Context, Driver, Peer, PinStatus, RawStream, Registration, Span,
};
use crate::gpu::device::library::{Library, call, functions, name_from, text_of};
use crate::gpu::device::{Error, ErrorKind};

/// Never the unversioned `libcuda.so`, which may be the toolkit's stub for linking.
const LIBRARY: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};

type Status = c_int;
const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const STUB_LIBRARY: Status = 34;
const NO_DEVICE: Status = 100;
const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
const PEER_ACCESS_NOT_ENABLED: Status = 705;
const CONTEXT_IS_DESTROYED: Status = 709;
const HOST_MEMORY_NOT_REGISTERED: Status = 713;
const NOT_SUPPORTED: Status = 801;

/// Pinned for every context, not only the current one.
const PORTABLE: c_uint = 1;
/// A stream that the default stream does not wait for.
const NON_BLOCKING: c_uint = 1;
/// The attribute of a pointer that numbers its allocation.
const BUFFER_ID: c_int = 7;

/// With unified addressing, an address alone tells the driver where the memory is.
type Address = u64;

functions! {
    struct Cuda {
        fn cuInit(c_uint) -> Status;
        fn cuGetErrorName(Status, *mut *const c_char) -> Status;
        fn cuDeviceGetCount(*mut c_int) -> Status;
        fn cuDeviceGetName(*mut c_char, c_int, c_int) -> Status;
        fn cuDevicePrimaryCtxRetain(*mut Context, c_int) -> Status;
        fn cuCtxGetCurrent(*mut Context) -> Status;
        fn cuCtxSetCurrent(Context) -> Status;
        fn cuCtxPushCurrent_v2(Context) -> Status;
        fn cuCtxPopCurrent_v2(*mut Context) -> Status;
        fn cuCtxGetDevice(*mut c_int) -> Status;
        fn cuMemAlloc_v2(*mut Address, usize) -> Status;
        fn cuMemFree_v2(Address) -> Status;
        fn cuMemsetD8_v2(Address, u8, usize) -> Status;
        fn cuMemcpy(Address, Address, usize) -> Status;
        fn cuMemcpyAsync(Address, Address, usize, RawStream) -> Status;
        fn cuStreamCreate(*mut RawStream, c_uint) -> Status;
        fn cuStreamSynchronize(RawStream) -> Status;
        fn cuStreamDestroy_v2(RawStream) -> Status;
        fn cuDeviceCanAccessPeer(*mut c_int, c_int, c_int) -> Status;
        fn cuCtxEnablePeerAccess(Context, c_uint) -> Status;
        fn cuCtxDisablePeerAccess(Context) -> Status;
        fn cuMemHostRegister_v2(*mut u8, usize, c_uint) -> Status;
        fn cuMemHostUnregister(*mut u8) -> Status;
        fn cuMemHostAlloc(*mut *mut u8, usize, c_uint) -> Status;
        fn cuMemFreeHost(*mut u8) -> Status;
    }
    optional {
        fn cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int) -> Status;
        fn cuPointerGetAttribute(*mut u64, c_int, Address) -> Status;
        fn cuThreadExchangeStreamCaptureMode(*mut CaptureMode) -> Status;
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
            NO_DEVICE => return Err(Error::no_device()),
            STUB_LIBRARY => {
                let message = format!("{LIBRARY} is only the toolkit's stub for linking");
                return Err(Error::new(ErrorKind::Absent, message));
            }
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
        unsafe { call!(self.cuStreamSynchronize(RawStream::NULL)) }
    }
}

impl Driver for Cuda {
    fn device_names(&self) -> Result<Vec<String>, Error> {
        let mut count = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuDeviceGetCount(&mut count)) }?;
        let name_of = |device| {
            // SAFETY: the buffer has that length.
            name_from(|name, len| unsafe { call!(self.cuDeviceGetName(name, len, device)) })
        };
        (0..count).map(name_of).collect()
    }

    fn current_device(&self) -> Result<Option<usize>, Error> {
        if self.current_context()? == Context::NULL {
            return Ok(None);
        }
        let mut device = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuCtxGetDevice(&mut device)) }?;
        Ok(Some(device as usize))
    }

    fn current_context(&self) -> Result<Context, Error> {
        let mut context = Context::NULL;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuCtxGetCurrent(&mut context)) }?;
        Ok(context)
    }

    fn retain_context(&self, ordinal: usize) -> Result<Context, Error> {
        let mut context = Context::NULL;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuDevicePrimaryCtxRetain(&mut context, ordinal as c_int)) }?;
        Ok(context)
    }

    fn was_reset(&self, ordinal: usize) -> bool {
        let (mut flags, mut is_active) = (0, 1);
        if let Some(get_state) = self.cuDevicePrimaryCtxGetState {
            // SAFETY: the outputs are live locals. A failure leaves them alone.
            unsafe { get_state(ordinal as c_int, &mut flags, &mut is_active) };
        }
        is_active == 0
    }

    fn exchange_capture_mode(&self, mut mode: CaptureMode) -> CaptureMode {
        if let Some(exchange) = self.cuThreadExchangeStreamCaptureMode {
            // SAFETY: the mode is a live local.
            unsafe { exchange(&mut mode) };
        }
        mode
    }

    unsafe fn set_context(&self, context: Context) -> Result<(), Error> {
        while self.current_context()? != context {
            // SAFETY: the trait's contract.
            unsafe { call!(self.cuCtxSetCurrent(context)) }?;
            // Null takes only one context off the thread's stack, and there may be more.
            if context != Context::NULL {
                break;
            }
        }
        Ok(())
    }

    /// A destroyed context may still be current, and is freed once it leaves the thread's stack.
    /// Setting it again would corrupt the heap, so it stays on the stack, beneath ours.
    unsafe fn enter_context(&self, context: Context) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuCtxPushCurrent_v2(context)) }
    }

    unsafe fn leave_context(&self, saved: Context) -> Result<(), Error> {
        let mut popped = Context::NULL;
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

    unsafe fn enqueue(&self, from: Span, to: Span, stream: RawStream) -> Result<(), Error> {
        let (source, destination) = (from.start as Address, to.start as Address);
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuMemcpyAsync(destination, source, from.len, stream)) }
    }

    fn create_stream(&self) -> Result<RawStream, Error> {
        let mut stream = RawStream::NULL;
        // SAFETY: the output is a live local.
        unsafe { call!(self.cuStreamCreate(&mut stream, NON_BLOCKING)) }?;
        Ok(stream)
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.cuStreamSynchronize(stream)) }
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<(), Error> {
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
        match unsafe { (self.cuMemHostUnregister)(span.start) } {
            CONTEXT_IS_DESTROYED | HOST_MEMORY_NOT_REGISTERED => Ok(()),
            status => self.check("cuMemHostUnregister", status),
        }
    }

    fn pin_status(&self, address: usize) -> PinStatus {
        let Some(get_attribute) = self.cuPointerGetAttribute else {
            return PinStatus::Unknown;
        };
        let mut id = 0;
        // SAFETY: the output is a live local of this attribute's type.
        match unsafe { get_attribute(&mut id, BUFFER_ID, address as Address) } {
            SUCCESS => PinStatus::Pinned(id),
            INVALID_VALUE => PinStatus::Gone,
            _ => PinStatus::Unknown,
        }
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
