//! Counts a refusal and prints its line, which names the test and the scopes that hold the most.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Refusal, RefusalKind, fallible, policy, sampling};
use crate::allocator::channel::{self, Bound, Null};
use crate::allocator::ledger::{self, Account, AccountId, Ledger, context, unsigned};
use crate::allocator::thread::ThreadState;
use crate::os::{self, Bytes, RepeatCap, Text};

const HOLDERS_NAMED: usize = 3;
/// A scope with under this part of the bytes in use is not to blame.
const LEAST_HOLDER_SHARE: i64 = 100;

static REFUSALS: AtomicU64 = AtomicU64::new(0);

pub fn refusals() -> u64 {
    REFUSALS.load(Relaxed)
}

/// Announces a refusal that the caller gets as a value.
#[cold]
pub fn announce(refusal: &Refusal) {
    REFUSALS.fetch_add(1, Relaxed);
    if refusal.kind() != RefusalKind::Injected {
        explain(refusal, &ThreadState::get().refusal_lines);
    }
}

/// Announces a refusal for which the allocator returns null.
#[cold]
pub fn announce_null(refusal: Refusal) {
    let thread = ThreadState::get();
    if thread.is_fallible.get() {
        return fallible::deliver(refusal);
    }
    REFUSALS.fetch_add(1, Relaxed);
    explain(&refusal, &thread.null_lines);
    if let Some(channel) = channel::inherited().filter(|_| !channel::is_giving_up()) {
        let null = Null {
            bound: match refusal.kind() {
                RefusalKind::Limit => Bound::ProcessLimit,
                RefusalKind::Headroom => Bound::Headroom,
                _ => Bound::Other,
            },
            request_bytes: refusal.requested_bytes(),
            most_possible_bytes: policy::most_possible_bytes(),
            counted: ledger::test_figures().counted(),
        };
        channel.post_null(&refusal, null);
    }
}

/// Tells the profile, if there is one, and prints the line.
fn explain(refusal: &Refusal, lines: &RepeatCap) {
    let has_profile = ledger::lock().profile(context::current()).is_some();
    let stack = has_profile.then(sampling::stack_here);
    if let Some(stack) = stack
        && let Some((profile, live)) = ledger::lock().profile(context::current())
    {
        profile.refused(&stack, refusal.requested_bytes(), live);
    }

    if lines.allows("refusals") {
        let mut circumstances = Text::<1536>::new();
        let _ = describe(&mut circumstances, &mut ledger::lock(), refusal.kind());
        os::say(format_args!("{refusal}{circumstances}"));
    }
}

fn describe(line: &mut impl Write, ledger: &mut Ledger, kind: RefusalKind) -> fmt::Result {
    let accounts = &mut ledger.accounts;
    let is_shortage = !matches!(kind, RefusalKind::ScopeLimit | RefusalKind::Injected);
    if is_shortage {
        accounts.recall(AccountId::ROOT);
    }

    let mut scopes = accounts.lineage(context::current());
    let mut scopes = scopes.by_ref().take_while(|&(id, _)| id != AccountId::ROOT);
    match (scopes.next(), scopes.last()) {
        (Some((_, innermost)), Some((_, outermost))) => {
            write!(line, "; in `{}`", outermost.name)?;
            if !innermost.rules.excused {
                write!(line, ", scope `{}`", innermost.name)?;
            }
        }
        // A scope's own limit has named it already.
        (Some(_), None) if kind == RefusalKind::ScopeLimit => {}
        (Some((_, only)), None) => write!(line, "; in `{}`", only.name)?,
        (None, _) => {
            if let Some(name) = os::thread::name().filter(|_| kind != RefusalKind::ScopeLimit) {
                write!(line, "; on thread `{name}`")?;
            }
        }
    }
    if !is_shortage {
        return Ok(());
    }

    let mut largest: [Option<&Account>; HOLDERS_NAMED] = [None; _];
    let least = accounts[AccountId::ROOT].bytes / LEAST_HOLDER_SHARE;
    let is_holder = |scope: &&Account| scope.parent == AccountId::ROOT && scope.bytes > least;
    for scope in accounts.scopes().filter(is_holder) {
        let holds_less =
            |other: &Option<&Account>| other.map_or(0, |other| other.bytes) < scope.bytes;
        if let Some(rank) = largest.iter().position(holds_less) {
            largest[rank..].rotate_right(1);
            largest[rank] = Some(scope);
        }
    }
    for (rank, scope) in largest.into_iter().flatten().enumerate() {
        let lead = if rank == 0 { "; most is held by" } else { "," };
        write!(
            line,
            "{lead} `{}` ({})",
            scope.name,
            Bytes(unsigned(scope.bytes))
        )?;
    }
    Ok(())
}
