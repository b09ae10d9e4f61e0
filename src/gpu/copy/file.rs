//! Device memory to a file opened for direct I/O, and back by two separate ways.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::guarded::{Buffer, GuardedSpan, Poison, Staging, guarded_bytes};
use super::pattern::Pattern;
use super::run::{Run, Stop, verify};
use crate::gpu::device::IO_ALIGNMENT;
#[cfg(target_os = "linux")]
use crate::gpu::device::cufile::CuFile;
use crate::gpu::device::{Error, ErrorKind, Stream};

/// A new file, open twice.
pub(super) struct Scratch {
    /// Deletes the file. cuFile opens it again by name, so that must last until it is registered.
    /// From then on nothing is left behind, even if the process is killed.
    name: Cell<Option<TempPath>>,
    direct: File,
    plain: File,
    /// Why `direct` is not direct after all.
    not_direct: Option<std::io::Error>,
}

/// Removes its file when it is dropped. The tempfile crate would add seconds to every user's build.
struct TempPath(PathBuf);

impl Drop for TempPath {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Scratch {
    pub(super) fn create(dir: &Path) -> Result<Self, Error> {
        let unusable = |cause| {
            Error::invalid(format!(
                "cannot create a file in {}: {cause}",
                dir.display()
            ))
        };
        let random = RandomState::new().hash_one(std::process::id());
        let path = dir.join(format!("hostalloc-copy-test-{random:x}"));
        let plain = File::create_new(&path).map_err(unusable)?;
        let name = TempPath(std::path::absolute(&path).unwrap_or(path));
        let reopen = || File::options().read(true).write(true).open(&name.0);
        let (direct, not_direct) = match open_direct(&name.0) {
            Ok(direct) => (direct, None),
            Err(cause) => (reopen().map_err(unusable)?, Some(cause)),
        };
        Ok(Self {
            name: Cell::new(Some(name)),
            direct,
            plain,
            not_direct,
        })
    }
}

#[cfg(target_os = "linux")]
fn open_direct(path: &Path) -> std::io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_DIRECT)
        .open(path)
}

#[cfg(not(target_os = "linux"))]
fn open_direct(_path: &Path) -> std::io::Result<File> {
    Err(std::io::ErrorKind::Unsupported.into())
}

/// The memory of the test, loaded and poisoned.
struct Spans {
    source: GuardedSpan,
    pinned: GuardedSpan,
    returned: GuardedSpan,
    staging: Staging,
    pattern: Pattern,
}

pub(super) fn run(run: &mut Run, scratch: &Scratch) -> Result<(), Stop> {
    if let Some(cause) = &scratch.not_direct {
        run.notes.push(format!("the file is not O_DIRECT: {cause}"));
    }
    #[cfg(target_os = "linux")]
    let cufile = CuFile::register(run.device, &scratch.direct);
    drop(scratch.name.take());

    // Direct I/O moves whole blocks.
    let bytes = guarded_bytes(
        run.size_bytes
            .checked_next_multiple_of(IO_ALIGNMENT)
            .unwrap_or(usize::MAX),
    );
    let backend = run.device.backend();
    let mut spans = Spans {
        pinned: Buffer::pinned(backend, bytes)?.into_span(),
        source: Buffer::on(run.device, bytes)?.into_span(),
        returned: Buffer::on(run.device, bytes)?.into_span(),
        staging: Staging::new(backend, bytes)?,
        pattern: Pattern::new(0),
    };
    spans.source.load(spans.pattern, &mut spans.staging)?;
    spans
        .returned
        .poison(spans.pattern, Poison::SECOND_STOP, &mut spans.staging)?;
    run.advance(1, 4);

    #[cfg(target_os = "linux")]
    let why_not = match cufile.and_then(|cufile| write_with_cufile(run, cufile, &spans.source)) {
        Ok(cufile) => return read_with_cufile(run, scratch, &cufile, spans),
        Err(why_not) => why_not,
    };
    #[cfg(not(target_os = "linux"))]
    let why_not = "it exists only on Linux";
    run.notes.push(format!(
        "went through a pinned buffer, not cuFile: {why_not}"
    ));
    through_pinned_memory(run, scratch, spans)
}

#[cfg(target_os = "linux")]
fn write_with_cufile<'a>(
    run: &mut Run,
    cufile: CuFile<'a>,
    source: &GuardedSpan,
) -> Result<CuFile<'a>, Error> {
    // SAFETY: the span is on that device, and is borrowed.
    run.timed(source.data().len, || unsafe {
        cufile.write_all(source.data())
    })?;
    Ok(cufile)
}

#[cfg(target_os = "linux")]
fn read_with_cufile(
    run: &mut Run,
    scratch: &Scratch,
    cufile: &CuFile,
    mut spans: Spans,
) -> Result<(), Stop> {
    run.notes.push("went through cuFile".into());
    run.advance(2, 4);
    spans.check_file(scratch)?;
    run.advance(3, 4);
    let data = spans.returned.data();
    // SAFETY: the span is on that device, and we own it.
    run.timed(data.len, || unsafe { cufile.read_exact(data) })?;
    verify(
        &spans.returned,
        format_args!("the file to {}", spans.returned),
        &mut spans.staging,
    )
}

fn through_pinned_memory(run: &mut Run, scratch: &Scratch, mut spans: Spans) -> Result<(), Stop> {
    let stream = Stream::new(run.device)?;
    let mut direct = &scratch.direct;
    // A write that cuFile gave up on must not stand in for ours.
    direct
        .set_len(0)
        .map_err(|cause| Error::system("empty the file", cause))?;

    spans.poison_pinned()?;
    (spans.source, spans.pinned) =
        run.hop(&stream, spans.source, spans.pinned, &mut spans.staging)?;
    // `hop` counts the bytes, so the file's share adds only time.
    run.timed(0, || {
        let written = direct.write_all(spans.pinned.host_data());
        written.map_err(|cause| Error::system("write the file", cause))
    })?;
    run.advance(2, 4);
    spans.check_file(scratch)?;
    run.advance(3, 4);

    spans.poison_pinned()?;
    run.timed(0, || read_into(direct, &mut spans.pinned))?;
    verify(
        &spans.pinned,
        "the file to pinned memory",
        &mut spans.staging,
    )?;
    run.hop(&stream, spans.pinned, spans.returned, &mut spans.staging)
        .map(drop)
}

impl Spans {
    fn poison_pinned(&mut self) -> Result<(), Error> {
        self.pinned
            .poison(self.pattern, Poison::FIRST_STOP, &mut self.staging)
    }

    /// Checks the file with plain reads, which share no code with the way that it was written.
    fn check_file(&mut self, scratch: &Scratch) -> Result<(), Stop> {
        let metadata = scratch.plain.metadata();
        let found = metadata
            .map_err(|cause| Error::system("measure the file", cause))?
            .len();
        let expected = self.source.data().len;
        if found != expected as u64 {
            let message = format!("the file has {found} bytes, after {expected} were written");
            return Err(Error::new(ErrorKind::Driver, message).into());
        }
        self.poison_pinned()?;
        read_into(&scratch.plain, &mut self.pinned)?;
        verify(
            &self.pinned,
            format_args!("{} to the file", self.source),
            &mut self.staging,
        )
    }
}

fn read_into(mut file: &File, span: &mut GuardedSpan) -> Result<(), Error> {
    file.rewind()
        .and_then(|()| file.read_exact(span.host_data()))
        .map_err(|cause| Error::system("read the file", cause))
}
