//! Which processes a batch has, and which owner each descends from.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::owners::Origin;
use super::process::Process;
use super::residency;
use crate::system::Pid;

/// Notes about children that never announce themselves would otherwise pile up.
const MOST_NOTES: usize = 4096;

#[derive(Default)]
pub struct Family {
    pub processes: HashMap<usize, Process>,
    by_pid: HashMap<Pid, usize>,
    /// The first process, and the first to run the test's own program. Neither counts as a child.
    first_pid: Option<Pid>,
    programs_pid: Option<Pid>,
    pub harness_pid: Option<Pid>,
    /// The thread of the harness that started each child, by the child's id.
    spawned: HashMap<Pid, Origin>,
    /// The harness's threads that have started programs, by their own ids.
    spawners: HashMap<Pid, Origin>,
    /// The program that first wrote each of some labels.
    labels: HashMap<Vec<u8>, Arc<Path>>,
}

impl Family {
    pub fn has_had_any(&self) -> bool {
        self.first_pid.is_some()
    }

    pub fn id_of(&self, pid: Pid) -> Option<usize> {
        self.by_pid.get(&pid).copied()
    }

    /// `pid` is zero before the child exists.
    pub fn note_spawn(&mut self, pid: Pid, tid: Pid, origin: Origin) {
        let (notes, key) = match pid {
            0 => (&mut self.spawners, tid),
            _ => (&mut self.spawned, pid),
        };
        if notes.len() == MOST_NOTES {
            notes.clear();
        }
        notes.insert(key, origin);
    }

    /// Asks the kernel which thread started a child of the harness, unless that thread has said.
    pub fn find_spawner(&mut self, pid: Pid, harness: Pid) {
        if self.spawned.contains_key(&pid) || self.by_pid.contains_key(&pid) {
            return;
        }
        self.spawners.retain(|&tid, &mut origin| {
            let children = residency::children(harness, tid);
            if children.as_ref().is_some_and(|it| it.contains(&pid)) {
                self.spawned.insert(pid, origin);
            }
            children.is_some()
        });
    }

    /// A process that has just started `program`. Call it before an earlier one with its id is removed.
    pub fn started(
        &mut self,
        pid: Pid,
        parent: Pid,
        program: Arc<Path>,
        is_tests: bool,
    ) -> Process {
        let known = |pid| self.processes.get(self.by_pid.get(&pid)?);
        let origin = match (known(pid), self.spawned.remove(&pid), known(parent)) {
            (Some(before_exec), _, _) => before_exec.origin,
            (_, Some(origin), _) if Some(parent) == self.harness_pid => origin,
            (_, _, Some(parent)) => origin_of_child(parent, Origin::UNKNOWN),
            (_, Some(origin), None) => origin,
            // Its parent has ended, or does not load the sampler. It may be any test's.
            (_, None, None) if self.harness_pid.is_some() => Origin::UNKNOWN,
            (_, None, None) => Origin::default(),
        };
        let mut process = Process::new(pid, program, origin);
        let is_first = *self.first_pid.get_or_insert(pid) == pid && parent == std::process::id();
        if is_tests && *self.programs_pid.get_or_insert(pid) == pid || is_first {
            process.name = None;
        }
        process
    }

    /// A copy of the process `of`, made by the thread `forker`.
    pub fn forked(&self, pid: Pid, of: usize, forker: Origin) -> Process {
        match self.processes.get(&of) {
            Some(parent) => {
                let forker = if forker.owner == 0 {
                    Origin::UNKNOWN
                } else {
                    forker
                };
                Process::new(pid, parent.program.clone(), origin_of_child(parent, forker))
            }
            None => {
                let program = std::fs::read_link(format!("/proc/{pid}/exe"));
                Process::new(pid, program.unwrap_or_default().into(), forker)
            }
        }
    }

    pub fn insert(&mut self, id: usize, process: Process) {
        self.by_pid.insert(process.pid, id);
        self.processes.insert(id, process);
    }

    pub fn remove(&mut self, id: usize) -> Option<Process> {
        let process = self.processes.remove(&id)?;
        self.by_pid.remove(&process.pid);
        Some(process)
    }

    /// Whether a start mark with this `label` is the process's own. It only passes marks on, as `tee`
    /// does, if its first was one that another program had already written.
    pub fn is_source(&mut self, id: usize, label: &[u8]) -> bool {
        let Some(process) = self.processes.get_mut(&id) else {
            return false;
        };
        let line = label.split(|&byte| byte == b'\n').next().unwrap_or(label);
        let is_repeated = || (self.labels.get(line)).is_some_and(|it| *it != process.program);
        let is_relay = process.is_relay.unwrap_or_else(is_repeated);
        process.is_relay = Some(is_relay);
        if !is_relay && self.labels.len() < MOST_NOTES {
            self.labels.insert(line.into(), process.program.clone());
        }
        !is_relay
    }
}

fn origin_of_child(parent: &Process, thread: Origin) -> Origin {
    match parent.marked_owner {
        _ if parent.is_harness => thread,
        0 => parent.origin,
        owner => Origin { owner, helper: 0 },
    }
}
