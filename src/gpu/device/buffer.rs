//! Device memory, and blocking copies to and from it.

#![allow(unsafe_code)]

use std::fmt;

use bytemuck::Pod;

use super::driver::{Place, Span};
use super::stream::sealed::Sealed;
use super::{Backend, Device, Error, Memory};
use crate::os::Bytes;

/// Bytes in one device's memory, freed on drop.
///
/// Its own methods block until they are done. [`Stream::copy`](super::Stream::copy) does not.
pub struct DeviceBuffer {
    device: Device,
    span: Span,
}

impl DeviceBuffer {
    /// Allocates `bytes` zeroed bytes on `device`.
    ///
    /// # Errors
    /// [`OutOfMemory`](super::ErrorKind::OutOfMemory) if the device is full. A `host` device's
    /// memory is host memory, so there it is admitted and counted, and may be
    /// [`Refused`](super::ErrorKind::Refused).
    pub fn zeroed(device: Device, bytes: usize) -> Result<Self, Error> {
        // Vendors disagree on empty allocations.
        let allocated = device.call(|driver| driver.allocate(bytes.max(1)));
        let start = allocated.map_err(|error| {
            error.context(format_args!("cannot allocate {} on {device}", Bytes(bytes)))
        })?;
        let span = Span {
            place: Place::Device(device.ordinal()),
            start,
            len: bytes,
        };
        let mut buffer = Self { device, span };
        buffer.fill(0)?;
        Ok(buffer)
    }

    /// The device that holds it.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.span.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.span.len == 0
    }

    /// Its device address, to pass to a kernel or a vendor's library.
    pub fn as_ptr(&self) -> *mut u8 {
        self.span.start
    }

    /// Sets every byte. Like `read` and `write`, it returns when that is done.
    pub fn fill(&mut self, byte: u8) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        // SAFETY: the span is ours, and borrowed exclusively.
        self.device
            .call(|driver| unsafe { driver.fill(self.span, byte) })
    }

    /// Copies `source` into the buffer, starting `offset` bytes in.
    pub fn write<T: Pod>(&mut self, offset: usize, source: &[T]) -> Result<(), Error> {
        let from = Span::host(source.as_ptr().cast_mut().cast(), size_of_val(source));
        let to = self.part(offset, from.len)?;
        // SAFETY: `source` is only read and has no padding, and `self` is borrowed exclusively.
        unsafe { copy_now(self.device, from, to) }
    }

    /// Fills `destination` from the buffer, starting `offset` bytes in.
    pub fn read<T: Pod>(&self, offset: usize, destination: &mut [T]) -> Result<(), Error> {
        let to = Span::host(destination.as_mut_ptr().cast(), size_of_val(destination));
        let from = self.part(offset, to.len)?;
        // SAFETY: `self` is only read. `destination` is exclusive, and any bytes are a valid `T`.
        unsafe { copy_now(self.device, from, to) }
    }

    fn part(&self, offset: usize, len: usize) -> Result<Span, Error> {
        if offset.checked_add(len).is_none_or(|end| end > self.len()) {
            return Err(Error::invalid(format!(
                "{len} bytes at offset {offset} do not fit a device buffer of {} bytes",
                self.len()
            )));
        }
        Ok(self.span.part(offset, len))
    }
}

/// # Safety
/// As for [`Driver::copy`](super::driver::Driver::copy), except that the spans may be empty.
unsafe fn copy_now(device: Device, from: Span, to: Span) -> Result<(), Error> {
    if from.len == 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    device.call(|driver| unsafe { driver.copy(from, to) })
}

impl Memory for DeviceBuffer {}

// SAFETY: the buffer alone owns the span, and frees it only on drop.
unsafe impl Sealed for DeviceBuffer {
    fn location(&self) -> (Backend, Span) {
        (self.device.backend(), self.span)
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: a copy owns its buffers until it is done, so none is in flight.
        self.device
            .release("a buffer", |driver| unsafe { driver.free(self.span.start) });
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceBuffer")
            .field("device", &self.device)
            .field("len", &self.len())
            .finish()
    }
}
