//! The processes of one test, and what they hold with each page counted once.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::pace::{self, Costly};
use super::procfs::{self, Memory};
use crate::system::{self, Exit, Pid};

/// Less than this is not worth a walk of the page tables.
const WORTH_SHARING_OUT: usize = 2 << 20;
/// A smaller gap between the kernel's peak and ours may be only code that was loaded late.
const MISSED_SPIKE: usize = 8 << 20;
/// A test that ends before its first look has mapped code, with few faults, that no look counted.
const UNSEEN_CODE: usize = 8 << 20;

#[derive(Default)]
struct Member {
    /// The member that started it, as far as is known.
    parent: Option<Pid>,
    memory: Memory,
    counted_elsewhere: usize,
    /// What it held when that was last worked out.
    held_when_shared_out: usize,
    /// While it may be a `vfork` child, which shows its parent's memory: the thread that waits.
    borrows_from: Option<Pid>,
    is_new: bool,
}

/// One process, and its part of what the tree holds.
#[allow(dead_code)]
#[derive(Clone, Debug)]
pub struct Holder {
    pub pid: Pid,
    pub name: String,
    pub bytes: usize,
}

pub struct Tree {
    root: Pid,
    members: BTreeMap<Pid, Member>,
    search: Costly,
    sharing_out: Costly,
    pub held: usize,
    pub peak: usize,
    most_files: usize,
    most_shared: usize,
    refusal: Option<i32>,
}

impl Tree {
    pub fn new(root: Pid) -> Self {
        Self {
            root,
            members: [(root, Member::default())].into(),
            search: Costly::default(),
            sharing_out: Costly::default(),
            held: 0,
            peak: 0,
            most_files: 0,
            most_shared: 0,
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
        self.members.entry(orphan).or_default();
    }

    /// Whether one was left out of the last measure, for being too new to judge.
    pub fn has_newcomer(&self) -> bool {
        self.members
            .values()
            .any(|member| member.borrows_from.is_some())
    }

    /// `room` is how much more it could take before a bound.
    pub fn measure(&mut self, room: usize) {
        let slack = pace::time_to_take(room);
        if self.search.is_due(slack) {
            self.find_members();
        }
        let mut has_changed = false;
        self.members.retain(|&pid, member| {
            if let Some(starter) = member.borrows_from {
                let waits = || procfs::stat(starter).is_some_and(|stat| stat.is_suspended);
                let is_a_copy = procfs::stat(pid).is_some_and(|stat| stat.is_a_copy);
                if is_a_copy && (std::mem::take(&mut member.is_new) || waits()) {
                    return true;
                }
                member.borrows_from = None;
            }
            let memory = procfs::memory(pid);
            member.memory = memory.unwrap_or_default();
            // A fork that ends, or starts another program, leaves its part to the others.
            has_changed |= member.memory.held < member.counted_elsewhere
                || (memory.is_none() && member.held_when_shared_out > 0);
            memory.is_some()
        });

        let sum = |members: &BTreeMap<Pid, Member>| -> usize {
            let parts = members.values();
            parts
                .map(|member| member.memory.held.saturating_sub(member.counted_elsewhere))
                .sum()
        };
        if self.may_share() {
            let (estimate, bound) = (sum(&self.members), self.held.saturating_add(room));
            let is_unconfirmed = |member: &Member| {
                let confirmed = member.held_when_shared_out;
                member.memory.held > confirmed + (confirmed / 8).max(WORTH_SHARING_OUT)
            };
            // Writing to a shared page copies it, and changes none of the cheap figures.
            let hidden: usize = self
                .members
                .values()
                .map(|member| member.counted_elsewhere)
                .sum();
            let slack = if hidden >= room { slack } else { Duration::MAX };
            if has_changed
                || (estimate > bound && estimate > self.held)
                || (estimate > self.peak && self.members.values().any(is_unconfirmed))
                || self.sharing_out.is_due(slack)
            {
                self.share_out();
            }
        } else {
            for member in self.members.values_mut() {
                (member.counted_elsewhere, member.held_when_shared_out) = (0, 0);
            }
        }
        self.held = sum(&self.members);
        self.peak = self.peak.max(self.held);
        for member in self.members.values() {
            self.most_files = self.most_files.max(member.memory.files);
            self.most_shared = self.most_shared.max(member.memory.shared);
        }
    }

    /// The peak, raised by the kernel's figure if a spike came and went between two looks.
    ///
    /// That figure counts files, and shared pages as often as they are mapped. So it is believed
    /// only of a test that has shown little of either, and that took enough page faults.
    pub fn final_peak(&self, exit: &Exit) -> usize {
        let by_kernel = exit.peak_resident_bytes.saturating_sub(self.most_files);
        let is_believable = self.most_files < by_kernel
            && self.most_shared < WORTH_SHARING_OUT
            && exit.faulted_bytes + UNSEEN_CODE >= by_kernel;
        let spike = by_kernel.min(exit.faulted_bytes);
        match is_believable && spike > self.peak + MISSED_SPIKE {
            true => spike,
            false => self.peak,
        }
    }

    /// Says whether any was still alive. Repeat it until none is, as one may have been forking.
    pub fn kill(&mut self) -> bool {
        self.signal(None, libc::SIGKILL)
    }

    fn signal(&mut self, under: Option<Pid>, signal: libc::c_int) -> bool {
        self.members.retain(|&pid, _| procfs::stat(pid).is_some());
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

    fn may_share(&self) -> bool {
        let is_large = |member: &&Member| member.memory.held >= WORTH_SHARING_OUT;
        let mut large = self.members.values().filter(is_large);
        large
            .next()
            .is_some_and(|first| first.memory.shared >= WORTH_SHARING_OUT || large.next().is_some())
    }

    fn share_out(&mut self) {
        self.sharing_out.run(|| {
            for (&pid, member) in &mut self.members {
                if member.memory.held >= WORTH_SHARING_OUT {
                    member.counted_elsewhere = procfs::counted_elsewhere(pid).unwrap_or(0);
                    member.held_when_shared_out = member.memory.held;
                }
            }
            // One that ended meanwhile has left its pages to those measured after it.
            for (&pid, member) in &mut self.members {
                if member.borrows_from.is_none() {
                    member.memory = procfs::memory(pid).unwrap_or_default();
                }
            }
        });
    }

    fn find_members(&mut self) {
        let mut unsearched: Vec<Pid> = self.pids().collect();
        self.search.run(|| {
            while let Some(parent) = unsearched.pop() {
                for child in procfs::children(parent) {
                    self.members.entry(child.pid).or_insert_with(|| {
                        unsearched.push(child.pid);
                        Member {
                            parent: Some(parent),
                            borrows_from: Some(child.starter),
                            is_new: true,
                            ..Member::default()
                        }
                    });
                }
            }
        });
    }
}

#[allow(dead_code)]
impl Tree {
    /// What that process and its descendants held at the last measure.
    pub fn held_under(&self, top: Pid) -> usize {
        let under = self.pids().filter(|&pid| self.is_under(pid, top));
        under.map(|pid| self.part_of(pid)).sum()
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
        let holder = |pid| {
            Some(Holder {
                pid,
                name: procfs::name(pid)?,
                bytes: self.part_of(pid),
            })
        };
        self.pids().filter_map(holder).collect()
    }

    /// Measures closely, and returns a figure that is proven.
    pub fn confirm(&mut self) -> usize {
        self.measure(0);
        self.held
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

    fn part_of(&self, pid: Pid) -> usize {
        let member = &self.members[&pid];
        member.memory.held.saturating_sub(member.counted_elsewhere)
    }
}
