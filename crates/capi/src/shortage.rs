//! What a refusal means for the running test: a skip, or a failure and why.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hostalloc::__private::Bytes;
use hostalloc::{Refusal, RefusalKind};
use hostalloc_protocol::refusal::{Bound, Counted, Fate, Null};

/// A harness keeps a little for each test that it has run, which is no leak.
const LEAST_LEAK_BYTES: usize = 1 << 20;
/// Part of the reason for [`Objection::Leaks`].
pub const LEFT_BEHIND: &str = "that earlier tests left allocated";

/// The bytes in use up to which the running test is within its needs. Zero if it has stated none.
pub static NEEDS_CEILING: AtomicUsize = AtomicUsize::new(0);

/// What earlier tests had left allocated when the running one began.
pub static LEAKED_BEFORE: AtomicUsize = AtomicUsize::new(0);

/// The bytes in use plus the request, at the running test's last refusal for want of memory.
pub static WANTED: AtomicUsize = AtomicUsize::new(0);

/// Why a refusal is no skip.
#[derive(Clone, Copy)]
pub enum Objection {
    NoShortage,
    WrongLength,
    PastNeeds,
    /// It would have fitted without this many bytes.
    Leaks(usize),
}

/// Follows the refusal's own words.
impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoShortage => Ok(()),
            Self::WrongLength => f.write_str("; no machine has that much, so the length is wrong"),
            Self::PastNeeds => f.write_str("; that is more than the test said it needs"),
            Self::Leaks(bytes) => {
                write!(f, "; it would fit but for {} {LEFT_BEHIND}", Bytes(bytes))
            }
        }
    }
}

/// `None` if the refusal may skip the test.
pub fn judge(refusal: &Refusal) -> Option<Objection> {
    let null = Null {
        bound: match refusal.kind() {
            RefusalKind::Limit => Bound::ProcessLimit,
            RefusalKind::Headroom => Bound::Headroom,
            _ => return Some(Objection::NoShortage),
        },
        request_bytes: refusal.requested_bytes(),
        most_possible_bytes: None,
        counted: Counted {
            bytes: refusal.bytes_in_use(),
            ..Counted::default()
        },
    };
    WANTED.store(null.wanted_bytes(), Relaxed);
    // Whoever asks has passed the refusal on. A test that declared its needs is held to them.
    let fate = match NEEDS_CEILING.load(Relaxed) {
        0 => Fate::Returned,
        ceiling => Fate::Aborted {
            needs_bytes: Some(ceiling),
        },
    };
    if !null.is_skip(fate) {
        return Some(match null.is_wrong_length() {
            true => Objection::WrongLength,
            false => Objection::PastNeeds,
        });
    }
    let leaked = LEAKED_BEFORE.load(Relaxed);
    let would_fit = refusal.bound_bytes() >= Some(null.wanted_bytes().saturating_sub(leaked));
    (leaked >= LEAST_LEAK_BYTES && would_fit).then_some(Objection::Leaks(leaked))
}
