//! Reads records files a line at a time. A bad line costs only itself.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::record::{Record, VERSION};
use serde::Deserialize;

use super::files;

const MAX_LINE_BYTES: usize = 1 << 20;
/// A line that goes on for longer ends its file, which may be an endless device.
const MAX_SKIPPED_BYTES: u64 = 256 << 20;
const MAX_WARNINGS: usize = 100;
/// A parser's message may quote a whole line.
const MAX_CAUSE_CHARS: usize = 200;

/// Hands over every record under `paths`, and counts the lines and files that could not be read.
pub fn records(paths: &[PathBuf], take: &mut dyn FnMut(Record<'_>)) -> Result<usize> {
    let mut reader = Reader {
        take,
        records: 0,
        problems: 0,
    };
    for (path, found) in files::find(paths)? {
        if let Err(error) = found.and_then(|()| reader.file(&path)) {
            reader.warn(path.display(), error);
        }
    }
    if reader.problems > MAX_WARNINGS {
        let rest = reader.problems - MAX_WARNINGS;
        crate::warn(format_args!("and {rest} more that could not be read"));
    }
    ensure!(
        reader.records > 0 || reader.problems == 0,
        "none of the records in {paths:?} could be read"
    );
    ensure!(
        reader.records > 0,
        "no records in {paths:?}: run `cargo hostalloc test`, or run the tests with \
         HOSTALLOC_REPORT set and name that folder here"
    );
    Ok(reader.problems)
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

struct Reader<'a> {
    take: &'a mut dyn FnMut(Record<'_>),
    records: usize,
    problems: usize,
}

impl Reader<'_> {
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
                bounded.set_limit(MAX_SKIPPED_BYTES);
                bounded.skip_until(b'\n')?;
                if bounded.limit() == 0 {
                    return Err(io::Error::other(format!("line {number} has no end")));
                }
            }
            match parse(&line) {
                Ok(Some(record)) => {
                    self.records += 1;
                    (self.take)(record);
                }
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
            crate::warn(Printable(&warning));
        }
    }
}

/// `None` for a blank line.
pub fn parse(line: &[u8]) -> Result<Option<Record<'_>>, String> {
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
