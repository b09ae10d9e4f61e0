//! Takes libtest's own words out of a batch's standard output, and leaves what the tests printed.
//!
//! Tests start in the order of the list, so the running ones are the first that have not ended. An
//! end is logged and then printed. The log says what is true, since a test can print anything. The
//! printed line is cut where it stands, so that the console puts its own at the same place. With no
//! log, the printed line is believed.

use std::collections::HashMap;
use std::ops::Range;

use memchr::memmem;

use super::sections;
use crate::events::{Event, Stream};
use crate::sinks::console::without_kind;
use crate::supervise::harness::{News, Said};

const AFTER_LABEL: &str = " ... ";

#[derive(Clone, Copy)]
pub struct Shape {
    pub threads: usize,
    pub has_log: bool,
    /// libtest captures nothing.
    pub is_live: bool,
    pub heading: &'static str,
}

struct Entry {
    name: String,
    is_ignored: bool,
    /// From the log, until the test has ended.
    said: Option<Said>,
    is_printed: bool,
    has_ended: bool,
}

pub struct Transcript {
    shape: Shape,
    entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
    pub has_header: bool,
    /// How many entries have started, how many of those run, and how many have ended.
    started: usize,
    running: usize,
    ended: usize,
    /// How many have been logged and have not ended.
    pub unconfirmed: usize,
    /// The test whose `test LABEL ... ` has been cut and whose result has not, with that label.
    open: Option<(usize, String)>,
    /// What cannot be passed on yet. Once all tests have ended, that is all that follows.
    held_back: Vec<u8>,
}

impl Transcript {
    /// Each test comes with whether it is ignored.
    pub fn new(tests: impl Iterator<Item = (String, bool)>, shape: Shape) -> Self {
        let entry = |(name, is_ignored)| Entry {
            name,
            is_ignored,
            said: None,
            is_printed: false,
            has_ended: false,
        };
        let entries: Vec<_> = tests.map(entry).collect();
        Self {
            shape,
            by_name: entries
                .iter()
                .enumerate()
                .map(|(index, it)| (it.name.clone(), index))
                .collect(),
            entries,
            has_header: false,
            started: 0,
            running: 0,
            ended: 0,
            unconfirmed: 0,
            open: None,
            held_back: Vec::new(),
        }
    }

    pub fn knows(&self, test: &str) -> bool {
        self.by_name.contains_key(test)
    }

    pub fn is_complete(&self) -> bool {
        self.has_header && self.ended == self.entries.len()
    }

    pub fn failed(&self) -> impl Iterator<Item = &str> {
        let failed = self
            .entries
            .iter()
            .filter(|it| it.has_ended && it.said == Some(Said::Failed));
        failed.map(|entry| &*entry.name)
    }

    /// Give it the log's entries before the output that was read ahead of them.
    pub fn log(&mut self, test: &str, said: Said) {
        let entry = &mut self.entries[self.by_name[test]];
        if !entry.has_ended {
            self.unconfirmed += usize::from(entry.said.replace(said).is_none());
        }
    }

    pub fn output(&mut self, text: &[u8], news: &mut Vec<News>) {
        self.held_back.extend_from_slice(text);
        let text = std::mem::take(&mut self.held_back);
        let mut rest = &text[..];
        while let Some(after) = self.step(rest, news) {
            rest = &rest[after..];
        }
        let kept = self.undecided(rest);
        show(&rest[..rest.len() - kept], news);
        self.held_back = match kept == text.len() {
            true => text,
            false => rest[rest.len() - kept..].into(),
        };
    }

    /// Ends the tests that are logged, though their results have not been printed.
    pub fn believe_the_log(&mut self, news: &mut Vec<News>) {
        for index in 0..self.entries.len() {
            if let Some(said) = self.entries[index].said.clone() {
                self.has_header = true;
                self.end(index, said, news);
            }
        }
    }

    /// The process has ended. Returns the failed and running tests whose captured output it never printed.
    pub fn finish(&mut self, news: &mut Vec<News>) -> Vec<String> {
        let text = std::mem::take(&mut self.held_back);
        let closing = sections::split(&text, self.shape.heading, &|name| self.test_headed(name));
        let mut before = closing.before.to_vec();
        let said = self
            .open
            .as_ref()
            .and_then(|(index, _)| self.entries[*index].said.as_ref());
        if let Some(result) = said.map(printed)
            && let Some(at) = memmem::rfind(&before, result.as_bytes())
        {
            before.drain(at..at + result.len());
        }
        show(&before, news);
        for (test, text) in closing.outputs {
            news.push(News::Show(Event::Captured {
                test,
                text: text.into(),
            }));
        }
        self.believe_the_log(news);
        show(closing.after.unwrap_or_default(), news);
        // With nothing printed after the last test, a test has redirected the output, as it may.
        let is_lost = closing.after.is_none() && !(self.is_complete() && text.is_empty());
        let started = self.entries[..self.started].iter();
        let running = started.filter(|it| !it.has_ended && !it.is_ignored);
        (self.failed().chain(running.map(|entry| &*entry.name)))
            .filter(|_| is_lost && !self.shape.is_live)
            .map(Into::into)
            .collect()
    }

    /// Above a test's output, libtest-mimic leaves out its `[kind]`.
    fn test_headed(&self, name: &str) -> Option<String> {
        let known = self.knows(name).then_some(name);
        let of_kind = || self.failed().find(|test| without_kind(test) == name);
        known.or_else(of_kind).map(Into::into)
    }

    /// Cuts the next of libtest's words out of `text`, and returns where they ended.
    fn step(&mut self, text: &[u8], news: &mut Vec<News>) -> Option<usize> {
        if !self.has_header {
            let count = self.entries.len();
            let header = format!(
                "\nrunning {count} test{}\n",
                if count == 1 { "" } else { "s" }
            );
            let at = memmem::find(text, header.as_bytes())?;
            show(&text[..at], news);
            self.has_header = true;
            self.start_more(0, news);
            return Some(at + header.len());
        }
        if self.awaits_closing() {
            return None;
        }
        let Some((index, _)) = self.open else {
            let (cut, index, label) = self.find_opening(text)?;
            show(&text[..cut.start], news);
            self.entries[index].is_printed = true;
            news.push(News::Show(Event::Began {
                label: label.clone(),
            }));
            self.open = Some((index, label));
            return Some(cut.end);
        };
        let logged = self.entries[index].said.clone();
        if self.shape.has_log && logged.is_none() {
            return None;
        }
        let next = self.find_opening(text).map(|(cut, ..)| cut.start);
        let own = &text[..next.unwrap_or(text.len())];
        let (cut, said) = match (find_result(own, logged.as_ref()), next) {
            (Some(found), _) => found,
            // Another thread has printed into the middle of it.
            (None, Some(next)) => {
                let guess = memmem::find(own, b"FAILED").map_or(Said::Passed, |_| Said::Failed);
                (next..next, logged.unwrap_or(guess))
            }
            (None, None) => return None,
        };
        show(&text[..cut.start], news);
        self.end(index, said, news);
        self.open = None;
        Some(cut.end)
    }

    /// Whether all that follows is for [`Self::finish`]. The result of a last test that prints as it
    /// runs can be told from its output only by what comes after.
    fn awaits_closing(&self) -> bool {
        let is_last = |(index, _): &(usize, _)| {
            self.ended + 1 == self.entries.len() && self.entries[*index].said.is_some()
        };
        let is_mixed = self.shape.is_live && self.shape.threads == 1;
        self.is_complete() || (is_mixed && self.open.as_ref().is_some_and(is_last))
    }

    /// How much of the end of `text` may be the first part of libtest's words.
    fn undecided(&self, text: &[u8]) -> usize {
        let line = &text[memchr::memrchr(b'\n', text).map_or(0, |at| at + 1)..];
        match &self.open {
            _ if self.awaits_closing() => text.len(),
            // The header is written a line at a time.
            None if !self.has_header => usize::from(text.ends_with(b"\n")),
            Some((index, _)) if self.entries[*index].said.is_some() || !self.shape.has_log => {
                let ignored =
                    memmem::find(text, b"ignored").filter(|_| self.entries[*index].is_ignored);
                let word = [&b"ok"[..], b"FAILED"]
                    .into_iter()
                    .find(|word| line.ends_with(word));
                ignored.map_or(word.map_or(0, <[u8]>::len), |at| text.len() - at)
            }
            _ => 0,
        }
    }

    /// The next `test LABEL ... ` that libtest can have printed, with its test and its label.
    fn find_opening(&self, text: &[u8]) -> Option<(Range<usize>, usize, String)> {
        let is_due = |&index: &usize| {
            let entry = &self.entries[index];
            let is_next = index == 0
                || self.entries[index - 1].is_printed
                || self.entries[index - 1].has_ended;
            let is_known = if self.shape.threads == 1 {
                is_next
            } else {
                !self.shape.has_log
            };
            !entry.is_printed && (is_known || entry.said.is_some())
        };
        memmem::find_iter(text, b"test ").find_map(|at| {
            let line = text[at + "test ".len()..]
                .split(|&byte| byte == b'\n')
                .next()?;
            memmem::find_iter(&line[..line.len().min(4096)], AFTER_LABEL).find_map(|length| {
                let label = str::from_utf8(&line[..length]).ok()?;
                let index = self.by_name.get(&name_in(label)).copied().filter(is_due)?;
                Some((
                    at..at + "test ".len() + length + AFTER_LABEL.len(),
                    index,
                    label.into(),
                ))
            })
        })
    }

    fn end(&mut self, index: usize, said: Said, news: &mut Vec<News>) {
        if self.entries[index].has_ended {
            return;
        }
        self.start_more(index + 1, news);
        let entry = &mut self.entries[index];
        self.unconfirmed -= usize::from(entry.said.replace(said.clone()).is_some());
        entry.has_ended = true;
        self.ended += 1;
        self.running -= usize::from(!entry.is_ignored);
        let label = self.open.as_ref().filter(|(open, _)| *open == index);
        news.push(News::Ended {
            test: entry.name.clone(),
            said,
            label: label.map(|(_, label)| label.clone()),
        });
        self.start_more(0, news);
    }

    /// Starts tests until all threads are busy, and `at_least` this many have started.
    fn start_more(&mut self, at_least: usize, news: &mut Vec<News>) {
        while let Some(entry) = self.entries.get(self.started)
            && (self.running < self.shape.threads || self.started < at_least)
        {
            self.started += 1;
            if !entry.is_ignored {
                self.running += 1;
                news.push(News::Started(entry.name.clone()));
            }
        }
    }
}

fn show(text: &[u8], news: &mut Vec<News>) {
    if !text.is_empty() {
        news.push(News::Show(Event::Output(Stream::Out, text.into())));
    }
}

/// libtest-mimic pads both the name and the `[kind]` before it.
fn name_in(label: &str) -> String {
    let label = label.trim().trim_end_matches(" - should panic");
    match label.split_once("] ").filter(|_| label.starts_with('[')) {
        Some((kind, name)) => format!("{kind}] {}", name.trim_start()),
        None => label.into(),
    }
}

fn printed(said: &Said) -> String {
    match said {
        Said::Passed => "ok\n".into(),
        Said::Failed | Said::Unclear => "FAILED\n".into(),
        Said::Ignored(reason) | Said::Skipped(reason) if reason.is_empty() => "ignored\n".into(),
        Said::Ignored(reason) | Said::Skipped(reason) => format!("ignored, {reason}\n"),
    }
}

/// The result that was `logged`, or else the first of any kind.
fn find_result(text: &[u8], logged: Option<&Said>) -> Option<(Range<usize>, Said)> {
    let find = |said: Said| {
        let result = printed(&said);
        memmem::find(text, result.as_bytes()).map(|at| (at..at + result.len(), said))
    };
    if let Some(said) = logged {
        return find(said.clone());
    }
    let ignored = memmem::find(text, b"ignored").and_then(|at| {
        let rest = &text[at + "ignored".len()..];
        let reason = String::from_utf8_lossy(&rest[..memchr::memchr(b'\n', rest)?]);
        let bare = reason
            .trim_start_matches([',', ' ', '('])
            .trim_end_matches(')');
        let end = at + "ignored".len() + memchr::memchr(b'\n', rest)? + 1;
        (reason.is_empty() || reason.starts_with(", ") || reason.starts_with(" ("))
            .then(|| (at..end, Said::Ignored(bare.into())))
    });
    let found = [find(Said::Passed), find(Said::Failed), ignored];
    found.into_iter().flatten().min_by_key(|(cut, _)| cut.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds `steps`, of which those that start with `!` are the log's, and sums up the news.
    fn follow(tests: &[&str], threads: usize, steps: &[&str]) -> String {
        let shape = Shape {
            threads,
            has_log: steps.iter().any(|step| step.starts_with('!')),
            is_live: false,
            heading: " stdout ----",
        };
        let mut transcript = Transcript::new(tests.iter().map(|&test| (test.into(), false)), shape);
        let mut news = Vec::new();
        for step in steps {
            match step.split_once(' ') {
                Some(("!ok", test)) => transcript.log(test, Said::Passed),
                Some(("!failed", test)) => transcript.log(test, Said::Failed),
                _ => transcript.output(step.as_bytes(), &mut news),
            }
        }
        let unheard = transcript.finish(&mut news);
        let word = |item| match item {
            News::Started(test) => format!("+{test} "),
            News::Ended { test, said, .. } => format!("{said:?}:{test} "),
            News::Show(Event::Output(_, text)) => format!("{:?} ", String::from_utf8_lossy(&text)),
            News::Show(Event::Captured { test, text }) => {
                format!("{test}={:?} ", String::from_utf8_lossy(&text))
            }
            _ => String::new(),
        };
        news.into_iter().map(word).collect::<String>() + &unheard.join(",")
    }

    const CLOSING: &str = "\nfailures:\n\n---- a stdout ----\nx\n\nfailures:\n\n\nfailures:\n    a\n\ntest result: FAILED. 1 passed\n\n";

    #[test]
    fn the_running_tests_are_the_first_that_have_not_ended() {
        let steps = [
            "\nrunning 3 tests\n",
            "!ok b",
            "test b ... ",
            "ok",
            "\n",
            "!failed a",
            "test a ... FAILED\n",
        ];
        assert_eq!(
            follow(&["a", "b", "c"], 2, &steps),
            "+a +b Passed:b +c Failed:a a,c"
        );
    }

    #[test]
    fn a_test_cannot_print_its_way_to_a_pass() {
        let steps = [
            "\nrunning 2 tests\n",
            "test a ... ok\n",
            "!ok b",
            "test b ... ok\n",
        ];
        assert_eq!(
            follow(&["a", "b"], 2, &steps),
            "+a +b \"test a ... ok\\n\" Passed:b a"
        );
    }

    #[test]
    fn captured_output_is_taken_from_the_closing() {
        let steps = [
            "\nrunning 1 test\ntest a ... ",
            "raw",
            "!failed a",
            "FAILED\n",
            CLOSING,
            "late",
        ];
        let expected = "+a \"raw\" Failed:a a=\"x\\n\\nfailures:\\n\" \"late\" ";
        assert_eq!(follow(&["a"], 1, &steps), expected);
    }

    #[test]
    fn the_log_serves_when_a_test_has_redirected_the_output() {
        let steps = ["\nrunning 2 tests\n", "!ok a", "!failed b"];
        assert_eq!(follow(&["a", "b"], 1, &steps), "+a Passed:a +b Failed:b ");
    }

    #[test]
    fn with_no_log_padded_labels_are_understood() {
        let steps = [
            "\nrunning 2 tests\n",
            "test [k]  a ... b   ... ok\ntest      c ... FAILED\n",
        ];
        let expected = "+[k] a ... b +c Passed:[k] a ... b Failed:c ";
        assert_eq!(follow(&["[k] a ... b", "c"], 2, &steps), expected);
    }
}
