//! Finds records files and reads them a line at a time. A bad line costs only itself.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use hostalloc::__private::budget::labels::Printable;
use hostalloc::__private::records::format::{Record, VERSION};
use serde::Deserialize;
use walkdir::{DirEntry, WalkDir};

use super::ranking::{Merger, Ranking};

const MAX_LINE_BYTES: usize = 1 << 20;
const MAX_WARNINGS: usize = 100;
/// A parser's message may quote a whole line.
const MAX_CAUSE_CHARS: usize = 200;

pub fn folders(folders: &[PathBuf]) -> Result<Ranking> {
    let mut reader = Reader::default();
    let by_name = |a: &DirEntry, b: &DirEntry| a.path().as_os_str().cmp(b.path().as_os_str());
    for folder in without_repeats(folders)? {
        for entry in WalkDir::new(folder).sort_by(by_name) {
            let entry = entry.with_context(|| format!("cannot read {folder:?}"))?;
            let path = entry.path();
            let is_wanted = entry.depth() == 0
                || (path.extension()).is_some_and(|ending| ending.eq_ignore_ascii_case("jsonl"));
            if is_wanted
                && (entry.file_type().is_file() || path.is_file())
                && let Err(error) = reader.file(path)
            {
                reader.warn(path.display(), error);
            }
        }
    }
    if reader.problems > MAX_WARNINGS {
        let rest = reader.problems - MAX_WARNINGS;
        eprintln!("hostalloc: and {rest} more that could not be read");
    }
    let ranking = reader.merger.rank(reader.problems);
    ensure!(
        !ranking.is_empty() || ranking.unreadable == 0,
        "none of the records in {folders:?} could be read"
    );
    ensure!(
        !ranking.is_empty(),
        "no records in {folders:?}: run the tests with HOSTALLOC_REPORT set, and name that \
         folder here"
    );
    Ok(ranking)
}

/// Opens a text file, heeding a byte order mark.
pub fn open_text(path: &Path) -> io::Result<impl BufRead + use<>> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true);
    Ok(BufReader::new(decoder.build(File::open(path)?)))
}

/// The one field that every version of a stored format keeps.
#[derive(Deserialize)]
pub struct Versioned {
    pub version: u64,
}

/// Leaves out each folder that is read anyway, as the same as another or a part of it.
fn without_repeats(folders: &[PathBuf]) -> Result<Vec<&PathBuf>> {
    let mut resolved = Vec::new();
    for folder in folders {
        let real = folder.canonicalize();
        resolved.push((
            real.with_context(|| format!("cannot read {folder:?}"))?,
            folder,
        ));
    }
    resolved.sort();
    resolved.dedup_by(|(later, _), (earlier, _)| later.starts_with(earlier));
    Ok(resolved.into_iter().map(|(_, as_typed)| as_typed).collect())
}

#[derive(Default)]
struct Reader {
    merger: Merger,
    problems: usize,
}

impl Reader {
    fn file(&mut self, path: &Path) -> io::Result<()> {
        let mut file = open_text(path)?;
        let mut line = Vec::new();
        for number in 1_u64.. {
            line.clear();
            let mut bounded = (&mut file).take((MAX_LINE_BYTES + "\r\n".len()) as u64);
            if bounded.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            if bounded.limit() == 0 && !line.ends_with(b"\n") {
                file.skip_until(b'\n')?;
            }
            match parse(&line) {
                Ok(Some(record)) => self.merger.add(record),
                Ok(None) => {}
                Err(cause) => self.warn(format_args!("{}:{number}", path.display()), cause),
            }
        }
        Ok(())
    }

    fn warn(&mut self, place: impl Display, cause: impl Display) {
        self.problems += 1;
        if self.problems <= MAX_WARNINGS {
            let warning = format!("{place}: {:.MAX_CAUSE_CHARS$}", cause.to_string());
            eprintln!("hostalloc: {}", Printable(&warning));
        }
    }
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> Result<Option<Record<'_>>, String> {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    if line.len() > MAX_LINE_BYTES {
        return Err("the line is longer than 1 MiB, which no record is".into());
    }
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let line = str::from_utf8(line).map_err(|error| format!("damaged record: {error}"))?;
    let error = match serde_json::from_str::<Record>(line) {
        Ok(record) if record.version == VERSION => return Ok(Some(record)),
        Ok(record) => return Err(other_version(record.version.into(), VERSION)),
        Err(error) => error,
    };
    Err(match serde_json::from_str(line) {
        Ok(Versioned { version }) if version != u64::from(VERSION) => {
            other_version(version, VERSION)
        }
        _ if error.is_eof() => "the record is cut off".into(),
        _ => format!("damaged record: {error}").replace(" at line 1 column", " at column"),
    })
}

pub fn other_version(found: u64, known: u32) -> String {
    match found > known.into() {
        true => format!(
            "format version {found} is newer than this command's {known}: update hostalloc-cli"
        ),
        false => format!("there is no format version {found}"),
    }
}
