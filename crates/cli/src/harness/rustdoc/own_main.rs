//! Names a doc test that has its own `main`, of which nothing in its program tells.
//!
//! rustdoc starts each doc test from a thread that is named after it, in the order of their names.
//! The kernel keeps the first 15 bytes of that name, and tests that share those are numbered.

use std::fs;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{process, thread};

/// How long to wait for earlier doc tests to be compiled.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

/// Every doc test that is built alone calls this, with a `folder` that they share. It answers those
/// that have their own `main`.
pub fn name(folder: &Path, has_own_main: bool) -> Option<String> {
    let rustdoc = parent_id();
    let (pid, notes) = (
        process::id().to_string(),
        folder.join(format!("rustdoc-{rustdoc}")),
    );
    let started_us = |tid: &u32| {
        let children = fs::read_to_string(task(rustdoc, *tid).join("children"));
        children.is_ok_and(|children| children.split(' ').any(|child| child == pid))
    };
    let tid = numbers_in(&task(rustdoc, 0).with_file_name("")).find(started_us)?;
    let label = label_of(rustdoc, tid)?;

    // A link appears with its text, so no one reads half a note.
    fs::create_dir_all(&notes).ok()?;
    let note = |tid: u32| notes.join(tid.to_string());
    let text = if has_own_main { &label } else { "." };
    std::os::unix::fs::symlink(text, note(tid)).ok()?;
    has_own_main.then_some(())?;

    let since = Instant::now();
    let is_undecided = |earlier: u32| {
        earlier < tid
            && label_of(rustdoc, earlier).as_ref() == Some(&label)
            && !note(earlier).is_symlink()
    };
    while numbers_in(&task(rustdoc, 0).with_file_name("")).any(is_undecided)
        && since.elapsed() < PATIENCE
    {
        thread::sleep(POLL);
    }
    let is_namesake = |&other: &u32| {
        other <= tid && fs::read_link(note(other)).is_ok_and(|it| it.as_os_str() == &*label)
    };
    let number = numbers_in(&notes).filter(is_namesake).count();
    Some(format!("{label}… (own main {number})"))
}

fn task(pid: u32, tid: u32) -> PathBuf {
    format!("/proc/{pid}/task/{tid}").into()
}

fn label_of(pid: u32, tid: u32) -> Option<String> {
    let name = fs::read(task(pid, tid).join("comm")).ok()?;
    let name = String::from_utf8_lossy(&name);
    // The line would change with any edit above the test.
    Some(name.split(" (").next()?.trim_end().into())
}

fn numbers_in(folder: &Path) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
