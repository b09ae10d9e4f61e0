//! Software devices whose streams misbehave, to prove that the copy tests notice.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::gpu::device::driver::{Context, Driver, Peer, RawStream, Registration, Span};
use crate::gpu::device::runtime::Runtime;
use crate::gpu::device::{Backend, Device, Error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// One bit of the middle byte arrives flipped.
    FlippedByte,
    /// The last byte is not copied.
    ShortCopy,
    /// One byte more is copied, after the end.
    Overrun,
    /// One byte more is copied, before the start.
    Underrun,
    /// Waiting returns at once.
    MissingWait,
}

/// A device that spoils only the `nth` asynchronous copy, counted from 0.
pub(crate) fn device(fault: Fault, nth: usize) -> Device {
    let driver = Faulty {
        host: super::host::load(),
        fault,
        nth,
        copies: AtomicUsize::new(0),
        never_waited_for: OnceLock::new(),
    };
    let runtime = Runtime::new(Backend::Host, Box::new(driver)).unwrap();
    Device::new(Box::leak(Box::new(runtime)), 0).unwrap()
}

struct Faulty {
    host: Box<dyn Driver>,
    fault: Fault,
    nth: usize,
    copies: AtomicUsize,
    never_waited_for: OnceLock<RawStream>,
}

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> Result<$result, Error> {
            self.host.$name($($argument),*)
        }
    )*};
    ($(unsafe fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe fn $name(&self, $($argument: $type),*) -> Result<$result, Error> {
            // SAFETY: the contract is the same.
            unsafe { self.host.$name($($argument),*) }
        }
    )*};
}

impl Driver for Faulty {
    unsafe fn enqueue(&self, mut from: Span, mut to: Span, stream: RawStream) -> Result<(), Error> {
        let spoiled = self.copies.fetch_add(1, Ordering::Relaxed) == self.nth;
        match Some(self.fault).filter(|_| spoiled) {
            None => {}
            Some(Fault::MissingWait) => self.never_waited_for.set(stream).unwrap(),
            Some(Fault::ShortCopy) => from.len -= 1,
            Some(Fault::Overrun) => from.len += 1,
            Some(Fault::Underrun) => {
                (from.start, to.start) = (from.start.wrapping_sub(1), to.start.wrapping_sub(1));
                from.len += 1;
            }
            // SAFETY: the trait's contract, and the middle byte is inside `to`.
            Some(Fault::FlippedByte) => unsafe {
                self.host.copy(from, to)?;
                *to.start.add(to.len / 2) ^= 1;
                return Ok(());
            },
        }
        to.len = from.len;
        // SAFETY: the copy tests keep guard bytes on both sides of every span.
        unsafe { self.host.enqueue(from, to, stream) }
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<(), Error> {
        // The copy stays held, and is discarded with its stream.
        if self.never_waited_for.get() == Some(&stream) {
            return Ok(());
        }
        // SAFETY: the contract is the same.
        unsafe { self.host.synchronize(stream) }
    }

    forward! {
        fn device_names() -> Vec<String>;
        fn current_device() -> Option<usize>;
        fn current_context() -> Context;
        fn retain_context(ordinal: usize) -> Context;
        fn allocate(bytes: usize) -> *mut u8;
        fn create_stream() -> RawStream;
        fn can_access_peer(ordinal: usize, peer: usize) -> bool;
        fn set_peer_access(peer: Peer, enabled: bool) -> bool;
        fn allocate_pinned(bytes: usize) -> *mut u8;
    }

    forward! {
        unsafe fn set_context(context: Context) -> ();
        unsafe fn free(start: *mut u8) -> ();
        unsafe fn fill(span: Span, byte: u8) -> ();
        unsafe fn copy(from: Span, to: Span) -> ();
        unsafe fn destroy_stream(stream: RawStream) -> ();
        unsafe fn register(span: Span) -> Registration;
        unsafe fn unregister(span: Span) -> ();
        unsafe fn free_pinned(start: *mut u8) -> ();
    }
}
