//! Runs a test's body in a scope, and holds the result against its contract.

use std::any::Any;
use std::time::{Duration, Instant};
use std::{panic, thread};

use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::{Report, Verdict};
use hostalloc_protocol::refusal::Fate;

use super::returned::Ended;
use super::{NoLeaks, Test, broke};
use crate::allocator::channel::{self, Null};
use crate::allocator::ledger::{self, Figures, Rules};
use crate::allocator::stacks::Picture;
use crate::allocator::{admission, api};
use crate::os::Bytes;
use crate::os::memory::peak_resident_bytes;
use crate::{Leaks, Scope, settings};

/// How long to wait for blocks to be freed: briefly before the slow work of naming their sites, and
/// longer before failing. `thread::scope` returns while its threads are still cleaning up.
const PATIENCE: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];

/// Which threads a test answers for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those that its scope is carried to. Its limit is judged at the end.
    Scope,
    /// As `Scope`, but the process is the test's alone, so its figures take in all threads.
    ScopeAlone,
    /// All of them. Its limit is hard.
    Process,
}

/// The caller is outside every scope.
pub fn run(test: &'static Test, reach: Reach) -> (Report, Option<Picture>) {
    let rules = Rules {
        limit: test.limit(),
        limit_is_soft: reach != Reach::Process,
        traces_sites: test.no_leaks.is_some(),
        ..Rules::default()
    };
    let new_scope = || Scope::with_rules(test.name(), rules);
    // The runner must not change a verdict, so other threads then count in a scope with no rules.
    let (measured, judged) = if reach == Reach::ScopeAlone && test.has_rules() {
        let outer = Scope::with_rules(test.name(), Rules::default());
        (outer.clone(), outer.run(new_scope))
    } else {
        let scope = new_scope();
        (scope.clone(), scope)
    };
    let is_sampled = test.limit().is_some() || settings::get().report.path().is_some();
    if is_sampled {
        ledger::start_sampling(measured.account());
    }
    let body = || {
        if reach != Reach::Scope {
            measured.adopt_new_threads();
        }
        admission::as_user(|| {
            judged.run(|| panic::catch_unwind(|| __rust_begin_short_backtrace(test.body)))
        })
    };
    let result = if test.no_leaks.is_some() {
        on_own_thread(test.name(), body)
    } else {
        body()
    };

    let figures = ledger::figures(judged.account());
    let counted = ledger::figures(measured.account()).counted();
    let picture = is_sampled
        .then(|| ledger::picture(measured.account()))
        .flatten();
    let breach = figures.breach.filter(|_| reach == Reach::Process);
    let mut report = match broken_contract(test, &figures, reach, result.is_err()) {
        Some(reason) => broke(reason).into(),
        None => outcome(test, result, &figures),
    };
    report.counted = api::is_installed().then_some(counted);
    report.leaked_bytes = counted.bytes;
    if report.verdict != Verdict::Passed && figures.breach.is_some() {
        report.is_about_memory = true;
        report.wanted_bytes =
            (report.wanted_bytes).max(breach.map(|request| request.max(counted.peak)));
    }
    if report.verdict == Verdict::Passed {
        report.verdict = too_many_allocations(test, &figures).map_or(Verdict::Passed, broke);
    }
    if let (Some(rules), Verdict::Passed) = (&test.no_leaks, &report.verdict) {
        (report.leaked_bytes, report.verdict) = judge_leaks(&judged, rules);
    }
    (report, picture)
}

/// std leaves the frames outside a function of this name out of a short backtrace.
#[inline(never)]
fn __rust_begin_short_backtrace(body: fn() -> Ended) -> Ended {
    std::hint::black_box(body())
}

/// Stands in for a panic when the test could not be begun.
struct NoThread(std::io::Error);

/// Thread-locals are freed only when their thread ends.
fn on_own_thread<R: Send>(
    name: &str,
    body: impl FnOnce() -> thread::Result<R> + Send,
) -> thread::Result<R> {
    thread::scope(|threads| {
        let spawned = thread::Builder::new()
            .name(name.into())
            .spawn_scoped(threads, body);
        match spawned {
            Ok(thread) => thread.join()?,
            Err(error) => Err(Box::new(NoThread(error)) as _),
        }
    })
}

fn broken_contract(test: &Test, figures: &Figures, reach: Reach, panicked: bool) -> Option<String> {
    if figures.misuses > 0 {
        return Some(format!(
            "it misused {} block(s): see the `hostalloc: misuse` lines",
            figures.misuses
        ));
    }
    let (request, limit) = (Bytes(figures.breach?), test.limit()?);
    if figures.peak > limit {
        return Some(format!(
            "a request for {request} went over its limit of {}; the peak was {}",
            Bytes(limit),
            Bytes(figures.peak)
        ));
    }
    // A test may handle a refusal. Panicking over one satisfies only a `should_panic` that says so.
    let panicked_over_it = reach == Reach::Process && panicked && test.should_panic == Some("");
    panicked_over_it.then(|| {
        format!(
            "it panicked after its limit of {} refused {request}",
            Bytes(limit)
        )
    })
}

fn outcome(test: &Test, result: thread::Result<Ended>, figures: &Figures) -> Report {
    let verdict = match (result, test.should_panic) {
        (Ok(Ended::Well), None) => Verdict::Passed,
        (Ok(Ended::Well), Some(_)) => broke("it did not panic as expected"),
        (Ok(Ended::InError), _) => Verdict::Failed(Cause::Reported("returned an error".into())),
        (Ok(Ended::Short(shortage)), _) => {
            let null = Null {
                bound: shortage.bound,
                request_bytes: shortage.request_bytes,
                most_possible_bytes: admission::most_possible_bytes(),
                counted: figures.counted(),
            };
            return Report::refused(&null, &shortage.message, Fate::Returned);
        }
        (Err(payload), expected) => match (payload.downcast_ref(), expected) {
            (Some(NoThread(error)), _) => broke(format!("its thread cannot be started: {error}")),
            (_, None) => {
                Verdict::Failed(Cause::Reported(format!("panicked: {}", message(&*payload))))
            }
            (_, Some(expected)) if message(&*payload).contains(expected) => Verdict::Passed,
            (_, Some(expected)) => broke(format!("its panic did not contain {expected:?}")),
        },
    };
    verdict.into()
}

fn message(payload: &dyn Any) -> &str {
    payload
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| payload.downcast_ref().copied())
        .unwrap_or_default()
}

fn too_many_allocations(test: &Test, figures: &Figures) -> Option<String> {
    let (made, most) = (figures.allocations, test.allocations?);
    (made > most)
        .then(|| format!("its allocations, resizes included, came to {made}; it may make {most}"))
}

/// The bytes that are not excepted, and the verdict on them.
fn judge_leaks(scope: &Scope, rules: &NoLeaks) -> (usize, Verdict) {
    let is_tolerated = |bytes: usize| bytes as u64 <= rules.up_to;
    // Naming the leaks reads tens of MiB of debug info.
    if let Some((channel, resident)) = channel::inherited().zip(peak_resident_bytes()) {
        channel.note_end(resident);
    }
    let mut judged = (0, Verdict::Passed);
    for patience in PATIENCE {
        let deadline = Instant::now() + patience;
        let left = || ledger::leaked_records(scope.account());
        while !is_tolerated(left().iter().map(|block| block.size).sum())
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(2));
        }
        judged = match scope.leaks().except(rules.except) {
            Ok(leaks) if is_tolerated(leaks.bytes()) => return (leaks.bytes(), Verdict::Passed),
            Ok(leaks) => (leaks.bytes(), broke(describe(&leaks, rules))),
            Err(bad_pattern) => return (0, broke(bad_pattern)),
        };
    }
    judged
}

fn describe(leaks: &Leaks, rules: &NoLeaks) -> String {
    match rules.up_to {
        0 => leaks.for_attribute(),
        most => format!(
            "{}\nThat is {} more than the {} that it may leave.",
            leaks.for_attribute(),
            Bytes(leaks.bytes() - super::saturate(most)),
            Bytes(super::saturate(most))
        ),
    }
}
