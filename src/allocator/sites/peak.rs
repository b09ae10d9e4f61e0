//! The lines that held a test's memory at its peak, and the text that a failure prints.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use super::line::{self, Frame, Line};
use super::naming::{self, Namer};
use crate::allocator::stacks::Picture;
use crate::os::Bytes;

/// A record keeps this many whole stacks, and as many more sums for the places of the others.
const STACKS_KEPT: usize = 16;
/// Of each stack, it keeps this many of the innermost frames, and as many from the user's outwards.
/// It also keeps the test's own.
const FRAMES_KEPT: usize = 10;

const LINES_SHOWN: usize = 5;
/// A line below this part of them all is not shown.
const FAINTEST_SHOWN: u64 = 50;
/// Nor is one that is trivial, both in itself and beside the refused request.
const TRIVIAL_BYTES: u64 = 64 << 10;

/// A [`Picture`] with its stacks named. `Display` gives indented lines, each after a newline.
#[derive(Clone, Debug, Default)]
pub struct Peak {
    /// The bytes in use.
    pub bytes: u64,
    /// Largest first.
    pub lines: Vec<Line>,
    /// The last request that was refused.
    pub refused: Option<Line>,
}

impl Peak {
    /// Names a picture from this process, or from another that ran the same executable.
    pub fn of(picture: &Picture) -> Self {
        let resolve = |address| {
            let here = picture.relocate(address);
            here.map(naming::resolve_here).unwrap_or_default()
        };
        crate::allocator::admission::internal(|| Self::named(picture, Namer::here(resolve)))
    }

    /// Names a picture from an `executable` that ran in `folder`. `resolve` gives the functions at
    /// an offset in a file, inlined ones first.
    pub fn of_program(
        picture: &Picture,
        executable: &Path,
        folder: &Path,
        mut resolve: impl FnMut(&Path, u64) -> Vec<Frame>,
    ) -> Self {
        let resolve = |return_address: usize| {
            let call = picture.locate(return_address.saturating_sub(1));
            call.map_or_else(Vec::new, |(file, offset)| resolve(file, offset))
        };
        Self::named(picture, Namer::new(executable, folder, resolve))
    }

    /// Names stacks from an `executable` that ran in `folder`. Each comes with its bytes, and the
    /// child process that held them. `resolve` gives the functions at one of their addresses.
    pub fn lines_of<'a>(
        stacks: impl Iterator<Item = (usize, &'a [usize], Option<&'a str>)>,
        executable: &Path,
        folder: &Path,
        resolve: impl FnMut(usize) -> Vec<Frame>,
    ) -> Vec<Line> {
        let mut namer = Namer::new(executable, folder, resolve);
        summarised(stacks.map(|(bytes, addresses, process)| Line {
            process: process.map(String::from),
            ..namer.line(bytes, addresses)
        }))
    }

    fn named(picture: &Picture, mut namer: Namer<impl FnMut(usize) -> Vec<Frame>>) -> Self {
        let holdings = picture.holdings();
        let lines = summarised(holdings.map(|held| namer.line(held.bytes, held.addresses)));
        let refused = picture.refused();
        Self {
            bytes: picture.peak_bytes() as u64,
            lines,
            refused: refused.map(|request| namer.line(request.bytes, request.addresses)),
        }
    }
}

/// Few and short enough for a record, with the sum for each large place intact.
fn summarised(lines: impl Iterator<Item = Line>) -> Vec<Line> {
    let mut stacks = BTreeMap::<_, u64>::new();
    for mut line in lines {
        let top = line.top_index();
        let end = line.frames.len().min(top + FRAMES_KEPT);
        let test = line.test_index().filter(|&test| test >= end);
        let test = test.map(|test| line.frames[test].clone());
        line.frames.splice(end.., test);
        line.frames.drain(top.min(FRAMES_KEPT)..top);
        let sum = stacks.entry((line.frames, line.process)).or_default();
        *sum = sum.saturating_add(line.bytes);
    }
    let stacks = stacks.into_iter();
    let mut lines = Vec::from_iter(stacks.map(|((frames, process), bytes)| Line {
        bytes,
        frames,
        process,
    }));
    lines.sort_by_key(|line| Reverse(line.bytes));

    let others = line::by_place(&lines.split_off(lines.len().min(STACKS_KEPT)));
    lines.extend(others.iter().take(STACKS_KEPT).map(|line| Line {
        bytes: line.bytes,
        frames: Vec::from_iter(line.top().cloned()),
        process: line.process.clone(),
    }));
    lines.sort_by_key(|line| Reverse(line.bytes));
    lines
}

impl fmt::Display for Peak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let refused_bytes = self.refused.as_ref().map_or(0, |request| request.bytes);
        let amounts = self.lines.iter().map(|line| line.bytes);
        let blamed = amounts.fold(0, u64::saturating_add);
        let faintest =
            (blamed / FAINTEST_SHOWN).max((refused_bytes / FAINTEST_SHOWN).min(TRIVIAL_BYTES));
        let mut shown = line::by_place(&self.lines);
        shown.retain(|line| line.bytes >= faintest);
        shown.truncate(LINES_SHOWN);

        for line in &shown {
            write_line(f, "about", line)?;
        }
        if let Some(request) = &self.refused {
            write_line(f, "refused", request)?;
        }
        let lines = || shown.iter().chain(&self.refused);
        let tops = || lines().filter_map(Line::top);
        let is_in_python = tops().any(|top| top.function == line::PYTHON);
        if lines().next().is_some() && !is_in_python && tops().all(|top| top.file.is_none()) {
            // Only Rust's own functions are known by their crate.
            f.write_str(match tops().any(|top| top.own) {
                true => naming::WANTS_DEBUG_INFO,
                false => "\nFor files and lines, build with debug info.",
            })?;
        }
        Ok(())
    }
}

fn write_line(f: &mut fmt::Formatter<'_>, label: &str, line: &Line) -> fmt::Result {
    const AMOUNT_WIDTH: usize = "refused 1000.0 MiB".len();

    let bytes = Bytes(usize::try_from(line.bytes).unwrap_or(usize::MAX));
    let width = AMOUNT_WIDTH - label.len();
    write!(f, "\n  {label}{bytes:>width$}  ")?;
    match line.top() {
        Some(top) => write!(f, "{top}")?,
        None => f.write_str(naming::UNKNOWN)?,
    }
    if let Some(process) = &line.process {
        write!(f, ", in the child process `{process}`")?;
    }
    line.callers().try_for_each(|caller| {
        let place = caller.place();
        write!(f, "\n  {:AMOUNT_WIDTH$}  called from {place}", "")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn line(bytes: u64, frames: &[(&str, &str, u32)]) -> Line {
        let frames = frames.iter().map(|&(function, file, line)| Frame {
            function: function.into(),
            file: Some(file.into()),
            line: Some(line),
            own: !file.starts_with("dep"),
        });
        Line {
            bytes,
            frames: frames.collect(),
            process: None,
        }
    }

    #[test]
    fn a_failure_shows_the_users_lines_and_the_refused_request() {
        let insert = ("app::Index::insert", "src/index.rs", 88);
        let test = ("index::builds", "tests/index.rs", 14);
        let tokenize = ("app::tokenize", "src/tokens.rs", 31);
        let peak = Peak {
            bytes: 200 * MIB,
            lines: vec![
                line(100 * MIB, &[("dep::grow", "dep/lib.rs", 5), insert, test]),
                line(71 * MIB, &[insert, test]),
                line(27 * MIB, &[tokenize]),
                line(MIB, &[test]),
            ],
            refused: Some(line(48, &[tokenize])),
        };
        let expected = "
  about    171.0 MiB  src/index.rs:88 in Index::insert
                      called from tests/index.rs:14
  about     27.0 MiB  src/tokens.rs:31 in tokenize
  refused       48 B  src/tokens.rs:31 in tokenize";
        assert_eq!(peak.to_string(), expected);
    }

    #[test]
    fn a_line_reached_in_a_thousand_ways_keeps_its_sum() {
        let stacks = (0..1000).map(|way| line(10, &[("f", "a.rs", 1), ("g", "b.rs", way)]));
        let lines = summarised(stacks);
        assert_eq!(lines.len(), STACKS_KEPT + 1);
        assert_eq!(line::by_place(&lines)[0].bytes, 10_000);
    }

    #[test]
    fn a_deep_stack_keeps_the_users_frame() {
        let mut frames = vec![("dep::recurse", "dep/lib.rs", 5); 100];
        frames.push(("f", "a.rs", 1));
        let lines = summarised([line(1, &frames)].into_iter());
        assert_eq!(lines[0].frames.len(), FRAMES_KEPT + 1);
        assert_eq!(lines[0].top().unwrap().place(), "a.rs:1");
    }
}
