//! AMD GPUs, through the HIP runtime. A thread always has a current device, at first device 0.

use std::ffi::{c_char, c_int, c_uint};
use std::path::PathBuf;
use std::ptr;

use crate::gpu::device::driver::{
    CaptureMode, Context, Driver, Peer, PinStatus, RawStream, Registration, Span,
};
use crate::gpu::device::library::{Library, call, functions, name_from, text_of};
use crate::gpu::device::{Error, ErrorKind};

const LIBRARIES: &[&str] = if cfg!(windows) {
    &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]
} else {
    &[
        "libamdhip64.so.7",
        "libamdhip64.so.6",
        "libamdhip64.so.5",
        "libamdhip64.so",
    ]
};

type Status = c_int;
const SUCCESS: Status = 0;
const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;
const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
const PEER_ACCESS_NOT_ENABLED: Status = 705;
const HOST_MEMORY_NOT_REGISTERED: Status = 713;
const NOT_SUPPORTED: Status = 801;

/// Pinned for every device, not only the current one.
const PORTABLE: c_uint = 1;
/// A stream that the default stream does not wait for.
const NON_BLOCKING: c_uint = 1;
/// `hipMemcpyDefault`: the addresses tell the direction.
const INFER_DIRECTION: c_int = 4;
/// The attribute of a pointer that numbers its allocation.
const BUFFER_ID: c_int = 7;

functions! {
    struct Hip {
        fn hipGetErrorName(Status) -> *const c_char;
        fn hipGetLastError() -> Status;
        fn hipGetDeviceCount(*mut c_int) -> Status;
        fn hipDeviceGetName(*mut c_char, c_int, c_int) -> Status;
        fn hipGetDevice(*mut c_int) -> Status;
        fn hipSetDevice(c_int) -> Status;
        fn hipMalloc(*mut *mut u8, usize) -> Status;
        fn hipFree(*mut u8) -> Status;
        fn hipMemset(*mut u8, c_int, usize) -> Status;
        fn hipMemcpy(*mut u8, *const u8, usize, c_int) -> Status;
        fn hipMemcpyAsync(*mut u8, *const u8, usize, c_int, RawStream) -> Status;
        fn hipStreamCreateWithFlags(*mut RawStream, c_uint) -> Status;
        fn hipStreamSynchronize(RawStream) -> Status;
        fn hipStreamDestroy(RawStream) -> Status;
        fn hipDeviceCanAccessPeer(*mut c_int, c_int, c_int) -> Status;
        fn hipDeviceEnablePeerAccess(c_int, c_uint) -> Status;
        fn hipDeviceDisablePeerAccess(c_int) -> Status;
        fn hipHostRegister(*mut u8, usize, c_uint) -> Status;
        fn hipHostUnregister(*mut u8) -> Status;
        fn hipHostMalloc(*mut *mut u8, usize, c_uint) -> Status;
        fn hipHostFree(*mut u8) -> Status;
    }
    optional {
        fn hipPointerGetAttribute(*mut u64, c_int, *const u8) -> Status;
        fn hipThreadExchangeStreamCaptureMode(*mut CaptureMode) -> Status;
    }
}

pub(crate) fn load() -> Result<Box<dyn Driver>, Error> {
    let rocm = std::env::var_os("ROCM_PATH").filter(|path| !path.is_empty());
    let folder = PathBuf::from(rocm.unwrap_or("/opt/rocm".into())).join("lib");
    let library = Library::open(LIBRARIES, &[folder])?;
    Ok(Box::new(Hip::resolve(&library)?))
}

impl Hip {
    fn check(&self, function: &str, status: Status) -> Result<(), Error> {
        let kind = match self.noted(status) {
            SUCCESS => return Ok(()),
            NO_DEVICE => return Err(Error::no_device()),
            OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            // Our arguments are right, and this is all that it says when it cannot pin the pages.
            INVALID_VALUE if function == "hipHostRegister" => ErrorKind::OutOfMemory,
            _ => ErrorKind::Driver,
        };
        // SAFETY: the runtime returns a static string for any status.
        let name = unsafe { text_of((self.hipGetErrorName)(status)) }.unwrap_or_default();
        Err(Error::new(
            kind,
            format!("{function} returned {name} ({status})"),
        ))
    }

    /// HIP 7 keeps a thread's error until it is read, and would blame the user's next kernel.
    fn noted(&self, status: Status) -> Status {
        if status != SUCCESS {
            // SAFETY: it takes no arguments.
            unsafe { (self.hipGetLastError)() };
        }
        status
    }

    /// Even the blocking calls may return while the default stream is still writing to the device.
    fn finish_default_stream(&self) -> Result<(), Error> {
        // SAFETY: null names the default stream.
        unsafe { call!(self.hipStreamSynchronize(RawStream::NULL)) }
    }
}

impl Driver for Hip {
    fn device_names(&self) -> Result<Vec<String>, Error> {
        // This must be the first call: with no GPU, HIP 5 answers the others "invalid device".
        let mut count = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.hipGetDeviceCount(&mut count)) }?;
        let name_of = |device| {
            // SAFETY: the buffer has that length.
            name_from(|name, len| unsafe { call!(self.hipDeviceGetName(name, len, device)) })
        };
        (0..count).map(name_of).collect()
    }

    fn current_device(&self) -> Result<Option<usize>, Error> {
        Ok(Some(self.current_context()?.ordinal()))
    }

    fn current_context(&self) -> Result<Context, Error> {
        let mut device = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.hipGetDevice(&mut device)) }?;
        Ok(Context::from_ordinal(device as usize))
    }

    fn retain_context(&self, ordinal: usize) -> Result<Context, Error> {
        Ok(Context::from_ordinal(ordinal))
    }

    fn exchange_capture_mode(&self, mut mode: CaptureMode) -> CaptureMode {
        if let Some(exchange) = self.hipThreadExchangeStreamCaptureMode {
            // SAFETY: the mode is a live local.
            self.noted(unsafe { exchange(&mut mode) });
        }
        mode
    }

    unsafe fn set_context(&self, context: Context) -> Result<(), Error> {
        // SAFETY: it takes no pointers.
        unsafe { call!(self.hipSetDevice(context.ordinal() as c_int)) }
    }

    fn allocate(&self, bytes: usize) -> Result<*mut u8, Error> {
        let mut start = ptr::null_mut();
        // SAFETY: the output is a live local.
        unsafe { call!(self.hipMalloc(&mut start, bytes)) }?;
        Ok(start)
    }

    unsafe fn free(&self, start: *mut u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.hipFree(start)) }
    }

    unsafe fn fill(&self, span: Span, byte: u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.hipMemset(span.start, byte.into(), span.len)) }?;
        self.finish_default_stream()
    }

    unsafe fn copy(&self, from: Span, to: Span) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.hipMemcpy(to.start, from.start, from.len, INFER_DIRECTION)) }?;
        self.finish_default_stream()
    }

    unsafe fn enqueue(&self, from: Span, to: Span, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe {
            call!(self.hipMemcpyAsync(to.start, from.start, from.len, INFER_DIRECTION, stream))
        }
    }

    fn create_stream(&self) -> Result<RawStream, Error> {
        let mut stream = RawStream::NULL;
        // SAFETY: the output is a live local.
        unsafe { call!(self.hipStreamCreateWithFlags(&mut stream, NON_BLOCKING)) }?;
        Ok(stream)
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.hipStreamSynchronize(stream)) }
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.hipStreamDestroy(stream)) }
    }

    fn can_access_peer(&self, ordinal: usize, peer: usize) -> Result<bool, Error> {
        let mut can = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.hipDeviceCanAccessPeer(&mut can, ordinal as c_int, peer as c_int)) }?;
        Ok(can != 0)
    }

    fn set_peer_access(&self, peer: Peer, enabled: bool) -> Result<bool, Error> {
        let peer = peer.ordinal as c_int;
        // SAFETY: they take no pointers, and the flags must be 0.
        let (function, status) = unsafe {
            match enabled {
                true => (
                    "hipDeviceEnablePeerAccess",
                    (self.hipDeviceEnablePeerAccess)(peer, 0),
                ),
                false => (
                    "hipDeviceDisablePeerAccess",
                    (self.hipDeviceDisablePeerAccess)(peer),
                ),
            }
        };
        match self.noted(status) {
            PEER_ACCESS_ALREADY_ENABLED | PEER_ACCESS_NOT_ENABLED => Ok(false),
            status => self.check(function, status).map(|()| true),
        }
    }

    unsafe fn register(&self, span: Span) -> Result<Registration, Error> {
        // SAFETY: the trait's contract.
        match self.noted(unsafe { (self.hipHostRegister)(span.start, span.len, PORTABLE) }) {
            NOT_SUPPORTED => Ok(Registration::NotOffered),
            status => self
                .check("hipHostRegister", status)
                .map(|()| Registration::Locked),
        }
    }

    unsafe fn unregister(&self, span: Span) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        match self.noted(unsafe { (self.hipHostUnregister)(span.start) }) {
            HOST_MEMORY_NOT_REGISTERED => Ok(()),
            status => self.check("hipHostUnregister", status),
        }
    }

    fn pin_status(&self, address: usize) -> PinStatus {
        let Some(get_attribute) = self.hipPointerGetAttribute else {
            return PinStatus::Unknown;
        };
        let (mut id, address) = (0, ptr::without_provenance(address));
        // SAFETY: the output is a live local. The runtime writes 32 of its bits, or all 64.
        match self.noted(unsafe { get_attribute(&mut id, BUFFER_ID, address) }) {
            SUCCESS => PinStatus::Pinned(id),
            INVALID_VALUE => PinStatus::Gone,
            _ => PinStatus::Unknown,
        }
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8, Error> {
        let mut start = ptr::null_mut();
        // SAFETY: the output is a live local.
        unsafe { call!(self.hipHostMalloc(&mut start, bytes, PORTABLE)) }?;
        Ok(start)
    }

    unsafe fn free_pinned(&self, start: *mut u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.hipHostFree(start)) }
    }
}
