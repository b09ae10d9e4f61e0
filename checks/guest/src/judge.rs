//! Puts each case through four trials. The kernel, not hostalloc, says what the true headroom is.

use std::process::ExitCode;
use std::time::Instant;

use crate::MIB;
use crate::actor::Shape;
use crate::cases::{Bound, CASES, Case, PLAIN, Stage};
use crate::cgroup::{JOB, Version};
use crate::process::{self, Fate};
use crate::{shortages, small_blocks, suites, ways};

const MORE_THAN_THE_MACHINE: usize = 1024 * MIB;
const FITTING_PERCENT: usize = 80;
const DANGEROUS_PERCENT: usize = 115;

/// What was seen, or what went wrong.
pub type Verdict = Result<String, String>;

/// Prints a line for each case whose name contains one of the words in `only`. After a leading `-`,
/// they choose the cases to leave out.
pub struct Report<'a> {
    only: &'a str,
    judged: usize,
    failed: usize,
}

impl Report<'_> {
    pub fn case(&mut self, name: &str, judge: impl FnOnce() -> Verdict) {
        let left_out = self.only.strip_prefix('-');
        let mut words = left_out.unwrap_or(self.only).split(',');
        if words.any(|word| name.contains(word)) == left_out.is_some() {
            return;
        }
        let started = Instant::now();
        let verdict = judge();
        let seconds = started.elapsed().as_secs();
        self.judged += 1;
        match verdict {
            Ok(seen) => println!("ok    {name:30}{seconds:3} s  {seen}"),
            Err(wrong) => {
                println!("FAIL  {name:30}{seconds:3} s  {wrong}");
                self.failed += 1;
            }
        }
    }
}

pub fn run(version: Version, only: &str) -> ExitCode {
    let mut report = Report {
        only,
        judged: 0,
        failed: 0,
    };
    for &case in CASES {
        if case.only_in.is_none_or(|wanted| wanted == version) {
            report.case(case.name, || judge(case, version));
        }
    }
    report.case("test processes with needs", || judge_needs(version));
    small_blocks::judge(version, &mut report);
    suites::judge(version, &mut report);
    shortages::judge(version, &mut report);
    ways::judge(version, &mut report);
    println!("{} judged, {} failed", report.judged, report.failed);
    ExitCode::from(u8::from(report.failed > 0))
}

fn judge(case: Case, version: Version) -> Verdict {
    let trial = |shape, bytes, check, wanted| {
        let stage = Stage::new(case, version);
        let mut actor = stage.actor(shape, bytes);
        actor.env("HOSTALLOC_CHECK", check);
        stage.expect(actor, wanted)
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

/// Runs copies of one of the tests in `tests/hungry.rs` at once, as nextest would.
fn judge_needs(version: Version) -> Verdict {
    let trial = |test: &str, copies: usize, check, expected, skips: usize| {
        let stage = Stage::new(PLAIN, version);
        let script = format!("seq {copies} | xargs -P {copies} -I % hungry --exact {test} >&2");
        let mut command = stage.tree.command(JOB, "sh");
        command.args(["-c", &script]).env("HOSTALLOC_CHECK", check);
        let ending = process::run(command, &stage.tree);
        let count = |words| ending.stderr.matches(words).count();
        let all_ended = expected == Fate::Killed || count("1 passed") == copies;
        if ending.fate == expected && all_ended && count("SKIPPED") == skips {
            return Ok(());
        }
        Err(format!(
            "{copies} of {test} were {:?}; wanted {expected:?} with {skips} skips\n{}",
            ending.fate, ending.stderr
        ))
    };
    trial("undeclared", 4, "off", Fate::Killed, 0)?;
    trial("declared", 4, "on", Fate::Admitted, 0)?;
    trial("too_large_undeclared", 1, "off", Fate::Killed, 0)?;
    trial("too_large", 1, "on", Fate::Admitted, 1)?;
    trial("four_fifths", 2, "on", Fate::Admitted, 0)?;
    Ok("undeclared: Killed; declared: take turns; too large: skipped".into())
}
