//! The four tests, their options, and the verdict.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::file::Scratch;
use super::run::Run;
use super::{Failure, Outcome, Report, churn, file, peer, round_trip};
use crate::gpu::device::{Backend, Device, Error};
use crate::settings::{self, OnSkip};

/// A copy test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Test {
    /// Pinned memory to the device and back, at odd sizes and offsets too.
    RoundTrip,
    /// One device to another with peer access on, and from there to pinned memory.
    Peer,
    /// 51 transfers on 51 threads and streams, among 8 device buffers and 2 pinned ones.
    Churn,
    /// Device memory to an `O_DIRECT` file and back, with cuFile where it works.
    File,
}

/// Where a copy test runs, and on how much data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The size of each buffer: 128 MiB by default.
    pub size_bytes: usize,
    /// `None` is `auto`. The default follows `HOSTALLOC_BACKEND`.
    pub backend: Option<Backend>,
    /// The ordinal of the device to start from: 0 by default.
    pub device: usize,
    /// Where [`Test::File`] makes its file: the current folder by default.
    pub dir: PathBuf,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            size_bytes: 128 << 20,
            backend: Backend::configured(),
            device: 0,
            dir: ".".into(),
        }
    }
}

impl Options {
    fn resolve(&self) -> Result<Device, Error> {
        if self.size_bytes == 0 {
            return Err(Error::invalid(
                "a copy test needs a size of at least 1 byte",
            ));
        }
        self.backend
            .map_or_else(Backend::detect, Ok)?
            .device(self.device)
    }
}

impl Test {
    /// Every test, in the order that the command runs them.
    pub const ALL: &[Self] = &[Self::RoundTrip, Self::Peer, Self::Churn, Self::File];

    /// Its name on the command line: `round-trip`, `peer`, `churn` or `file`.
    pub fn name(self) -> &'static str {
        match self {
            Self::RoundTrip => "round-trip",
            Self::Peer => "peer",
            Self::Churn => "churn",
            Self::File => "file",
        }
    }

    /// Runs it. Tests in one process take turns, since they share peer access and the link.
    ///
    /// It prints nothing, so a skip shows only if you print the report. Breaking the `limit` of your
    /// own test or scope is a failure, not a skip.
    ///
    /// # Errors
    /// Only if it cannot begin: the back end is absent or broken, or an option is wrong.
    /// A test that fails returns a [`Report`] that says so.
    pub fn run(self, options: &Options) -> Result<Report, Error> {
        run_with_progress(self, options, |_| {})
    }

    pub(super) fn run_on(
        self,
        device: Device,
        options: &Options,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Report, Error> {
        static TURN: Mutex<()> = Mutex::new(());
        // A test that panicked in its turn left nothing behind that matters to the next.
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut run = Run {
            device,
            size_bytes: options.size_bytes,
            timed_bytes: 0,
            elapsed: Duration::ZERO,
            notes: Vec::new(),
            progress,
        };
        let result = match self {
            Self::RoundTrip => round_trip::run(&mut run),
            Self::Peer => peer::run(&mut run),
            Self::Churn => churn::run(&mut run),
            Self::File => file::run(&mut run, &Scratch::create(&options.dir)?),
        };
        run.advance(1, 1);
        Ok(Report {
            test: self,
            device,
            outcome: result.map_or_else(Outcome::from, |()| Outcome::Passed),
            bytes: run.timed_bytes,
            elapsed: run.elapsed,
            notes: run.notes,
        })
    }
}

/// Gives the error that [`Test::run`] would begin with, and copies nothing.
pub fn check_options(test: Test, options: &Options) -> Result<(), Error> {
    options.resolve()?;
    if test == Test::File {
        Scratch::create(&options.dir)?;
    }
    Ok(())
}

/// [`Test::run`], calling `progress` with the share that is done, from 0 to 1.
pub fn run_with_progress(
    test: Test,
    options: &Options,
    mut progress: impl FnMut(f64),
) -> Result<Report, Error> {
    let device = options.resolve()?;
    let mut report = test.run_on(device, options, &mut progress)?;

    let no_gpu = (options.backend.is_none() && device.backend() == Backend::Host)
        .then(|| "no GPU was tested: none was found, so software devices stood in".to_owned());
    let untested = match &report.outcome {
        Outcome::Skipped(reason) => Some(reason.clone()),
        Outcome::Passed => no_gpu.clone(),
        Outcome::Failed(_) => None,
    };
    match untested.filter(|_| matches!(settings::get().on_skip, OnSkip::Fail)) {
        Some(reason) => report.outcome = Outcome::Failed(Failure::NotTested(reason)),
        None => report.notes.extend(no_gpu),
    }
    Ok(report)
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
