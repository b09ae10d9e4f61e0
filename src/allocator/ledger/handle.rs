//! Owning references to accounts.

use super::account::{Name, Rules};
use super::context;
use super::lock::lock;
use crate::allocator::map::AccountId;

/// Keeps an account open.
#[derive(Debug)]
pub struct Handle(AccountId);

impl Handle {
    /// A new child of `parent`, or of the current account, unless there is no memory for one.
    pub fn new(name: &str, parent: Option<AccountId>, rules: Rules) -> Option<Self> {
        let name = Name::concat(&[name.as_bytes()]);
        let mut ledger = lock();
        let parent = parent.unwrap_or_else(context::current);
        ledger.accounts.open(name, parent, rules).map(Self)
    }

    /// The account that this thread is in, which is exact from now on. `None` for the root.
    pub fn current() -> Option<Self> {
        let mut ledger = lock();
        let id = Some(context::current()).filter(|&id| id != AccountId::ROOT)?;
        if !std::mem::replace(&mut ledger.accounts[id].rules.exact, true) {
            ledger.accounts.recall(id);
        }
        ledger.accounts.retain(id);
        Some(Self(id))
    }

    pub fn id(&self) -> AccountId {
        self.0
    }

    pub fn name(&self) -> Name {
        lock().accounts[self.0].name
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        lock().accounts.retain(self.0);
        Self(self.0)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        lock().accounts.release(self.0);
    }
}
