//! One process of a tree, and what is known of its pages.

use super::kernel;
use super::procfs::{self, Memory, Stat};
use super::sightings::Mapped;
use crate::system::Pid;

#[derive(Default)]
pub struct Member {
    /// Its nearest ancestor in the tree.
    pub parent: Option<Pid>,
    /// The member whose address space it lives in, as the child of `vfork` or `CLONE_VM` does.
    pub host: Option<Pid>,
    /// Its place in the order in which members were found.
    pub rank: usize,
    /// As of the last search for members.
    pub stat: Stat,
    /// All zero while it has a host.
    pub memory: Memory,
    /// Its part of what the tree holds.
    pub part: usize,
    pub mapped: Mapped,
    /// Its figures when its mappings were last read.
    pub when_mapped: Memory,
    /// Its share of nameless shared memory, and its managed memory, at the last count of pages.
    pub nameless: usize,
    pub managed: usize,
    /// The most of its anonymous memory that it can have from a fork. Unknown at first.
    inherited: Option<usize>,
    /// Of its anonymous memory, what is other processes' share or has been given back.
    not_its_own: usize,
    given_back: usize,
}

/// What a process holds of one kind of memory.
#[derive(Clone, Copy, Default)]
pub struct Part {
    /// With pages that others map too shared out.
    pub share: usize,
    /// With those pages in full. The tree holds at least this.
    pub whole: usize,
}

impl Member {
    pub fn new(parent: Option<Pid>, rank: usize) -> Self {
        Self {
            parent,
            host: parent,
            rank,
            ..Self::default()
        }
    }

    /// Reads its counts, and says whether it is alive. `of_elders` is the most anonymous memory
    /// that any earlier member has.
    pub fn look(&mut self, pid: Pid, of_elders: usize) -> bool {
        // First, since the figures that were read before an `exec` would be the host's.
        self.host = self.host.filter(|&host| lives_in(pid, host));
        let Some(memory) = procfs::memory(pid) else {
            return false;
        };
        if self.host.is_some() {
            self.memory = Memory::default();
            return true;
        }
        let inherited = self.inherited.unwrap_or_else(|| {
            // Until its pages are counted, a fork is taken to share all that it can.
            let is_a_fork = of_elders > 0 && procfs::stat(pid).is_some_and(|stat| stat.is_a_copy);
            self.not_its_own = if is_a_fork { of_elders } else { 0 };
            self.not_its_own
        });
        self.inherited = Some(inherited.min(memory.anonymous));
        let fall = self.memory.anonymous.saturating_sub(memory.anonymous);
        self.given_back = self.given_back.min(memory.anonymous);
        self.not_its_own = self.not_its_own.min(memory.anonymous);
        self.managed =
            (self.managed).saturating_sub(self.memory.files.saturating_sub(memory.files));
        // It has started another program, or given up most of what it had.
        if fall > memory.anonymous && procfs::stat(pid).is_some_and(|stat| !stat.is_a_copy) {
            self.inherited = Some(0);
        }
        self.memory = memory;
        true
    }

    /// Counts its anonymous pages, and returns how many are proven to be its own.
    pub fn count_pages(&mut self, pid: Pid, of_elders: usize) -> Part {
        let Some(pages) = procfs::pages(pid) else {
            self.not_its_own = self.inherited.unwrap_or(0).min(of_elders);
            return self.anonymous();
        };
        let swapped = self.memory.swapped.max(pages.swapped_share);
        let share = pages.resident_share.saturating_sub(pages.given_back) + pages.swapped_share;
        self.given_back = pages.given_back;
        self.not_its_own = pages.resident + swapped - share;
        Part {
            share,
            whole: pages.resident.saturating_sub(pages.given_back) + swapped,
        }
    }

    pub fn anonymous(&self) -> Part {
        Part {
            share: self.memory.anonymous.saturating_sub(self.not_its_own),
            whole: self.memory.anonymous.saturating_sub(self.given_back),
        }
    }

    pub fn nameless(&self) -> Part {
        let beyond_named = self.memory.shared.saturating_sub(self.mapped.named);
        Part {
            share: self.nameless.min(self.most_nameless()),
            whole: beyond_named.min(self.mapped.nameless),
        }
    }

    pub fn most_nameless(&self) -> usize {
        self.memory.shared.min(self.mapped.nameless)
    }

    pub fn most_managed(&self) -> usize {
        self.memory.files.min(self.mapped.managed)
    }

    /// What it would hold if it shared nothing, and had given nothing back.
    pub fn at_most(&self) -> usize {
        self.memory.anonymous + self.memory.kernel + self.most_nameless() + self.most_managed()
    }
}

/// Where the kernel will not say, the figures do: each of the guest's lies between two readings of
/// the host's. A fork's do not, since it starts with no page of any file mapped.
fn lives_in(guest: Pid, host: Pid) -> bool {
    const ATTEMPTS: usize = 3;
    let figures = |pid| {
        let memory = procfs::memory(pid)?;
        Some([memory.address_space, memory.anonymous, memory.files])
    };
    let match_once = || {
        let (before, own, after) = (figures(host)?, figures(guest)?, figures(host)?);
        let is_between =
            |at: usize| (before[at].min(after[at])..=before[at].max(after[at])).contains(&own[at]);
        Some((0..own.len()).all(is_between))
    };
    kernel::have_one_address_space(guest, host).unwrap_or_else(|| {
        procfs::stat(guest).is_some_and(|stat| stat.is_a_copy)
            && (0..ATTEMPTS).any(|_| match_once() == Some(true))
    })
}
