//! What the processes of one program have said of its cases.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use indexmap::IndexMap;

use crate::harness::cpp::xml::{self, Element};
use crate::supervise::harness::Said;

/// The attributes that GoogleTest works out for a suite or a run. Any other is a recorded property.
const COUNTED: [&str; 8] = [
    "name",
    "tests",
    "failures",
    "disabled",
    "skipped",
    "errors",
    "time",
    "timestamp",
];

/// One failed assertion or skip. The stream does not say which.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Part {
    /// The file and the line, as result files have them.
    pub place: String,
    pub message: String,
}

impl Part {
    /// Whether it has the words of one of GoogleTest's or gMock's own assertions.
    pub fn is_failure(&self) -> bool {
        let wordings = [
            ("Failed\n", ""),
            ("Expected equality of these values:\n", ""),
            ("Value of: ", "\nExpected: "),
            ("Expected: ", ", actual: "),
            ("Expected: ", "\n  Actual: "),
            ("The difference between ", ", which exceeds "),
            ("Death test: ", "\n    Result: "),
            ("Actual function call count doesn't match ", ""),
            ("", " evaluates to false, where\n"),
        ];
        let has =
            |(start, middle)| self.message.starts_with(start) && self.message.contains(middle);
        // An exception or an unexpected call has no place, and a skip always has one.
        self.message == "Failed" || self.place == UNKNOWN_PLACE || wordings.into_iter().any(has)
    }
}

pub const UNKNOWN_PLACE: &str = "unknown file";

pub struct Case {
    pub said: Said,
    pub parts: Vec<Part>,
    pub started: SystemTime,
    pub milliseconds: u64,
    pub repetition: u64,
    /// As its process wrote it, if that lived to write a result file.
    pub element: Option<String>,
}

/// What a suite or the whole run has recorded with `RecordProperty`.
#[derive(Default)]
pub struct Properties {
    pub attributes: IndexMap<String, String>,
    /// Later versions have an element for them.
    pub element: String,
}

#[derive(Default)]
pub struct Ledger {
    pub cases: IndexMap<String, Case>,
    /// Failures in the set-up or tear-down of a suite or an environment.
    pub outside: Vec<Part>,
    /// The places that are known to hold a skip.
    pub skips: HashSet<String>,
    /// By suite. The run's have no name.
    pub properties: HashMap<String, Properties>,
    /// How many have begun.
    pub repetitions: u64,
    /// The user's own command has reached the end of a repetition, where it writes its file.
    pub has_written_first_output: bool,
    /// It has reached the end of them all, however many its `main` has asked for.
    pub is_complete: bool,
    /// The program aborts if it is asked to.
    pub cannot_stream: bool,
}

impl Ledger {
    /// A failure in an earlier repetition stands.
    pub fn enter(&mut self, name: String, case: Case) {
        let stands = |it: &Case| it.said == Said::Failed && it.repetition < case.repetition;
        if !self.cases.get(&name).is_some_and(stands) {
            self.cases.insert(name, case);
        }
    }

    /// Keeps what only a result file has, such as properties.
    pub fn enter_file(&mut self, text: &str) {
        for root in xml::elements(text) {
            self.enter_properties(String::new(), &root);
            for suite in root.all("testsuite") {
                self.enter_properties(suite.attribute("name"), &suite);
            }
        }
        for (name, element) in cases_in(text).filter(|(_, it)| it.has_plain_keys()) {
            let agrees = |case: &&mut Case| {
                case.element.is_none() && (case.said == Said::Failed) == has_failed(&element)
            };
            if let Some(case) = self.cases.get_mut(&name).filter(agrees) {
                case.element = Some(element.source.into());
            }
        }
    }

    fn enter_properties(&mut self, name: String, element: &Element<'_>) {
        let properties = self.properties.entry(name).or_default();
        let recorded = element
            .attributes()
            .filter(|(key, _)| !COUNTED.contains(key) && xml::is_plain_key(key));
        (properties.attributes).extend(recorded.map(|(key, value)| (key.into(), value)));
        if let Some(child) = element.child("properties").filter(Element::has_plain_keys) {
            properties.element = child.source.into();
        }
    }
}

/// The cases of a result file that ran, by their full names.
pub fn cases_in(text: &str) -> impl Iterator<Item = (String, Element<'_>)> {
    let suites = xml::elements(text).flat_map(|root| root.all("testsuite"));
    let cases = suites.flat_map(|suite| suite.all("testcase"));
    let name = |case: &Element<'_>| case.attribute("classname") + "." + &case.attribute("name");
    (cases.filter(|case| case.attribute("status") == "run")).map(move |case| (name(&case), case))
}

pub fn has_failed(case: &Element<'_>) -> bool {
    case.child("failure").is_some()
}

/// A result file's word on a case.
pub fn said_of(case: &Element<'_>) -> Said {
    match case.attribute("result").as_str() {
        _ if has_failed(case) => Said::Failed,
        "skipped" => {
            let text = case
                .child("skipped")
                .map(|it| it.text())
                .unwrap_or_default();
            Said::Skipped(text.split_once('\n').unwrap_or_default().1.trim().into())
        }
        _ => Said::Passed,
    }
}
