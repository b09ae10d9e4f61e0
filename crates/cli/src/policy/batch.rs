//! Divides a binary's tests into batches: one, unless something that is known calls for more.

use std::cmp::Reverse;

use super::SMALL_BYTES;

/// A share is the last peak and this fraction more.
const PEAK_MARGIN: usize = 10;

/// A test's place in its harness's list.
pub type Test = usize;

/// One process, and the tests that it is to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    /// In the harness's order. Empty for [`Purpose::Everything`] if they have not been listed.
    pub tests: Vec<Test>,
    pub purpose: Purpose,
    pub threads: usize,
    /// What it waits for before it starts.
    pub share_bytes: usize,
    /// Whether it may run beside the binary's other batches that may.
    pub overlaps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// The user's own command.
    Everything,
    /// Some of its tests.
    Part,
    /// One test, with the process to itself. The first attempt is number 1.
    Alone { attempt: u32 },
    /// Tests that have failed already, and whose output was lost with their process.
    Output,
}

/// What is known of a test before it runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    pub limit: Option<usize>,
    pub needs: Option<usize>,
    pub is_isolated: bool,
    /// Tests of one group share their set-up, so they all fail if that does.
    pub group: usize,
    /// From its last run.
    pub peak: usize,
    pub kept: usize,
}

impl Known {
    fn demand(&self) -> usize {
        (self.needs).unwrap_or(self.peak.saturating_add(self.peak / PEAK_MARGIN))
    }
}

/// What the tests of a binary have to fit in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    /// How many tests the harness would run at once.
    pub threads: usize,
    /// The most that they may hold together.
    pub capacity: usize,
    /// Whether isolated tests run side by side.
    pub overlaps: bool,
    /// The tests could not be told apart last time, so their sum was held against the limit.
    pub adds_up: bool,
    pub pile: Option<Pile>,
}

/// How memory piled up last time.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Pile {
    /// What the process held when it was stopped.
    pub held: usize,
    /// The sum of [`Known::kept`] by then.
    pub kept: usize,
}

pub fn divide(known: &[Known], room: Room) -> Vec<Batch> {
    let mut batches = Vec::new();
    let mut groups: Vec<Vec<Test>> = Vec::new();
    let terms = |test: Test| (known[test].limit, known[test].needs);
    for (test, facts) in known.iter().enumerate() {
        // One that is expected to be stopped would take its neighbours with it.
        let is_hog = facts.peak > facts.limit.unwrap_or(usize::MAX).min(room.capacity);
        if facts.is_isolated || (is_hog && known.len() > 1) {
            batches.push(Batch {
                overlaps: room.overlaps && facts.is_isolated,
                ..alone(test, 1, share(facts.demand(), room))
            });
        } else if let Some(group) = groups.iter_mut().find(|it| terms(it[0]) == terms(test)) {
            group.push(test);
        } else {
            groups.push(vec![test]);
        }
    }
    let shared = groups
        .into_iter()
        .flat_map(|group| by_hunger(known, group, room));
    let shared: Vec<_> = shared
        .flat_map(|batch| by_pile(known, batch, room))
        .collect();
    batches.splice(..0, shared);
    if let [only] = &mut batches[..]
        && (only.purpose, only.threads) == (Purpose::Part, room.threads)
    {
        only.purpose = Purpose::Everything;
    }
    batches
}

pub fn alone(test: Test, attempt: u32, share_bytes: usize) -> Batch {
    Batch {
        tests: vec![test],
        purpose: Purpose::Alone { attempt },
        threads: 1,
        share_bytes,
        overlaps: false,
    }
}

/// How many of the largest `demands` fit in `bytes` together. One always does.
pub fn most_that_fit(mut demands: Vec<usize>, bytes: usize) -> usize {
    demands.sort_by_key(|&demand| Reverse(demand));
    let mut sum = 0_usize;
    let fitting = demands.iter().take_while(|&&demand| {
        sum = sum.saturating_add(demand);
        sum <= bytes
    });
    fitting.count().max(1)
}

fn share(bytes: usize, room: Room) -> usize {
    match bytes {
        ..SMALL_BYTES => 0,
        _ => bytes.min(room.capacity),
    }
}

/// The hungry tests get a batch with fewer threads, if they would not fit with all.
fn by_hunger(known: &[Known], group: Vec<Test>, room: Room) -> Vec<Batch> {
    let limit = known[group[0]].limit.filter(|_| room.adds_up);
    let bound = limit.unwrap_or(usize::MAX).min(room.capacity);
    let demands = |tests: &[Test]| Vec::from_iter(tests.iter().map(|&test| known[test].demand()));
    let threads_for = |tests: &[Test]| match most_that_fit(demands(tests), bound) {
        fitting if fitting == tests.len() => room.threads,
        fitting => fitting.min(room.threads),
    };
    let parts = match threads_for(&group) == room.threads {
        true => vec![group],
        false => {
            let is_modest = |&test: &Test| known[test].demand() <= bound / room.threads;
            <[Vec<Test>; 2]>::from(group.into_iter().partition(is_modest)).into()
        }
    };
    let batch = |tests: Vec<Test>| {
        let (threads, mut demands) = (threads_for(&tests), demands(&tests));
        demands.sort_by_key(|&demand| Reverse(demand));
        let together = demands
            .into_iter()
            .take(threads)
            .fold(0, usize::saturating_add);
        Batch {
            tests,
            purpose: Purpose::Part,
            threads,
            share_bytes: share(together, room),
            overlaps: false,
        }
    };
    parts
        .into_iter()
        .filter(|tests| !tests.is_empty())
        .map(batch)
        .collect()
}

/// A fresh process comes well before the point at which the last one was stopped.
fn by_pile(known: &[Known], batch: Batch, room: Room) -> Vec<Batch> {
    let bound = (known[batch.tests[0]].limit.unwrap_or(usize::MAX)).min(room.capacity);
    let would_recur = |pile: &Pile| pile.kept > 0 && bound <= pile.held + pile.held / PEAK_MARGIN;
    let Some(pile) = room.pile.filter(would_recur) else {
        return vec![batch];
    };
    let (mut parts, mut kept) = (Vec::<Vec<Test>>::new(), 0);
    for &test in &batch.tests {
        kept += known[test].kept;
        match parts.last_mut() {
            Some(part) if kept <= pile.kept / 4 * 3 || known[test].kept == 0 => part.push(test),
            _ => {
                parts.push(vec![test]);
                kept = known[test].kept;
            }
        }
    }
    let model = Batch {
        tests: Vec::new(),
        ..batch
    };
    let batch = |tests| Batch {
        tests,
        ..model.clone()
    };
    parts.into_iter().map(batch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const ROOM: Room = Room {
        threads: 4,
        capacity: 1000 * MIB,
        overlaps: false,
        adds_up: false,
        pile: None,
    };

    fn peak(mib: usize) -> Known {
        Known {
            peak: mib * MIB,
            ..Known::default()
        }
    }

    fn limited(known: Known, mib: usize) -> Known {
        Known {
            limit: Some(mib * MIB),
            ..known
        }
    }

    /// Each batch as its tests, `x`, its threads and a letter for its purpose.
    fn shown(known: &[Known], room: Room) -> String {
        let show = |batch: &Batch| {
            let tests: String = batch.tests.iter().map(Test::to_string).collect();
            format!(
                "{tests}x{}{:.1}",
                batch.threads,
                format!("{:?}", batch.purpose)
            )
        };
        Vec::from_iter(divide(known, room).iter().map(show)).join(" ")
    }

    #[test]
    fn a_binary_is_divided_only_for_a_reason() {
        let needs = |mib| Known {
            needs: Some(mib * MIB),
            ..Known::default()
        };
        let isolated = Known {
            is_isolated: true,
            ..Known::default()
        };
        let leaks = limited(
            Known {
                kept: 30 * MIB,
                ..peak(30)
            },
            100,
        );
        let pile = |held| Room {
            pile: Some(Pile {
                held: held * MIB,
                kept: 90 * MIB,
            }),
            ..ROOM
        };
        let adds_up = Room {
            adds_up: true,
            ..ROOM
        };
        let sixty = limited(peak(60), 100);
        for (known, room, batches) in [
            (vec![], ROOM, ""),
            (vec![peak(0); 3], ROOM, "012x4E"),
            (vec![peak(200); 6], ROOM, "012345x4E"),
            (vec![peak(400), peak(1), peak(400)], ROOM, "012x4E"),
            (
                vec![peak(400), peak(1), peak(400), peak(400)],
                ROOM,
                "1x4P 023x2P",
            ),
            (vec![peak(600); 2], ROOM, "01x1P"),
            (vec![peak(2000), peak(1), peak(1)], ROOM, "12x4P 0x1A"),
            (vec![peak(2000)], ROOM, "0x4E"),
            (vec![limited(peak(101), 100), sixty], ROOM, "1x4P 0x1A"),
            (vec![sixty, peak(0), sixty], ROOM, "02x4P 1x4P"),
            (vec![sixty; 2], adds_up, "01x1P"),
            (
                vec![needs(450), needs(450), needs(450), peak(0)],
                ROOM,
                "012x2P 3x4P",
            ),
            (vec![isolated, peak(0)], ROOM, "1x4P 0x1A"),
            (vec![leaks; 5], ROOM, "01234x4E"),
            (vec![leaks; 5], pile(100), "01x4P 23x4P 4x4P"),
            (vec![leaks; 5], pile(50), "01234x4E"),
        ] {
            assert_eq!(shown(&known, room), batches, "{known:?} {room:?}");
        }
    }

    #[test]
    fn a_batch_asks_for_what_its_hungriest_tests_take_together() {
        let share = |known: &[Known]| divide(known, ROOM)[0].share_bytes / MIB;
        assert_eq!(share(&[peak(1); 9]), 0);
        assert_eq!(share(&[peak(100); 9]), 440);
        assert_eq!(share(&[peak(2000)]), 1000);
    }
}
