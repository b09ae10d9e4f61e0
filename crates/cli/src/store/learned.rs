//! What each hungry test took when it last ran. Losing it costs only the schedule.
//!
//! Watchers append a line for each test that has changed, and a later line replaces an earlier. So
//! they take no lock, and each parses only the lines of its own tests.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hostalloc_protocol::TestId;
use serde::{Deserialize, Serialize};

use crate::policy::SMALL_BYTES;
use crate::policy::batch::Pile;

const MOST_FILE_BYTES: u64 = 64 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// Less than this that a test keeps is within what sampling gets wrong.
const LEAST_KEPT_BYTES: usize = 64 << 10;
/// A figure that has moved by less than this fraction is not written again.
const STEADY: usize = 16;

/// Of one test. The entry with no test's name also has what is true of the binary.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lesson {
    pub peak: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub kept: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub adds_up: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub pile: Option<Pile>,
    /// When the program in which the runner failed it was built.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_in: Option<SystemTime>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The package, the binary and the test.
type Name = (String, String, String);

/// The lessons of one binary, by test.
pub struct Learned {
    file: PathBuf,
    binary: TestId,
    lessons: HashMap<String, Lesson>,
    unsaved: Vec<u8>,
}

impl Learned {
    /// `earlier` is a file whose lessons yield to those in `store`. With `only`, no other test's
    /// are read.
    pub fn read(store: &Path, earlier: &Path, binary: &TestId, only: Option<&str>) -> Self {
        let name = (&binary.package, &binary.binary, only.unwrap_or_default());
        let mut start = format!("[{}", serde_json::json!(name));
        start.truncate(start.len() - only.map_or(r#"""]"#.len(), |_| 0));
        let (file, mut lessons) = (store.join("peaks"), HashMap::new());
        let finder = memchr::memmem::Finder::new(&start);
        for path in [earlier, &file] {
            for_each_chunk(path, |lines| {
                for at in finder.find_iter(lines) {
                    let line = lines[at..].split(|&byte| byte == b'\n').next();
                    lessons.extend(line.and_then(parse).map(|(name, lesson)| (name.2, lesson)));
                }
            });
        }
        Self {
            file,
            binary: binary.clone(),
            lessons,
            unsaved: Vec::new(),
        }
    }

    pub fn get(&self, test: &str) -> Lesson {
        self.lessons.get(test).copied().unwrap_or_default()
    }

    pub fn highest_peak(&self) -> usize {
        self.lessons
            .values()
            .map(|lesson| lesson.peak)
            .max()
            .unwrap_or(0)
    }

    pub fn set(&mut self, test: &str, mut lesson: Lesson) {
        lesson.peak *= usize::from(lesson.peak >= SMALL_BYTES);
        lesson.kept *= usize::from(lesson.kept >= LEAST_KEPT_BYTES);
        lesson.failed_in.take_if(|_| lesson.peak == 0);
        let before = self.get(test);
        // A peak that has risen may have passed a limit.
        let is_steady = (before.peak - before.peak / STEADY..=before.peak).contains(&lesson.peak)
            && before.kept.abs_diff(lesson.kept) <= before.kept / STEADY
            && (before.adds_up, before.pile) == (lesson.adds_up, lesson.pile)
            && before.failed_in == lesson.failed_in;
        if !is_steady {
            write_line(&mut self.unsaved, &self.binary.with_test(test), lesson);
            self.lessons.insert(test.into(), lesson);
        }
    }

    pub fn save(&self) -> io::Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let mut file = File::options().append(true).create(true).open(&self.file)?;
        let before = file.metadata()?.len();
        file.write_all(&self.unsaved)?;
        // Each time that it has doubled. A line that another watcher appends meanwhile is lost.
        match before.max(1 << 16).ilog2() < (before + self.unsaved.len() as u64).ilog2() {
            true => compact(&self.file),
            false => Ok(()),
        }
    }
}

/// Writes `peaks` as a file of lessons.
pub fn write_peaks(path: &Path, peaks: impl Iterator<Item = (TestId, u64)>) -> io::Result<()> {
    let mut contents = Vec::new();
    for (id, bytes) in peaks.filter(|&(_, bytes)| bytes >= SMALL_BYTES as u64) {
        let lesson = Lesson {
            peak: bytes.try_into().unwrap_or(usize::MAX),
            ..Lesson::default()
        };
        write_line(&mut contents, &id, lesson);
    }
    fs::write(path, contents)
}

fn compact(path: &Path) -> io::Result<()> {
    let mut latest = BTreeMap::new();
    for_each_chunk(path, |lines| {
        latest.extend(lines.split(|&byte| byte == b'\n').filter_map(parse))
    });
    let mut contents = Vec::new();
    for ((package, binary, test), lesson) in latest.into_iter().filter(|it| !is_default(&it.1)) {
        write_line(
            &mut contents,
            &TestId {
                package,
                binary,
                test,
            },
            lesson,
        );
    }
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(&contents)?;
    file.persist(path).map(drop).map_err(Into::into)
}

/// Shows `visit` whole lines. Every watcher reads the file, and one small buffer spares it the page
/// faults of a large one, which would cost more than the search.
fn for_each_chunk(path: &Path, mut visit: impl FnMut(&[u8])) {
    let Some(file) = path.is_file().then(|| File::open(path).ok()).flatten() else {
        return;
    };
    let (mut file, mut chunk) = (
        file.take(MOST_FILE_BYTES),
        Vec::with_capacity(2 * CHUNK_BYTES),
    );
    while let Ok(count @ 1..) = (&mut file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk) {
        let known = chunk.len() - count;
        if let Some(last) = memchr::memrchr(b'\n', &chunk[known..]) {
            visit(&chunk[..known + last]);
            chunk.drain(..=known + last);
        }
    }
}

fn parse(line: &[u8]) -> Option<(Name, Lesson)> {
    serde_json::from_slice(line).ok()
}

fn write_line(out: &mut Vec<u8>, id: &TestId, lesson: Lesson) {
    let line = ((&id.package, &id.binary, &id.test), lesson);
    serde_json::to_writer(&mut *out, &line).expect("a lesson is plain data");
    out.push(b'\n');
}

// Only a watcher learns, and Windows would not replace the file while it is open.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_latest_lesson_stands_and_the_file_stays_small() {
        let store = tempfile::tempdir().unwrap();
        let binary = |name: &str| TestId {
            binary: name.into(),
            ..TestId::default()
        };
        let read = |name, only| Learned::read(store.path(), Path::new(""), &binary(name), only);
        for round in 1..=60 {
            for name in ["a", "ab"] {
                let mut learned = read(name, Some("t\"1"));
                let peak = SMALL_BYTES * name.len() + round;
                learned.set(
                    "t\"1",
                    Lesson {
                        peak,
                        ..Lesson::default()
                    },
                );
                // As many runs would.
                (0..40).for_each(|_| learned.save().unwrap());
            }
        }
        assert_eq!(read("a", None).get("t\"1").peak, SMALL_BYTES + 60);
        assert_eq!(read("a", Some("t")).highest_peak(), 0);
        assert!(store.path().join("peaks").metadata().unwrap().len() < 1 << 17);
    }
}
