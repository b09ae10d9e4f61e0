//! One sampled process, and its live samples.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::Resident;
use super::events::UNMEASURED;
use super::owners::{Charge, Origin};
use super::peak::{Share, Time};
use super::residency::PageTable;
use super::stacks::Stack;
use crate::system::Pid;

/// About what a process can touch between two looks at it.
const UNSEEN_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Sample {
    pub born: Time,
    pub address: usize,
    pub bytes: usize,
    /// The bytes that it stands for, and those that it will if it lasts.
    pub weight: usize,
    pub full_weight: usize,
    /// Some of it may never be touched.
    pub is_open: bool,
    /// The most that was seen of it in real memory.
    pub touched: Option<usize>,
    pub stack: Arc<Stack>,
    pub charge: Charge,
}

impl Sample {
    pub fn note_touched(&mut self, touched: usize) {
        if touched != UNMEASURED {
            self.touched = self.touched.max(Some(touched.min(self.bytes)));
        }
    }

    /// What `bytes` of the block stand for.
    pub fn scaled(&self, bytes: usize) -> usize {
        (self.weight as u128 * bytes as u128 / self.bytes.max(1) as u128) as usize
    }

    /// If it was never measured, `touched_part` of it counts.
    pub fn share(&self, touched_part: f64) -> Share {
        let bytes = match (self.is_open, self.touched) {
            (false, _) => self.weight,
            (true, Some(touched)) => self.scaled(touched),
            (true, None) => (self.weight as f64 * touched_part) as usize,
        };
        Share {
            born: self.born,
            bytes,
            is_open: self.is_open,
            stack: self.stack.clone(),
            helper: self.charge.helper,
        }
    }

    pub fn is_unmeasured(&self) -> bool {
        self.is_open && self.touched.is_none()
    }
}

pub struct Process {
    pub pid: Pid,
    pub program: Arc<Path>,
    /// The name that its lines show. The batch's own process has none.
    pub name: Option<Arc<str>>,
    /// The thread, or the case, that it descends from.
    pub origin: Origin,
    pub is_harness: bool,
    /// The owner that its last mark began, or zero.
    pub marked_owner: usize,
    /// Whether the marks that it writes are only another's, passed on. Unknown until its first.
    pub is_relay: Option<bool>,
    /// For each of its slots, the index of the module.
    pub modules: HashMap<usize, usize>,
    pub samples: HashMap<usize, Sample>,
    pub most_resident: usize,
}

impl Process {
    pub fn new(pid: Pid, program: Arc<Path>, origin: Origin) -> Self {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        Self {
            pid,
            name: Some(name.into()),
            program,
            origin,
            is_harness: false,
            marked_owner: 0,
            is_relay: None,
            modules: HashMap::default(),
            samples: HashMap::default(),
            most_resident: 0,
        }
    }

    /// The most that it can have touched, for when a block could not be measured.
    pub fn most_touched(&self) -> usize {
        self.most_resident + UNSEEN_BYTES
    }

    /// The part of its unmeasured samples that its real memory has room for.
    pub fn touched_part(&self) -> f64 {
        let (mut known, mut unmeasured) = (0, 0);
        for sample in self.samples.values() {
            match sample.is_unmeasured() {
                true => unmeasured += sample.weight,
                false => known += sample.share(0.0).bytes,
            }
        }
        let room = |total: usize| total.saturating_sub(known) as f64 / unmeasured.max(1) as f64;
        match room(self.most_touched()) {
            1.0.. => 1.0,
            _ => room(self.most_resident),
        }
    }

    /// What each of the samples `numbers` has in real memory now. Nothing if the process has ended.
    pub fn measure(&mut self, numbers: &[usize]) -> Vec<(Arc<Stack>, Resident)> {
        let Some(mut table) = PageTable::open(self.pid) else {
            return Vec::new();
        };
        self.most_resident = self.most_resident.max(table.totals.resident);
        let found = Vec::from_iter(numbers.iter().filter_map(|number| {
            let sample = self.samples.get(number)?;
            Some((number, table.presence(sample.address, sample.bytes)))
        }));
        let (real, doubtful) = found.iter().fold((0, 0), |sums, (number, presence)| {
            let scaled = |bytes| self.samples[*number].scaled(bytes);
            (
                sums.0 + scaled(presence.real),
                sums.1 + scaled(presence.doubtful),
            )
        });
        // Pages that a fork shares count in the process's total, and the page of zeros does not.
        let room = table.totals.anonymous.saturating_sub(real);
        let real_part = (room as f64 / doubtful.max(1) as f64).min(1.0);
        Vec::from_iter(found.into_iter().filter_map(|(number, presence)| {
            let sample = self.samples.get_mut(number)?;
            let bytes = presence.real + (presence.doubtful as f64 * real_part) as usize;
            sample.note_touched(bytes);
            let resident = Resident {
                estimate: sample.scaled(bytes),
                proven: if sample.charge.is_proven {
                    presence.proven
                } else {
                    0
                },
            };
            Some((sample.stack.clone(), resident))
        }))
    }
}
