//! Applies a batch's events, and keeps what each owner and the whole batch hold.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::events::{Event, SMALLEST_MEASURED};
use super::family::Family;
use super::obstacles::Obstacles;
use super::owners::{Origin, Owners};
use super::peak::{Peak, Share, Time};
use super::process::{Process, Sample};
use super::reader::Record;
use super::stacks::{self, Catalogue, Module, Stack};
use super::{Attribution, Resident, Usage};
use crate::system::Pid;

/// Until its thread's next sample finds it live, a sample stands for no more than this or itself.
/// Otherwise a loop that frees what it takes would seem to hold a whole interval.
const HEAVIEST_YOUNG: usize = 64 << 10;
/// No address space is larger, and the sums of such sizes cannot overflow.
const LARGEST_BLOCK: usize = usize::MAX >> 16;

pub struct Books {
    attribution: Attribution,
    pub family: Family,
    pub owners: Owners,
    pub catalogue: Catalogue,
    pub obstacles: Obstacles,
    whole: Peak,
    clock: u64,
}

impl Books {
    pub fn new(attribution: Attribution, program: PathBuf) -> Self {
        Self {
            attribution,
            family: Family::default(),
            owners: Owners::default(),
            catalogue: Catalogue::default(),
            obstacles: Obstacles::new(attribution, program),
            whole: Peak::default(),
            clock: 0,
        }
    }

    fn tick(&mut self) -> Time {
        self.clock += 1;
        (self.clock, 0)
    }

    /// `None` for an event that makes no sense, as after one was lost.
    pub fn apply(&mut self, mut record: Record) -> Option<()> {
        let id = record.process;
        let path = |record: &Record| PathBuf::from(OsString::from_vec(record.text()));
        match record.event {
            Event::Started {
                pid,
                parent,
                is_harness,
            } => {
                let (pid, program) = (pid as Pid, path(&record));
                let is_tests = self.obstacles.is_tests(&program);
                let mut process =
                    (self.family).started(pid, parent as Pid, program.into(), is_tests);
                process.is_harness = is_harness != 0;
                if process.is_harness {
                    self.family.harness_pid = Some(pid);
                }
                self.add_process(id, process);
            }
            Event::Forked {
                pid,
                of,
                owner,
                helper,
            } => {
                self.owners.see(Origin { owner, helper });
                let process = self.family.forked(pid as Pid, of, Origin { owner, helper });
                self.add_process(id, process);
            }
            Event::Spawned { owner, helper, .. } => self.owners.see(Origin { owner, helper }),
            Event::SteppedAside { reason } => {
                let known = self.family.processes.get(&id);
                let program = known.map_or_else(|| path(&record), |it| it.program.to_path_buf());
                self.obstacles.note_reported(reason, &program);
            }
            Event::Logged {} => {}
            Event::Exited {} => self.end_process(id),
            Event::Loaded {
                slot,
                build_id_hash,
            } => {
                let process = self.family.processes.get_mut(&id)?;
                let path = match record.tail.is_empty() {
                    true => process.program.to_path_buf(),
                    false => path(&record),
                };
                let build_id_hash = build_id_hash as u64;
                let index = self.catalogue.add_module(Module {
                    path,
                    build_id_hash,
                })?;
                process.modules.insert(slot, index);
            }
            Event::Began { owner, routine: 0 } => self.begin_case(id, owner, record.text())?,
            Event::Began { owner, routine } => {
                self.family.processes.get(&id)?;
                self.owners.begin(owner, id, routine);
            }
            Event::Named { owner } => {
                for other in self.owners.label(owner, record.text()) {
                    self.end_owner(other);
                }
            }
            Event::Ended { owner } => {
                self.family.processes.get_mut(&id)?.marked_owner = 0;
                self.end_owner(owner);
            }
            Event::HelperEnded { owner, helper } => {
                self.owners.end_helper(Origin { owner, helper })
            }
            Event::Took {
                sample,
                address,
                bytes,
                weight,
                owner,
                helper,
                elder,
                is_mapping,
            } => {
                (bytes.max(weight) < LARGEST_BLOCK).then_some(())?;
                self.promote(id, elder);
                let is_mapping = is_mapping != 0;
                let stack = self.stack(id, std::mem::take(&mut record.tail), is_mapping)?;
                let origin = self.origin(id, Origin { owner, helper })?;
                let young_weight = weight.min(bytes.max(HEAVIEST_YOUNG));
                let taken = Sample {
                    born: self.tick(),
                    address,
                    bytes,
                    weight: if is_mapping { weight } else { young_weight },
                    full_weight: weight,
                    is_open: is_mapping || bytes >= SMALLEST_MEASURED,
                    touched: None,
                    stack,
                    charge: self.owners.charge(self.attribution, origin, young_weight),
                };
                self.add(id, sample, taken)?;
            }
            Event::Moved { sample, address } => self.sample(id, sample)?.address = address,
            Event::Measured { sample, touched } => self.sample(id, sample)?.note_touched(touched),
            Event::Freed { sample, touched } => {
                self.sample(id, sample)?.note_touched(touched);
                self.free(id, sample)?;
            }
            Event::Unmapped {
                sample,
                start,
                end,
                touched,
                upper,
            } => {
                self.unmap(id, sample, start..end, touched, upper)?;
            }
        }
        Some(())
    }

    fn add_process(&mut self, id: usize, process: Process) {
        if let Some(former) = self.family.id_of(process.pid) {
            self.end_process(former);
        }
        self.family.insert(id, process);
    }

    fn begin_case(&mut self, id: usize, owner: usize, label: Vec<u8>) -> Option<()> {
        let origin = self.family.processes.get(&id)?.origin;
        // What a case's own children write is no new case.
        if !self.owners.running.contains_key(&origin.owner) && self.family.is_source(id, &label) {
            let process = self.family.processes.get_mut(&id)?;
            (process.marked_owner, process.name) = (owner, None);
            self.owners.begin(owner, id, 0);
            self.owners.label(owner, label);
        }
        Some(())
    }

    fn origin(&mut self, id: usize, thread: Origin) -> Option<Origin> {
        let process = self.family.processes.get(&id)?;
        Some(match process.marked_owner {
            _ if process.is_harness => {
                self.owners.see(thread);
                thread
            }
            0 => process.origin,
            owner => Origin { owner, helper: 0 },
        })
    }

    fn stack(&mut self, id: usize, mut frames: Vec<usize>, is_mapping: bool) -> Option<Arc<Stack>> {
        let process = self.family.processes.get(&id)?;
        frames.retain_mut(|frame| {
            let (slot, address) = stacks::split(*frame);
            let module = process.modules.get(&slot);
            module
                .inspect(|&&it| *frame = stacks::join(it, address))
                .is_some()
        });
        if is_mapping && process.name.is_none() {
            (self.obstacles).note_mapping(&process.program, &frames, &self.catalogue);
        }
        let process = process.name.clone();
        Some(self.catalogue.add_stack(Stack { frames, process }))
    }

    fn sample(&mut self, id: usize, number: usize) -> Option<&mut Sample> {
        self.family.processes.get_mut(&id)?.samples.get_mut(&number)
    }

    /// The peaks that a sample of `owner`'s counts in.
    fn peaks(&mut self, owner: usize) -> impl Iterator<Item = &mut Peak> {
        let own = self.owners.running.get_mut(&owner).map(|it| &mut it.peak);
        own.into_iter().chain([&mut self.whole])
    }

    fn add(&mut self, id: usize, number: usize, sample: Sample) -> Option<()> {
        for peak in self.peaks(sample.charge.owner) {
            match sample.is_open {
                true => peak.add_open(sample.born),
                false => peak.add(sample.weight),
            }
        }
        if let Some(running) = self.owners.running.get_mut(&sample.charge.owner) {
            running.samples.insert((id, number));
        }
        let process = self.family.processes.get_mut(&id)?;
        process.samples.insert(number, sample);
        Some(())
    }

    fn promote(&mut self, id: usize, number: usize) -> Option<()> {
        let sample = self.sample(id, number)?;
        let gain = sample.full_weight - std::mem::replace(&mut sample.weight, sample.full_weight);
        let owner = (!sample.is_open).then_some(sample.charge.owner)?;
        self.peaks(owner).for_each(|peak| peak.add(gain));
        Some(())
    }

    fn free(&mut self, id: usize, number: usize) -> Option<()> {
        let process = self.family.processes.get_mut(&id)?;
        let sample = process.samples.remove(&number)?;
        let part = process.most_touched() as f64 / sample.bytes.max(1) as f64;
        self.subtract((id, number), &sample, part.min(1.0));
        Some(())
    }

    fn subtract(&mut self, key: (usize, usize), sample: &Sample, touched_part: f64) {
        let (now, share) = (self.tick(), sample.share(touched_part));
        (self.peaks(sample.charge.owner)).for_each(|peak| peak.remove(share.clone(), now));
        if let Some(running) = self.owners.running.get_mut(&sample.charge.owner) {
            running.samples.remove(&key);
        }
    }

    /// The parts that stay were there from the start, so they keep the mapping's time of birth.
    fn unmap(
        &mut self,
        id: usize,
        number: usize,
        gone: Range<usize>,
        touched: usize,
        upper: usize,
    ) -> Option<()> {
        let order = self.tick().0 as usize;
        let whole = self.sample(id, number)?.clone();
        let end = whole.address.checked_add(whole.bytes)?;
        (whole.address <= gone.start && gone.start < gone.end && gone.end <= end).then_some(())?;
        let part = |range: Range<usize>, order| Sample {
            born: (whole.born.0, order),
            address: range.start,
            bytes: range.len(),
            weight: whole.scaled(range.len()),
            full_weight: whole.scaled(range.len()),
            touched: whole.touched.filter(|_| range.len() == whole.bytes),
            ..whole.clone()
        };
        let mut cut = part(gone.clone(), whole.born.1);
        cut.note_touched(touched);
        *self.sample(id, number)? = cut;
        if upper != 0 {
            self.add(id, upper, part(gone.end..end, 2 * order))?;
        }
        // The lower part keeps the number, and must be in the peaks before the cut leaves them.
        let lower = Some(part(whole.address..gone.start, 2 * order + 1)).filter(|it| it.bytes > 0);
        if let Some(lower) = &lower {
            (self.peaks(lower.charge.owner)).for_each(|peak| peak.add_open(lower.born));
        }
        self.free(id, number)?;
        lower.map_or(Some(()), |lower| self.add(id, number, lower))
    }

    /// The samples of `owner`, or else all, as their numbers in each process.
    fn numbers(&self, owner: Option<usize>) -> BTreeMap<usize, Vec<usize>> {
        let mut numbers = BTreeMap::<_, Vec<_>>::new();
        let Some(owner) = owner else {
            let all = self
                .family
                .processes
                .iter()
                .filter(|(_, it)| !it.samples.is_empty());
            return all
                .map(|(&id, it)| (id, it.samples.keys().copied().collect()))
                .collect();
        };
        for &(id, number) in self
            .owners
            .running
            .get(&owner)
            .iter()
            .flat_map(|it| &it.samples)
        {
            numbers.entry(id).or_default().push(number);
        }
        numbers
    }

    /// The live samples of `owner`, or else all, with the process of each.
    fn live_shares(&mut self, owner: Option<usize>) -> (Vec<Share>, Vec<usize>) {
        let mut shares = (Vec::new(), Vec::new());
        for (id, numbers) in self.numbers(owner) {
            let Some(process) = self.family.processes.get_mut(&id) else {
                continue;
            };
            let is_unmeasured =
                |it: &usize| process.samples.get(it).is_some_and(Sample::is_unmeasured);
            let unmeasured = Vec::from_iter(numbers.iter().copied().filter(is_unmeasured));
            let part = match unmeasured.is_empty() || !process.measure(&unmeasured).is_empty() {
                true => 0.0,
                false => process.touched_part(),
            };
            let samples = numbers.iter().filter_map(|it| process.samples.get(it));
            shares.extend(samples.map(|sample| (sample.share(part), id)));
        }
        shares
    }

    fn end_owner(&mut self, owner: usize) -> Option<()> {
        let (now, (live, holders)) = (self.tick(), self.live_shares(Some(owner)));
        let running = self.owners.running.get(&owner)?;
        let at_peak = running.peak.shares(&live, now);
        let kept = live
            .into_iter()
            .zip(holders)
            .filter(|&(_, id)| id == running.process);
        let kept = Vec::from_iter(kept.map(|(share, _)| share));
        self.owners.end(owner, at_peak, kept);
        Some(())
    }

    pub fn end_process(&mut self, id: usize) {
        let Some(process) = self.family.processes.get_mut(&id) else {
            return;
        };
        // Its pages can no longer be read: its id may be another program's by now.
        let part = process.touched_part();
        for sample in process.samples.values_mut().filter(|it| it.is_unmeasured()) {
            sample.note_touched((sample.bytes as f64 * part) as usize);
        }
        let owners = self
            .owners
            .running
            .iter()
            .filter(|(_, it)| it.process == id);
        for owner in Vec::from_iter(owners.map(|(&owner, _)| owner)) {
            self.end_owner(owner);
        }
        for (number, sample) in self.family.remove(id).into_iter().flat_map(|it| it.samples) {
            self.subtract((id, number), &sample, part);
        }
    }

    pub fn end_owners(&mut self) {
        for owner in Vec::from_iter(self.owners.running.keys().copied()) {
            self.end_owner(owner);
        }
    }

    /// What each sample of `owner`, or else of the batch, has in real memory now.
    pub fn resident(&mut self, owner: Option<usize>) -> Vec<(Arc<Stack>, Resident)> {
        let numbers = self.numbers(owner).into_iter();
        let measure =
            |(id, it): (_, Vec<_>)| Some(self.family.processes.get_mut(&id)?.measure(&it));
        numbers.filter_map(measure).flatten().collect()
    }

    pub fn whole(&mut self) -> Usage {
        let (now, (live, _)) = (self.tick(), self.live_shares(None));
        let shares = self.whole.shares(&live, now).into_iter();
        let (peak, at_peak) = self.catalogue.add_up(shares.map(|it| (it.stack, it.bytes)));
        Usage {
            peak,
            at_peak,
            ..Usage::default()
        }
    }
}
