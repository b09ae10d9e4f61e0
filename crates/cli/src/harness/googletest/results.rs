//! The user's XML or JSON file, put together from all of a program's processes.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::ledger::{Case, Ledger, Part};
use super::list::Entry;
use crate::harness::cpp::tally::Tally;
use crate::harness::cpp::xml::{self, Attribute, Element, Text};
use crate::supervise::harness::Said;
use crate::system;

/// GoogleTest's own name for the suite that holds failures outside any case.
const OUTSIDE: &str = "NonTestSuiteFailure";

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Passed,
    Failed,
    Skipped,
    Disabled,
}

pub struct Row<'a> {
    pub entry: &'a Entry,
    pub outcome: Outcome,
    case: Option<&'a Case>,
    /// The runner's reason for failing or skipping it.
    reason: Option<&'a str>,
}

pub struct Results<'a> {
    pub suites: IndexMap<&'a str, Vec<Row<'a>>>,
    /// The failures that are no case's.
    pub outside: Vec<String>,
    ledger: &'a Ledger,
    started: SystemTime,
}

impl<'a> Results<'a> {
    pub fn new(
        entries: &'a [Entry],
        ledger: &'a Ledger,
        tally: &'a Tally,
        started: SystemTime,
    ) -> Self {
        Self::overruled(entries, ledger, &tally.complaints, &tally.skips, started)
    }

    /// The `complaints` and `skips` are the runner's, as a [`Tally`] has them.
    pub fn overruled(
        entries: &'a [Entry],
        ledger: &'a Ledger,
        complaints: &'a IndexMap<String, String>,
        skips: &'a HashMap<String, String>,
        started: SystemTime,
    ) -> Self {
        let mut suites = IndexMap::<_, Vec<_>>::new();
        for entry in entries {
            let (case, name) = (ledger.cases.get(&entry.name), &entry.name);
            let (outcome, reason) = match (complaints.get(name), case.map(|it| &it.said)) {
                (Some(complaint), _) => (Outcome::Failed, Some(complaint.trim_end())),
                (_, Some(Said::Passed)) => (Outcome::Passed, None),
                (_, Some(Said::Failed)) => (Outcome::Failed, None),
                (_, Some(Said::Skipped(_))) => (Outcome::Skipped, None),
                _ if !entry.is_enabled => (Outcome::Disabled, None),
                _ => {
                    let reason = skips.get(name).map(|it| &**it);
                    (
                        Outcome::Skipped,
                        reason.or(Some("the run ended before this test did")),
                    )
                }
            };
            let row = Row {
                entry,
                outcome,
                case,
                reason,
            };
            suites.entry(entry.suite()).or_default().push(row);
        }
        let outside = ledger.outside.iter().map(shown);
        let of_program = complaints.get("").map(|text| text.trim_end().into());
        Self {
            suites,
            outside: outside.chain(of_program).collect(),
            ledger,
            started,
        }
    }

    pub fn write_xml(&self, time: Duration, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}",
            self.root_tag(time)
        )?;
        for suite in self.suite_elements() {
            out.write_all(suite.as_bytes())?;
        }
        writeln!(out, "</testsuites>")
    }

    pub fn write_json(&self, time: Duration, out: &mut dyn Write) -> io::Result<()> {
        let root = self.root_tag(time) + "</testsuites>";
        writeln!(out, "{{")?;
        for (key, value) in xml::elements(&root).flat_map(|root| object(&root)) {
            writeln!(out, "  {}: {value},", json!(key))?;
        }
        write!(out, "  \"testsuites\": [")?;
        for (index, suite) in self.suite_elements().enumerate() {
            for suite in xml::elements(&suite) {
                write!(out, "{}\n    {{", if index == 0 { "" } else { "," })?;
                for (key, value) in object(&suite) {
                    write!(out, "\n      {}: {value},", json!(key))?;
                }
                write!(out, "\n      \"testsuite\": [")?;
                for (index, case) in suite.all("testcase").enumerate() {
                    let comma = if index == 0 { "" } else { "," };
                    write!(out, "{comma}\n        {}", Value::from(object(&case)))?;
                }
                write!(out, "\n      ]\n    }}")?;
            }
        }
        writeln!(out, "\n  ]\n}}")
    }

    fn root_tag(&self, time: Duration) -> String {
        let counts = counts(self.suites.values().flatten());
        let (times, rest) = (times(time, self.started), self.properties(""));
        format!("<testsuites{counts}{times} name=\"AllTests\"{rest}")
    }

    /// With the end of the start tag.
    fn properties(&self, suite: &str) -> String {
        let Some(properties) = self.ledger.properties.get(suite) else {
            return ">".into();
        };
        let attributes = properties.attributes.iter();
        let attributes = attributes.map(|(key, value)| Attribute(key, value).to_string());
        format!("{}>{}", String::from_iter(attributes), properties.element)
    }

    fn suite_elements(&self) -> impl Iterator<Item = String> {
        let suites = self.suites.iter().map(|(name, rows)| {
            let cases = || rows.iter().filter_map(|row| row.case);
            let each = cases().map(|case| case.milliseconds);
            let time = Duration::from_millis(each.fold(0, u64::saturating_add));
            let started = cases().map(|case| case.started).min();
            format!(
                "  <testsuite{}{}{}{}\n{}  </testsuite>\n",
                Attribute("name", name),
                counts(rows.iter()),
                times(time, started.unwrap_or(self.started)),
                self.properties(name),
                String::from_iter(rows.iter().map(|row| row.element(self.started))),
            )
        });
        let times = times(Duration::ZERO, self.started);
        let failures = self.outside.iter().map(|text| note("failure", text));
        suites.chain((!self.outside.is_empty()).then(|| {
            format!(
                "  <testsuite name=\"{OUTSIDE}\" tests=\"1\" failures=\"1\" disabled=\"0\" \
                 skipped=\"0\" errors=\"0\"{times}>\n    <testcase name=\"\" status=\"run\" \
                 result=\"completed\" classname=\"\"{times}>\n{}    </testcase>\n  </testsuite>\n",
                String::from_iter(failures)
            )
        }))
    }
}

impl Row<'_> {
    fn element(&self, run_started: SystemTime) -> String {
        if let Some(own) = self
            .case
            .and_then(|it| it.element.as_ref())
            .filter(|_| self.reason.is_none())
        {
            return format!("    {own}\n");
        }
        let (status, result, kind) = match self.outcome {
            Outcome::Passed | Outcome::Failed => ("run", "completed", "failure"),
            Outcome::Skipped => ("run", "skipped", "skipped"),
            Outcome::Disabled => ("notrun", "suppressed", ""),
        };
        let parts = self.case.filter(|_| self.outcome != Outcome::Passed);
        let parts = parts.into_iter().flat_map(|case| &case.parts).map(shown);
        let notes = self.reason.map(String::from).into_iter().chain(parts);
        let time = Duration::from_millis(self.case.map_or(0, |case| case.milliseconds));
        let tag = format!(
            "<testcase{}{} status=\"{status}\" result=\"{result}\"{}{}",
            Attribute("name", self.entry.case()),
            self.entry.details,
            times(time, self.case.map_or(run_started, |case| case.started)),
            Attribute("classname", self.entry.suite()),
        );
        match String::from_iter(notes.map(|text| note(kind, &text))) {
            notes if notes.is_empty() => format!("    {tag} />\n"),
            notes => format!("    {tag}>\n{notes}    </testcase>\n"),
        }
    }
}

fn shown(part: &Part) -> String {
    format!("{}\n{}", part.place, part.message)
}

fn note(kind: &str, text: &str) -> String {
    let (message, text) = (Attribute("message", text), Text(text));
    let category = if kind == "failure" { " type=\"\"" } else { "" };
    format!("      <{kind}{message}{category}>{text}</{kind}>\n")
}

fn counts<'a>(rows: impl Iterator<Item = &'a Row<'a>>) -> String {
    let (mut tests, mut failures, mut disabled, mut skipped) = (0, 0, 0, 0);
    for row in rows {
        tests += 1;
        failures += usize::from(row.outcome == Outcome::Failed);
        disabled += usize::from(row.entry.is_disabled());
        skipped += usize::from(row.outcome == Outcome::Skipped);
    }
    format!(
        " tests=\"{tests}\" failures=\"{failures}\" disabled=\"{disabled}\" skipped=\"{skipped}\" errors=\"0\""
    )
}

fn times(time: Duration, started: SystemTime) -> String {
    let (seconds, stamp) = (time.as_secs_f64(), system::timestamp(started, true));
    format!(" time=\"{seconds:.3}\" timestamp=\"{stamp}\"")
}

/// The JSON form of an element, without the suites or cases in it.
fn object(element: &Element<'_>) -> Map<String, Value> {
    let field = |(key, value): (&str, String)| {
        let value = match key {
            "tests" | "failures" | "disabled" | "skipped" | "errors" | "line" | "random_seed" => {
                value.parse::<i64>().map_or(json!(value), Value::from)
            }
            "status" | "result" => json!(value.to_uppercase()),
            "time" => json!(value.trim_end_matches('.').to_owned() + "s"),
            "timestamp" => json!(format!("{}Z", value.split('.').next().unwrap_or_default())),
            _ => json!(value),
        };
        (key.to_owned(), value)
    };
    let mut object = Map::from_iter(element.attributes().map(field));
    for property in element.all("properties").flat_map(|it| it.children()) {
        object.insert(
            property.attribute("name"),
            json!(property.attribute("value")),
        );
    }
    let failures = element
        .all("failure")
        .map(|it| json!({"failure": it.text(), "type": ""}));
    let skips = element
        .all("skipped")
        .map(|it| json!({"message": it.text()}));
    for (key, notes) in [
        ("failures", Vec::from_iter(failures)),
        ("skipped", skips.collect()),
    ] {
        object.extend((!notes.is_empty()).then(|| (key.into(), notes.into())));
    }
    object
}

#[cfg(test)]
mod tests {
    use super::super::stream::Stream;
    use super::*;

    #[test]
    fn a_property_whose_name_broke_its_file_does_not_break_ours() {
        let mut ledger = Ledger::default();
        ledger.enter_file(r#"<testsuites><testsuite name="S" a"b"="1" c="2"/></testsuites>"#);
        let (complaints, skips) = (IndexMap::new(), HashMap::new());
        let entries = [Entry::unlisted("S.A")];
        let results = Results::overruled(&entries, &ledger, &complaints, &skips, SystemTime::now());
        assert_eq!(results.properties("S"), " c=\"2\">");
    }

    #[test]
    fn absurd_times_do_not_overflow() {
        let end = format!("event=TestEnd&passed=1&elapsed_time={}ms", u64::MAX);
        let events = format!(
            "event=TestCaseStart&name=S\nevent=TestStart&name=A\n{end}\n\
             event=TestStart&name=B\n{end}\nevent=TestProgramEnd\n"
        );
        let mut ledger = Ledger::default();
        Stream::new(None, false).take(events.as_bytes(), &mut ledger, &mut Vec::new());
        let (entries, complaints, skips) = (
            ["S.A", "S.B"].map(Entry::unlisted),
            IndexMap::new(),
            HashMap::new(),
        );
        let results = Results::overruled(&entries, &ledger, &complaints, &skips, SystemTime::now());
        assert_eq!(results.suite_elements().count(), 1);
    }
}
