//! A claim on the budget, as the kernel keeps it and as people read it.

use std::fmt;

use super::labels::{Label, Printable};
use crate::os::Bytes;

/// A position in the queue: a lower one came first.
pub(super) type Place = u64;

/// A claim covers the places `place..=place + bytes`, so its extent alone tells its size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub place: Place,
    pub bytes: usize,
    pub holding: bool,
    /// As this process numbers it, or 0 for one in another container.
    pub pid: u32,
}

impl Claim {
    /// The places before this one are kept for the lock file's own use.
    pub const FIRST_PLACE: Place = 2;

    /// One past the last place covered.
    pub fn end(&self) -> Place {
        let bytes = self.bytes as Place;
        self.place.saturating_add(bytes).saturating_add(1)
    }

    /// The place behind all of `claims`. It leaves a gap, as locks that touch would be merged.
    pub fn place_behind(claims: impl Iterator<Item = Claim>) -> Place {
        let behind = claims.map(|claim| claim.end().saturating_add(1));
        behind.max().unwrap_or(Self::FIRST_PLACE)
    }
}

/// A claim with what its label says.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub claim: Claim,
    pub label: Option<Label>,
}

impl Entry {
    pub fn is_learned(&self) -> bool {
        self.label.as_ref().is_some_and(|label| label.terms.learned)
    }

    /// All that its test may use: the claim, and what an ancestor has lent.
    pub fn bytes(&self) -> usize {
        let loan = self.label.as_ref().and_then(|label| label.terms.loan);
        (self.claim.bytes).saturating_add(loan.map_or(0, |loan| loan.bytes))
    }

    pub fn describe(&self) -> Holder {
        Holder {
            name: self.label.as_ref().map(|label| label.name.clone()),
            pid: self.label.as_ref().map(|label| label.pid),
            bytes: self.bytes(),
            holding: self.claim.holding,
        }
    }
}

/// What `entries` take of the budget together.
pub(super) fn claimed_bytes<'a>(entries: impl Iterator<Item = &'a Entry>) -> usize {
    entries.fold(0, |sum, entry| sum.saturating_add(entry.claim.bytes))
}

/// A test that holds a share or waits for one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    /// Its name, unless the lock file was damaged.
    pub name: Option<String>,
    /// Its process, as numbered inside its own container.
    pub pid: Option<u32>,
    /// What it needs.
    pub bytes: usize,
    /// False while it waits.
    pub holding: bool,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("an unnamed test");
        write!(f, "{}", Printable(name))?;
        if let Some(pid) = self.pid {
            write!(f, " (pid {pid})")?;
        }
        let verb = if self.holding { "holds" } else { "waits for" };
        write!(f, " {verb} {}", Bytes(self.bytes))
    }
}

/// Holders on one line. The precision, as in `{:.3}`, is how many are named.
#[derive(Debug)]
pub(super) struct Roster(pub Vec<Holder>);

impl fmt::Display for Roster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("its holders have just left");
        }
        let named = f.precision().unwrap_or(usize::MAX).min(self.0.len());
        for (index, holder) in self.0[..named].iter().enumerate() {
            write!(f, "{}{holder}", if index == 0 { "" } else { ", " })?;
        }
        match self.0.len() - named {
            0 => Ok(()),
            rest => write!(f, ", and {rest} more"),
        }
    }
}
