//! The user's XML and JUnit files, put together from all of a program's processes.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::SystemTime;

use super::case::{Case, Kind};
use super::ledger::{Counts, Row};
use crate::harness::cpp::xml::{Attribute, Text};
use crate::system;

/// Of the cases, and of the assertions that did not pass. No other is in the XML.
pub fn count(rows: &[Row]) -> (Counts, Counts) {
    let (mut cases, mut assertions) = (Counts::default(), Counts::default());
    for case in rows.iter().filter_map(Row::case) {
        let failures = case.notes.iter().filter(|it| it.kind.is_failure()).count();
        let skips = case.notes.iter().filter(|it| it.kind == Kind::Skip).count();
        assertions.skipped += skips;
        if case.has_failed {
            cases.failed += 1;
            assertions.failed += failures.max(1);
        } else if failures > 0 {
            cases.expected += 1;
            assertions.expected += failures;
        } else if skips > 0 {
            cases.skipped += 1;
        } else {
            cases.passed += 1;
        }
    }
    (cases, assertions)
}

/// `head` has the start tags.
pub fn write_xml(head: &str, version: u8, rows: &[Row], out: &mut dyn Write) -> io::Result<()> {
    let (root, group) = if version == 2 {
        ("Catch", "<Group>")
    } else {
        ("Catch2TestRun", "")
    };
    match head.trim_end() {
        "" => write!(
            out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{root}>{group}"
        )?,
        head => write!(out, "{head}")?,
    }
    rows.iter()
        .try_for_each(|row| write!(out, "\n  {}", row.element))?;
    let (cases, assertions) = count(rows);
    let shown = |name, it: Counts| {
        format!(
            "\n  <{name} successes=\"{}\" failures=\"{}\" expectedFailures=\"{}\" skips=\"{}\"/>",
            it.passed, it.failed, it.expected, it.skipped
        )
    };
    let totals = shown("OverallResults", assertions) + &shown("OverallResultsCases", cases);
    if version == 2 {
        write!(out, "{totals}\n  </Group>")?;
    }
    writeln!(out, "{totals}\n</{root}>")
}

/// What a JUnit file says of the whole run.
pub struct Heading<'a> {
    pub name: &'a str,
    pub seed: Option<String>,
    /// Catch2 gives the number of assertions as `tests`. Where that is lost, the rows are counted.
    pub assertions: Option<usize>,
    pub started: SystemTime,
}

/// Each case and each of its sections is a `testcase`.
pub fn write_junit(heading: &Heading<'_>, rows: &[Row], out: &mut dyn Write) -> io::Result<()> {
    let (mut body, mut counts) = (String::new(), JUnitCounts::default());
    for (row, case) in rows.iter().filter_map(|row| Some((row, row.case()?))) {
        let file = case
            .tags
            .split_once("[#")
            .and_then(|it| it.1.split(']').next());
        let class = Some(&*row.class).filter(|it| !it.is_empty()).or(file);
        let class = format!("{}.{}", heading.name, class.unwrap_or("global"));
        add_testcases(&case, &class.replace("::", "."), &mut body, &mut counts);
    }
    let seed = heading.seed.as_ref().map(|seed| {
        let value = Attribute("value", seed);
        format!(
            "    <properties>\n      <property name=\"random-seed\"{value}/>\n    </properties>\n"
        )
    });
    writeln!(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite{} errors=\"{}\" \
         failures=\"{}\" skipped=\"{}\" tests=\"{}\" hostname=\"tbd\" time=\"{:.3}\" \
         timestamp=\"{}Z\">\n{}{body}  </testsuite>\n</testsuites>",
        Attribute("name", heading.name),
        counts.errors,
        counts.failures,
        counts.skipped,
        heading.assertions.unwrap_or(counts.tests),
        heading.started.elapsed().unwrap_or_default().as_secs_f64(),
        system::timestamp(heading.started, false),
        seed.unwrap_or_default(),
    )
}

#[derive(Default)]
struct JUnitCounts {
    tests: usize,
    errors: usize,
    failures: usize,
    skipped: usize,
}

fn add_testcases(case: &Case, class: &str, body: &mut String, counts: &mut JUnitCounts) {
    let mut contents = vec![String::new(); case.sections.len()];
    let is_expected = case.was_expected_to_fail();
    for note in &case.notes {
        let (tag, word, count) = match note.kind {
            Kind::Failed | Kind::Explicit => ("failure", "FAILED:", &mut counts.failures),
            Kind::Exception | Kind::Fatal => ("error", "FAILED:", &mut counts.errors),
            Kind::Skip => ("skipped", "SKIPPED", &mut counts.skipped),
            _ => continue,
        };
        *count += usize::from(!is_expected);
        if let Some((own, _)) = case
            .sections
            .get_index(note.section)
            .filter(|_| is_expected)
        {
            for (path, content) in case.sections.keys().zip(&mut contents) {
                if own.starts_with(path) && content.is_empty() {
                    *content += "      <skipped message=\"TEST_CASE tagged with !mayfail\"/>\n";
                }
            }
        }
        let content = &mut contents[note.section];
        let mut text = format!("{word}\n{}", note.expression());
        text.extend(note.messages.iter().map(|message| format!("{message}\n")));
        text.extend((!note.place.is_empty()).then(|| format!("at {}\n", note.place)));
        let first_line = note.messages.last().and_then(|it| it.lines().next());
        let message = Some(&*note.original)
            .filter(|it| !it.is_empty())
            .or(first_line);
        let _ = writeln!(
            content,
            "      <{tag}{}{}>\n{}      </{tag}>",
            Attribute("message", message.unwrap_or_default()),
            Attribute("type", &note.check),
            Text(&text)
        );
    }
    // Catch2 counts a case that should have failed and did not, but gives it no element.
    let is_explained = case.notes.iter().any(|note| note.kind.is_failure());
    counts.failures += usize::from(case.has_failed && !is_explained);
    for (tag, text) in [("system-out", &case.out), ("system-err", &case.err)] {
        if !text.is_empty() {
            let _ = writeln!(contents[0], "      <{tag}>\n{}\n      </{tag}>", Text(text));
        }
    }
    for ((path, section), content) in case.sections.iter().zip(contents) {
        counts.tests += 1;
        let _ = write!(
            body,
            "    <testcase{}{} time=\"{:.3}\" status=\"run\"",
            Attribute("classname", class),
            Attribute("name", path.join("/")),
            section.seconds.unwrap_or(0.0)
        );
        *body += &match content.is_empty() {
            true => "/>\n".into(),
            false => format!(">\n{content}    </testcase>\n"),
        };
    }
}
