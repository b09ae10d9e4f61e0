//! Guarded spans: parts of a buffer, each with guard bytes on both sides of the bytes that are copied.
//!
//! Guarded spans of one buffer never overlap, so different threads can copy them at once.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, slice};

use super::Mismatch;
use super::pattern::{Difference, Pattern};
use crate::PinnedBuffer;
use crate::gpu::device::IO_ALIGNMENT;
use crate::gpu::device::driver::Span;
use crate::gpu::device::stream::sealed::Sealed;
use crate::gpu::device::{Backend, Device, DeviceBuffer, Error, Memory};

/// The least guard on each side. This much keeps the data aligned for direct I/O.
pub(super) const GUARD: usize = IO_ALIGNMENT;

/// The bytes of a span that has room for `data_bytes`.
pub(super) const fn guarded_bytes(data_bytes: usize) -> usize {
    data_bytes.saturating_add(2 * GUARD)
}

pub(super) enum Buffer {
    Pinned(PinnedBuffer<u8>),
    Device(DeviceBuffer),
}

impl Buffer {
    pub(super) fn pinned(backend: Backend, bytes: usize) -> Result<Self, Error> {
        PinnedBuffer::for_overwrite_in(bytes, backend).map(Self::Pinned)
    }

    pub(super) fn on(device: Device, bytes: usize) -> Result<Self, Error> {
        DeviceBuffer::zeroed(device, bytes).map(Self::Device)
    }

    fn location(&self) -> (Backend, Span) {
        match self {
            Self::Pinned(buffer) => buffer.location(),
            Self::Device(buffer) => buffer.location(),
        }
    }

    /// Cuts it into spans of `bytes` each, which start out with the least guards.
    pub(super) fn into_spans(self, bytes: usize) -> impl Iterator<Item = GuardedSpan> {
        let (_, span) = self.location();
        let buffer = Arc::new(self);
        (0..span.len / bytes).map(move |index| GuardedSpan {
            buffer: Arc::clone(&buffer),
            whole: span.part(index * bytes, bytes),
            data: GUARD..bytes - GUARD,
            pattern: Pattern::new(0),
            poison: Poison::SOURCE,
        })
    }

    pub(super) fn into_span(self) -> GuardedSpan {
        let bytes = self.location().1.len;
        self.into_spans(bytes)
            .next()
            .expect("a buffer holds itself")
    }
}

/// What sets a span's guards, and its data before a copy, apart from the pattern in every byte.
///
/// The two ends of a copy must differ in this, or an overrun would write what was there already.
#[derive(Clone, Copy)]
pub(super) struct Poison(u8);

impl Poison {
    pub(super) const SOURCE: Self = Self(0x55);
    pub(super) const FIRST_STOP: Self = Self(0xFF);
    pub(super) const SECOND_STOP: Self = Self(0xAA);
    const STAGING: Self = Self(0x33);
}

/// Pinned memory through which device spans are written and read, a piece at a time.
pub(super) struct Staging(PinnedBuffer<u8>);

impl Staging {
    pub(super) fn new(backend: Backend, guarded_bytes: usize) -> Result<Self, Error> {
        PinnedBuffer::for_overwrite_in(guarded_bytes.min(64 << 20), backend).map(Self)
    }

    /// Cuts `range` into pieces that fit.
    fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (most, end) = (self.0.len(), range.end);
        range
            .step_by(most)
            .map(move |start| start..end.min(start + most))
    }
}

pub(super) struct GuardedSpan {
    buffer: Arc<Buffer>,
    whole: Span,
    /// The bytes that are copied, within `whole`.
    data: Range<usize>,
    pattern: Pattern,
    poison: Poison,
}

impl GuardedSpan {
    /// Narrows the next copy to `len` bytes, `shift` bytes past the aligned start.
    pub(super) fn select(&mut self, shift: usize, len: usize) {
        assert!(guarded_bytes(shift + len) <= self.whole.len);
        self.data = GUARD + shift..GUARD + shift + len;
    }

    /// Makes it a source: the pattern between guards.
    pub(super) fn load(&mut self, pattern: Pattern, staging: &mut Staging) -> Result<(), Error> {
        (self.pattern, self.poison) = (pattern, Poison::SOURCE);
        let mut sections = self.sections().into_iter();
        sections.try_for_each(|(range, pattern)| self.write(range, pattern, staging))
    }

    /// Makes it a destination for `pattern`, with every byte wrong.
    pub(super) fn poison(
        &mut self,
        pattern: Pattern,
        poison: Poison,
        staging: &mut Staging,
    ) -> Result<(), Error> {
        (self.pattern, self.poison) = (pattern, poison);
        self.write(
            0..guarded_bytes(self.data.len()),
            pattern.masked(poison.0),
            staging,
        )
    }

    /// Checks that it holds the pattern between untouched guards. `copy` names what filled it.
    pub(super) fn check(
        &self,
        copy: impl fmt::Display,
        staging: &mut Staging,
    ) -> Result<Option<Mismatch>, Error> {
        let mut all = None;
        for (range, pattern) in self.sections() {
            all = Difference::merge(all, self.compare(range, pattern, staging)?);
        }
        Ok(all.map(|difference| Mismatch {
            copy: copy.to_string(),
            len: self.data.len(),
            offset: difference.position as isize - GUARD as isize,
            expected: difference.expected,
            found: difference.found,
            count: difference.count,
        }))
    }

    /// Guard, data and guard. Positions count from the first guard byte, wherever the data is.
    fn sections(&self) -> [(Range<usize>, Pattern); 3] {
        let (guard, end) = (self.pattern.masked(self.poison.0), GUARD + self.data.len());
        [
            (0..GUARD, guard),
            (GUARD..end, self.pattern),
            (end..end + GUARD, guard),
        ]
    }

    fn span_at(&self, positions: &Range<usize>) -> Span {
        self.whole
            .part(self.data.start - GUARD + positions.start, positions.len())
    }

    fn write(
        &mut self,
        positions: Range<usize>,
        pattern: Pattern,
        staging: &mut Staging,
    ) -> Result<(), Error> {
        let Some(device) = self.device() else {
            let span = self.span_at(&positions);
            // SAFETY: it is host memory of this span, which is borrowed exclusively.
            pattern.write(positions.start, unsafe {
                slice::from_raw_parts_mut(span.start, span.len)
            });
            return Ok(());
        };
        for piece in staging.pieces(positions) {
            let staged = &mut staging.0[..piece.len()];
            pattern.write(piece.start, staged);
            let from = Span::host(staged.as_mut_ptr(), staged.len());
            // SAFETY: both are borrowed exclusively, and are equally long.
            device.call(|driver| unsafe { driver.copy(from, self.span_at(&piece)) })?;
        }
        Ok(())
    }

    fn compare(
        &self,
        positions: Range<usize>,
        pattern: Pattern,
        staging: &mut Staging,
    ) -> Result<Option<Difference>, Error> {
        let Some(device) = self.device() else {
            let span = self.span_at(&positions);
            // SAFETY: it is host memory of this span, and a copy in flight would own the span.
            return Ok(pattern.check(positions.start, unsafe {
                slice::from_raw_parts(span.start, span.len)
            }));
        };
        let mut all = None;
        for piece in staging.pieces(positions) {
            // Stale data there could hide a read that did not happen.
            let staged = &mut staging.0[..piece.len()];
            pattern.masked(Poison::STAGING.0).write(piece.start, staged);
            let to = Span::host(staged.as_mut_ptr(), staged.len());
            // SAFETY: the span is only read, the staging is exclusive, and they are equally long.
            device.call(|driver| unsafe { driver.copy(self.span_at(&piece), to) })?;
            all = Difference::merge(all, pattern.check(piece.start, staged));
        }
        Ok(all)
    }

    /// `None` for pinned memory.
    pub(super) fn device(&self) -> Option<Device> {
        match &*self.buffer {
            Buffer::Pinned(_) => None,
            Buffer::Device(buffer) => Some(buffer.device()),
        }
    }

    /// The bytes between the guards.
    pub(super) fn data(&self) -> Span {
        self.whole.part(self.data.start, self.data.len())
    }

    /// The bytes between the guards of a pinned span.
    pub(super) fn host_data(&mut self) -> &mut [u8] {
        assert!(self.device().is_none());
        // SAFETY: it is host memory of this span, which is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.data().start, self.data.len()) }
    }
}

impl Memory for GuardedSpan {}

// SAFETY: no other span overlaps this one, and it keeps its buffer alive and otherwise unused.
unsafe impl Sealed for GuardedSpan {
    fn location(&self) -> (Backend, Span) {
        (self.buffer.location().0, self.data())
    }
}

impl fmt::Display for GuardedSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device() {
            Some(device) => device.fmt(f),
            None => f.write_str("pinned memory"),
        }
    }
}
