//! What a copy test found.

use std::fmt;
use std::time::Duration;

use super::Test;
use crate::gpu::device::{Device, Error};

/// The result of one copy test. It displays as one line, and a line for each note.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a report may be of a failure"]
pub struct Report {
    /// The test that ran.
    pub test: Test,
    /// The device that it started from, which also names the back end.
    pub device: Device,
    /// Whether it passed.
    pub outcome: Outcome,
    /// The bytes of the timed copies.
    pub bytes: u64,
    /// How long those took. Writing and checking the data is not timed.
    pub elapsed: Duration,
    /// What else a reader should know, such as which path ran and why.
    pub notes: Vec<String>,
}

/// How a copy test ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// Every byte arrived, and every guard byte was left alone.
    Passed,
    /// The machine has too few devices or too little memory, as the text says.
    Skipped(String),
    /// Something went wrong.
    Failed(Failure),
}

/// Why a copy test failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Failure {
    /// Wrong bytes were found.
    Mismatch(Mismatch),
    /// A driver or the system reported an error, or the caller's own scope refused the memory.
    Error(Error),
    /// It was skipped or ran on no GPU, as the text says, and `HOSTALLOC_ON_SKIP` is `fail`.
    NotTested(String),
}

/// Wrong bytes in or around the memory of a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// Which copy, in words.
    pub copy: String,
    /// The size of that copy.
    pub len: usize,
    /// Where the first wrong byte is. Guard bytes lie below 0, and from `len` up.
    pub offset: isize,
    /// What should be there.
    pub expected: u8,
    /// What is there.
    pub found: u8,
    /// How many bytes are wrong.
    pub count: usize,
}

impl Report {
    /// The rate of the timed copies in GB/s (10^9 bytes a second), if the test passed.
    pub fn gigabytes_per_second(&self) -> Option<f64> {
        let rate = self.bytes as f64 / self.elapsed.as_secs_f64() / 1e9;
        (matches!(self.outcome, Outcome::Passed) && rate.is_finite()).then_some(rate)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<10}  {}  ", self.test, self.device)?;
        match &self.outcome {
            Outcome::Passed => f.write_str("pass")?,
            Outcome::Skipped(reason) => write!(f, "skipped: {reason}")?,
            Outcome::Failed(failure) => write!(f, "fail: {failure}")?,
        }
        if let Some(rate) = self.gigabytes_per_second() {
            write!(f, "  {rate:.2} GB/s")?;
        }
        self.notes
            .iter()
            .try_for_each(|note| write!(f, "\n    {note}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mismatch(mismatch) => mismatch.fmt(f),
            Self::Error(error) => error.fmt(f),
            Self::NotTested(reason) => write!(f, "{reason} (HOSTALLOC_ON_SKIP=fail)"),
        }
    }
}

impl std::error::Error for Failure {}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            copy,
            len,
            offset,
            expected,
            found,
            count,
        } = self;
        let plural = |count: &usize| if *count == 1 { "" } else { "s" };
        let (bytes, wrong_bytes) = (plural(len), plural(count));
        let guard = match usize::try_from(*offset) {
            Err(_) => " (a guard byte before the data)",
            Ok(offset) if offset >= *len => " (a guard byte after the data)",
            Ok(_) => "",
        };
        write!(
            f,
            "{copy}, {len} byte{bytes}: {count} wrong byte{wrong_bytes}, \
             first at offset {offset}{guard}: expected {expected:#04x}, found {found:#04x}"
        )
    }
}
