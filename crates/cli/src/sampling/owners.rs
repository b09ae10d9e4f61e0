//! Whose a sample is, and when an owner's figures are final.
//!
//! A thread that an owner started is its helper. If it outlives the owner, it was a shared pool's,
//! and may have worked for any owner that ran beside it. That is known only later, so those owners
//! wait to be settled.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::peak::{Peak, Share};
use super::stacks::Catalogue;
use super::{Attribution, Owner, Start, Usage};

/// Less than this on a shared pool casts no doubt on a figure.
const NEGLIGIBLE_BYTES: usize = 1 << 20;
/// A helper that has been told to stop has this long to end after its owner.
const LONGEST_ENDING: Duration = Duration::from_millis(500);
/// A thread that takes no name in this time is no test's.
const LONGEST_UNNAMED: Duration = Duration::from_secs(3);

/// The thread that took a block, or that started its process. Zero stands for none.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub owner: usize,
    pub helper: usize,
}

impl Origin {
    /// Some thread of the harness. It is treated like a pool's.
    pub const UNKNOWN: Self = Self {
        owner: usize::MAX,
        helper: 0,
    };
}

/// Whom a sample counts for.
#[derive(Clone, Copy, Default)]
pub struct Charge {
    pub owner: usize,
    pub is_proven: bool,
    /// The helper that took it while several owners ran, or zero.
    pub helper: usize,
}

/// What other owners may have caused to be taken while one ran.
#[derive(Default)]
struct Doubts {
    on_pools: usize,
    on_helpers: HashMap<usize, usize>,
}

#[derive(Default)]
pub struct Running {
    pub process: usize,
    pub peak: Peak,
    /// Its live samples, by process and number.
    pub samples: HashSet<(usize, usize)>,
    helpers: HashSet<usize>,
    doubts: Doubts,
}

struct Ended {
    owner: usize,
    at_peak: Vec<Share>,
    kept: Vec<Share>,
    doubts: Doubts,
}

#[derive(Clone, Copy, PartialEq)]
enum Helper {
    Working,
    OutlivingSince(Instant),
    Pool,
}

struct Unreported {
    owner: usize,
    routine: usize,
    label: Option<Vec<u8>>,
    since: Instant,
}

#[derive(Default)]
pub struct Owners {
    pub running: BTreeMap<usize, Running>,
    ended: Vec<Ended>,
    /// Those that end in time are forgotten.
    helpers: HashMap<usize, Helper>,
    unreported: VecDeque<Unreported>,
    pub has_had_any: bool,
}

impl Owners {
    /// A thread has a `routine`, and gets its label later.
    pub fn begin(&mut self, owner: usize, process: usize, routine: usize) {
        let running = Running {
            process,
            ..Running::default()
        };
        self.running.insert(owner, running);
        let (label, since) = (None, Instant::now());
        self.unreported.push_back(Unreported {
            owner,
            routine,
            label,
            since,
        });
        self.has_had_any = true;
    }

    /// Returns the earlier owners that now turn out to be no tests: libtest starts all its threads
    /// in one routine, and names them at once.
    pub fn label(&mut self, owner: usize, label: Vec<u8>) -> Vec<usize> {
        let Some(index) = self.unreported.iter().rposition(|it| it.owner == owner) else {
            return Vec::new();
        };
        let named = &mut self.unreported[index];
        named.label.get_or_insert(label);
        let routine = named.routine;
        // Such threads are started before `main`, so they stand at the front.
        let earlier = self.unreported.iter().take(index);
        let others = earlier.take_while(|it| it.routine != routine);
        Vec::from_iter(others.filter(|it| it.label.is_none()).map(|it| it.owner))
    }

    pub fn end(&mut self, owner: usize, at_peak: Vec<Share>, kept: Vec<Share>) {
        let Some(Running {
            helpers, doubts, ..
        }) = self.running.remove(&owner)
        else {
            return;
        };
        for helper in helpers {
            self.helpers
                .insert(helper, Helper::OutlivingSince(Instant::now()));
        }
        if let Some(start) = self.unreported.iter_mut().rfind(|it| it.owner == owner) {
            start.label.get_or_insert_default();
        }
        self.ended.push(Ended {
            owner,
            at_peak,
            kept,
            doubts,
        });
    }

    /// Call it for what a thread of the harness itself reports.
    pub fn see(&mut self, Origin { owner, helper }: Origin) {
        if let Some(running) = self.running.get_mut(&owner).filter(|_| helper != 0) {
            running.helpers.insert(helper);
            self.helpers.insert(helper, Helper::Working);
        }
    }

    pub fn end_helper(&mut self, Origin { owner, helper }: Origin) {
        if let Some(running) = self.running.get_mut(&owner) {
            running.helpers.remove(&helper);
        }
        if self.helpers.get(&helper) != Some(&Helper::Pool) {
            self.helpers.remove(&helper);
        }
    }

    pub fn charge(&mut self, how: Attribution, origin: Origin, weight: usize) -> Charge {
        let Origin { owner, helper } = origin;
        let is_running = self.running.contains_key(&owner);
        let to = |owner| Charge {
            owner,
            ..Charge::default()
        };
        let latest = self.running.keys().next_back().copied().unwrap_or(0);
        match how {
            _ if is_running && helper == 0 => Charge {
                is_proven: true,
                ..to(owner)
            },
            Attribution::Whole | Attribution::Marks { .. } => to(0),
            Attribution::Threads {
                one_at_a_time: true,
            } => to(latest),
            Attribution::Threads { .. } if owner == 0 => to(0),
            Attribution::Threads { .. } if self.running.len() == 1 => to(latest),
            Attribution::Threads { .. } if is_running => {
                for running in self.running.values_mut() {
                    *running.doubts.on_helpers.entry(helper).or_default() += weight;
                    // An owner may run beside very many that come and go.
                    if running.doubts.on_helpers.len() > 2 * self.helpers.len() + 64 {
                        let doubts = &mut running.doubts.on_helpers;
                        doubts.retain(|helper, _| self.helpers.contains_key(helper));
                    }
                }
                Charge {
                    helper,
                    ..to(owner)
                }
            }
            Attribution::Threads { .. } => {
                for running in self.running.values_mut() {
                    running.doubts.on_pools += weight;
                }
                to(0)
            }
        }
    }

    pub fn starts(&mut self) -> Vec<Start> {
        let is_known =
            |it: &&Unreported| it.label.is_some() || it.since.elapsed() > LONGEST_UNNAMED;
        let count = self.unreported.iter().take_while(is_known).count();
        Vec::from_iter(self.unreported.drain(..count).map(|it| Start {
            owner: Owner(it.owner as u32),
            label: it.label.unwrap_or_default(),
        }))
    }

    /// Call it when all that was written before `read_at` has been applied.
    pub fn find_pools(&mut self, read_at: Instant, has_ended: bool) {
        for helper in self.helpers.values_mut() {
            if let Helper::OutlivingSince(since) = *helper
                && (has_ended || read_at > since + LONGEST_ENDING)
            {
                *helper = Helper::Pool;
            }
        }
    }

    pub fn settled(&mut self, catalogue: &Catalogue) -> Vec<(Owner, Usage)> {
        let unnamed = self.unreported.iter().find(|it| it.label.is_none());
        let first_unnamed = unnamed.map_or(usize::MAX, |it| it.owner);
        let is_pool = |helper: &usize| self.helpers.get(helper) == Some(&Helper::Pool);
        let doubted = |doubts: &Doubts, counts: &dyn Fn(&usize) -> bool| {
            let on_helpers = doubts.on_helpers.iter().filter(|(it, _)| counts(it));
            doubts.on_pools + on_helpers.map(|(_, bytes)| bytes).sum::<usize>() >= NEGLIGIBLE_BYTES
        };
        let may_be_pool = |helper: &usize| self.helpers.contains_key(helper);
        let is_final = |it: &mut Ended| {
            it.owner < first_unnamed
                && doubted(&it.doubts, &is_pool) == doubted(&it.doubts, &may_be_pool)
        };
        Vec::from_iter(self.ended.extract_if(.., is_final).map(|ended| {
            let [(peak, at_peak), (kept, kept_by)] = [ended.at_peak, ended.kept].map(|shares| {
                let own = shares.into_iter().filter(|share| !is_pool(&share.helper));
                catalogue.add_up(own.map(|share| (share.stack, share.bytes)))
            });
            let is_uncertain = doubted(&ended.doubts, &is_pool);
            let usage = Usage {
                peak,
                kept,
                is_uncertain,
                at_peak,
                kept_by,
            };
            (Owner(ended.owner as u32), usage)
        }))
    }
}
