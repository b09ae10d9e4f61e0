//! One `TestCase` element of Catch2's XML, as sections and what was noted in them.

use indexmap::IndexMap;

use crate::harness::cpp::xml::Element;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Passed,
    Failed,
    /// A check such as `CHECK_NOFAIL`.
    Tolerated,
    /// `FAIL`.
    Explicit,
    Exception,
    Fatal,
    Skip,
    Warning,
    Benchmark,
}

/// An assertion or a message.
pub struct Note {
    pub kind: Kind,
    /// Its index in [`Case::sections`].
    pub section: usize,
    pub place: String,
    /// The macro, and what stood in it before and after its values were filled in.
    pub check: String,
    pub original: String,
    pub expanded: String,
    pub messages: Vec<String>,
}

#[derive(Default)]
pub struct Section {
    pub place: String,
    pub seconds: Option<f64>,
}

pub struct Case {
    pub tags: String,
    /// By the names from the case's own down to theirs. The first is the case itself.
    pub sections: IndexMap<Vec<String>, Section>,
    pub notes: Vec<Note>,
    pub has_failed: bool,
    pub out: String,
    pub err: String,
}

impl Kind {
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::Failed | Self::Explicit | Self::Exception | Self::Fatal
        )
    }
}

impl Case {
    pub fn of(element: &Element<'_>) -> Self {
        let result = element.child("OverallResult");
        let printed = |stream| Some(text(&result.as_ref()?.child(stream)?));
        let mut case = Self {
            tags: element.attribute("tags"),
            sections: IndexMap::new(),
            notes: Vec::new(),
            has_failed: result
                .as_ref()
                .is_some_and(|it| it.attribute("success") == "false"),
            out: printed("StdOut").unwrap_or_default(),
            err: printed("StdErr").unwrap_or_default(),
        };
        case.enter(element, Vec::new());
        case
    }

    fn enter(&mut self, element: &Element<'_>, mut path: Vec<String>) {
        path.push(element.attribute("name"));
        let entry = self.sections.entry(path.clone());
        let (section, mut messages) = (entry.index(), Vec::new());
        entry.or_default().place = place(element);
        for child in element.children() {
            match child.name() {
                "Section" => self.enter(&child, path.clone()),
                "Info" => messages.push(text(&child)),
                "OverallResult" | "OverallResults" => {
                    if let Ok(seconds) = child.attribute("durationInSeconds").parse::<f64>() {
                        *self.sections[section].seconds.get_or_insert(0.0) += seconds;
                    }
                }
                _ => self.notes.extend(note(&child, section, &mut messages)),
            }
        }
    }

    /// Whether it has failed as its tags allow.
    pub fn was_expected_to_fail(&self) -> bool {
        !self.has_failed && self.notes.iter().any(|note| note.kind.is_failure())
    }
}

/// It takes the `messages` that came before it.
fn note(element: &Element<'_>, section: usize, messages: &mut Vec<String>) -> Option<Note> {
    let kind_of = |element: &Element<'_>| match element.name() {
        "Failure" => Some(Kind::Explicit),
        "Exception" => Some(Kind::Exception),
        "FatalErrorCondition" => Some(Kind::Fatal),
        "Skip" => Some(Kind::Skip),
        "Warning" => Some(Kind::Warning),
        _ => None,
    };
    let check = element.attribute("type");
    let inner = element.children().find(|child| kind_of(child).is_some());
    let kind = match kind_of(inner.as_ref().unwrap_or(element)) {
        Some(kind) => {
            messages.push(text(inner.as_ref().unwrap_or(element)));
            kind
        }
        None if element.name() == "BenchmarkResults" => {
            let (name, mean) = (element.attribute("name"), element.child("mean")?);
            messages.push(format!("{name}: {} ns", mean.attribute("value")));
            Kind::Benchmark
        }
        None if element.name() != "Expression" => return None,
        None if element.attribute("success") == "true" => Kind::Passed,
        None if check.contains("NOFAIL") || check.contains("CHECKED_") => Kind::Tolerated,
        None => Kind::Failed,
    };
    let part = |name| element.child(name).map(|it| text(&it)).unwrap_or_default();
    Some(Note {
        kind,
        section,
        place: place(element),
        check,
        original: part("Original"),
        expanded: part("Expanded"),
        messages: messages.drain(..).filter(|it| !it.is_empty()).collect(),
    })
}

fn text(element: &Element<'_>) -> String {
    element.text().trim_ascii().into()
}

fn place(element: &Element<'_>) -> String {
    match element.attribute("filename") {
        file if file.is_empty() => file,
        file => format!("{file}:{}", element.attribute("line")),
    }
}

impl Note {
    /// The check and its values, as whole lines.
    pub fn expression(&self) -> String {
        let mut text = match (&*self.check, &*self.original) {
            (_, "") => return String::new(),
            ("", original) => format!("  {original}\n"),
            (check, original) => format!("  {check}( {original} )\n"),
        };
        if self.expanded != self.original {
            text += &format!("with expansion:\n{}", indented(&self.expanded));
        }
        text
    }
}

pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
