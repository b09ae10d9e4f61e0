//! Reports a free or `realloc` that does not match a live block.

use std::alloc::Layout;
use std::fmt;

use crate::allocator::admission::policy;
use crate::allocator::ledger::{self, AccountId, Ledger, Record, context};
use crate::allocator::thread::ThreadState;
use crate::os;
use crate::settings::{self, OnMisuse};

/// Counts a misuse against the current scope or, outside one, against the block's `account`.
pub fn count(ledger: &mut Ledger, account: AccountId) {
    let blamed = Some(context::current()).filter(|&current| current != AccountId::ROOT);
    if !policy::started().is_some_and(|policy| policy.std_is_shared) {
        (ledger.accounts).update(blamed.unwrap_or(account), |account| {
            account.history.misuses += 1
        });
    }
}

/// Follows [`count`], once the ledger is unlocked.
#[cold]
pub fn report_layout(operation: &str, real: &Record, claimed: Layout) {
    let call = Call(operation, real.address, Some(claimed));
    say(format_args!(
        "{call}: wrong layout; the block has {} bytes, align {}",
        real.size, real.align
    ));
}

/// Counts and reports that `operation` was given an address that is no live block.
#[cold]
pub fn report_unknown(operation: &str, address: usize, claimed: Option<Layout>) {
    count(&mut ledger::lock(), AccountId::ROOT);
    let call = Call(operation, address, claimed);
    say(format_args!(
        "{call}: no live block is there (a double free or an unknown pointer)"
    ));
}

fn say(what: fmt::Arguments<'_>) {
    let aborts = settings::get().on_misuse == OnMisuse::Abort;
    if aborts || ThreadState::get().misuse_lines.allows("misuses") {
        os::say(format_args!("misuse: {what}"));
    }
    if aborts {
        std::process::abort();
    }
}

struct Call<'a>(&'a str, usize, Option<Layout>);

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(operation, address, claimed) = self;
        write!(f, "{operation} of {address:#x}")?;
        claimed.map_or(Ok(()), |layout| {
            write!(f, " as {} bytes, align {}", layout.size(), layout.align())
        })
    }
}
