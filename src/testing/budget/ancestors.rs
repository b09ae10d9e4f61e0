//! Which shares belong to the tests that started this process.
//!
//! A descendant that queued behind such a share would wait for a test that waits for it.

use std::{env, fs, iter, process};

use hostalloc_protocol::WATCHED_VARIABLE;

use super::claim::{Entry, Place};
use super::labels::Loan;

/// What [`WATCHED_VARIABLE`] says in this process.
pub fn enclosing_tokens() -> Vec<u64> {
    let tokens = env::var(WATCHED_VARIABLE).unwrap_or_default();
    tokens.split(',').flat_map(str::parse).collect()
}

/// This thread, as `/proc` numbers it.
pub(super) fn this_thread() -> Option<u32> {
    let link = fs::read_link("/proc/thread-self").ok()?;
    link.file_name()?.to_str()?.parse().ok()
}

/// The places of the shares that this process's ancestors hold for it, the nearest last.
pub(super) fn shares_among(everyone: &[Entry]) -> Vec<Place> {
    let mut others = everyone
        .iter()
        .filter(|entry| entry.claim.holding && entry.claim.pid != process::id())
        .peekable();
    if others.peek().is_none() {
        return Vec::new();
    }
    let tokens = enclosing_tokens();
    let lineage: Vec<u32> = iter::successors(Some(process::id()), |&pid| parent_of(pid)).collect();
    let is_for_us = |entry: &&Entry| {
        let terms = entry.label.as_ref().map(|label| &label.terms);
        if let Some(token) = terms.and_then(|terms| terms.token) {
            return tokens.contains(&token);
        }
        let thread = terms.and_then(|terms| terms.thread);
        lineage.windows(2).any(|pair| {
            let (child, parent) = (pair[0], pair[1]);
            parent == entry.claim.pid && thread.is_none_or(|id| may_have_started(parent, id, child))
        })
    };
    let shares = others.filter(is_for_us);
    shares.map(|entry| entry.claim.place).collect()
}

/// As much of `bytes` as other descendants have left of the share at `from`.
pub(super) fn loan(everyone: &[Entry], from: Place, bytes: usize) -> Loan {
    let share = everyone.iter().find(|entry| entry.claim.place == from);
    let loans = everyone
        .iter()
        .filter_map(|entry| entry.label.as_ref()?.terms.loan)
        .filter(|loan| loan.from == from);
    let left = loans.fold(share.map_or(0, Entry::bytes), |left, loan| {
        left.saturating_sub(loan.bytes)
    });
    Loan {
        from,
        bytes: bytes.min(left),
    }
}

fn parent_of(pid: u32) -> Option<u32> {
    #[cfg(unix)]
    if pid == process::id() {
        return Some(std::os::unix::process::parent_id()).filter(|&parent| parent != 0);
    }
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before it may hold anything, spaces and brackets included.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let parent = str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?;
    parent.parse().ok().filter(|&parent| parent != 0)
}

/// Tests that share a process each have a thread, whose name the threads that they spawn inherit.
fn may_have_started(pid: u32, thread: u32, child: u32) -> bool {
    let read = |thread: u32, file: &str| fs::read(format!("/proc/{pid}/task/{thread}/{file}")).ok();
    let child = child.to_string();
    let lists_child = |children: Vec<u8>| {
        let mut children = children.split(u8::is_ascii_whitespace);
        children.any(|listed| listed == child.as_bytes())
    };
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    let starter = (threads.into_iter().flatten().flatten())
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .find(|&id| read(id, "children").is_some_and(lists_child));
    // The main thread takes over the children of a thread that ends.
    read(thread, "comm").is_some_and(|name| {
        starter.is_none_or(|id| id == pid || read(id, "comm").is_some_and(|other| other == name))
    })
}
