//! Moves records from the ring to the books, with what only `/proc` can add: which thread started a
//! process, and which processes have ended without a word.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::books::Books;
use super::events::{Event, Ring};
use super::owners::Origin;
use super::reader::{Reader, Record};
use super::residency;
use crate::system::Pid;

pub const LOOK_PERIOD: Duration = Duration::from_millis(10);
/// Looking at very many processes takes no more than this part of the time.
const LOOKING_SHARE: u32 = 20;
/// Up to this many are looked at whenever a process begins, or one that was killed just before
/// would be added to it.
const FEW_PROCESSES: usize = 16;

pub struct Feed {
    pub books: Books,
    /// What the processes that have samples had resident at the last look.
    pub resident: usize,
    logged: Vec<u8>,
    reader: Reader,
    /// Read, but not yet applied.
    queue: Vec<Record>,
    last_look: Instant,
    rest: Duration,
    processes_after_sweep: usize,
}

impl Feed {
    pub fn new(books: Books) -> Self {
        Self {
            books,
            resident: 0,
            logged: Vec::new(),
            reader: Reader::default(),
            queue: Vec::new(),
            last_look: Instant::now(),
            rest: Duration::ZERO,
            processes_after_sweep: 0,
        }
    }

    /// Applies all that was written before the call.
    pub fn catch_up(&mut self, ring: &Ring) {
        let now = Instant::now();
        self.read(ring);
        let count = self.queue.len();
        let born = self.find_births();
        let since_look = now - self.last_look;
        let is_due = since_look >= self.rest && (since_look >= LOOK_PERIOD || !born.is_empty());
        let mut dead = if is_due {
            self.look(&born)
        } else {
            HashSet::default()
        };
        // What `/proc` has just shown may have its explanation in later records.
        if !born.is_empty() || !dead.is_empty() {
            self.read(ring);
        }
        let later = self.queue.split_off(count);
        for record in &later {
            dead.remove(&record.process);
        }
        // A killed process is taken to have ended with its last record, so that it is not added to
        // the one that came after it.
        let records = std::mem::replace(&mut self.queue, later);
        let mut last = HashMap::from_iter(dead.iter().map(|&id| (id, None)));
        for (index, record) in records.iter().enumerate() {
            last.entry(record.process)
                .and_modify(|it| *it = Some(index));
        }
        for (&id, _) in last.iter().filter(|(_, index)| index.is_none()) {
            self.books.end_process(id);
        }
        for (index, record) in records.into_iter().enumerate() {
            let id = record.process;
            self.books.apply(record);
            if last.get(&id) == Some(&Some(index)) {
                self.books.end_process(id);
            }
        }
        self.books.owners.find_pools(now, false);
    }

    /// For a batch that has ended.
    pub fn finish(&mut self, ring: &Ring) {
        self.catch_up(ring);
        for record in std::mem::take(&mut self.queue) {
            self.books.apply(record);
        }
        self.books.end_owners();
        self.books.owners.find_pools(Instant::now(), true);
    }

    /// What the harness has logged through the ring since the last call.
    pub fn take_logged(&mut self, ring: &Ring) -> Vec<u8> {
        self.read(ring);
        std::mem::take(&mut self.logged)
    }

    fn read(&mut self, ring: &Ring) {
        let known = self.queue.len();
        self.reader.read(ring, &mut self.queue);
        let is_logged = |record: &mut Record| matches!(record.event, Event::Logged {});
        let logged = self.queue.extract_if(known.., is_logged);
        self.logged.extend(logged.flat_map(|record| record.text()));
        for record in &self.queue[known..] {
            if let Event::Spawned {
                pid,
                tid,
                owner,
                helper,
            } = record.event
            {
                (self.books.family).note_spawn(pid as Pid, tid as Pid, Origin { owner, helper });
            }
        }
    }

    /// The processes that begin in the queue, by their ids.
    fn find_births(&mut self) -> HashMap<usize, Pid> {
        let (mut born, mut harness) = (HashMap::default(), self.books.family.harness_pid);
        for record in &self.queue {
            if let Event::Started {
                pid,
                parent,
                is_harness,
            } = record.event
            {
                if is_harness != 0 {
                    harness = Some(pid as Pid);
                } else if harness == Some(parent as Pid) {
                    self.books.family.find_spawner(pid as Pid, parent as Pid);
                }
            }
            if let Event::Started { pid, .. } | Event::Forked { pid, .. } = record.event {
                born.insert(record.process, pid as Pid);
            }
        }
        born
    }

    /// Notes the real memory of the processes that have samples, and returns those that have ended.
    fn look(&mut self, born: &HashMap<usize, Pid>) -> HashSet<usize> {
        let started = Instant::now();
        let processes = &mut self.books.family.processes;
        let sweeps = processes.len() > 2 * self.processes_after_sweep + 256;
        let mut busy = HashSet::default();
        for record in &self.queue {
            match record.event {
                Event::Took { .. } => busy.insert(record.process),
                Event::Exited {} => busy.remove(&record.process),
                _ => false,
            };
        }
        let (mut dead, mut looked_at) = (HashSet::default(), 0);
        self.resident = 0;
        for (&id, process) in processes.iter_mut() {
            if sweeps || !process.samples.is_empty() || busy.contains(&id) {
                looked_at += 1;
                match residency::totals(process.pid) {
                    Some(now) => {
                        process.most_resident = process.most_resident.max(now.resident);
                        self.resident += now.resident;
                    }
                    None => _ = dead.insert(id),
                }
            }
        }
        if sweeps {
            self.processes_after_sweep = processes.len() - dead.len();
        }
        let has_ended = |id: &usize| {
            born.get(id)
                .is_some_and(|&it| residency::totals(it).is_none())
        };
        dead.extend(busy.into_iter().filter(has_ended));
        self.last_look = started;
        self.rest = match looked_at {
            ..=FEW_PROCESSES => Duration::ZERO,
            _ => started.elapsed() * LOOKING_SHARE,
        };
        dead
    }
}
