//! Drives the schedule through random suites, on a model of a harness that runs tests in order.

use super::batch::{self, Batch, Known, Purpose, Room, Test};
use super::schedule::{Aftermath, End, Finding, Schedule};

const MIB: usize = 1 << 20;
const CAPACITY: usize = 1000 * MIB;

#[derive(Clone, Copy, Debug, Default)]
struct Subject {
    peak: usize,
    kept: usize,
    crashes: bool,
    crashes_in_company: bool,
    set_up_crashes: bool,
}

impl Subject {
    fn is_guilty(&self) -> bool {
        self.crashes || self.set_up_crashes || self.peak > CAPACITY
    }
}

#[derive(Default)]
struct Outcome {
    /// Every verdict that each test got: whether it passed.
    verdicts: Vec<Vec<bool>>,
    processes: usize,
    findings: Vec<Finding>,
}

/// Runs `threads` tests at a time, in waves.
fn process(suite: &[Subject], batch: &Batch, verdicts: &mut [Vec<bool>]) -> Aftermath {
    let mut left = Aftermath {
        end: End::Complete,
        has_progress: false,
        is_explained: false,
        running: Vec::new(),
        unstarted: batch.tests.clone(),
        in_doubt: Vec::new(),
        unheard: Vec::new(),
        setting_up: None,
        peak: 0,
    };
    let mut kept = 0;
    while let Some(&first) = left.unstarted.first() {
        let is_alone = matches!(batch.purpose, Purpose::Alone { .. });
        if suite[first].set_up_crashes && !is_alone {
            left.end = End::Crashed;
            break;
        }
        let count = batch.threads.min(left.unstarted.len());
        let wave: Vec<Test> = left.unstarted.drain(..count).collect();
        let subjects = || wave.iter().map(|&test| suite[test]);
        let held = kept + subjects().map(|subject| subject.peak).sum::<usize>();
        left.peak = left.peak.max(held.min(CAPACITY));
        let crashes =
            |it: Subject| it.crashes || it.set_up_crashes || (it.crashes_in_company && count > 1);
        if subjects().any(crashes) {
            left.end = End::Crashed;
        } else if held > CAPACITY {
            left.end = End::Stopped { held: CAPACITY };
        } else {
            kept += subjects().map(|subject| subject.kept).sum::<usize>();
            wave.iter().for_each(|&test| verdicts[test].push(true));
            left.has_progress = true;
            continue;
        }
        match is_alone || (count == 1 && kept == 0 && left.end != End::Crashed) {
            true => {
                verdicts[first].push(false);
                (left.has_progress, left.is_explained) = (true, true);
            }
            false => left.running = wave,
        }
        break;
    }
    left
}

fn simulate(suite: &[Subject], threads: usize, remembers: bool) -> Outcome {
    let know = |(test, subject): (Test, &Subject)| Known {
        group: test,
        peak: if remembers { subject.peak } else { 0 },
        ..Known::default()
    };
    let known: Vec<_> = suite.iter().enumerate().map(know).collect();
    let room = Room {
        threads,
        capacity: CAPACITY,
        ..Room::default()
    };
    let mut schedule = Schedule::new(batch::divide(&known, room), room);
    let mut outcome = Outcome {
        verdicts: vec![Vec::new(); suite.len()],
        ..Outcome::default()
    };
    while let Some(batch) = schedule.next([].into_iter(), false) {
        assert!(
            schedule.next([&batch].into_iter(), false).is_none(),
            "two batches overlap"
        );
        outcome.processes += 1;
        assert!(outcome.processes <= 10 * suite.len(), "it does not end");
        let left = process(suite, &batch, &mut outcome.verdicts);
        match schedule.after(&batch, left, &known) {
            Some(Finding::CannotBegin(tests)) => {
                tests
                    .iter()
                    .for_each(|&test| outcome.verdicts[test].push(false));
            }
            finding => outcome.findings.extend(finding),
        }
    }
    outcome
}

fn random_suite(random: &mut fastrand::Rng) -> Vec<Subject> {
    let subject = |_| {
        let mut subject = Subject::default();
        match random.usize(..30) {
            0 => subject.peak = 2 * CAPACITY,
            1 => subject.crashes = true,
            2..6 => subject.peak = random.usize(..CAPACITY),
            6..12 => (subject.peak, subject.kept) = (150 * MIB, 150 * MIB),
            _ => subject.peak = random.usize(..MIB),
        }
        subject
    };
    (0..60).map(subject).collect()
}

#[test]
fn each_test_gets_one_verdict_and_only_the_guilty_fail() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let suite = random_suite(&mut random);
        let outcome = simulate(&suite, random.usize(1..=8), random.bool());
        for (subject, verdicts) in suite.iter().zip(&outcome.verdicts) {
            assert_eq!(
                verdicts[..],
                [!subject.is_guilty()],
                "seed {seed}: {subject:?}"
            );
        }
        let is_false_alarm = |finding| matches!(finding, &Finding::Unrepeated(_));
        assert!(!outcome.findings.iter().any(is_false_alarm), "seed {seed}");
    }
}

#[test]
fn restarts_grow_with_the_hogs_and_not_with_the_tests() {
    for (threads, most_processes) in [(1, 5), (4, 16)] {
        let mut suite = vec![Subject::default(); 20_000];
        assert_eq!(simulate(&suite, threads, false).processes, 1);
        (suite[5].peak, suite[9000].peak, suite[15_000].crashes) =
            (usize::MAX / 8, 2 * CAPACITY, true);
        assert_eq!(simulate(&suite, threads, false).processes, most_processes);
    }
}

#[test]
fn a_crowd_is_stopped_once_and_then_never() {
    let suite = vec![
        Subject {
            peak: 300 * MIB,
            ..Subject::default()
        };
        100
    ];
    let fresh = simulate(&suite, 8, false);
    assert_eq!(fresh.findings, [Finding::Crowded { threads: 3 }]);
    assert_eq!(fresh.processes, 1 + 8 + 1);
    assert_eq!(simulate(&suite, 8, true).processes, 1);
}

#[test]
fn memory_that_piles_up_costs_no_test_and_no_thread() {
    let suite = vec![
        Subject {
            peak: 100 * MIB,
            kept: 100 * MIB,
            ..Subject::default()
        };
        24
    ];
    let outcome = simulate(&suite, 2, false);
    assert_eq!(outcome.findings, [Finding::PiledUp, Finding::PiledUp]);
    assert!(
        outcome
            .verdicts
            .iter()
            .all(|verdicts| verdicts[..] == [true])
    );
}

#[test]
fn a_crash_that_no_test_repeats_alone_is_still_found() {
    let mut suite = vec![Subject::default(); 6];
    suite[3].crashes_in_company = true;
    assert_eq!(
        simulate(&suite, 2, false).findings,
        [Finding::Unrepeated(vec![2, 3])]
    );
}

#[test]
fn a_binary_that_cannot_begin_is_soon_given_up() {
    let suite = vec![
        Subject {
            set_up_crashes: true,
            ..Subject::default()
        };
        1000
    ];
    let outcome = simulate(&suite, 1, false);
    assert_eq!(outcome.processes, 3);
    assert!(
        outcome
            .verdicts
            .iter()
            .all(|verdicts| verdicts[..] == [false])
    );
}
