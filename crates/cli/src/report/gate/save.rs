//! `--save-baseline`: merges a run into a small, sorted file, which is replaced whole.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use hostalloc_protocol::TestId;
use tempfile::NamedTempFile;

use super::baseline::{self, Baseline, Earlier, Heading};
use super::matching;
use crate::report::json::VERSION;
use crate::report::lines::LineTotal;
use crate::report::peak::SMALL_BYTES;
use crate::report::ranking::{Row, RowKey};
use crate::report::runs::{RowOutcome, Runs};
use crate::report::words::plural;

/// A line is saved if it holds this part of the figure, or more.
const FAINTEST_LINE: u64 = 20;
/// An estimate that has changed by less than this part is left as it was, to keep diffs short.
const FAINTEST_CHANGE: u64 = 32;

/// Refuses a file that could not be renewed.
pub fn check(path: &Path) -> Result<()> {
    let attempt = || {
        let real = real_path(path)?;
        existing(path)?;
        anyhow::Ok(draft_beside(&real)?.close()?)
    };
    attempt().with_context(|| format!("cannot save the baseline {path:?}"))
}

pub fn renew(
    path: &Path,
    rows: &[&Row],
    is_gone: impl Fn(&TestId, Option<&str>) -> bool,
) -> Result<()> {
    let attempt = || {
        let real = real_path(path)?;
        // Under ctest, many commands save into one file at once. Not every system locks folders.
        let folder = File::open(real.with_file_name(""));
        let _lock = folder.and_then(|folder| folder.lock().map(|()| folder));
        let mut baseline = existing(path)?;
        let news = merge(&mut baseline, rows, is_gone);
        let draft = draft_beside(&real)?;
        let mut out = BufWriter::new(draft.as_file());
        write(&mut out, &baseline)?;
        out.into_inner().map_err(io::Error::from)?.sync_all()?;
        if let Ok(facts) = real.metadata() {
            draft.as_file().set_permissions(facts.permissions())?;
        }
        draft.persist(&real)?;
        anyhow::Ok(news)
    };
    let news = attempt().with_context(|| format!("cannot save the baseline {path:?}"))?;
    crate::warn(format_args!("saved {path:?}: {news}"));
    Ok(())
}

/// The file behind a link, so that the link stays.
fn real_path(path: &Path) -> Result<PathBuf> {
    match path.canonicalize() {
        Ok(real) if real.is_file() => Ok(real),
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
            Ok(path::absolute(path)?)
        }
        _ => bail!("it is not a plain file"),
    }
}

fn existing(path: &Path) -> Result<Baseline> {
    match path.metadata() {
        Ok(facts) if facts.len() > 0 => baseline::read(path),
        _ => Ok(Baseline::new()),
    }
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    // It gets the permissions of any new file, and not the private ones of a temporary file.
    tempfile::Builder::new().make_in(folder, |path| File::create_new(path))
}

/// Returns words for what has changed.
fn merge(
    baseline: &mut Baseline,
    rows: &[&Row],
    is_gone: impl Fn(&TestId, Option<&str>) -> bool,
) -> String {
    let matches = matching::pair(baseline, rows);
    let not_run = matching::unmatched(baseline, &matches);
    // A run says nothing of the tests that only another runner or profile has.
    let setups = HashSet::<_>::from_iter(
        rows.iter()
            .map(|(_, it)| (&it.setup.runner, &it.setup.profile)),
    );
    let gone = not_run.filter(|key| {
        let setup = &baseline[*key].setup;
        (setup.is_unknown() || setups.contains(&(&setup.runner, &setup.profile)))
            && is_gone(&key.id(), key.binary.kind.as_deref())
    });
    let gone: HashSet<RowKey> = gone.cloned().collect();
    let old_keys = matches
        .iter()
        .map(|(_, found)| found.map(|(key, _)| key.clone()));
    let old_keys: Vec<_> = old_keys.collect();
    // All leave before any returns, since a doc test may have moved to where another was.
    let old_entries = old_keys.iter().map(|key| baseline.remove(key.as_ref()?));
    let old_entries: Vec<_> = old_entries.collect();
    baseline.retain(|key, _| !gone.contains(key));

    let (mut measured, mut failed) = (0, 0);
    for ((key, runs), old) in rows.iter().zip(old_entries) {
        let entry = match runs.outcome() {
            RowOutcome::Skipped => Some(Earlier {
                skipped: true,
                ..old.unwrap_or_else(|| entry_of(runs))
            }),
            RowOutcome::Passed | RowOutcome::Unknown
                if runs.peak_bytes().is_some() && !runs.is_cut_short() =>
            {
                measured += 1;
                Some(steadied(entry_of(runs), old))
            }
            _ => {
                failed += 1;
                old
            }
        };
        baseline.extend(entry.map(|entry| (key.clone(), entry)));
    }
    baseline.retain(|_, entry| entry.skipped || entry.peak_bytes().is_some());

    let mut news = format!(
        "{} in all, {measured} from this run",
        plural(baseline.len(), "test")
    );
    if !gone.is_empty() {
        news += &format!("; dropped {} that the suite no longer has", gone.len());
    }
    if failed > 0 {
        news += &format!("; saved nothing new for {failed} that failed or had no figure");
    }
    news
}

fn entry_of(runs: &Runs) -> Earlier {
    let unless_small = |bytes| if bytes < SMALL_BYTES { 0 } else { bytes };
    let notable = |mut lines: Vec<LineTotal>, whole: u64| {
        lines.retain(|line| whole >= SMALL_BYTES && line.bytes >= whole / FAINTEST_LINE);
        lines
    };
    let with_lines = runs.counted_bytes.max(runs.sampled_bytes).unwrap_or(0);
    Earlier {
        counted: runs.counted_bytes,
        sampled: runs.sampled_bytes.map(unless_small),
        // A test that was measured again alone has a held size, but will not have one next time.
        held: (runs.held_bytes).filter(|_| !(runs.shared_process && runs.sampled_bytes.is_some())),
        resident: runs.resident_bytes.filter(|_| runs.held_bytes.is_none()),
        kept: unless_small(runs.kept_bytes),
        needs: runs.needs_bytes,
        allocations: runs.counted_bytes.and(Some(runs.allocations)),
        skipped: false,
        lines: notable(runs.lines(), with_lines),
        kept_lines: notable(runs.kept_lines(), runs.kept_bytes),
        runs: 0,
        setup: runs.setup.clone(),
        shared_process: runs.shared_process,
    }
}

/// Keeps the old estimates if none has really changed. Counted figures are exact, and always new.
fn steadied(new: Earlier, old: Option<Earlier>) -> Earlier {
    let estimates = |entry: &Earlier| [entry.sampled, entry.held, entry.resident, Some(entry.kept)];
    let is_steady = |pair: (Option<u64>, Option<u64>)| match pair {
        (Some(old), Some(new)) => old.abs_diff(new) <= (old / FAINTEST_CHANGE).max(SMALL_BYTES / 2),
        (old, new) => old == new,
    };
    match old {
        Some(old)
            if estimates(&old)
                .into_iter()
                .zip(estimates(&new))
                .all(is_steady) =>
        {
            Earlier {
                sampled: old.sampled,
                held: old.held,
                resident: old.resident,
                kept: old.kept,
                lines: if old.counted == new.counted {
                    old.lines
                } else {
                    new.lines
                },
                kept_lines: old.kept_lines,
                ..new
            }
        }
        _ => new,
    }
}

/// One line for each test, under one heading for each binary.
pub fn write(out: &mut impl Write, baseline: &Baseline) -> io::Result<()> {
    let mut groups = BTreeMap::<_, BTreeMap<&str, &Earlier>>::new();
    for (key, entry) in baseline {
        let group = groups.entry((&key.binary, &entry.setup)).or_default();
        group.insert(&key.test, entry);
    }
    let comma = |index: usize| if index == 0 { "" } else { "," };
    write!(out, "{{\"version\":{VERSION},\"binaries\":[")?;
    for (index, ((binary, setup), tests)) in groups.into_iter().enumerate() {
        let heading = Heading {
            package: binary.package.clone(),
            binary: binary.name.clone(),
            kind: binary.kind.clone(),
            setup: (**setup).clone(),
            shared_process: tests.values().any(|entry| entry.shared_process),
        };
        write!(out, "{}\n{{\"about\":", comma(index))?;
        serde_json::to_writer(&mut *out, &heading)?;
        write!(out, ",\"tests\":{{")?;
        for (index, (test, entry)) in tests.into_iter().enumerate() {
            write!(out, "{}\n  ", comma(index))?;
            serde_json::to_writer(&mut *out, test)?;
            write!(out, ":")?;
            serde_json::to_writer(&mut *out, entry)?;
        }
        write!(out, "\n}}}}")?;
    }
    writeln!(out, "\n]}}")
}
