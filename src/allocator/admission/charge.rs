//! Counts memory that lives outside the heap.

use super::{Checks, Grant, MemoryRequest, Refusal, headroom};
use crate::allocator::ledger::{self, AccountId, signed};

/// What a [`Charge`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChargeKind {
    Reservation,
    /// Pinned memory that is still to be obtained.
    #[cfg(feature = "device")]
    Pinned,
    /// Pinned memory from the pool, which takes no more headroom.
    #[cfg(feature = "device")]
    PinnedResident,
}

/// Bytes that are admitted and counted, in the current scope too, until this is dropped.
#[derive(Debug)]
pub struct Charge {
    bytes: usize,
    pinned: usize,
    account: AccountId,
}

impl Charge {
    /// A refusal is neither printed nor counted; [`announce`](super::announce()) it if it stands.
    pub fn new(bytes: usize, kind: ChargeKind) -> Result<Self, Refusal> {
        let (pinned, checks) = match kind {
            ChargeKind::Reservation => (0, Checks::LimitAndHeadroom),
            #[cfg(feature = "device")]
            ChargeKind::Pinned => (bytes, Checks::LimitAndHeadroom),
            #[cfg(feature = "device")]
            ChargeKind::PinnedResident => (bytes, Checks::Limit),
        };
        if bytes > pinned {
            headroom::prepare_to_reserve();
        }
        let request = MemoryRequest::new(bytes, checks);
        let mut grant = Grant::admit(ledger::lock(), request, None)?;
        let account = grant.account();
        grant.ledger().accounts.retain(account);
        grant
            .ledger()
            .mark_off_heap(account, signed(bytes), signed(pinned));
        grant.count(signed(bytes), 0);
        Ok(Self {
            bytes,
            pinned,
            account,
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut ledger = ledger::lock();
        ledger.mark_off_heap(self.account, -signed(self.bytes), -signed(self.pinned));
        ledger.count(self.account, -signed(self.bytes), 0);
        ledger.accounts.release(self.account);
    }
}
