//! The lines of the user's code that hold memory, and which of them have grown.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use hostalloc_protocol::line as sites;
use hostalloc_protocol::line::Frame;
use serde::{Deserialize, Serialize};

use super::words::{shown, size};

const MAX_GROWN: usize = 3;
/// A line that has grown by less than this part of the leading line's growth is sampling noise.
const NOISE_DIVISOR: u64 = 5;

/// What one call stack held at a test's peak.
#[derive(Debug)]
pub struct InternedStack {
    pub bytes: u64,
    /// Innermost first.
    pub frames: Box<[Rc<Frame>]>,
}

/// One place in the source, with the bytes of all stacks that are blamed on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineTotal {
    pub bytes: u64,
    #[serde(flatten)]
    frame: Frame,
    /// In the largest of those stacks.
    #[serde(skip)]
    caller: Option<Frame>,
}

impl LineTotal {
    /// What stays the same when an edit moves the line.
    pub fn function(&self) -> &str {
        &self.frame.function
    }

    pub fn estimate(&self) -> String {
        format!("about {}", size(self.bytes))
    }

    /// Printable.
    pub fn caller(&self) -> Option<String> {
        (self.caller.as_ref()).map(|caller| shown(&caller.to_string()))
    }
}

/// The place, printable.
impl fmt::Display for LineTotal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shown(&self.frame.to_string()))
    }
}

/// The lines that a failure would blame, the largest first.
pub fn of<'a>(stacks: impl IntoIterator<Item = &'a InternedStack>) -> Vec<LineTotal> {
    let unshared = |stack: &InternedStack| sites::Line {
        process: None,
        bytes: stack.bytes,
        frames: stack
            .frames
            .iter()
            .map(|frame| Frame::clone(frame))
            .collect(),
    };
    let line = |sum: &sites::Line| {
        Some(LineTotal {
            bytes: sum.bytes,
            frame: sum.top()?.clone(),
            caller: sum.caller().cloned(),
        })
    };
    let stacks: Vec<_> = stacks.into_iter().map(unshared).collect();
    sites::by_place(&stacks).iter().filter_map(line).collect()
}

/// The few lines of `now` that grew the most, each with its growth as its bytes.
///
/// Edits move lines, so their numbers cannot match them. Functions are matched, and then the lines
/// within each.
pub fn grown(before: &[LineTotal], now: &[LineTotal]) -> Vec<LineTotal> {
    let before = by_function(before);
    let mut grown = Vec::new();
    for (function, lines) in by_function(now) {
        let mut lines: Vec<LineTotal> = lines.into_iter().cloned().collect();
        deduct(before.get(&function).map_or(&[], Vec::as_slice), &mut lines);
        grown.append(&mut lines);
    }
    grown.sort_by_key(|line| Reverse(line.bytes));
    let noise = grown.first().map_or(0, |line| line.bytes / NOISE_DIVISOR);
    grown.retain(|line| line.bytes > noise);
    grown.truncate(MAX_GROWN);
    grown
}

/// Each function's lines, in the order of the source.
fn by_function(lines: &[LineTotal]) -> BTreeMap<(&Option<String>, &str), Vec<&LineTotal>> {
    let mut functions = BTreeMap::<_, Vec<&LineTotal>>::new();
    for line in lines {
        let function = functions
            .entry((&line.frame.file, &*line.frame.function))
            .or_default();
        function.insert(
            function.partition_point(|other| other.frame.line < line.frame.line),
            line,
        );
    }
    functions
}

/// Takes each earlier line's bytes off the line that it has most likely become.
fn deduct(before: &[&LineTotal], now: &mut [LineTotal]) {
    if before.len() == now.len() {
        for (earlier, line) in before.iter().zip(now) {
            line.bytes = line.bytes.saturating_sub(earlier.bytes);
        }
        return;
    }
    let mut largest_first = before.to_vec();
    largest_first.sort_by_key(|earlier| Reverse(earlier.bytes));
    let mut unmatched: Vec<&mut LineTotal> = now.iter_mut().collect();
    for earlier in largest_first {
        let distance = |line: &LineTotal| {
            (
                line.bytes.abs_diff(earlier.bytes),
                line.frame.line != earlier.frame.line,
            )
        };
        unmatched.sort_by_key(|line| Reverse(distance(line)));
        if let Some(line) = unmatched.pop() {
            line.bytes = line.bytes.saturating_sub(earlier.bytes);
        }
    }
}
