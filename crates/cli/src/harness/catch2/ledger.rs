//! What the processes of one program have said of its cases.

use indexmap::IndexMap;

use super::case::Case;
use super::list::Entry;
use crate::harness::cpp::tally::Tally;
use crate::harness::cpp::xml::{self, Attribute, Element, Text};

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    /// Those that failed as their tags allow.
    pub expected: usize,
}

impl Counts {
    pub fn of(results: &Element<'_>) -> Self {
        let count = |name| results.attribute(name).parse().unwrap_or(0);
        Self {
            passed: count("successes"),
            failed: count("failures"),
            skipped: count("skips"),
            expected: count("expectedFailures"),
        }
    }

    pub fn total(self) -> usize {
        self.passed + self.failed + self.skipped + self.expected
    }
}

#[derive(Default)]
pub struct Ledger {
    /// The first process's XML up to its first case.
    pub head: String,
    /// What the user's own command wrote after its last case.
    pub tail: String,
    /// All that the user's own command wrote, if the user has asked for that.
    pub first_output: Option<Vec<u8>>,
    /// The elements by their names and start tags, since version 3 lets two cases share a name.
    pub cases: IndexMap<(String, String), String>,
    /// The console's text, if it goes to a file.
    pub console: String,
}

/// A case as it stands at the end of the run.
pub struct Row {
    pub class: String,
    /// A `TestCase` element.
    pub element: String,
}

impl Row {
    pub fn case(&self) -> Option<Case> {
        xml::elements(&self.element).next().map(|it| Case::of(&it))
    }
}

impl Ledger {
    pub fn seed(&self) -> Option<String> {
        let of_version_2 = self.head.find("<Randomness ").map(|at| &self.head[at..]);
        let tag = xml::opening(of_version_2.unwrap_or(&self.head))?;
        Some(tag.attribute("seed") + &tag.attribute("rng-seed")).filter(|it| !it.is_empty())
    }

    /// The counts of the cases and of the assertions, if the user's command reached its end.
    pub fn own_counts(&self) -> Option<(Counts, Counts)> {
        let counts = |tag| {
            Some(Counts::of(&xml::opening(
                &self.tail[self.tail.rfind(tag)?..],
            )?))
        };
        Some((
            counts("<OverallResultsCases ")?,
            counts("<OverallResults ")?,
        ))
    }

    /// Every case that has run or has the runner's verdict. `binary` names a failure that is no case's.
    pub fn take_rows(&mut self, entries: &[Entry], tally: &Tally, binary: &str) -> Vec<Row> {
        let classes: IndexMap<_, _> = entries.iter().map(|it| (&*it.name, &*it.class)).collect();
        let row = |name: &str, element| Row {
            class: classes.get(name).copied().unwrap_or_default().into(),
            element,
        };
        let (mut complaints, mut rows) = (tally.complaints.clone(), Vec::new());
        // Of two that share a name, the later is the one that was cut short.
        for ((name, tag), element) in self.cases.drain(..).rev() {
            rows.push(match complaints.swap_remove(&name) {
                Some(text) => row(&name, judged(&tag, &element, "Failure", &text)),
                None => row(&name, element),
            });
        }
        rows.reverse();
        let failures = complaints.iter().map(|it| ("Failure", it));
        for (kind, (name, text)) in failures.chain(tally.skips.iter().map(|it| ("Skip", it))) {
            let shown = if name.is_empty() { binary } else { name };
            let tag = format!("<TestCase{}>", Attribute("name", shown));
            rows.push(row(name, judged(&tag, "", kind, text)));
        }
        rows
    }
}

/// `element` with the runner's verdict in place of its own.
fn judged(tag: &str, element: &str, kind: &str, reason: &str) -> String {
    let children = xml::elements(element).flat_map(|case| case.children());
    let kept = children.filter(|child| child.name() != "OverallResult");
    format!(
        "{tag}\n    <{kind}>{}</{kind}>{}\n    <OverallResult success=\"{}\"/>\n  </TestCase>",
        Text(reason.trim_end()),
        String::from_iter(kept.map(|child| format!("\n    {}", child.source))),
        kind != "Failure",
    )
}
