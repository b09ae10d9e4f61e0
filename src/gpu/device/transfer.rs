//! A copy in flight, which owns its buffers so that safe code cannot touch them.

use std::fmt;

use super::runtime::is_exiting;
use super::{Error, Stream};

/// A copy in flight, from [`Stream::copy`].
///
/// Dropping it waits for the copy and then frees the buffers. Forgetting it leaks them.
#[must_use = "dropping a transfer waits for it and frees both buffers"]
pub struct Transfer<'stream, S, D> {
    stream: &'stream Stream,
    /// `None` once the wait is over.
    buffers: Option<(S, D)>,
}

impl<'stream, S, D> Transfer<'stream, S, D> {
    pub(super) fn new(stream: &'stream Stream, buffers: (S, D)) -> Self {
        let buffers = Some(buffers);
        Self { stream, buffers }
    }

    /// Waits for everything queued on the stream, and returns the source and the destination.
    ///
    /// # Errors
    /// If the driver reports a failure. The device may still be using the buffers, so they leak.
    pub fn wait(mut self) -> Result<(S, D), Error> {
        self.finish()
    }

    fn finish(&mut self) -> Result<(S, D), Error> {
        let buffers = self.buffers.take().expect("a transfer finishes once");
        let buffers = std::mem::ManuallyDrop::new(buffers);
        self.stream.synchronize()?;
        Ok(std::mem::ManuallyDrop::into_inner(buffers))
    }
}

impl<S, D> Drop for Transfer<'_, S, D> {
    fn drop(&mut self) {
        if self.buffers.is_some()
            && let Err(error) = self.finish()
            && !is_exiting()
        {
            error.warn("leaked the buffers of a failed copy");
        }
    }
}

impl<S, D> fmt::Debug for Transfer<'_, S, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer")
            .field("stream", self.stream)
            .finish_non_exhaustive()
    }
}

/// A copy that [`Stream::copy`] could not start, with its buffers. `?` turns it into an [`Error`].
pub struct NotStarted<S, D>(Box<(Error, (S, D))>);

impl<S, D> NotStarted<S, D> {
    pub(super) fn new(error: Error, buffers: (S, D)) -> Self {
        Self(Box::new((error, buffers)))
    }

    /// Why it did not start.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The source and the destination, unchanged.
    pub fn into_buffers(self) -> (S, D) {
        self.0.1
    }
}

impl<S, D> From<NotStarted<S, D>> for Error {
    fn from(not_started: NotStarted<S, D>) -> Self {
        not_started.0.0
    }
}

impl<S, D> fmt::Display for NotStarted<S, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl<S, D> fmt::Debug for NotStarted<S, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NotStarted").field(self.error()).finish()
    }
}

impl<S, D> std::error::Error for NotStarted<S, D> {}
