//! The processes of one test, and what they hold with each page counted once.

use std::collections::BTreeMap;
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
    memory: Memory,
    counted_elsewhere: usize,
    /// What it held when that was last worked out.
    held_when_shared_out: usize,
    /// While it may be a `vfork` child, which shows its parent's memory: the thread that waits.
    borrows_from: Option<Pid>,
    is_new: bool,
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
        self.members.retain(|&pid, _| procfs::stat(pid).is_some());
        self.find_members();
        self.pids().for_each(|pid| system::send(pid, libc::SIGKILL));
        !self.members.is_empty()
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
