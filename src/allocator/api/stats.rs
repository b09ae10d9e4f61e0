//! The process's figures.

use std::fmt;

use super::warn_unless_installed;
use crate::allocator::admission;
use crate::allocator::ledger;
use crate::os::Bytes;

/// The requested bytes of all live blocks, pinned buffers and reservations.
///
/// Exact when no other thread is allocating or freeing.
pub fn bytes_in_use() -> usize {
    warn_unless_installed();
    ledger::bytes_in_use()
}

/// The high-water mark of [`bytes_in_use`], to within 64 KiB for each thread.
///
/// A [`Scope`](crate::Scope)'s peak is exact.
pub fn peak_bytes() -> usize {
    warn_unless_installed();
    ledger::process_figures().peak
}

/// The largest request that would be admitted now on this thread, or `None` if nothing bounds it.
///
/// It reads the system's free memory afresh.
pub fn bytes_available() -> Option<usize> {
    warn_unless_installed();
    admission::available()
}

/// A snapshot of the process's figures.
///
/// ```
/// println!("{}", hostalloc::stats());
/// ```
pub fn stats() -> Stats {
    let bytes_available = bytes_available();
    let map_bytes = ledger::lock().map.bytes();
    let figures = ledger::process_figures();
    Stats {
        bytes_in_use: figures.bytes,
        peak_bytes: figures.peak,
        bytes_available,
        live_blocks: figures.blocks,
        pinned_bytes: figures.pinned,
        pinned_idle_bytes: ledger::pinned_idle(),
        refusals: admission::refusals(),
        misuses: figures.misuses,
        map_bytes,
    }
}

/// What [`stats`] returns. `Display` gives a short table for people.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// See [`bytes_in_use`].
    pub bytes_in_use: usize,
    /// See [`peak_bytes`].
    pub peak_bytes: usize,
    /// See [`bytes_available`].
    pub bytes_available: Option<usize>,
    /// The number of live heap blocks.
    pub live_blocks: usize,
    /// The part of `bytes_in_use` that is in pinned buffers.
    pub pinned_bytes: usize,
    /// Pinned memory beyond what buffers asked for: rounding, and what is kept for reuse. It is not part of `bytes_in_use`.
    pub pinned_idle_bytes: usize,
    /// Requests refused so far. A [`check`](crate::check) is not a request.
    pub refusals: u64,
    /// Double, unknown and wrong-layout frees so far.
    pub misuses: u64,
    /// The memory that holds the map of live blocks. It is not part of `bytes_in_use`.
    pub map_bytes: usize,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "in use     {} in {} blocks",
            Bytes(self.bytes_in_use),
            self.live_blocks
        )?;
        writeln!(f, "peak       {}", Bytes(self.peak_bytes))?;
        match self.bytes_available {
            Some(bytes) => writeln!(f, "available  {}", Bytes(bytes))?,
            None => writeln!(f, "available  no bound")?,
        }
        writeln!(
            f,
            "pinned     {} in use, {} idle",
            Bytes(self.pinned_bytes),
            Bytes(self.pinned_idle_bytes)
        )?;
        writeln!(f, "refusals   {}", self.refusals)?;
        writeln!(f, "misuses    {}", self.misuses)?;
        write!(f, "map        {}", Bytes(self.map_bytes))
    }
}
