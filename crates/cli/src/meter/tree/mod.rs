//! The processes of one test: which they are, and how they are signalled.

mod measure;
mod remains;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use hostalloc::__private::memory;

use self::measure::Count;
pub use self::remains::Remains;
use super::files::Files;
use super::member::Member;
use super::pace::{self, Costly};
use super::spike::Spikes;
use super::{kernel, procfs};
use crate::system::{self, Pid};

/// One process, and its part of what the tree holds.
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
    looking: Costly,
    search: Costly,
    survey: Costly,
    since: Instant,
    surveyed: Instant,
    counting: Costly,
    last_count: Count,
    refusal: Option<i32>,
    departed: Option<Holder>,
    /// The root, once it has ended.
    late_root: Option<Holder>,
    is_foreign: fn(Pid) -> bool,
}

impl Tree {
    pub fn new(root: Pid) -> Self {
        let stat = procfs::stat(root);
        let started = stat.as_ref().map(|stat| kernel::file_time_at(stat.started));
        let mut member = Member::new(None, 0);
        member.stat = stat.unwrap_or_default();
        Self {
            held: 0,
            peak: 0,
            root,
            members: [(root, member)].into(),
            all_members: [root].into(),
            files: Files::new(started.unwrap_or_else(kernel::file_time)),
            spikes: Spikes::default(),
            looking: Costly::default(),
            search: Costly::default(),
            survey: Costly::default(),
            since: Instant::now(),
            surveyed: Instant::now(),
            counting: Costly::default(),
            last_count: Count::default(),
            refusal: None,
            departed: None,
            late_root: None,
            is_foreign: |_| false,
        }
    }

    /// Leaves out the processes for which `is_foreign` holds, and their descendants.
    pub fn without(self, is_foreign: fn(Pid) -> bool) -> Self {
        Self { is_foreign, ..self }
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

    /// Says whether any was still alive. Repeat it until none is, as one may have been forking.
    pub fn kill(&mut self) -> bool {
        self.signal(None, libc::SIGKILL)
    }

    /// As [`Self::kill`], for that process and its descendants.
    pub fn kill_under(&mut self, top: Pid) -> bool {
        self.signal(Some(top), libc::SIGKILL)
    }

    /// Also takes a last note of its files, while it still has them open.
    pub fn freeze(&mut self) {
        // Those that are known go first, as the search for others takes time.
        self.pids().for_each(|pid| system::send(pid, libc::SIGSTOP));
        self.signal(None, libc::SIGSTOP);
        self.survey();
    }

    /// Does `work`, which takes about `cost`. If memory is nearly out, and the tree could use up the
    /// rest in that time, its processes are paused meanwhile. That is a last resort, since a pause
    /// makes a few system calls fail with `EINTR`.
    fn guarded<T>(&mut self, cost: Duration, work: impl FnOnce(&mut Self) -> T) -> T {
        const NEARLY_OUT: usize = 64 << 20;
        let is_risky = cost > 2 * pace::SHORTEST
            && memory::really_free().is_some_and(|bound| {
                bound.free < NEARLY_OUT.max(bound.total / 10)
                    && pace::time_to_take(bound.free) < cost
            });
        match is_risky {
            true => self.paused(work),
            false => work(self),
        }
    }

    fn paused<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let is_running = |&pid: &Pid| procfs::stat(pid).is_some_and(|stat| !stat.is_stopped);
        let paused: Vec<Pid> = self.pids().filter(is_running).collect();
        paused
            .iter()
            .for_each(|&pid| system::send(pid, libc::SIGSTOP));
        let done = work(self);
        paused
            .iter()
            .for_each(|&pid| system::send(pid, libc::SIGCONT));
        done
    }

    pub fn thaw(&mut self) {
        self.signal(None, libc::SIGCONT);
    }

    /// Why the kernel refused the last signal to a process that is still there.
    pub fn refusal(&self) -> Option<io::Error> {
        self.refusal.map(io::Error::from_raw_os_error)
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

    pub fn is_under(&self, pid: Pid, top: Pid) -> bool {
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
        let Some(departed) = self.members.remove(&gone) else {
            return;
        };
        if gone == self.root {
            self.late_root = Some(holder(gone, &departed));
        } else if self
            .departed
            .as_ref()
            .is_none_or(|it| it.bytes <= departed.part)
        {
            self.departed = Some(holder(gone, &departed));
        }
        let mut heir = None;
        for (&pid, member) in &mut self.members {
            if member.parent == Some(gone) {
                member.parent = departed.parent;
            }
            if member.host == Some(gone) {
                member.host = heir;
                heir = heir.or(Some(pid));
            }
        }
    }

    fn find_members(&mut self) {
        let mut unsearched: Vec<Pid> = self.pids().collect();
        while let Some(pid) = unsearched.pop() {
            if (self.is_foreign)(pid) {
                let under: Vec<Pid> = self.pids().filter(|&it| self.is_under(it, pid)).collect();
                self.members.retain(|pid, _| !under.contains(pid));
            }
            if let Some((member, stat)) = self.members.get_mut(&pid).zip(procfs::stat(pid)) {
                member.stat = stat;
                let children = procfs::children(pid).into_iter();
                unsearched.extend(children.filter(|&child| self.add(child, Some(pid))));
            }
        }
    }
}

/// Who holds what, as of the last measure.
impl Tree {
    /// What that process and its descendants hold.
    pub fn held_under(&self, top: Pid) -> usize {
        let under = (self.members.iter()).filter(|&(&pid, _)| self.is_under(pid, top));
        under.map(|(_, member)| member.part).sum()
    }

    /// What the processes hold that had started by that time since boot, other than the root.
    /// With a `top`, only its descendants count.
    pub fn held_by_older(&self, uptime: Duration, top: Option<Pid>) -> usize {
        let is_meant = |pid| {
            top.map_or(pid != self.root, |top| {
                pid != top && self.is_under(pid, top)
            })
        };
        let older = (self.members.iter())
            .filter(|&(&pid, member)| is_meant(pid) && member.stat.started <= uptime);
        older.map(|(_, member)| member.part).sum()
    }

    /// The process that holds the most, unless there is only one.
    pub fn largest(&self) -> Option<Holder> {
        let largest = self.holders().into_iter().max_by_key(|holder| holder.bytes);
        largest.filter(|_| self.members.len() > 1)
    }

    /// Every live process.
    pub fn holders(&self) -> Vec<Holder> {
        let members = self.members.iter();
        members.map(|(&pid, member)| holder(pid, member)).collect()
    }

    /// The largest process but the root that has ended since the last call, as it was last seen.
    pub fn take_departed(&mut self) -> Option<Holder> {
        self.departed.take()
    }

    pub fn root_as_last_seen(&self) -> Option<Holder> {
        let alive = self.members.get(&self.root).map(|it| holder(self.root, it));
        alive.or(self.late_root.clone())
    }

    pub fn name_of(&self, pid: Pid) -> Option<&str> {
        Some(&self.members.get(&pid)?.stat.name)
    }

    pub fn parent_of(&self, pid: Pid) -> Option<Pid> {
        Some(self.members.get(&pid)?.stat.parent)
    }

    /// Of the processes that are alive.
    pub fn processor_time(&self) -> Duration {
        self.pids().filter_map(kernel::processor_time).sum()
    }
}

fn holder(pid: Pid, member: &Member) -> Holder {
    Holder {
        pid,
        name: member.stat.name.clone(),
        bytes: member.part,
    }
}
