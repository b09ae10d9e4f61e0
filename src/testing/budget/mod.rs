//! One budget for the `needs` of all of a user's test processes, with no daemon.
//!
//! Each test puts a claim at the back of one queue, and starts once it fits together with every
//! claim ahead of it. Claims ahead can only leave, so a big test is never starved. A share is a
//! promise between tests and not memory: it is no part of `bytes_in_use`.

mod ancestors;
mod claim;
mod denied;
pub mod labels;
#[cfg_attr(
    not(all(unix, target_pointer_width = "64")),
    path = "lock_file_unsupported.rs"
)]
mod lock_file;
mod queue;
mod request;
mod ticket;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use once_cell::race::OnceBox;

pub use ancestors::enclosing_tokens;
pub use claim::Holder;
pub use denied::Denied;
pub use request::Request;
pub use ticket::{Share, Ticket};

use super::records::folder::as_typed;
use crate::allocator::admission::{self, internal};
use crate::os;
use crate::settings::{self, Amount};
use queue::SharedQueue;

/// The kernel tells nobody when another process lets go of a lock, so waiters look this often.
const POLL: Duration = Duration::from_millis(4);
/// The rest is left to everything but tests.
const DEFAULT_LIMIT: Amount = Amount::Percent(95.0);

/// Waits until the test called `name`, which this thread runs, can have `bytes`.
pub fn acquire(name: &str, bytes: usize) -> Result<Share, Denied> {
    internal(|| Ticket::new(Request::new(name, bytes))?.wait())
}

/// The most that all shares may add up to, if anything bounds them.
pub fn limit() -> Option<usize> {
    match settings::get().shared_limit.unwrap_or(DEFAULT_LIMIT) {
        percent @ Amount::Percent(_) => percent.resolve(total_memory()?),
        amount => admission::resolve(amount),
    }
}

/// Set by the runner: the option or file that it passed on as `HOSTALLOC_SHARED_LIMIT`.
pub const SOURCE_VARIABLE: &str = "__HOSTALLOC_BUDGET_SOURCE";

/// Where [`limit`] came from.
pub fn limit_source() -> String {
    match settings::get().shared_limit {
        Some(_) => std::env::var(SOURCE_VARIABLE).unwrap_or("HOSTALLOC_SHARED_LIMIT".into()),
        None => "this machine's or container's memory less a margin".into(),
    }
}

/// Read once: it takes several files, and would be most of the cost of a turn.
fn total_memory() -> Option<usize> {
    static TOTAL: OnceBox<Option<usize>> = OnceBox::new();
    *TOTAL.get_or_init(|| Box::new(os::memory::total()))
}

/// The folder of the lock file.
pub fn folder() -> PathBuf {
    let chosen = settings::get().shared_dir.path();
    chosen.map_or_else(lock_file::default_folder, as_typed)
}

/// Everyone who holds a share or waits for one, in order of arrival.
pub fn holders() -> io::Result<Vec<Holder>> {
    internal(|| SharedQueue::of_this_process().lock().inspect())
}
