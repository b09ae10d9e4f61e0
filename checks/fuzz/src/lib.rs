//! What the targets share: a folder that stands in for `/`, and ways to cut an input up.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, process};

use hostalloc::__private::memory::{Bound, cgroup::Cgroup};
use hostalloc_cli::fuzzing::{News, report};

/// How many `..` a path can have and still be inside this process's own folder.
pub const ROOT_DEPTH: usize = 8;

static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    env::temp_dir().join(format!("{}{}", process::id(), "/root".repeat(ROOT_DEPTH)))
});

pub fn root() -> &'static [u8] {
    ROOT.as_os_str().as_bytes()
}

/// Returns the file's whole path.
pub fn write(path: impl AsRef<Path>, contents: &[u8]) -> PathBuf {
    let path = ROOT.join(path);
    fs::write(&path, contents).unwrap_or_else(|_| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
    });
    path
}

/// Cuts an input into `N` files at its `|` bytes.
pub fn split<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == b'|');
    [(); N].map(|()| parts.next().unwrap_or_default())
}

/// The reads in which a stream arrives, if each `|` marks the end of one.
pub fn reads(input: &[u8]) -> Vec<&[u8]> {
    input.split(|&byte| byte == b'|').collect()
}

/// News in a form that can be compared.
pub fn shown(news: &[News]) -> Vec<String> {
    let show = |item: &News| match item {
        News::Repetition => "repetition".into(),
        News::Started(test) => format!("started {test:?}"),
        News::Worker(pid) => format!("worker {pid}"),
        News::StartedIn(pid, test) => format!("started {test:?} in {pid}"),
        News::Ended { test, said, .. } => format!("ended {test:?} as {said:?}"),
        News::Cleared(said) => format!("cleared as {said:?}"),
        News::Show(_) => "output".into(),
    };
    news.iter().map(show).collect()
}

/// If `file` is accepted as a baseline, checks that saving loses nothing of it, and returns true.
pub fn check_baseline(file: &[u8]) -> bool {
    let Ok(first) = report::read_baseline(&write("baseline", file)) else {
        return false;
    };
    let (mut saved, mut saved_again) = (Vec::new(), Vec::new());
    report::write_baseline(&mut saved, &first).unwrap();
    let second = report::read_baseline(&write("baseline", &saved)).unwrap();
    assert_eq!(first.len(), second.len());
    for (key, entry) in &first {
        let [before, after] = [entry, &second[key]].map(|it| {
            let peaks = [it.counted, it.sampled, it.held, it.resident];
            let others = (it.kept, it.needs, it.allocations, it.skipped);
            (
                peaks,
                others,
                &it.setup,
                it.lines.len(),
                it.kept_lines.len(),
            )
        });
        assert_eq!(before, after);
    }
    report::write_baseline(&mut saved_again, &second).unwrap();
    assert_eq!(saved, saved_again);
    true
}

/// Reads the cgroups under the root. Gives each bound's free and total bytes.
pub fn cgroup_bounds() -> Vec<(usize, usize)> {
    let mut bounds = Vec::new();
    if let Some(cgroup) = Cgroup::find(root()) {
        cgroup.for_each_bound(|bound: Bound| {
            assert!(bound.free <= bound.total);
            assert!(bound.to_string().starts_with("in cgroup "));
            bounds.push((bound.free, bound.total));
        });
    }
    bounds
}

/// A slow and plain reading of a `key value [kB]` file, in which the last line for a key counts.
pub fn field(file: &[u8], key: &str) -> Option<u64> {
    let words = lines(file)
        .map(|line| {
            line.split_ascii_whitespace()
                .map(String::from)
                .collect::<Vec<_>>()
        })
        .filter(|words| words.first().is_some_and(|first| first == key))
        .last()?;
    let unit = if words.get(2).is_some_and(|unit| unit == "kB") {
        1024
    } else {
        1
    };
    Some(words.get(1)?.parse::<u64>().ok()?.saturating_mul(unit))
}

/// Likewise for a file that holds one number.
pub fn number(file: &[u8]) -> Option<u64> {
    lines(file).find_map(|line| line.trim_ascii().parse().ok())
}

fn lines(file: &[u8]) -> impl Iterator<Item = String> {
    /// The reader passes over lines that do not fit its buffer.
    const BUFFER: usize = 4096;
    file.split(|&byte| byte == b'\n')
        .filter(|line| line.len() < BUFFER)
        .map(|line| String::from_utf8_lossy(line).into())
}
