//! The lock file's contents: a line of JSON that names each claim.
//!
//! Sizes and order live in the kernel's locks, so damage here costs only names and loans.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

const MAX_NAME_CHARS: usize = 256;

/// Who made the claim at a place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Where the claim's lock starts.
    pub place: u64,
    /// The process, as numbered inside its own container.
    pub pid: u32,
    /// The test.
    pub name: String,
    /// How others are to treat the claim.
    #[serde(default)]
    pub terms: Terms,
}

/// What a claim's lock cannot say. All of it may be missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// Its size is a last peak, which nobody declared.
    pub(super) learned: bool,
    /// The thread that runs the test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) thread: Option<u32>,
    /// The test runs in another process, which has this in [`hostalloc_protocol::WATCHED_VARIABLE`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) token: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) loan: Option<Loan>,
}

/// The part of an ancestor's share that a test uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Loan {
    /// The place of the ancestor's claim.
    pub from: u64,
    pub bytes: usize,
}

impl Label {
    pub(super) fn new(place: u64, name: &str, terms: Terms) -> Self {
        Self {
            place,
            pid: std::process::id(),
            name: name.chars().take(MAX_NAME_CHARS).collect(),
            terms,
        }
    }
}

/// Reads every intact label from a lock file, whatever else it holds.
pub fn parse(contents: &[u8]) -> Vec<Label> {
    let lines = contents.split(|&byte| byte == b'\n');
    lines
        .filter_map(|line| serde_json_wasm::from_slice(line).ok())
        .collect()
}

/// The inverse of [`parse`].
pub fn render(labels: &[Label]) -> Vec<u8> {
    let mut contents = Vec::new();
    for label in labels {
        contents.extend(serde_json_wasm::to_vec(label).expect("a label is plain data"));
        contents.push(b'\n');
    }
    contents
}

/// Shows someone's text on one line, with whatever would steer a terminal escaped.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steers = |c: char| {
            let separates_or_reorders =
                matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            c.is_control() || separates_or_reorders
        };
        if !self.0.contains(steers) {
            return f.write_str(self.0);
        }
        self.0.chars().try_for_each(|c| match steers(c) {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_survive_damage_around_them() {
        let labels = [(2, "a\n\"b\""), (9, "größe")]
            .map(|(place, name)| Label::new(place, name, Terms::default()));
        let contents = [b"\xff\0{\"place\":\n", &render(&labels)[..], b"{\"pla"].concat();
        assert_eq!(parse(&contents), labels);
    }

    #[test]
    fn labels_of_the_first_release_read_whole() {
        let labels = parse(b"{\"place\":2,\"pid\":4711,\"name\":\"large_fft\"}\n");
        assert_eq!((labels[0].pid, &*labels[0].name), (4711, "large_fft"));
    }

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        let shown = Printable("é\x1b[2J\n\u{202e}\"").to_string();
        assert_eq!(shown, r#"é\u{1b}[2J\n\u{202e}""#);
    }
}
