//! One total for all of a program's processes.

use std::io::{self, Write};
use std::mem;
use std::time::Duration;

use super::results::{Outcome, Results};
use crate::harness::cpp::counted;

/// These describe the filter that hostalloc wrote, which may be very long.
const NOTES: [&str; 2] = ["Note: Google Test filter = ", "Note: This is test shard "];
const BANNER: &str = "[==========] ";
const IN_TOTALS: [&str; 3] = ["[  PASSED  ] ", "[  SKIPPED ] ", "[  FAILED  ] "];
/// How much of a line shows what kind it is.
const TELLING_BYTES: usize = 128;

/// Takes those notes, and the totals of a batch, out of the standard printer's output.
#[derive(Default)]
pub struct Trimmer {
    /// The start of a line that may have to go.
    held: Vec<u8>,
    is_in_line: bool,
    is_in_totals: bool,
}

impl Trimmer {
    pub fn trim(&mut self, text: &[u8]) -> Vec<u8> {
        let mut shown = Vec::new();
        for piece in text.split_inclusive(|&byte| byte == b'\n') {
            let is_whole = piece.ends_with(b"\n");
            if self.is_in_line {
                shown.extend(piece);
                self.is_in_line = !is_whole;
                continue;
            }
            self.held.extend(piece);
            let line = without_colours(&self.held[..self.held.len().min(TELLING_BYTES)]);
            let may_be = |start: &&str| line.starts_with(start) || start.starts_with(&line);
            if is_whole && self.is_dropped(&line) {
                self.held.clear();
            } else if is_whole || !(self.is_in_totals || NOTES.iter().chain(&[BANNER]).any(may_be))
            {
                shown.append(&mut self.held);
                self.is_in_line = !is_whole;
            }
        }
        shown
    }

    fn is_dropped(&mut self, line: &str) -> bool {
        let is_count = line.contains(" FAILED TEST") || line.contains("  YOU HAVE ");
        let goes_on = line == "\n" || is_count || IN_TOTALS.iter().any(|it| line.starts_with(it));
        self.is_in_totals =
            (self.is_in_totals && goes_on) || (line.starts_with(BANNER) && line.contains(" ran."));
        self.is_in_totals || NOTES.iter().any(|note| line.starts_with(note))
    }

    pub fn finish(&mut self) -> Vec<u8> {
        mem::take(&mut self.held)
    }
}

fn without_colours(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let mut parts = line.split('\x1b');
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once('m').unwrap_or_default().1);
    [first].into_iter().chain(rest).collect()
}

/// As the standard printer ends a run.
pub fn print_totals(results: &Results<'_>, time: Duration, out: &mut dyn Write) -> io::Result<()> {
    let rows = || results.suites.values().flatten();
    let named = |outcome| {
        Vec::from_iter(
            rows()
                .filter(|row| row.outcome == outcome)
                .map(|it| &it.entry.name),
        )
    };
    let [passed, skipped, failed, disabled] = [
        Outcome::Passed,
        Outcome::Skipped,
        Outcome::Failed,
        Outcome::Disabled,
    ]
    .map(named);
    let suites = results.suites.values();
    let suites = suites.filter(|rows| rows.iter().any(|row| row.outcome != Outcome::Disabled));
    writeln!(
        out,
        "{BANNER}{} from {} ran. ({} ms total)\n[  PASSED  ] {}.",
        counted(rows().count() - disabled.len(), "test"),
        counted(suites.count(), "test suite"),
        time.as_millis(),
        counted(passed.len(), "test")
    )?;
    for (mark, names) in [(IN_TOTALS[1], &skipped), (IN_TOTALS[2], &failed)] {
        if !names.is_empty() {
            writeln!(out, "{mark}{}, listed below:", counted(names.len(), "test"))?;
        }
        names
            .iter()
            .try_for_each(|name| writeln!(out, "{mark}{name}"))?;
    }
    if !results.outside.is_empty() {
        writeln!(out, "{}The program failed outside its tests.", IN_TOTALS[2])?;
    }
    let tests = |count| if count == 1 { "TEST" } else { "TESTS" };
    if let count @ 1.. = failed.len() {
        writeln!(out, "\n{count:2} FAILED {}", tests(count))?;
    }
    if let count @ 1.. = disabled.len() {
        writeln!(out, "  YOU HAVE {count} DISABLED {}\n", tests(count))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_and_totals_go_wherever_the_reads_end() {
        let kept = "\x1b[0;32m[==========] \x1b[mRunning 1 test\n[  FAILED  ] A.B (0 ms)\n\n";
        let text = format!(
            "\x1b[0;33mNote: Google Test filter = A.*\n{kept}\x1b[0;32m[==========] \x1b[m1 test ran.\n\
             [  PASSED  ] 0 tests.\n[  FAILED  ] A.B\n\n 1 FAILED TEST\nbye\nNo"
        );
        for size in 1..text.len() {
            let mut trimmer = Trimmer::default();
            let mut shown =
                Vec::from_iter(text.as_bytes().chunks(size).flat_map(|it| trimmer.trim(it)));
            shown.extend(trimmer.finish());
            assert_eq!(String::from_utf8_lossy(&shown), format!("{kept}bye\nNo"));
        }
    }
}
