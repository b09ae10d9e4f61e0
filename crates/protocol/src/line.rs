//! A named call stack and the bytes that it holds, as failures print it and records store it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize};

/// What one call stack held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize))]
pub struct Line {
    /// An estimate.
    pub bytes: u64,
    /// Innermost first, without those of std and the allocator.
    #[cfg_attr(feature = "serde", serde(default))]
    pub frames: Vec<Frame>,
}

/// One call in a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize))]
pub struct Frame {
    /// The function's path, without its hash.
    pub function: String,
    /// The source file, if there is debug information.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub file: Option<String>,
    /// The line in `file`.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub line: Option<u32>,
    /// Whether it is the user's code, and not that of std or a dependency.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "std::ops::Not::not")
    )]
    pub own: bool,
}

impl Line {
    /// The frame to blame: the user's innermost, or else the innermost of all.
    pub fn top(&self) -> Option<&Frame> {
        self.frames.get(self.top_index())
    }

    /// Where [`Self::top`] stands in the frames.
    pub fn top_index(&self) -> usize {
        self.frames.iter().position(|frame| frame.own).unwrap_or(0)
    }

    /// The user's line that led to the top one.
    pub fn caller(&self) -> Option<&Frame> {
        let top = self.top()?;
        // What `#[test]` and its like wrap a function in is a closure named after it, and no news.
        let is_wrapper = |frame: &Frame| {
            frame.function.split_once("::{").is_some_and(|(parent, _)| {
                let rest = top.function.strip_prefix(parent);
                // An inlined function has only its bare name.
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
                    || parent.rsplit("::").next() == Some(&top.function)
            })
        };
        let mut outer = self.frames[self.top_index()..].iter();
        outer
            .find(|frame| frame.own && frame.place() != top.place())
            .filter(|frame| !is_wrapper(frame))
    }
}

/// Adds up the stacks that blame the same place. Each sum has the frames of its largest stack, and
/// the largest sum comes first.
pub fn by_place<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Vec<Line> {
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|line| Reverse(line.bytes));
    let mut places = BTreeMap::new();
    for line in lines {
        places
            .entry(line.top().map(Frame::place))
            .and_modify(|sum: &mut Line| sum.bytes = sum.bytes.saturating_add(line.bytes))
            .or_insert_with(|| line.clone());
    }
    let mut sums = Vec::from_iter(places.into_values());
    sums.sort_by_key(|line| Reverse(line.bytes));
    sums
}

impl Frame {
    /// `file:line`, or the function if there is no debug information.
    pub fn place(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ => self.function.clone(),
        }
    }

    /// `Index::insert` for `<app::Index<T> as app::Store>::insert::{{closure}}`.
    fn short_function(&self) -> String {
        let path = without_generics(&self.function);
        let mut names = path
            .rsplit("::")
            .filter(|name| name.starts_with(|first: char| first.is_alphabetic() || first == '_'));
        let function = names.next().unwrap_or_default();
        match names.next() {
            Some(parent) if parent.starts_with(char::is_uppercase) => {
                format!("{parent}::{function}")
            }
            _ => function.into(),
        }
    }
}

/// `a::B::e` for `<a::B<T> as c::D>::e`.
fn without_generics(function: &str) -> String {
    let mut depth = 0usize;
    let mut path = String::new();
    let function = function.replace("->", "");
    for character in function.strip_prefix('<').unwrap_or(&function).chars() {
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            // What follows is the trait, up to the bracket that closes the first.
            ' ' if depth == 0 && function.starts_with('<') => depth += 1,
            _ if depth == 0 => path.push(character),
            _ => {}
        }
    }
    path
}

/// `src/index.rs:88 in Index::insert`
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place())?;
        match self.short_function() {
            function if function.is_empty() || self.file.is_none() => Ok(()),
            function => write!(f, " in {function}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tests_wrapper_is_not_given_as_its_caller() {
        let has_caller = |functions: [&str; 2]| {
            let frames = functions.map(|function| Frame {
                function: function.into(),
                own: true,
                ..Frame::default()
            });
            let line = Line {
                bytes: 0,
                frames: frames.into(),
            };
            line.caller().is_some()
        };
        assert!(!has_caller(["app::builds", "app::builds::{{closure}}"]));
        assert!(!has_caller(["builds", "app::builds::{{closure}}"]));
        assert!(has_caller(["app::builds_more", "app::builds::{{closure}}"]));
    }

    #[test]
    fn functions_are_shown_as_people_say_them() {
        for (function, short) in [
            ("app::tokens::tokenize", "tokenize"),
            ("app::Index<T>::insert::{{closure}}", "Index::insert"),
            ("<app::Index<a::B> as app::Store<u8>>::put", "Index::put"),
            ("<app::Index>::insert::<fn() -> u8>", "Index::insert"),
            ("{closure#0}", ""),
        ] {
            let frame = Frame {
                function: function.into(),
                ..Frame::default()
            };
            assert_eq!(frame.short_function(), short);
        }
    }
}
