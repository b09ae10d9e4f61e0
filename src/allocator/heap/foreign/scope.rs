//! The figures of one C or C++ test, whose threads enter no scope themselves.

use crate::allocator::channel;
use crate::allocator::ledger::{self, AccountId, Figures, Handle, Rules, context};
use crate::allocator::stacks::Picture;

/// Owns what every thread allocates until it is dropped. Keep one at a time.
#[derive(Debug)]
pub struct ProcessScope(Handle);

impl ProcessScope {
    /// `None` if the system has no memory for it.
    pub fn enter(name: &str) -> Option<Self> {
        let handle = Handle::new(name, Some(AccountId::ROOT), Rules::default())?;
        ledger::start_sampling(handle.id());
        context::set_default_account(handle.id());
        Some(Self(handle))
    }

    /// What it owns now, and has owned.
    pub fn figures(&self) -> Figures {
        ledger::figures(self.0.id())
    }

    /// What held its peak, unless the process is sampled as a whole for its parent.
    pub fn picture(&self) -> Option<Picture> {
        ledger::picture(self.0.id()).filter(|_| channel::inherited().is_none())
    }
}

impl Drop for ProcessScope {
    fn drop(&mut self) {
        context::set_default_account(AccountId::ROOT);
    }
}
