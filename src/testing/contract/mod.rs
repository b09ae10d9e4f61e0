//! What `#[hostalloc::test]` expands to a call of.

mod announce;
mod body;
mod child;
pub mod command;
mod link;
mod parent;
mod relay;
pub mod returned;

use std::time::Duration;

use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::{Report, Verdict};

pub use announce::advice;
pub use link::Link;

use crate::allocator::sites::Peak;
use crate::allocator::{admission, api};
use crate::settings;
use crate::testing::budget;
use crate::testing::records;
use announce::announce;
use body::Reach;
use hostalloc_protocol::record::Outcome;

/// A test and its contract, as the macro read them.
pub struct Test {
    /// The Cargo package.
    pub package: &'static str,
    /// From the crate's name down to the function's.
    pub path: &'static str,
    /// The `needs` argument.
    pub needs: Option<u64>,
    /// The `limit` argument.
    pub limit: Option<u64>,
    /// The `allocations` argument.
    pub allocations: Option<u64>,
    /// The `no_leaks` argument.
    pub no_leaks: Option<NoLeaks>,
    /// The `isolate` argument.
    pub isolate: bool,
    /// The `in_process` argument.
    pub in_process: bool,
    /// `#[should_panic]`, with the text that it expects, which may be empty.
    pub should_panic: Option<&'static str>,
    /// Whether libtest saw that attribute before the macro could take it away.
    pub libtest_expects_panic: bool,
    /// Calls the function and reads what it returned.
    pub body: fn() -> returned::Ended,
}

/// The leaks that `no_leaks` puts up with.
pub struct NoLeaks {
    /// How many bytes may be left, besides those excepted.
    pub up_to: u64,
    /// Regular expressions for the functions or files of dependencies.
    pub except: &'static [&'static str],
}

impl Test {
    /// As libtest prints it.
    fn name(&self) -> &'static str {
        self.path
            .split_once("::")
            .map_or(self.path, |(_, name)| name)
    }

    fn needs(&self) -> Option<usize> {
        self.needs.map(saturate)
    }

    fn limit(&self) -> Option<usize> {
        self.limit
            .map(saturate)
            .or_else(|| admission::resolve(settings::get().test_limit))
    }

    /// Whether its own use of memory can fail it.
    fn has_rules(&self) -> bool {
        self.no_leaks.is_some() || self.allocations.is_some() || self.limit().is_some()
    }

    fn runs_in_child(&self) -> bool {
        !self.in_process && (self.isolate || self.has_rules())
    }

    fn has_contract(&self) -> bool {
        self.has_rules() || self.needs.is_some()
    }
}

fn broke(reason: impl Into<String>) -> Verdict {
    Verdict::Failed(Cause::Contract(reason.into()))
}

fn saturate(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

/// Runs a test to one of its four outcomes, and unwinds if it failed.
pub fn run(test: &'static Test) {
    let outcome = admission::internal(|| match child::parent_of(test) {
        Some(parent) => child::serve(test, parent),
        None => run_and_announce(test),
    });
    // Unlike `panic!`, this adds no message or backtrace of its own.
    if (outcome == Outcome::Failed) != test.libtest_expects_panic {
        std::panic::resume_unwind(Box::new(test.should_panic.unwrap_or_default()));
    }
}

fn run_and_announce(test: &'static Test) -> Outcome {
    let record = records::start(records::in_this_binary(test.package, test.name()));
    let reach = match record.has_own_process() {
        true => Reach::ScopeAlone,
        false => Reach::Scope,
    };
    let mut picture = None;
    let report = in_turn(test, || {
        let report;
        (report, picture) = match test.runs_in_child() {
            true => parent::run_in_child(test.name()),
            false => body::run(test, reach),
        };
        report
    });
    let verdict = report
        .verdict
        .heeding_skips(settings::get().on_skip == settings::OnSkip::Fail);
    let counted = report.counted.unwrap_or_default();
    let end = records::End {
        outcome: verdict.outcome(),
        reason: verdict.cause().map(Cause::to_string),
        peak_heap_bytes: counted.peak_heap,
        peak_pinned_bytes: counted.peak_pinned,
        allocations: counted.allocations,
        leaked_bytes: report.leaked_bytes,
        waited: Duration::from_millis(report.waited_ms),
        resident_bytes: report.resident_bytes,
        wanted_bytes: report.wanted_bytes,
        limit_bytes: test.limit(),
        needs_bytes: test.needs(),
        // A child has its process's limit to itself already.
        might_fit_alone: report.lacked_headroom
            || (report.might_fit_alone && !test.runs_in_child()),
        threads_missing: reach == Reach::Scope && !test.runs_in_child(),
    };
    record.end_with_picture(end, picture.as_ref());
    let peak = picture
        .as_ref()
        .filter(|_| report.is_about_memory)
        .map(Peak::of);
    announce(test.name(), &verdict, &peak.unwrap_or_default());
    verdict.outcome()
}

/// Calls `run` once the test has its share of the budget, unless it cannot run.
fn in_turn(test: &Test, run: impl FnOnce() -> Report) -> Report {
    if test.has_contract() && !api::is_installed() {
        let how = api::HOW_TO_INSTALL;
        return broke(format!("its contract needs the allocator; add {how}")).into();
    }
    if settings::get().report.path().is_some() {
        // Its record would say that it used no memory.
        api::warn_unless_installed();
    }
    let Some(bytes) = test.needs() else {
        return run();
    };
    let (report, waited) = match budget::acquire(test.name(), bytes) {
        Ok(share) => (run(), share.waited()),
        Err(denied) => (denied.report(), denied.waited()),
    };
    Report {
        waited_ms: waited.as_millis() as u64,
        ..report
    }
}
