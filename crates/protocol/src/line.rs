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
    /// The program that held it, if that was a child of the test's process.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "Option::is_none")
    )]
    pub process: Option<String>,
}

/// The function that stands for all frames of the interpreter, whose C code says nothing about a test.
pub const PYTHON: &str = "Python code";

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
        let mut outer = self
            .frames
            .get(self.top_index()..=self.test_index()?)?
            .iter();
        outer
            .find(|frame| frame.own && frame.place() != top.place())
            .filter(|frame| !frame.wraps(top))
    }

    /// Where the test's own frame stands: the body of a C++ case, or else the user's outermost.
    pub fn test_index(&self) -> Option<usize> {
        const BODIES: [&str; 3] = ["::TestBody(", "CATCH2_INTERNAL_TEST", "C_A_T_C_H_T_E_S_T"];

        let own = || self.frames.iter().enumerate().filter(|(_, it)| it.own);
        let is_body = |frame: &Frame| BODIES.iter().any(|body| frame.function.contains(body));
        let body = own().find(|(_, frame)| is_body(frame));
        let mut inwards = own().rev();
        let (outermost, inner) = (inwards.next()?, inwards.next());
        let wrapped = inner.filter(|(_, inner)| outermost.1.wraps(inner));
        Some(body.or(wrapped).unwrap_or(outermost).0)
    }

    /// [`Self::caller`], and then the test's own frame if that is another.
    pub fn callers(&self) -> impl Iterator<Item = &Frame> {
        let test = self.test_index().map(|test| &self.frames[test]);
        let is_shown = |frame: &Frame| {
            let mut shown = self.top().into_iter().chain(self.caller());
            shown.any(|other| other.place() == frame.place())
        };
        let test = test.filter(|test| !is_shown(test));
        self.caller().into_iter().chain(test)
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
            .entry((line.top().map(Frame::place), &line.process))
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

    /// What `#[test]` and its like wrap a function in is a closure named after it, and no news.
    fn wraps(&self, inner: &Self) -> bool {
        self.function.split_once("::{").is_some_and(|(parent, _)| {
            let rest = inner.function.strip_prefix(parent);
            // An inlined function has only its bare name.
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
                || parent.rsplit("::").next() == Some(&inner.function)
        })
    }

    /// `Index::insert` for `<app::Index<T> as app::Store>::insert::{{closure}}`.
    fn short_function(&self) -> String {
        let path = without_generics(&self.function).replace("(anonymous namespace)::", "");
        // C++ has parameters after the name, and for a template a return type before it.
        let path = path
            .split_once('(')
            .filter(|(name, _)| !name.is_empty())
            .map_or(&*path, |(name, _)| name.rsplit(' ').next().unwrap_or(name));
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
                frames: frames.into(),
                ..Line::default()
            };
            line.caller().is_some()
        };
        assert!(!has_caller(["app::builds", "app::builds::{{closure}}"]));
        assert!(!has_caller(["builds", "app::builds::{{closure}}"]));
        assert!(has_caller(["app::builds_more", "app::builds::{{closure}}"]));
    }

    #[test]
    fn the_last_caller_is_the_test_and_not_its_harness() {
        let callers = |functions: &[&str]| {
            let frames = functions.iter().map(|&function| Frame {
                function: function.into(),
                own: true,
                ..Frame::default()
            });
            let line = Line {
                frames: frames.collect(),
                ..Line::default()
            };
            Vec::from_iter(line.callers().map(Frame::place))
        };
        let rust = ["a", "b", "c", "app::builds", "app::builds::{{closure}}"];
        assert_eq!(callers(&rust), ["b", "app::builds"]);
        let gtest = ["a", "b", "c", "S_T_Test::TestBody()", "main"];
        assert_eq!(callers(&gtest), ["b", "S_T_Test::TestBody()"]);
        assert!(callers(&gtest[3..]).is_empty());
    }

    #[test]
    fn functions_are_shown_as_people_say_them() {
        for (function, short) in [
            ("app::tokens::tokenize", "tokenize"),
            ("app::Index<T>::insert::{{closure}}", "Index::insert"),
            ("<app::Index<a::B> as app::Store<u8>>::put", "Index::put"),
            ("<app::Index>::insert::<fn() -> u8>", "Index::insert"),
            ("{closure#0}", ""),
            (
                "void app::Grid<int>::fill<float>(std::size_t) const",
                "Grid::fill",
            ),
            ("(anonymous namespace)::grow(app::Grid&)", "grow"),
        ] {
            let frame = Frame {
                function: function.into(),
                ..Frame::default()
            };
            assert_eq!(frame.short_function(), short);
        }
    }
}
