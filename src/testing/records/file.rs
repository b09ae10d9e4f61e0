//! This process's records file.
//!
//! No two processes pick the same name, and each record is one appending write. So writers need no
//! lock, even on a network file system, and the folders of many machines can be poured together.

use std::env;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use hostalloc_protocol::record::Record;
use once_cell::sync::OnceCell;

use super::folder::as_typed;
use crate::allocator::admission::internal;
use crate::allocator::channel;
use crate::{os, settings};

/// Writes `record`. A failure costs one warning and the process's later records, never a test.
pub(super) fn append(record: &Record<'_>) {
    static FILE: OnceCell<PathBuf> = OnceCell::new();
    static FAILED: AtomicBool = AtomicBool::new(false);

    if let Some(inbox) = inbox() {
        // If this fails, the runner still has its harness's word on the test.
        let _ = append_to(inbox, record);
        return;
    }
    let Some(folder) = settings::get().report.path() else {
        return;
    };
    if FAILED.load(Ordering::Relaxed) {
        return;
    }
    let written = FILE
        .get_or_try_init(|| create_in(&as_typed(folder)))
        .and_then(|path| append_to(path, record));
    if let Err(error) = written
        && !FAILED.swap(true, Ordering::Relaxed)
    {
        os::say(format_args!(
            "warning: cannot write records to {:?} (HOSTALLOC_REPORT): {error}",
            as_typed(folder)
        ));
    }
}

/// Where the runner takes this process's records, to merge each with what it has measured.
pub(super) fn inbox() -> Option<&'static Path> {
    static INBOX: OnceCell<Option<PathBuf>> = OnceCell::new();

    // What this process starts inherits the variable, but not the channel.
    channel::inherited()?;
    let find = || internal(|| env::var_os(settings::INBOX_VARIABLE).map(Into::into));
    INBOX.get_or_init(find).as_deref()
}

fn append_to(path: &Path, record: &Record<'_>) -> io::Result<()> {
    let mut line = serde_json_wasm::to_vec(record).map_err(io::Error::other)?;
    line.push(b'\n');
    // Opened each time: a test may close a kept descriptor, and reuse its number.
    File::options().append(true).open(path)?.write_all(&line)
}

fn create_in(folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    // Containers and shards repeat process ids.
    let random = RandomState::new().hash_one(SystemTime::now());
    let path = folder.join(format!("{}-{random:016x}.jsonl", std::process::id()));
    File::create_new(&path).map(|_| path)
}
