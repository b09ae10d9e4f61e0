//! Software devices in host memory, so that GPU code paths run on any machine.
//!
//! A stream holds its copies until somebody waits for them. That is the latest
//! that a real device may run them, so a missing wait shows every time and not now and then.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use crate::allocator::admission::internal;
use crate::gpu::device::Error;
use crate::gpu::device::driver::{Context, Driver, Peer, RawStream, Registration, Span};
use crate::gpu::device::mapping::Mapping;
use crate::{Reservation, reserve};

const DEVICE_COUNT: usize = 8;
const NO_CONTEXT: usize = usize::MAX;

thread_local! {
    static CURRENT_DEVICE: Cell<usize> = const { Cell::new(NO_CONTEXT) };
}

#[derive(Default)]
struct Host {
    /// Device memory by address. It is host memory after all, so it is admitted and counted.
    allocations: Mutex<HashMap<usize, (Mapping, Reservation)>>,
    /// The enabled (device, peer) pairs.
    peer_access: Mutex<HashSet<(usize, usize)>>,
}

pub(crate) fn load() -> Box<dyn Driver> {
    Box::new(Host::default())
}

#[derive(Default)]
struct Stream {
    /// Each copy's source and destination, in order.
    held: Mutex<Vec<(Span, Span)>>,
}

impl Stream {
    /// # Safety
    /// `stream` came from `create_stream`, and is not destroyed while the result is in use.
    unsafe fn of<'a>(stream: RawStream) -> &'a Self {
        // SAFETY: the handle is a leaked box.
        unsafe { &*stream.0.cast() }
    }
}

impl Driver for Host {
    fn device_names(&self) -> Result<Vec<String>, Error> {
        Ok(vec!["software device".into(); DEVICE_COUNT])
    }

    fn current_device(&self) -> Result<Option<usize>, Error> {
        Ok(Some(CURRENT_DEVICE.get()).filter(|&ordinal| ordinal != NO_CONTEXT))
    }

    fn current_context(&self) -> Result<Context, Error> {
        Ok(Context::from_ordinal(CURRENT_DEVICE.get()))
    }

    fn retain_context(&self, ordinal: usize) -> Result<Context, Error> {
        Ok(Context::from_ordinal(ordinal))
    }

    unsafe fn set_context(&self, context: Context) -> Result<(), Error> {
        CURRENT_DEVICE.set(context.ordinal());
        Ok(())
    }

    fn allocate(&self, bytes: usize) -> Result<*mut u8, Error> {
        let reservation = reserve(bytes)?;
        let mapping = Mapping::new(bytes)?;
        let start = mapping.span().start;
        self.allocations
            .lock()
            .unwrap()
            .insert(start.addr(), (mapping, reservation));
        Ok(start)
    }

    unsafe fn free(&self, start: *mut u8) -> Result<(), Error> {
        let _unmapped_after_unlocking = self.allocations.lock().unwrap().remove(&start.addr());
        Ok(())
    }

    unsafe fn fill(&self, span: Span, byte: u8) -> Result<(), Error> {
        // SAFETY: the trait's contract, and our device memory is host memory.
        unsafe { span.start.write_bytes(byte, span.len) };
        Ok(())
    }

    unsafe fn copy(&self, from: Span, to: Span) -> Result<(), Error> {
        // SAFETY: the trait's contract, and our device memory is host memory.
        unsafe { to.start.copy_from_nonoverlapping(from.start, from.len) };
        Ok(())
    }

    unsafe fn enqueue(&self, from: Span, to: Span, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        let stream = unsafe { Stream::of(stream) };
        internal(|| stream.held.lock().unwrap().push((from, to)));
        Ok(())
    }

    fn create_stream(&self) -> Result<RawStream, Error> {
        Ok(RawStream(Box::into_raw(Box::<Stream>::default()).cast()))
    }

    unsafe fn synchronize(&self, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the trait's contract.
        let stream = unsafe { Stream::of(stream) };
        // The lock is kept throughout, so a second thread that waits also waits for these copies.
        for (from, to) in stream.held.lock().unwrap().drain(..) {
            // SAFETY: `enqueue`'s contract holds until this returns.
            unsafe { self.copy(from, to) }?;
        }
        Ok(())
    }

    unsafe fn destroy_stream(&self, stream: RawStream) -> Result<(), Error> {
        // SAFETY: the handle is a leaked box, and is not used again.
        drop(unsafe { Box::<Stream>::from_raw(stream.0.cast()) });
        Ok(())
    }

    fn can_access_peer(&self, _ordinal: usize, _peer: usize) -> Result<bool, Error> {
        Ok(true)
    }

    fn set_peer_access(&self, peer: Peer, enabled: bool) -> Result<bool, Error> {
        let pair = (CURRENT_DEVICE.get(), peer.ordinal);
        let mut pairs = self.peer_access.lock().unwrap();
        Ok(if enabled {
            pairs.insert(pair)
        } else {
            pairs.remove(&pair)
        })
    }

    #[cfg_attr(not(unix), allow(unused_variables))]
    unsafe fn register(&self, span: Span) -> Result<Registration, Error> {
        #[cfg(unix)]
        // SAFETY: locking does not change the memory. It fails once `ulimit -l` is used up.
        if unsafe { libc::mlock(span.start.cast(), span.len) } == 0 {
            return Ok(Registration::Locked);
        }
        Ok(Registration::Unlocked)
    }

    unsafe fn unregister(&self, _span: Span) -> Result<(), Error> {
        // Unmapping the pages unlocks them.
        Ok(())
    }

    fn allocate_pinned(&self, _bytes: usize) -> Result<*mut u8, Error> {
        unreachable!("the host back end always offers registration")
    }

    unsafe fn free_pinned(&self, _start: *mut u8) -> Result<(), Error> {
        unreachable!("the host back end always offers registration")
    }
}
