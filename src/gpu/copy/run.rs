//! The state of one running copy test, and the steps that all four share.

use std::fmt;
use std::time::{Duration, Instant};

use super::guarded::{GuardedSpan, Staging};
use super::{Failure, Outcome};
use crate::gpu::device::{Device, Error, ErrorKind, Stream};
use crate::{Refusal, RefusalKind};

/// Why a test ended early.
pub(super) enum Stop {
    Skipped(String),
    Failed(Failure),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        // These come from the caller's own scope, and say nothing of the machine.
        if let Some(RefusalKind::ScopeLimit | RefusalKind::Injected) =
            error.refusal().map(Refusal::kind)
        {
            return Self::Failed(Failure::Error(error));
        }
        match error.kind() {
            ErrorKind::Refused => Self::Skipped(format!("too little host memory: {error}")),
            ErrorKind::OutOfMemory => Self::Skipped(format!("too little memory: {error}")),
            _ => Self::Failed(Failure::Error(error)),
        }
    }
}

impl From<Stop> for Outcome {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Skipped(reason) => Self::Skipped(reason),
            Stop::Failed(failure) => Self::Failed(failure),
        }
    }
}

pub(super) struct Run<'a> {
    pub(super) device: Device,
    pub(super) size_bytes: usize,
    pub(super) timed_bytes: u64,
    pub(super) elapsed: Duration,
    pub(super) notes: Vec<String>,
    /// Takes the share of the test that is done, from 0 to 1.
    pub(super) progress: &'a mut dyn FnMut(f64),
}

impl Run<'_> {
    pub(super) fn advance(&mut self, done: usize, total: usize) {
        (self.progress)(done as f64 / total as f64);
    }

    /// Counts `copy` of `bytes` towards the reported rate.
    pub(super) fn timed<R>(
        &mut self,
        bytes: usize,
        copy: impl FnOnce() -> Result<R, Error>,
    ) -> Result<R, Error> {
        let start = Instant::now();
        let result = copy()?;
        self.elapsed += start.elapsed();
        self.timed_bytes += bytes as u64;
        Ok(result)
    }

    /// Copies a span to a poisoned one, timed, and checks what arrived.
    pub(super) fn hop(
        &mut self,
        stream: &Stream,
        from: GuardedSpan,
        to: GuardedSpan,
        staging: &mut Staging,
    ) -> Result<(GuardedSpan, GuardedSpan), Stop> {
        let (from, to) = self.timed(from.data().len, || stream.copy(from, to)?.wait())?;
        verify(&to, format_args!("{from} to {to}"), staging)?;
        Ok((from, to))
    }
}

/// Fails the test unless `span` holds its pattern between untouched guards.
pub(super) fn verify(
    span: &GuardedSpan,
    copy: impl fmt::Display,
    staging: &mut Staging,
) -> Result<(), Stop> {
    match span.check(copy, staging)? {
        Some(mismatch) => Err(Stop::Failed(Failure::Mismatch(mismatch))),
        None => Ok(()),
    }
}
