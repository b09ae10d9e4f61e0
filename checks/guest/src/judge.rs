//! Puts each case through four trials. The kernel, not hostalloc, says what the true headroom is.

use std::process::ExitCode;
use std::time::Instant;

use crate::MIB;
use crate::actor::Shape;
use crate::cases::{Bound, CASES, Case, Stage};
use crate::cgroup::Version;
use crate::process::{self, Fate};

const MORE_THAN_THE_MACHINE: usize = 1024 * MIB;
const FITTING_PERCENT: usize = 80;
const DANGEROUS_PERCENT: usize = 115;

/// What was seen, or what went wrong.
pub type Verdict = Result<String, String>;

/// Judges the cases whose names contain `only`.
pub fn run(version: Version, only: &str) -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    let mut report = |name: &str, judge: &dyn Fn() -> Verdict| {
        if !name.contains(only) {
            return;
        }
        let started = Instant::now();
        let verdict = judge();
        let seconds = started.elapsed().as_secs();
        match verdict {
            Ok(seen) => println!("ok    {name:29}{seconds:3} s  {seen}"),
            Err(wrong) => {
                println!("FAIL  {name:29}{seconds:3} s  {wrong}");
                status = ExitCode::FAILURE;
            }
        }
    };
    for &case in CASES {
        if case.only_in.is_none_or(|wanted| wanted == version) {
            report(case.name, &|| judge(case, version));
        }
    }
    status
}

fn judge(case: Case, version: Version) -> Verdict {
    // Gives the bytes that the actor touched.
    let trial = |shape, bytes, check, expected| {
        let stage = Stage::new(case, version);
        let mut actor = stage.actor(shape, bytes);
        actor.env("HOSTALLOC_CHECK", check);
        let ending = process::run(actor, &stage.tree);
        let names_the_bound = ending.stderr.contains(&stage.bound_name());
        if ending.fate == expected && names_the_bound == (expected == Fate::Refused) {
            return Ok(ending.touched);
        }
        Err(format!(
            "{shape:?} of {} MiB with checks {check} was {:?}; wanted {expected:?} {}…\n{}",
            bytes / MIB,
            ending.fate,
            stage.bound_name(),
            ending.stderr,
        ))
    };

    let unprotected = if case.bound == Bound::High {
        Fate::Throttled
    } else {
        Fate::Killed
    };
    let headroom = trial(Shape::Gauge, MORE_THAN_THE_MACHINE, "off", unprotected)?;
    let share = |percent| headroom / 100 * percent;
    trial(case.shape, share(DANGEROUS_PERCENT), "off", unprotected)?;
    let granted = trial(case.shape, share(DANGEROUS_PERCENT), "on", Fate::Refused)?;
    trial(case.shape, share(FITTING_PERCENT), "on", Fate::Admitted)?;
    Ok(format!(
        "headroom {:3} MiB; off: {unprotected:?}; on: refused, {}% granted and touched",
        headroom / MIB,
        granted * 100 / headroom,
    ))
}
