//! The side of a test whose parent, the attribute or the runner, gives its verdict.

use std::{env, process};

use super::body::{self, Reach};
use super::{Test, in_turn, link};
use crate::allocator::channel;
use crate::os;
use crate::settings::CHILD_VARIABLE;
use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::{Progress, Report, Verdict};
use hostalloc_protocol::record::Outcome;

/// An extra test filter that matches no test. Unlike a variable, it is not inherited by what the
/// test itself starts.
pub const PARENT_ARGUMENT: &str = "hostalloc-child-of:";

/// Who started this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parent {
    /// The same test in the process of this id, which holds its share of the budget.
    Attribute(u32),
    Runner,
}

/// `Some` if this process was started to run `test` alone.
pub fn parent_of(test: &Test) -> Option<Parent> {
    let is_linked = channel::inherited().is_some();
    let attribute = env::args_os()
        .next_back()
        .and_then(|last| last.to_str()?.strip_prefix(PARENT_ARGUMENT)?.parse().ok());
    match attribute {
        Some(id) if is_linked => Some(Parent::Attribute(id)),
        Some(_) => {
            os::say(format_args!("the test's process cannot reach its parent"));
            os::exit_now(1)
        }
        None => {
            (is_linked && env::var_os(CHILD_VARIABLE)? == test.name()).then_some(Parent::Runner)
        }
    }
}

/// Runs the test and tells the parent how it went.
pub fn serve(test: &'static Test, parent: Parent) -> Outcome {
    let mut progress = Progress {
        needs_bytes: test.needs(),
        limit_bytes: test.limit(),
        report: None,
    };
    link::post(&progress);
    let reach = match test.runs_in_child() {
        true => Reach::Process,
        false => Reach::ScopeAlone,
    };
    let run = || body::run(test, reach).0;
    let report = match parent {
        Parent::Attribute(id) => {
            die_with(id);
            run()
        }
        Parent::Runner => in_turn(test, run),
    };
    let outcome = report.verdict.outcome();
    progress.report = Some(Report {
        verdict: shortened(report.verdict),
        resident_bytes: os::memory::peak_resident_bytes(),
        ..report
    });
    link::post(&progress);
    if reach == Reach::Process {
        // libtest would go on to print, and the test may have closed or locked its output.
        process::exit(0);
    }
    outcome
}

#[cfg(unix)]
fn die_with(parent: u32) {
    // Cargo's target runner may stand in between.
    let has_runner = super::command::target_runner().is_some();
    os::process::die_with_parent(match has_runner {
        true => std::os::unix::process::parent_id(),
        false => parent,
    });
}

#[cfg(not(unix))]
fn die_with(_: u32) {}

/// Makes the reason fit the channel, though JSON may spend six bytes on a character.
fn shortened(mut verdict: Verdict) -> Verdict {
    const MOST_CHARS: usize = channel::MOST_NEWS_BYTES / 8;
    if let Verdict::Failed(Cause::Reported(reason) | Cause::Contract(reason)) = &mut verdict
        && let Some((cut, _)) = reason.char_indices().nth(MOST_CHARS)
    {
        reason.replace_range(cut.., "...");
    }
    verdict
}
