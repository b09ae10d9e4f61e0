//! Why a request was refused.

use std::error::Error;
use std::fmt;

use bytemuck::TransparentWrapper;

use super::policy::ProcessLimit;
use crate::allocator::ledger::{self, Name};
use crate::os::memory::Bound;
use crate::os::{Bytes, Text};

/// A request for memory that was refused. Its `Display` gives the figures and the bound's source.
///
/// ```
/// let refusal = hostalloc::check(usize::MAX).unwrap_err();
/// assert_eq!(refusal.kind(), hostalloc::RefusalKind::Overflow);
/// ```
#[derive(Clone)]
pub struct Refusal {
    request: usize,
    in_use: usize,
    cause: Cause,
}

/// The kinds of [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// The process would go over `HOSTALLOC_LIMIT`.
    Limit,
    /// The machine or a cgroup does not have that much left.
    Headroom,
    /// A scope or test would go over its own limit.
    ScopeLimit,
    /// Failure injection picked this request.
    Injected,
    /// The size is more than can be addressed.
    Overflow,
    /// The request was admitted, but the allocator beneath or the system could not meet it.
    AllocatorFailure,
}

#[derive(Clone, Copy)]
enum Cause {
    Limit(ProcessLimit),
    Headroom {
        ceiling: usize,
        bound: Bound<'static>,
    },
    // A short name keeps `Result<_, Refusal>` small.
    ScopeLimit {
        limit: usize,
        name: Text<64>,
    },
    Injected {
        number: u64,
    },
    Overflow,
    AllocatorFailure,
    MapFull,
}

impl Refusal {
    /// Which bound was hit.
    pub fn kind(&self) -> RefusalKind {
        match self.cause {
            Cause::Limit(_) => RefusalKind::Limit,
            Cause::Headroom { .. } => RefusalKind::Headroom,
            Cause::ScopeLimit { .. } => RefusalKind::ScopeLimit,
            Cause::Injected { .. } => RefusalKind::Injected,
            Cause::Overflow => RefusalKind::Overflow,
            Cause::AllocatorFailure | Cause::MapFull => RefusalKind::AllocatorFailure,
        }
    }

    /// The bytes asked for: the growth of a `realloc`, or `usize::MAX` if the size overflowed.
    pub fn requested_bytes(&self) -> usize {
        self.request
    }

    /// The bytes in use at the time: the scope's for a scope limit, otherwise the process's.
    pub fn bytes_in_use(&self) -> usize {
        self.in_use
    }

    /// The most that could have been in use: the limit, or the bytes in use plus the headroom.
    pub fn bound_bytes(&self) -> Option<usize> {
        match self.cause {
            Cause::Limit(ProcessLimit { bytes, .. }) | Cause::ScopeLimit { limit: bytes, .. } => {
                Some(bytes)
            }
            Cause::Headroom { ceiling, .. } => Some(ceiling.max(self.in_use)),
            Cause::Injected { .. } | Cause::Overflow | Cause::AllocatorFailure | Cause::MapFull => {
                None
            }
        }
    }

    pub(super) fn limit(request: usize, in_use: usize, limit: ProcessLimit) -> Self {
        Self {
            request,
            in_use,
            cause: Cause::Limit(limit),
        }
    }

    pub(super) fn headroom(
        request: usize,
        in_use: usize,
        ceiling: usize,
        bound: Bound<'static>,
    ) -> Self {
        Self {
            request,
            in_use,
            cause: Cause::Headroom { ceiling, bound },
        }
    }

    pub(super) fn scope_limit(request: usize, in_use: usize, limit: usize, name: &Name) -> Self {
        let name = Text::concat(&[name.as_bytes()]);
        Self {
            request,
            in_use,
            cause: Cause::ScopeLimit { limit, name },
        }
    }

    pub(super) fn injected(request: usize, number: u64) -> Self {
        Self::unbounded(request, Cause::Injected { number })
    }

    pub(crate) fn overflow(request: usize) -> Self {
        Self::unbounded(request, Cause::Overflow)
    }

    pub(crate) fn allocator_failure(request: usize) -> Self {
        Self::unbounded(request, Cause::AllocatorFailure)
    }

    pub(crate) fn map_full(request: usize) -> Self {
        Self::unbounded(request, Cause::MapFull)
    }

    #[cold]
    fn unbounded(request: usize, cause: Cause) -> Self {
        Self {
            request,
            in_use: ledger::bytes_in_use(),
            cause,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_use = Bytes(self.in_use);
        write!(f, "refused {}: ", Bytes(self.request))?;
        match self.cause {
            Cause::Limit(ProcessLimit { bytes, variable }) => {
                write!(f, "{in_use} in use, limit {} ({variable})", Bytes(bytes))
            }
            Cause::Headroom { ceiling, bound } => write!(
                f,
                "{} left {bound}",
                Bytes(ceiling.saturating_sub(self.in_use))
            ),
            Cause::ScopeLimit { limit, name } => {
                write!(f, "{in_use} in use, limit {} (`{name}`)", Bytes(limit))
            }
            Cause::Injected { number } => write!(f, "failure injected into request {number}"),
            Cause::Overflow => f.write_str("the size overflows"),
            Cause::AllocatorFailure => {
                write!(f, "the allocator beneath failed, with {in_use} in use")
            }
            Cause::MapFull => write!(
                f,
                "the map of live blocks cannot grow, with {in_use} in use"
            ),
        }
    }
}

/// Includes the message, since `unwrap` and a failing `main` print this form.
impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Refusal({:?}, \"{self}\")", self.kind())
    }
}

impl Error for Refusal {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        matches!(self.cause, Cause::Limit(_) | Cause::Headroom { .. })
            .then_some(Shortage::wrap_ref(self))
    }
}

/// The source of a limit or headroom refusal. A test that returns one is skipped, and a source can
/// be found even behind a transparent wrapper, which hides the refusal itself.
#[derive(Debug, TransparentWrapper)]
#[repr(transparent)]
pub struct Shortage(pub Refusal);

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not enough memory")
    }
}

impl Error for Shortage {}
