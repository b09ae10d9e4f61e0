//! What a tree holds, with each page counted once.
//!
//! A *look* reads the kernel's running counts, in microseconds. A *survey* finds the files in
//! memory. A *count* has the kernel walk the page tables, and only its figure is proven. The last
//! two are made when something has changed, and the more often the nearer a bound is.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::{Duration, Instant};

use super::Tree;
use crate::meter::files::NOTABLE;
use crate::meter::member::{Member, Part};
use crate::meter::procfs::Memory;
use crate::meter::sightings::{self, Mapped, Sightings};
use crate::meter::spike::Moment;
use crate::meter::{kernel, pace, procfs, tmpfs};
use crate::system::{Exit, Pid};

/// With more processes than this, even a look is costly.
const FEW: usize = 8;
/// A smaller doubt is not worth a count.
const WORTH_COUNTING: usize = 2 << 20;
/// A process with less of files and devices mapped has no managed memory to speak of.
const MAY_BE_MANAGED: usize = 16 << 20;
/// A file can grow as another program's shrinks, so that the machine's total hides it. The time
/// between surveys that nothing calls for is the tree's age, within these bounds.
const IDLE_SURVEYS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));

#[derive(Clone, Copy, Default)]
pub struct Count {
    proven: usize,
    peak: usize,
    /// What the running counts added up to.
    at_most: usize,
    /// [`procfs::pages_given_back`] as it began.
    given_back: Option<usize>,
}

impl Tree {
    /// `room` is how much more it could take before a bound.
    pub fn measure(&mut self, room: usize) {
        let (slack, bound) = (pace::time_to_take(room), self.held.saturating_add(room));
        if self.search.is_due(slack) {
            let mut search = take(&mut self.search);
            search.run(|| self.find_members());
            self.search = search;
            self.look();
            self.note_faults();
        } else if self.members.len() <= FEW || self.looking.is_due(slack) {
            let mut looking = take(&mut self.looking);
            looking.run(|| self.look());
            self.looking = looking;
        }
        if self.survey.is_due(slack) && self.survey_is_called_for() {
            self.guarded(self.survey.last_cost(), Self::survey);
        } else if self.survey_is_overdue() && self.survey.is_due(Duration::MAX) {
            self.survey();
        }
        self.held = self.add_up(|_, member| member.anonymous());
        if self.count_is_due(bound, slack) {
            self.guarded(self.cost_of_a_count(), |tree| {
                tree.count(tree.mapped_at_most())
            });
        }
        self.peak = self.peak.max(self.held);
    }

    /// Measures closely, and returns a figure that is proven. It corrects `held` and `peak`.
    pub fn confirm(&mut self) -> usize {
        let mapped = self.mapped_at_most();
        self.look();
        let is_unchanged = self.at_most() == self.last_count.at_most;
        if is_unchanged && self.counting.is_fresh() && !self.survey_is_called_for() {
            self.held = self.last_count.proven;
            self.peak = self.last_count.peak;
            return self.held;
        }
        self.guarded(self.cost_of_a_count(), |tree| tree.measure_closely(mapped));
        self.held
    }

    /// Reads the running counts anew, and returns what it holds by them.
    pub fn glance(&mut self) -> usize {
        self.look();
        self.held = self.add_up(|_, member| member.anonymous());
        self.held
    }

    /// Whether it is proven to hold more than `limit`.
    pub fn is_over(&mut self, limit: usize) -> bool {
        self.held > limit && self.proving(limit, Self::confirm) > limit
    }

    /// Runs a `proof` that it holds more than `limit`.
    ///
    /// A hog would go on growing during a count, so it is paused if the count can only confirm
    /// that: one process is over by itself, and no page has been given back since the last count.
    pub fn proving<T>(&mut self, limit: usize, proof: impl FnOnce(&mut Self) -> T) -> T {
        let is_sure = (self.members.values()).any(|member| member.anonymous().whole > limit)
            && procfs::pages_given_back().is_some_and(|it| Some(it) == self.last_count.given_back);
        match is_sure {
            true => self.paused(proof),
            false => proof(self),
        }
    }

    fn measure_closely(&mut self, mapped: usize) {
        self.survey();
        self.files
            .check_for_other_writers(&self.pids().collect::<Vec<_>>());
        // One that was taken for a fork by its figures gets a second chance to match.
        for member in self.members.values_mut() {
            member.host = member.host.or(member.parent);
        }
        self.look();
        self.count(mapped);
    }

    /// The peak, raised by a spike between two looks if page faults account for it.
    pub fn final_peak(&self, exit: &Exit) -> usize {
        self.spikes.judge(exit).unwrap_or(0).max(self.peak)
    }

    fn eldest_first(&self) -> Vec<Pid> {
        let mut pids: Vec<Pid> = self.pids().collect();
        pids.sort_by_key(|pid| self.members[pid].rank);
        pids
    }

    fn look(&mut self) {
        let mut of_elders = 0;
        for pid in self.eldest_first() {
            let Some(member) = self.members.get_mut(&pid) else {
                continue;
            };
            if member.look(pid, of_elders) {
                of_elders = of_elders.max(member.memory.anonymous);
                self.spikes.most_resident = self.spikes.most_resident.max(member.memory.resident());
            } else {
                self.remove(pid);
            }
        }
    }

    fn note_faults(&mut self) {
        let faulted = self.members.values().map(|it| it.stat.faulted).sum();
        let members = self.members.values();
        // Once the root has ended, its faults are known only from its exit.
        if let Some(largest) = members.max_by_key(|member| member.memory.resident())
            && self.contains(self.root)
        {
            self.spikes.note(Moment {
                resident: largest.memory.resident(),
                held: largest.anonymous().whole,
                faulted,
            });
        }
    }

    fn survey_is_called_for(&self) -> bool {
        let has_changed = |member: &Member| {
            let (now, then) = (member.memory, member.when_mapped);
            now.shared.abs_diff(then.shared) >= NOTABLE || now.files >= then.files + MAY_BE_MANAGED
        };
        kernel::shared_on_machine().abs_diff(self.files.on_machine) >= NOTABLE
            || self.members.values().any(has_changed)
    }

    fn survey_is_overdue(&self) -> bool {
        let age = self.surveyed - self.since;
        self.surveyed.elapsed() >= age.clamp(IDLE_SURVEYS.0, IDLE_SURVEYS.1)
    }

    pub(super) fn survey(&mut self) {
        let mut survey = take(&mut self.survey);
        survey.run(|| {
            let now = (kernel::file_time(), kernel::shared_on_machine());
            let mut seen = Sightings::default();
            self.find_members();
            let pids: Vec<Pid> = self.pids().collect();
            pids.iter().for_each(|&pid| seen.add_open(pid));
            let in_files = self.in_files();
            for (&pid, member) in &mut self.members {
                member.when_mapped = member.memory;
                member.mapped = Mapped::default();
                // A file of the tree's may live on in a mapping that nothing has touched.
                if member.memory.shared >= NOTABLE
                    || member.memory.files >= MAY_BE_MANAGED
                    || (in_files >= NOTABLE && member.host.is_none())
                {
                    let mapped = seen.add_mapped(pid, |id| self.files.bytes_of(id));
                    member.mapped = mapped.unwrap_or(Mapped {
                        nameless: usize::MAX,
                        named: in_files,
                        managed: 0,
                    });
                }
            }
            (self.files).update(seen, now, &pids, |pid| self.all_members.contains(&pid));
        });
        (self.survey, self.surveyed) = (survey, Instant::now());
    }

    /// By the last one's, or zero if the tree is no larger, since one at rest needs no guard.
    fn cost_of_a_count(&self) -> Duration {
        let (now, then) = (self.at_most(), self.last_count.at_most);
        match now > then {
            true => {
                (self.counting.last_cost()).mul_f64(now as f64 / then.max(now / 4).max(1) as f64)
            }
            false => Duration::ZERO,
        }
    }

    /// A write to a shared page, or to one that was given back, changes no running count.
    fn count_is_due(&self, bound: usize, slack: Duration) -> bool {
        let (at_most, then) = (self.at_most(), self.last_count.at_most);
        let is_in_doubt = at_most >= self.held + WORTH_COUNTING;
        let step = if is_in_doubt { then / 8 } else { then };
        let has_grown = at_most > then + step.max(4 * WORTH_COUNTING);
        if (is_in_doubt && at_most > bound) || has_grown {
            return self.counting.is_due(slack.min(pace::SHORTEST * 10));
        }
        let change = at_most.abs_diff(then);
        if is_in_doubt && change >= WORTH_COUNTING {
            return !self.counting.is_fresh();
        }
        (is_in_doubt || change >= 4 * WORTH_COUNTING) && self.counting.is_due(Duration::MAX)
    }

    /// `mapped` is what the members' running counts added up to when `held` was estimated.
    fn count(&mut self, mapped: usize) {
        let (mut counting, given_back) = (take(&mut self.counting), procfs::pages_given_back());
        let mut counted = counting.run(|| {
            self.count_mapped();
            let (mut counted, mut of_elders) = (BTreeMap::new(), 0);
            for pid in self.eldest_first() {
                let member = self.members.get_mut(&pid);
                if let Some(member) = member.filter(|member| member.memory.anonymous > 0) {
                    counted.insert(pid, member.count_pages(pid, of_elders));
                    of_elders = of_elders.max(member.memory.anonymous);
                }
            }
            counted
        });
        self.counting = counting;
        let estimate = self.held;
        let before: BTreeMap<Pid, Memory> = (self.members.iter())
            .map(|(&pid, member)| (pid, member.memory))
            .collect();
        self.look();
        // Shares shift as processes map and drop pages, so those pages may have counted twice.
        for (pid, member) in self.members.iter_mut().filter(|_| before.len() > 1) {
            let (then, now) = (before[pid], member.memory);
            member.nameless = (member.nameless).saturating_sub(then.shared.abs_diff(now.shared));
            if let Some(part) = counted.get_mut(pid) {
                let dropped = then.anonymous.saturating_sub(now.anonymous);
                part.share = part.share.saturating_sub(dropped);
            }
        }
        let corrected = self.add_up(|_, member| member.anonymous());
        self.held = self.add_up(|pid, _| counted.get(&pid).copied().unwrap_or_default());
        // The looks since the last count may all have been too high by as much as this one. The count
        // itself is no measure of that: it misses a block that is being unmapped, which a look still sees.
        let settled = self.last_count.peak.min(self.peak);
        let freed = mapped.saturating_sub(self.mapped_at_most());
        let too_high = estimate.saturating_sub(corrected.max(self.held) + freed);
        self.peak = (self.peak.saturating_sub(too_high)).max(settled.max(self.held));
        self.last_count = Count {
            proven: self.held,
            peak: self.peak,
            at_most: self.at_most(),
            given_back,
        };
    }

    /// Counts the pages of nameless shared memory, and of managed memory.
    fn count_mapped(&mut self) {
        let mut so_far = BTreeMap::new();
        for (&pid, member) in &mut self.members {
            (member.nameless, member.managed) = (0, 0);
            if member.most_nameless() + member.most_managed() < NOTABLE {
                continue;
            }
            let mappings = procfs::mappings(pid, true, sightings::may_hold_memory);
            for mapping in mappings.filter(|_| member.host.is_none()).iter().flatten() {
                if sightings::is_managed(mapping) {
                    member.managed += mapping.share;
                } else if mapping.is_writable && !tmpfs::is_hostallocs(&mapping.path) {
                    let id = sightings::id_of(mapping);
                    let mapped: &mut usize = so_far.entry(id).or_default();
                    let before = self.files.uncounted(id, *mapped);
                    *mapped += mapping.share;
                    member.nameless += self.files.uncounted(id, *mapped) - before;
                }
            }
        }
    }

    fn in_files(&self) -> usize {
        self.files.iter().map(|(_, file)| file.bytes).sum()
    }

    fn at_most(&self) -> usize {
        self.in_files() + self.mapped_at_most()
    }

    fn mapped_at_most(&self) -> usize {
        self.members.values().map(Member::at_most).sum()
    }

    /// Gives each member its part, and returns the sum.
    fn add_up(&mut self, anonymous: impl Fn(Pid, &Member) -> Part) -> usize {
        for member in self.members.values_mut() {
            member.part = member.memory.kernel + member.managed;
        }
        self.share_out(anonymous);
        self.share_out(|_, member| member.nameless());
        let mut of_the_dead = 0;
        for (_, file) in self.files.iter() {
            let writer = file.writer.filter(|pid| self.members.contains_key(pid));
            match self.members.get_mut(&writer.unwrap_or(self.root)) {
                Some(member) => member.part += file.bytes,
                None => of_the_dead += file.bytes,
            }
        }
        of_the_dead
            + self
                .members
                .values()
                .map(|member| member.part)
                .sum::<usize>()
    }

    /// Shares can add up to less than one process has, as when its forks have ended since.
    fn share_out(&mut self, part_of: impl Fn(Pid, &Member) -> Part) {
        let (mut shares, mut largest) = (0, (0, self.root));
        for (&pid, member) in &mut self.members {
            let part = part_of(pid, member);
            member.part += part.share;
            shares += part.share;
            largest = largest.max((part.whole, pid));
        }
        if let Some(member) = self.members.get_mut(&largest.1) {
            member.part += largest.0.saturating_sub(shares);
        }
    }
}
