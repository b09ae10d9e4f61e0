//! Streams, which run copies while the caller goes on.

#![allow(unsafe_code)]

use super::driver::{Place, RawStream, Span};
use super::{Backend, Device, Error, NotStarted, Transfer};

/// Memory that a [`Stream`] can copy: a [`PinnedBuffer`](crate::PinnedBuffer) or a
/// [`DeviceBuffer`](super::DeviceBuffer). This trait is sealed.
pub trait Memory: sealed::Sealed {}

pub(crate) mod sealed {
    use super::{Backend, Span};

    /// # Safety
    /// The span is device or pinned memory of that back end, in which any bytes are valid.
    /// Only this value gives access to it, and it stays put until the value is dropped.
    pub unsafe trait Sealed {
        fn location(&self) -> (Backend, Span);
    }
}

/// A queue of copies on one device. They run in order, apart from other streams.
#[derive(Debug)]
pub struct Stream {
    device: Device,
    handle: RawStream,
}

impl Stream {
    /// Creates a stream on `device`.
    pub fn new(device: Device) -> Result<Self, Error> {
        let handle = device.call(|driver| driver.create_stream())?;
        Ok(Self { device, handle })
    }

    /// The device that runs its copies.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Starts to copy all of `source` over `destination`.
    ///
    /// The transfer owns both until [`Transfer::wait`] gives them back, so nothing can read,
    /// free or reuse them in between:
    ///
    /// ```compile_fail,E0382
    /// # use hostalloc::{Backend, PinnedBuffer, device::{DeviceBuffer, Stream}};
    /// # let device = Backend::selected()?.device(0)?;
    /// # let stream = Stream::new(device)?;
    /// let pinned = PinnedBuffer::<u8>::zeroed(64)?;
    /// let transfer = stream.copy(DeviceBuffer::zeroed(device, 64)?, pinned)?;
    /// std::mem::forget(transfer);
    /// let too_early = pinned[0];
    /// # Ok::<(), hostalloc::Error>(())
    /// ```
    ///
    /// Any two devices of a back end can copy to each other, and [`Device::enable_peer_access`]
    /// makes that direct. On Ascend this call blocks for a copy that goes through the host, as one
    /// does without access in both directions.
    ///
    /// # Errors
    /// The two must have the same size in bytes and belong to the stream's back end, and one must
    /// be on the stream's device. The error gives them back.
    pub fn copy<S: Memory, D: Memory>(
        &self,
        source: S,
        destination: D,
    ) -> Result<Transfer<'_, S, D>, NotStarted<S, D>> {
        let started = self.spans(&source, &destination).and_then(|(from, to)| {
            if from.len == 0 {
                return Ok(());
            }
            // SAFETY: two owned values cannot overlap, `spans` checked the rest, and the transfer
            // holds both until the stream is synchronised, or leaks them.
            self.device
                .call(|driver| unsafe { driver.enqueue(from, to, self.handle) })
        });
        match started {
            Ok(()) => Ok(Transfer::new(self, (source, destination))),
            Err(error) => Err(NotStarted::new(error, (source, destination))),
        }
    }

    fn spans(
        &self,
        source: &impl Memory,
        destination: &impl Memory,
    ) -> Result<(Span, Span), Error> {
        let device = self.device;
        let span_of = |(backend, span): (Backend, Span)| {
            if backend == device.backend() {
                return Ok(span);
            }
            Err(Error::invalid(format!(
                "a stream of {device} cannot copy a buffer of back end {backend}"
            )))
        };
        let (from, to) = (
            span_of(source.location())?,
            span_of(destination.location())?,
        );
        if from.len != to.len {
            return Err(Error::invalid(format!(
                "the source has {} bytes, but the destination has {}",
                from.len, to.len
            )));
        }
        if ![from.place, to.place].contains(&Place::Device(device.ordinal())) {
            return Err(Error::invalid(format!(
                "neither buffer is on the stream's device, {device}"
            )));
        }
        Ok((from, to))
    }

    pub(super) fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the handle is live until drop.
        self.device
            .call(|driver| unsafe { driver.synchronize(self.handle) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handle is live. A forgotten transfer may still be running, so we wait first.
        self.device.release("a stream", |driver| unsafe {
            driver.synchronize(self.handle)?;
            driver.destroy_stream(self.handle)
        });
    }
}
