//! The processes outside a tree, as other suspects for a file that has grown.

use std::collections::{BTreeMap, BTreeSet};

use super::procfs;
use super::sightings::Sightings;
use crate::system::Pid;

/// What each had written at one moment.
pub struct Written(BTreeMap<Pid, usize>);

impl Written {
    pub fn now(tree: &[Pid]) -> Self {
        let written = |pid| Some((pid, procfs::written(pid)?));
        Self(outside(tree).filter_map(written).collect())
    }

    pub fn since(&self, then: &Self) -> usize {
        let rise = |(pid, now): (_, &usize)| now.saturating_sub(*then.0.get(pid).unwrap_or(&0));
        self.0.iter().map(rise).sum()
    }
}

/// What they have open or mapped.
pub fn sightings(tree: &[Pid]) -> Sightings {
    let mut seen = Sightings::default();
    for pid in outside(tree) {
        seen.add_open(pid);
        if procfs::memory(pid).is_some_and(|memory| memory.shared > 0) {
            seen.add_mapped(pid, |_| None);
        }
    }
    seen
}

/// The watcher is left out: it inherits the counts of the tests that it reaps.
fn outside(tree: &[Pid]) -> impl Iterator<Item = Pid> {
    let known: BTreeSet<Pid> = tree.iter().copied().chain([std::process::id()]).collect();
    procfs::processes().filter(move |pid| !known.contains(pid))
}
