//! The list of live blocks.

use std::sync::Arc;

use super::warn_unless_installed;
use crate::allocator::admission;
use crate::allocator::ledger::{self, AccountId, Name, Record};
use crate::os::pages::{self, PageVec, Pages};

/// A heap block that was live when [`live_blocks`] was called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    address: usize,
    size: usize,
    align: usize,
    scope: Option<Arc<str>>,
}

impl Block {
    /// Where it starts.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The bytes that were requested.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The alignment that was requested.
    pub fn align(&self) -> usize {
        self.align
    }

    /// The name of the innermost scope that allocated it.
    pub fn scope(&self) -> Option<&str> {
        self.scope.as_deref()
    }
}

/// Every live heap block, in order of address. Other threads wait while the map is read.
///
/// The list itself is not in the list, is never refused, and belongs to no scope. Pinned buffers
/// and reservations are not blocks. A block that another thread is resizing is listed at its old
/// address, which a newer one may have too.
pub fn live_blocks() -> Vec<Block> {
    warn_unless_installed();
    let (mut records, names) = snapshot();
    records.sort_unstable_by_key(|record| record.address);
    admission::internal(|| {
        let share = |(_, name): &(_, Name)| Arc::<str>::from(name.to_string());
        let shared = Vec::from_iter(names.iter().map(share));
        let block = |record: &Record| {
            let named = names.binary_search_by_key(&record.account, |&(account, _)| account);
            Block {
                address: record.address,
                size: record.size,
                align: record.align,
                scope: named.ok().map(|index| Arc::clone(&shared[index])),
            }
        };
        records.iter().map(block).collect()
    })
}

/// Names are read under the same lock as the records, before an account's id can be reused. They
/// come in order of account.
fn snapshot() -> (PageVec<Record>, PageVec<(AccountId, Name)>) {
    let mut ledger = ledger::lock();
    let mut records = ledger.records(|_, _| true);
    records.sort_unstable_by_key(|record| record.account);

    let mut names = PageVec::new_in(Pages);
    for run in records.chunk_by(|a, b| a.account == b.account) {
        let mut lineage = ledger.accounts.lineage(run[0].account);
        let named = lineage.find(|(_, account)| !account.rules.excused);
        if let Some((_, scope)) = named.filter(|&(id, _)| id != AccountId::ROOT) {
            pages::push_or_abort(&mut names, (run[0].account, scope.name));
        }
    }
    (records, names)
}
