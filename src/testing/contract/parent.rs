//! Runs a test with the attribute in a child process.

use std::io;
use std::process::{Command, ExitStatus};

use super::child::PARENT_ARGUMENT;
use super::command::{target_runner, this_executable, through_target_runner};
use super::{Link, broke, relay};
use crate::allocator::stacks::Picture;
use crate::os;
use hostalloc_protocol::judge::{Ending, Heard, Report, judge};

pub fn run_in_child(name: &str) -> (Report, Option<Picture>) {
    let broke = |reason: String| (broke(reason).into(), None);
    let (link, status) = match start_and_wait(name) {
        Ok(ended) => ended,
        Err(error) => return broke(format!("its child process cannot be started: {error}")),
    };
    let told = link.told();
    if told.attribute.is_none() {
        return broke(format!("its process did not run it ({status})"));
    }
    let report = judge(&told, &Ending::Exited(status), Heard::Nothing);
    (report, link.picture())
}

fn start_and_wait(name: &str) -> io::Result<(Link, ExitStatus)> {
    static PASSED_OVER: os::WarnOnce = os::WarnOnce::new();

    let executable = this_executable()?;
    if let Some(runner) = target_runner() {
        match run(through_target_runner(&executable), name) {
            Ok((link, status)) if link.told().attribute.is_some() => return Ok((link, status)),
            // The test has not begun, so it can be started again.
            _ => PASSED_OVER.say(format_args!(
                "child processes run without the target runner, as `{}` did not start one",
                runner[0]
            )),
        }
    }
    run(Command::new(executable), name)
}

fn run(mut command: Command, name: &str) -> io::Result<(Link, ExitStatus)> {
    let link = Link::new(Some(name))?;
    link.attach(&mut command);
    command
        .args(["--exact", "--include-ignored", "--nocapture", "--quiet"])
        .args(["--test-threads=1", name])
        .arg(format!("{PARENT_ARGUMENT}{}", std::process::id()));
    Ok((link, relay::run(command)?))
}
