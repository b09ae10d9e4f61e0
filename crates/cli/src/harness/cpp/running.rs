//! Finds the running case in the memory of a frozen process that reports to nobody, as inside a script.
//!
//! To have it report, the script's variables or arguments would have to change, and GoogleTest aborts
//! wherever the port that it is given cannot be reached. Reading its memory changes nothing.
//!
//! Both frameworks point to the running case and, in a neighbouring word, to another object that
//! repeats its name or its suite's. A pair whose names agree is that one, whatever the
//! version's offsets. Only libstdc++'s strings are understood.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Framework;
use crate::system::Pid;

const WORD: usize = size_of::<usize>();
const STRING: usize = 4 * WORD;
const LONGEST_NAME: usize = 4096;
/// The frames of `main` and the framework lie within this much of the stack's start.
const STACK_BYTES: usize = 32 << 10;
/// More than GoogleTest's `UnitTestImpl` takes.
const OBJECT_BYTES: usize = 1 << 10;
/// Nothing is mapped below this.
const LOWEST_ADDRESS: usize = 1 << 16;

pub fn running_cases(processes: &[Pid]) -> Vec<String> {
    let mut frameworks = HashMap::new();
    let case = |&pid: &Pid| {
        let program = format!("/proc/{pid}/exe");
        let known = frameworks.entry(fs::read_link(&program).ok()?);
        let framework = (*known.or_insert_with(|| Framework::of(Path::new(&program))))?;
        let memory = Memory(File::open(format!("/proc/{pid}/mem")).ok()?);
        let stack = memory.stack(pid)?;
        match framework {
            Framework::GoogleTest => memory.googletest_case(&stack),
            Framework::Catch2 { .. } => memory.catch2_case(&stack),
        }
    };
    // A forked process has its parent's case.
    Vec::from_iter(BTreeSet::from_iter(processes.iter().filter_map(case)))
}

struct Memory(File);

impl Memory {
    /// As many as can be read.
    fn words(&self, address: usize, bytes: usize) -> Vec<usize> {
        let mut buffer = vec![0; if is_pointer(address) { bytes } else { 0 }];
        let length = self.0.read_at(&mut buffer, address as u64).unwrap_or(0);
        let (words, _) = buffer[..length].as_chunks();
        words.iter().copied().map(usize::from_ne_bytes).collect()
    }

    /// The outermost frames of the main thread.
    fn stack(&self, pid: Pid) -> Option<Vec<usize>> {
        let process = procfs::process::Process::new(pid as i32).ok()?;
        let start = usize::try_from(process.stat().ok()?.startstack).ok()?;
        Some(self.words(start.checked_sub(STACK_BYTES)?, STACK_BYTES))
    }

    /// The text of the `std::string` at `address`, if one is there.
    fn string(&self, address: usize) -> Option<String> {
        let [text, length @ 1..LONGEST_NAME] = self.words(address, 2 * WORD)[..] else {
            return None;
        };
        let mut bytes = vec![0; length + 1];
        self.0.read_exact_at(&mut bytes, text as u64).ok()?;
        Some(
            std::ffi::CStr::from_bytes_with_nul(&bytes)
                .ok()?
                .to_string_lossy()
                .into(),
        )
    }

    /// The stack points to `UnitTestImpl`, which points to the current `TestSuite` and `TestInfo`.
    fn googletest_case(&self, stack: &[usize]) -> Option<String> {
        let objects = BTreeSet::from_iter(stack.iter().copied());
        let words = objects.into_iter().map(|it| self.words(it, OBJECT_BYTES));
        let pairs = BTreeSet::from_iter(words.flat_map(|words| Vec::from_iter(pairs(&words))));
        pairs.into_iter().find_map(|(suite, case)| {
            let name = self.string(case)?;
            (self.string(suite + WORD)? == name)
                .then_some(name + "." + &self.string(case + STRING)?)
        })
    }

    /// `RunContext` lies on the stack, and points to the active case and its tracker. In version 3, the
    /// case is a handle.
    fn catch2_case(&self, stack: &[usize]) -> Option<String> {
        let pairs = Vec::from_iter(pairs(stack));
        // From the outermost frame, since those below the running one hold leftovers.
        pairs.into_iter().rev().find_map(|(case, tracker)| {
            let name = self.string(tracker + WORD)?;
            let mut places = self.words(case, WORD).into_iter().chain([case]);
            let agrees =
                |place| place != tracker + WORD && self.string(place).as_ref() == Some(&name);
            places.any(agrees).then_some(name)
        })
    }
}

fn is_pointer(word: usize) -> bool {
    (LOWEST_ADDRESS..isize::MAX as usize).contains(&word) && word.is_multiple_of(WORD)
}

/// The neighbouring words that could both be pointers.
fn pairs(words: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    let pairs = words.windows(2).map(|pair| (pair[0], pair[1]));
    pairs.filter(|&(one, other)| is_pointer(one) && is_pointer(other))
}
