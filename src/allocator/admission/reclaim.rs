//! Gets idle pinned memory back before anything is refused for want of it.

use std::sync::OnceLock;
use std::time::Duration;

use crate::allocator::ledger;

/// Unpinning waits for the device, which may be busy for good.
const TIMEOUT: Duration = Duration::from_secs(2);

static RECLAIMER: OnceLock<fn(Duration) -> bool> = OnceLock::new();

/// `reclaimer` runs inside the allocator, so it must not allocate or call a driver. It waits at
/// most the time given, and says whether any memory went back to the system.
#[cfg(feature = "device")]
pub fn set_reclaimer(reclaimer: fn(Duration) -> bool) {
    RECLAIMER.get_or_init(|| reclaimer);
}

/// Whether any idle memory went back. The caller must not have the ledger locked.
pub fn reclaim() -> bool {
    RECLAIMER
        .get()
        .is_some_and(|reclaimer| ledger::pinned_idle() > 0 && reclaimer(TIMEOUT))
}
