//! Huawei NPUs, through ACL. It is never finalised, since that would end it for the whole process.

use std::collections::HashSet;
use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::Mutex;

use crate::gpu::device::driver::{
    CaptureMode, Context, Driver, Peer, Place, RawStream, Registration, Span,
};
use crate::gpu::device::library::{Library, call, functions, text_of};
use crate::gpu::device::mapping::Mapping;
use crate::gpu::device::{Error, ErrorKind};

const LIBRARIES: &[&str] = &["libacl_rt.so", "libascendcl.so"];

type Status = c_int;
const SUCCESS: Status = 0;
const REPEAT_INITIALIZE: Status = 100_002;
const CONTEXT_NULL: Status = 107_002;
const BAD_ALLOC: Status = 200_000;
const MEMORY_ALLOCATION: Status = 207_001;
const NO_DEVICE: Status = 207_004;

const HOST_TO_DEVICE: c_int = 1;
const DEVICE_TO_HOST: c_int = 2;
const DEVICE_TO_DEVICE: c_int = 3;
const HUGE_FIRST: c_int = 0;
const HUGE_FIRST_FOR_PEERS: c_int = 3;
/// Both addresses of an asynchronous copy must be multiples of this.
const ASYNC_ALIGNMENT: usize = 64;
/// How much of a copy between devices passes through the host at a time.
const DETOUR_BYTES: usize = 2 << 20;

functions! {
    struct Acl {
        fn aclInit(*const c_char) -> Status;
        fn aclGetRecentErrMsg() -> *const c_char;
        fn aclrtGetSocName() -> *const c_char;
        fn aclrtGetDeviceCount(*mut u32) -> Status;
        fn aclrtGetDevice(*mut i32) -> Status;
        fn aclrtSetDevice(i32) -> Status;
        fn aclrtGetCurrentContext(*mut Context) -> Status;
        fn aclrtSetCurrentContext(Context) -> Status;
        fn aclrtMalloc(*mut *mut u8, usize, c_int) -> Status;
        fn aclrtFree(*mut u8) -> Status;
        fn aclrtMemset(*mut u8, usize, i32, usize) -> Status;
        fn aclrtMemcpy(*mut u8, usize, *const u8, usize, c_int) -> Status;
        fn aclrtMemcpyAsync(*mut u8, usize, *const u8, usize, c_int, RawStream) -> Status;
        fn aclrtCreateStream(*mut RawStream) -> Status;
        fn aclrtSynchronizeStream(RawStream) -> Status;
        fn aclrtDestroyStream(RawStream) -> Status;
        fn aclrtDeviceCanAccessPeer(*mut i32, i32, i32) -> Status;
        fn aclrtDeviceEnablePeerAccess(i32, u32) -> Status;
        fn aclrtDeviceDisablePeerAccess(i32) -> Status;
        fn aclrtMallocHost(*mut *mut u8, usize) -> Status;
        fn aclrtFreeHost(*mut u8) -> Status;
    }
    optional {
        fn aclmdlRICaptureThreadExchangeMode(*mut CaptureMode) -> Status;
    }
}

struct Ascend {
    acl: Acl,
    device_count: usize,
    /// The (device, peer) pairs that we enabled. ACL has no status for "already enabled".
    peer_access: Mutex<HashSet<(usize, usize)>>,
}

pub(crate) fn load() -> Result<Box<dyn Driver>, Error> {
    let acl = Acl::resolve(&Library::open(LIBRARIES, &[])?)?;
    // Only a process's first call reads a configuration file, so a user who has one goes first.
    // SAFETY: null means no configuration file.
    match unsafe { (acl.aclInit)(ptr::null()) } {
        REPEAT_INITIALIZE => {}
        status => acl.check("aclInit", status)?,
    }
    let mut count = 0;
    // SAFETY: the output is a live local.
    unsafe { call!(acl.aclrtGetDeviceCount(&mut count)) }?;
    Ok(Box::new(Ascend {
        acl,
        device_count: count as usize,
        peer_access: Mutex::default(),
    }))
}

impl Acl {
    fn check(&self, function: &str, status: Status) -> Result<(), Error> {
        let kind = match status {
            SUCCESS => return Ok(()),
            NO_DEVICE => return Err(Error::no_device()),
            BAD_ALLOC | MEMORY_ALLOCATION => ErrorKind::OutOfMemory,
            _ => ErrorKind::Driver,
        };
        let mut message = format!("{function} returned {status}");
        // SAFETY: the text is null, or good until this thread's next call.
        if let Some(detail) = unsafe { text_of((self.aclGetRecentErrMsg)()) } {
            message += &format!(" ({})", detail.trim());
        }
        Err(Error::new(kind, message))
    }
}

fn direction(from: Span, to: Span) -> c_int {
    match (from.place, to.place) {
        (Place::Host, _) => HOST_TO_DEVICE,
        (_, Place::Host) => DEVICE_TO_HOST,
        _ => DEVICE_TO_DEVICE,
    }
}

impl Ascend {
    /// Other vendors pass such a copy through the host themselves. ACL leaves that to us.
    fn needs_host_detour(&self, from: Span, to: Span) -> bool {
        let (Place::Device(one), Place::Device(other)) = (from.place, to.place) else {
            return false;
        };
        let enabled = self.peer_access.lock().unwrap();
        one != other && !(enabled.contains(&(one, other)) && enabled.contains(&(other, one)))
    }
}

impl Driver for Ascend {
    fn device_names(&self) -> Result<Vec<String>, Error> {
        // SAFETY: the name is null or a static string.
        let name = unsafe { text_of((self.acl.aclrtGetSocName)()) };
        Ok(vec![name.unwrap_or("Ascend".into()); self.device_count])
    }

    fn current_device(&self) -> Result<Option<usize>, Error> {
        if self.current_context()? == Context::NULL {
            return Ok(None);
        }
        let mut device = 0;
        // SAFETY: the output is a live local.
        unsafe { call!(self.acl.aclrtGetDevice(&mut device)) }?;
        Ok(Some(device as usize))
    }

    fn current_context(&self) -> Result<Context, Error> {
        let mut context = Context::NULL;
        // SAFETY: the output is a live local.
        match unsafe { (self.acl.aclrtGetCurrentContext)(&mut context) } {
            CONTEXT_NULL => Ok(Context::NULL),
            status => self
                .acl
                .check("aclrtGetCurrentContext", status)
                .map(|()| context),
        }
    }

    fn retain_context(&self, ordinal: usize) -> Result<Context, Error> {
        // SAFETY: it takes no pointers.
        unsafe { call!(self.acl.aclrtSetDevice(ordinal as i32)) }?;
        self.current_context()
    }

    fn exchange_capture_mode(&self, mut mode: CaptureMode) -> CaptureMode {
        if let Some(exchange) = self.acl.aclmdlRICaptureThreadExchangeMode {
            // SAFETY: the mode is a live local.
            unsafe { exchange(&mut mode) };
        }
        mode
    }

    unsafe fn set_context(&self, context: Context) -> Result<(), Error> {
        // ACL cannot unbind a thread, short of tearing the device down.
        if context == Context::NULL {
            return Ok(());
        }
        // SAFETY: the trait's contract.
        unsafe { call!(self.acl.aclrtSetCurrentContext(context)) }
    }

    fn allocate(&self, bytes: usize) -> Result<*mut u8, Error> {
        let policy = if self.device_count > 1 {
            HUGE_FIRST_FOR_PEERS
        } else {
            HUGE_FIRST
        };
        let mut start = ptr::null_mut();
        // SAFETY: the output is a live local.
        unsafe { call!(self.acl.aclrtMalloc(&mut start, bytes, policy)) }?;
        Ok(start)
    }

    unsafe fn free(&self, start: *mut u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.acl.aclrtFree(start)) }
    }

    unsafe fn fill(&self, span: Span, byte: u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe {
            call!(
                self.acl
                    .aclrtMemset(span.start, span.len, byte.into(), span.len)
            )
        }
    }

    unsafe fn copy(&self, from: Span, to: Span) -> Result<(), Error> {
        if !self.needs_host_detour(from, to) {
            let kind = direction(from, to);
            // SAFETY: the trait's contract.
            return unsafe {
                call!(
                    self.acl
                        .aclrtMemcpy(to.start, to.len, from.start, from.len, kind)
                )
            };
        }
        let detour = Mapping::new(DETOUR_BYTES)?;
        for offset in (0..from.len).step_by(DETOUR_BYTES) {
            let len = DETOUR_BYTES.min(from.len - offset);
            let host = detour.span().part(0, len);
            // SAFETY: these are parts of the caller's spans, and of pages that only we know.
            unsafe {
                self.copy(from.part(offset, len), host)?;
                self.copy(host, to.part(offset, len))?;
            }
        }
        Ok(())
    }

    unsafe fn enqueue(&self, from: Span, to: Span, stream: RawStream) -> Result<(), Error> {
        let aligned = |span: Span| span.start.addr().is_multiple_of(ASYNC_ALIGNMENT);
        if !aligned(from) || !aligned(to) || self.needs_host_detour(from, to) {
            // SAFETY: the trait's contract. Waiting first keeps the stream's order.
            return unsafe { self.synchronize(stream).and_then(|()| self.copy(from, to)) };
        }
        let (acl, kind) = (&self.acl, direction(from, to));
        // SAFETY: the trait's contract.
        unsafe { call!(acl.aclrtMemcpyAsync(to.start, to.len, from.start, from.len, kind, stream)) }
    }

    fn create_stream(&self) -> Result<RawStream, Error> {
        let mut stream = RawStream::NULL;
        // SAFETY: the output is a live local.
        unsafe { call!(self.acl.aclrtCreateStream(&mut stream)) }?;
        Ok(stream)
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.acl.aclrtSynchronizeStream(stream)) }
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.acl.aclrtDestroyStream(stream)) }
    }

    fn can_access_peer(&self, ordinal: usize, peer: usize) -> Result<bool, Error> {
        let mut can = 0;
        // SAFETY: the output is a live local.
        unsafe {
            call!(
                self.acl
                    .aclrtDeviceCanAccessPeer(&mut can, ordinal as i32, peer as i32)
            )
        }?;
        Ok(can != 0)
    }

    fn set_peer_access(&self, peer: Peer, enabled: bool) -> Result<bool, Error> {
        let pair = (self.current_device()?.unwrap_or_default(), peer.ordinal);
        let mut pairs = self.peer_access.lock().unwrap();
        if pairs.contains(&pair) == enabled {
            return Ok(false);
        }
        if enabled {
            // SAFETY: it takes no pointers, and the flags must be 0.
            unsafe { call!(self.acl.aclrtDeviceEnablePeerAccess(peer.ordinal as i32, 0)) }?;
            Ok(pairs.insert(pair))
        } else {
            // SAFETY: it takes no pointers.
            unsafe { call!(self.acl.aclrtDeviceDisablePeerAccess(peer.ordinal as i32)) }?;
            Ok(pairs.remove(&pair))
        }
    }

    /// `aclrtHostRegisterV2` cannot be trusted. Over an older NPU driver it only notes the range
    /// and succeeds, and on kernels up to 5.10 the manual forbids it but promises no error.
    fn may_register(&self) -> bool {
        false
    }

    unsafe fn register(&self, _span: Span) -> Result<Registration, Error> {
        Ok(Registration::NotOffered)
    }

    unsafe fn unregister(&self, _span: Span) -> Result<(), Error> {
        unreachable!("the ascend back end registers nothing")
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8, Error> {
        let mut start = ptr::null_mut();
        // SAFETY: the output is a live local.
        unsafe { call!(self.acl.aclrtMallocHost(&mut start, bytes)) }?;
        Ok(start)
    }

    unsafe fn free_pinned(&self, start: *mut u8) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        unsafe { call!(self.acl.aclrtFreeHost(start)) }
    }
}
