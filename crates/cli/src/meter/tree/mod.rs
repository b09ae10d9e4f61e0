//! The processes of one test: which they are, and how they are signalled.

mod measure;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Instant;

use self::measure::Count;
use super::files::Files;
use super::member::Member;
use super::pace::Costly;
use super::spike::Spikes;
use super::{kernel, procfs};
use crate::system::{self, Pid};

/// One process, and its part of what the tree holds.
#[allow(dead_code)]
#[derive(Clone, Debug)]
pub struct Holder {
    pub pid: Pid,
    pub name: String,
    pub bytes: usize,
}

pub struct Tree {
    /// At the last measure. It can be too high until it is [confirmed](Self::confirm).
    pub held: usize,
    pub peak: usize,
    root: Pid,
    members: BTreeMap<Pid, Member>,
    /// Those that have ended too, since a segment outlives its creator.
    all_members: BTreeSet<Pid>,
    files: Files,
    spikes: Spikes,
    search: Costly,
    survey: Costly,
    since: Instant,
    surveyed: Instant,
    counting: Costly,
    last_count: Count,
    refusal: Option<i32>,
}

impl Tree {
    pub fn new(root: Pid) -> Self {
        let started = procfs::stat(root).map(|stat| kernel::file_time_at(stat.started));
        Self {
            held: 0,
            peak: 0,
            root,
            members: [(root, Member::new(None, 0))].into(),
            all_members: [root].into(),
            files: Files::new(started.unwrap_or_else(kernel::file_time)),
            spikes: Spikes::default(),
            search: Costly::default(),
            survey: Costly::default(),
            since: Instant::now(),
            surveyed: Instant::now(),
            counting: Costly::default(),
            last_count: Count::default(),
            refusal: None,
        }
    }

    pub fn root(&self) -> Pid {
        self.root
    }

    pub fn contains(&self, pid: Pid) -> bool {
        self.members.contains_key(&pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.members.keys().copied()
    }

    pub fn adopt(&mut self, orphan: Pid) {
        self.add(orphan, None);
    }

    /// Whether one has appeared that the last measure could not judge. None ever has.
    pub fn has_newcomer(&self) -> bool {
        false
    }

    /// Says whether any was still alive. Repeat it until none is, as one may have been forking.
    pub fn kill(&mut self) -> bool {
        self.signal(None, libc::SIGKILL)
    }

    fn signal(&mut self, under: Option<Pid>, signal: libc::c_int) -> bool {
        let gone = self.pids().filter(|&pid| procfs::stat(pid).is_none());
        (gone.collect::<Vec<_>>().into_iter()).for_each(|pid| self.remove(pid));
        self.find_members();
        let is_meant = |&pid: &Pid| under.is_none_or(|top| self.is_under(pid, top));
        let pids: Vec<Pid> = self.pids().filter(is_meant).collect();
        let errors = pids.iter().filter_map(|&pid| {
            let error = system::try_send(pid, signal).err()?.raw_os_error()?;
            (error != libc::ESRCH && procfs::memory(pid).is_some()).then_some(error)
        });
        self.refusal = errors.max();
        !pids.is_empty()
    }

    fn is_under(&self, pid: Pid, top: Pid) -> bool {
        let line = std::iter::successors(Some(pid), |pid| self.members.get(pid)?.parent);
        line.take(self.members.len() + 1).any(|pid| pid == top)
    }

    fn add(&mut self, pid: Pid, parent: Option<Pid>) -> bool {
        let is_new = !self.contains(pid);
        if is_new {
            self.all_members.insert(pid);
            let last = self.members.values().map(|member| member.rank).max();
            (self.members).insert(pid, Member::new(parent, last.map_or(0, |last| last + 1)));
        }
        is_new
    }

    fn remove(&mut self, gone: Pid) {
        let parent = self.members.remove(&gone).and_then(|member| member.parent);
        let mut heir = None;
        for (&pid, member) in &mut self.members {
            if member.parent == Some(gone) {
                member.parent = parent;
            }
            if member.host == Some(gone) {
                member.host = heir;
                heir = heir.or(Some(pid));
            }
        }
    }

    fn find_members(&mut self) {
        let mut unsearched: Vec<Pid> = self.pids().collect();
        while let Some(parent) = unsearched.pop() {
            for child in procfs::children(parent) {
                if self.add(child.pid, Some(parent)) {
                    unsearched.push(child.pid);
                }
            }
        }
    }
}

#[allow(dead_code)]
impl Tree {
    /// What that process and its descendants held at the last measure.
    pub fn held_under(&self, top: Pid) -> usize {
        let under = (self.members.iter()).filter(|&(&pid, _)| self.is_under(pid, top));
        under.map(|(_, member)| member.part).sum()
    }

    /// The process that holds the most, unless there is only one.
    pub fn largest(&self) -> Option<Holder> {
        let holders = self.holders();
        let are_several = holders.len() > 1;
        let largest = holders.into_iter().max_by_key(|holder| holder.bytes);
        largest.filter(|_| are_several)
    }

    /// Every live process.
    pub fn holders(&self) -> Vec<Holder> {
        let holder = |(&pid, member): (&Pid, &Member)| {
            Some(Holder {
                pid,
                name: procfs::name(pid)?,
                bytes: member.part,
            })
        };
        self.members.iter().filter_map(holder).collect()
    }

    pub fn freeze(&mut self) {
        self.signal(None, libc::SIGSTOP);
    }

    pub fn thaw(&mut self) {
        self.signal(None, libc::SIGCONT);
    }

    /// As [`Self::kill`], for that process and its descendants.
    pub fn kill_under(&mut self, top: Pid) -> bool {
        self.signal(Some(top), libc::SIGKILL)
    }

    /// Why the kernel refused the last signal to a process that is still there.
    pub fn refusal(&self) -> Option<io::Error> {
        self.refusal.map(io::Error::from_raw_os_error)
    }
}
