//! What a back end must do, and the raw values that cross that boundary.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use super::Error;

macro_rules! opaque_pointers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(transparent)]
        pub(crate) struct $name(pub(crate) *mut c_void);

        // SAFETY: every vendor lets any thread use its contexts and streams.
        unsafe impl Send for $name {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $name {}

        impl $name {
            pub(crate) const NULL: Self = Self(std::ptr::null_mut());
        }
    )*};
}

opaque_pointers! {
    /// A vendor's context.
    Context;
    /// A vendor's stream. Null names the default one.
    RawStream;
}

impl Context {
    /// The context of a back end that only knows a current device.
    pub(crate) fn from_ordinal(ordinal: usize) -> Self {
        Self(std::ptr::without_provenance_mut(ordinal))
    }

    pub(crate) fn ordinal(self) -> usize {
        self.0.addr()
    }
}

/// Which memory an address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Host,
    Device(usize),
}

/// A range of host or device memory. It owns nothing.
// `pub` only because the sealed trait `Memory` returns it; users cannot name or open it.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub(crate) place: Place,
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
}

// SAFETY: a span is only an address. Whoever reads or writes through it answers for that.
unsafe impl Send for Span {}
// SAFETY: as for `Send`.
unsafe impl Sync for Span {}

impl Span {
    pub(crate) fn host(start: *mut u8, len: usize) -> Self {
        let place = Place::Host;
        Self { place, start, len }
    }

    /// The `len` bytes from `offset`.
    ///
    /// # Panics
    /// If they are not all inside this span.
    #[inline]
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        let start = self.start.wrapping_add(offset);
        Self { start, len, ..self }
    }
}

/// What came of asking a back end to pin ordinary memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Registration {
    Locked,
    /// Usable for copies, but the system would not lock it.
    Unlocked,
    /// Pinned memory must come from [`Driver::allocate_pinned`].
    NotOffered,
}

/// What a driver knows of an address that it once pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PinStatus {
    /// The number tells this allocation from a later one at the same address.
    Pinned(u64),
    /// A reset of the device has undone it.
    Gone,
    /// The driver has no such query, or allows none here, as in a stream's callback.
    Unknown,
}

/// Which of a thread's calls a graph capture forbids. All vendors number the modes alike.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct CaptureMode(c_int);

impl CaptureMode {
    /// None that the capture does not conflict with.
    pub(crate) const RELAXED: Self = Self(2);
}

/// One back end. Calls that name no device act on the thread's current one.
///
/// Ordinals are in range and sizes are not zero: the owning types see to both.
pub(crate) trait Driver: Send + Sync {
    /// One name for each device, by ordinal.
    fn device_names(&self) -> Result<Vec<String>, Error>;

    fn current_device(&self) -> Result<Option<usize>, Error>;

    fn current_context(&self) -> Result<Context, Error>;

    /// Retains a device's primary context for the life of the process. Called once a device, and
    /// again after each reset. It may change the current context.
    fn retain_context(&self, ordinal: usize) -> Result<Context, Error>;

    /// Whether a retained context has been reset, and serves no call until it is retained again.
    fn was_reset(&self, _ordinal: usize) -> bool {
        false
    }

    /// Sets the thread's mode, and returns the one that it had.
    fn exchange_capture_mode(&self, mode: CaptureMode) -> CaptureMode {
        mode
    }

    /// # Safety
    /// `context` came from `current_context` or `retain_context`.
    unsafe fn set_context(&self, context: Context) -> Result<(), Error>;

    /// `set_context`, where the current context is to come back through `leave_context`.
    ///
    /// # Safety
    /// `context` came from `retain_context`.
    unsafe fn enter_context(&self, context: Context) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.set_context(context) }
    }

    /// Undoes `enter_context`, and any change since.
    ///
    /// # Safety
    /// `saved` came from `current_context`, on this thread and before that call.
    unsafe fn leave_context(&self, saved: Context) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.set_context(saved) }
    }

    fn allocate(&self, bytes: usize) -> Result<*mut u8, Error>;

    /// # Safety
    /// `start` came from `allocate`, and nothing uses it now or later.
    unsafe fn free(&self, start: *mut u8) -> Result<(), Error>;

    /// Sets device memory, and returns when that is done.
    ///
    /// # Safety
    /// `span` is live device memory that nothing else uses.
    unsafe fn fill(&self, span: Span, byte: u8) -> Result<(), Error>;

    /// Copies, and returns when that is done. It does not wait for streams.
    ///
    /// # Safety
    /// The spans are live, equally long and disjoint, and at least one is on the current device.
    /// Nothing else writes `from` or uses `to`.
    unsafe fn copy(&self, from: Span, to: Span) -> Result<(), Error>;

    /// Queues a copy. After an error it is not in flight.
    ///
    /// # Safety
    /// As for `copy`, until `synchronize` succeeds. A host span is pinned by this back end, and
    /// `stream` is a live stream of the current device.
    unsafe fn enqueue(&self, from: Span, to: Span, stream: RawStream) -> Result<(), Error>;

    fn create_stream(&self) -> Result<RawStream, Error>;

    /// # Safety
    /// `stream` is a live stream of the current device.
    unsafe fn synchronize(&self, stream: RawStream) -> Result<(), Error>;

    /// # Safety
    /// As for `synchronize`. The stream is idle, and is not used again.
    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<(), Error>;

    /// The two ordinals differ.
    fn can_access_peer(&self, ordinal: usize, peer: usize) -> Result<bool, Error>;

    /// Lets the current device reach `peer`, or stops it. Returns whether that was a change.
    fn set_peer_access(&self, peer: Peer, enabled: bool) -> Result<bool, Error>;

    /// Whether [`register`](Self::register) is worth preparing memory for.
    fn may_register(&self) -> bool {
        true
    }

    /// Pins ordinary memory for every device.
    ///
    /// # Safety
    /// `span` is whole pages of host memory, not yet registered, that outlive the registration.
    unsafe fn register(&self, span: Span) -> Result<Registration, Error>;

    /// Waits for the device's running work. Succeeds too if a reset has undone the registration.
    ///
    /// # Safety
    /// `span` was registered and locked, and no copy uses it.
    unsafe fn unregister(&self, span: Span) -> Result<(), Error>;

    /// Needs no current device, and never waits for one.
    fn pin_status(&self, _address: usize) -> PinStatus {
        PinStatus::Unknown
    }

    /// The vendor's own pinned memory: uninitialised, and of any alignment.
    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8, Error>;

    /// # Safety
    /// `start` came from `allocate_pinned`, and nothing uses it now or later.
    unsafe fn free_pinned(&self, start: *mut u8) -> Result<(), Error>;
}

/// A device that the current one can reach, in both forms that vendors ask for.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) ordinal: usize,
    /// Its primary context, from [`Driver::retain_context`].
    pub(crate) context: Context,
}
