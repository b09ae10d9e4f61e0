//! libtest's `--logfile`. Unlike its printed results, that survives a test that redirects its output,
//! and no test writes there by chance.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, ExitStatus};

use memchr::memmem;
use rustix::fs::{CWD, Mode, OFlags};
use tempfile::{NamedTempFile, TempPath};

use crate::plan::TESTS_FAILED;
use crate::sampling::{Detour, Samples};
use crate::supervise::harness::Said;

/// libtest prints these on standard error. They are about us, and not for the user.
const WARNING: &[u8] = b"warning: `--logfile` is deprecated";
const FAILURE: &[u8] = b"error: io error when listing tests";

/// A named pipe, so that it needs no room on the disk.
pub struct Log {
    pipe: File,
    detour: Option<Detour>,
    path: Option<TempPath>,
    unparsed: Vec<u8>,
    awaits_warning: bool,
    has_failed: bool,
}

impl Log {
    pub fn attach(command: &mut Command, folder: &Path) -> io::Result<Self> {
        let make = |path: &Path| {
            rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            Ok(File::from(rustix::fs::open(path, flags, Mode::empty())?))
        };
        let made: NamedTempFile = tempfile::Builder::new()
            .prefix("log-")
            .make_in(folder, make)?;
        let (pipe, path) = made.into_parts();
        command.arg("--logfile").arg(&path);
        Ok(Self {
            pipe,
            detour: None,
            path: Some(path),
            unparsed: Vec::new(),
            awaits_warning: true,
            has_failed: false,
        })
    }

    pub fn protect(&mut self, samples: &Samples) {
        self.detour = samples.protect_log(&self.pipe);
    }

    /// Call it once libtest has opened the log. A copy of the binary that a test starts with the same
    /// arguments then writes to a file of its own.
    pub fn hide(&mut self) {
        self.path = None;
    }

    /// The ends that have been logged since the last call.
    pub fn read(&mut self, is_test: impl Fn(&str) -> bool) -> Vec<(String, Said)> {
        // What took the detour came after all that is in the pipe by now.
        let later = self.detour.as_ref().map(Detour::take);
        // It fails when the pipe is empty, having read all that was there.
        let _ = self.pipe.read_to_end(&mut self.unparsed);
        self.unparsed.extend(later.into_iter().flatten());
        // An entry is one write, and its newline another.
        let text = String::from_utf8_lossy(&self.unparsed).into_owned();
        let (entries, unfinished) = parse(&text, is_test);
        // It begins a line. Its bytes are kept as they came, since a read may end within a character.
        let whole_lines = text[..text.len() - unfinished.len()].matches('\n').count();
        let lines = self.unparsed.split_inclusive(|&byte| byte == b'\n');
        let parsed: usize = lines.take(whole_lines).map(<[u8]>::len).sum();
        self.unparsed.drain(..parsed);
        entries
    }

    /// Takes what libtest says of the log out of its standard error.
    pub fn filter(&mut self, mut text: Vec<u8>) -> Vec<u8> {
        if let Some(at) = self
            .awaits_warning
            .then(|| memmem::find(&text, WARNING))
            .flatten()
        {
            self.awaits_warning = false;
            text.drain(at..at + WARNING.len());
        }
        // libtest exits at once, so only the rest of its message follows.
        let failure = if self.has_failed {
            Some(0)
        } else {
            memmem::find(&text, FAILURE)
        };
        if let Some(at) = failure {
            self.has_failed = true;
            text.truncate(at);
        }
        text
    }

    /// Whether libtest exited with `status` because it could not write the log.
    pub fn has_ended(&self, status: ExitStatus) -> bool {
        self.has_failed && status.code() == Some(TESTS_FAILED.into())
    }
}

/// An entry is `ok NAME`, `failed NAME` or `ignored NAME`, and the word may be followed by a colon and
/// a message of several lines. Also returns the start of an entry that is not yet whole.
fn parse(text: &str, is_test: impl Fn(&str) -> bool) -> (Vec<(String, Said)>, &str) {
    let begins_entry = |&at: &usize| {
        ["ok ", "failed", "ignored"]
            .iter()
            .any(|it| text[at..].starts_with(it))
    };
    let line_starts = text.match_indices('\n').map(|(at, _)| at + 1);
    let mut starts: Vec<_> = [0]
        .into_iter()
        .chain(line_starts)
        .filter(begins_entry)
        .collect();
    let whole = match text.ends_with('\n') {
        true => text.len(),
        false => starts.pop().unwrap_or(0),
    };
    starts.push(whole);
    let entry = |bounds: &[usize]| {
        let (result, test) = text[bounds[0]..bounds[1]]
            .trim_end_matches('\n')
            .rsplit_once(' ')?;
        let said = match result.split_once(": ").unwrap_or((result, "")) {
            ("ok", _) => Said::Passed,
            ("ignored", reason) => Said::Ignored(reason.into()),
            _ => Said::Failed,
        };
        is_test(test).then(|| (test.to_owned(), said))
    };
    (
        starts.windows(2).filter_map(entry).collect(),
        &text[whole..],
    )
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_read_may_end_within_a_character() {
        let (mut command, folder) = (Command::new(""), tempfile::tempdir().unwrap());
        let mut log = Log::attach(&mut command, folder.path()).unwrap();
        let path = command.get_args().last().unwrap();
        let mut pipe = File::options().write(true).open(path).unwrap();
        let entries = [&b"ok a\nfailed \xc3"[..], b"\xa9\n"].map(|bytes| {
            pipe.write_all(bytes).unwrap();
            log.read(|_| true)
        });
        assert_eq!(
            entries,
            [[("a".into(), Said::Passed)], [("é".into(), Said::Failed)]]
        );
    }

    #[test]
    fn a_message_of_several_lines_names_no_other_test() {
        let log = "ok a\nfailed: panic did not contain expected string\n  message: \"x\" b\n\
                   ignored: why\nnot c\nignored d\nok stranger\nok e";
        let (entries, rest) = parse(log, |test| test != "stranger");
        let expected = [
            ("a", Said::Passed),
            ("b", Said::Failed),
            ("c", Said::Ignored("why\nnot".into())),
            ("d", Said::Ignored(String::new())),
        ];
        assert_eq!(
            entries,
            expected.map(|(test, said)| (test.to_owned(), said))
        );
        assert_eq!(rest, "ok e");
    }
}
