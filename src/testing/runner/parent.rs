//! Runs a test in a child process, passes its output on, and works out how it ended.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::process::{Command, ExitStatus};
use std::{env, mem, thread};

use super::child::PARENT_ARGUMENT;
use super::notes::{Marker, Note, Null};
use super::{Report, Test, Verdict};
use crate::admission;
use crate::settings::CHILD_VARIABLE;

pub fn run_in_child(test: &Test) -> Report {
    match admission::unchecked(|| supervise(test.name())) {
        Ok((status, heard)) => heard.into_report(status),
        Err(error) => {
            Verdict::Broke(format!("its child process cannot be started: {error}")).into()
        }
    }
}

fn supervise(name: &str) -> io::Result<(ExitStatus, Heard)> {
    let marker = Marker(std::process::id());
    let (stdout, mut stdout_end) = io::pipe()?;
    let (stderr, mut stderr_end) = io::pipe()?;
    // libtest captures both streams as one, and one pipe keeps them in order.
    let childs_stderr = if is_captured() {
        &stdout_end
    } else {
        &stderr_end
    };
    let mut child = Command::new(env::current_exe()?)
        .args([
            "--exact",
            "--include-ignored",
            "--nocapture",
            "--quiet",
            "--test-threads=1",
            name,
        ])
        .arg(format!("{PARENT_ARGUMENT}{}", marker.0))
        .env(CHILD_VARIABLE, name)
        .stdout(stdout_end.try_clone()?)
        .stderr(childs_stderr.try_clone()?)
        .spawn()?;

    thread::scope(|threads| {
        let on_stdout = threads.spawn(|| {
            relay(stdout, &marker, Some(String::new()), |text| {
                print!("{text}")
            })
        });
        let on_stderr = threads.spawn(|| relay(stderr, &marker, None, |text| eprint!("{text}")));
        let status = child.wait();
        for end in [&mut stdout_end, &mut stderr_end] {
            // This fails only if the relay has stopped already.
            let _ = end.write_all(&Note::Exited.line(&marker));
        }
        let [out, err] = [on_stdout, on_stderr].map(|relay| relay.join().unwrap_or_default());
        Ok((
            status?,
            Heard {
                fatal_null: out.fatal_null.or(err.fatal_null),
                ..out
            },
        ))
    })
}

fn is_captured() -> bool {
    let by_flag =
        env::args_os().any(|argument| argument == "--nocapture" || argument == "--no-capture");
    !by_flag && env::var_os("RUST_TEST_NOCAPTURE").is_none_or(|value| value == "0")
}

/// What the notes on one pipe came to.
#[derive(Default)]
struct Heard {
    /// Output held back because the test has not started.
    preamble: Option<String>,
    /// The refusal that std gave up on, with its message.
    fatal_null: Option<(Null, String)>,
    report: Option<Report>,
}

fn relay(pipe: PipeReader, marker: &Marker, preamble: Option<String>, show: fn(&str)) -> Heard {
    let marker = marker.to_string();
    let mut heard = Heard {
        preamble,
        ..Heard::default()
    };
    let mut nulls = HashMap::new();
    let mut has_given_up = false;

    for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line) + "\n";
        let (output, note) = line.split_once(&marker).unwrap_or((&line, ""));
        match &mut heard.preamble {
            Some(preamble) => preamble.push_str(output),
            None if has_given_up && is_about_a_refusal(output) => {}
            None => show(output),
        }
        match Note::parse(note) {
            Some((Note::Started, _)) => heard.preamble = None,
            Some((Note::Null(null), message)) => {
                drop(nulls.insert(null.block_bytes, (null, message.to_owned())))
            }
            Some((Note::Finished(report), _)) => heard.report = Some(report),
            Some((Note::Exited, _)) => break,
            None => {}
        }
        // Earlier refusals were handled, and later ones hit std's attempt at a backtrace.
        if let Some(bytes) = failed_allocation(output)
            && !mem::replace(&mut has_given_up, true)
        {
            heard.fatal_null = nulls.remove(&bytes);
        }
    }
    heard
}

fn is_about_a_refusal(line: &str) -> bool {
    line.starts_with("hostalloc: refused ") || failed_allocation(line).is_some()
}

/// The size in the line that std prints before it aborts.
fn failed_allocation(line: &str) -> Option<usize> {
    line.rsplit_once("memory allocation of ")?
        .1
        .split_once(" bytes failed")?
        .0
        .parse()
        .ok()
}

impl Heard {
    fn into_report(self, status: ExitStatus) -> Report {
        let broke = |what: &str| Verdict::Broke(format!("its process {what} ({status})"));
        match self {
            Self {
                preamble: Some(output),
                ..
            } => {
                print!("{output}");
                broke("did not run it").into()
            }
            Self {
                report: Some(report),
                ..
            } if status.success() => report,
            Self {
                report: Some(report),
                ..
            } => Report {
                verdict: broke("failed while exiting"),
                ..report
            },
            Self {
                fatal_null: Some((null, message)),
                ..
            } => Report {
                verdict: if null.is_shortage {
                    Verdict::Skipped(message)
                } else {
                    Verdict::Broke(message)
                },
                peak_heap_bytes: null.peak_heap_bytes,
                peak_pinned_bytes: null.peak_pinned_bytes,
                allocations: null.allocations,
                ..Report::default()
            },
            _ => broke("ended before the test did").into(),
        }
    }
}
