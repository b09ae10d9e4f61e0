//! Device memory to a file opened for direct I/O, and back by two separate ways.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;

use tempfile::TempPath;

use super::lane::{Buffer, Lane, Poison, Staging, lane_bytes};
use super::pattern::Pattern;
use super::run::{Run, Stop, verify};
#[cfg(target_os = "linux")]
use crate::device::cufile::CuFile;
use crate::device::pages::PAGE;
use crate::device::{Error, ErrorKind, Stream};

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

impl Scratch {
    pub(super) fn create(dir: &Path) -> Result<Self, Error> {
        let unusable = |cause| {
            Error::invalid(format!(
                "cannot create a file in {}: {cause}",
                dir.display()
            ))
        };
        let named = tempfile::Builder::new()
            .prefix("hostalloc-copy-test-")
            .tempfile_in(dir)
            .map_err(unusable)?;
        let (direct, not_direct) = match open_direct(named.path()) {
            Ok(direct) => (direct, None),
            Err(cause) => (named.reopen().map_err(unusable)?, Some(cause)),
        };
        let (plain, name) = named.into_parts();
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
struct Lanes {
    source: Lane,
    pinned: Lane,
    returned: Lane,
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
    let bytes = lane_bytes(
        run.size_bytes
            .checked_next_multiple_of(PAGE)
            .unwrap_or(usize::MAX),
    );
    let backend = run.device.backend();
    let mut lanes = Lanes {
        pinned: Buffer::pinned(backend, bytes)?.into_lane(),
        source: Buffer::on(run.device, bytes)?.into_lane(),
        returned: Buffer::on(run.device, bytes)?.into_lane(),
        staging: Staging::new(backend, bytes)?,
        pattern: Pattern::new(0),
    };
    lanes.source.load(lanes.pattern, &mut lanes.staging)?;
    lanes
        .returned
        .poison(lanes.pattern, Poison::SECOND_STOP, &mut lanes.staging)?;
    run.advance(1, 4);

    #[cfg(target_os = "linux")]
    let why_not = match cufile.and_then(|cufile| write_with_cufile(run, cufile, &lanes.source)) {
        Ok(cufile) => return read_with_cufile(run, scratch, &cufile, lanes),
        Err(why_not) => why_not,
    };
    #[cfg(not(target_os = "linux"))]
    let why_not = "it exists only on Linux";
    run.notes.push(format!(
        "went through a pinned buffer, not cuFile: {why_not}"
    ));
    through_pinned_memory(run, scratch, lanes)
}

#[cfg(target_os = "linux")]
fn write_with_cufile<'a>(
    run: &mut Run,
    cufile: CuFile<'a>,
    source: &Lane,
) -> Result<CuFile<'a>, Error> {
    // SAFETY: the lane is on that device, and is borrowed.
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
    mut lanes: Lanes,
) -> Result<(), Stop> {
    run.notes.push("went through cuFile".into());
    run.advance(2, 4);
    lanes.check_file(scratch)?;
    run.advance(3, 4);
    let data = lanes.returned.data();
    // SAFETY: the lane is on that device, and we own it.
    run.timed(data.len, || unsafe { cufile.read_exact(data) })?;
    verify(
        &lanes.returned,
        format_args!("the file to {}", lanes.returned),
        &mut lanes.staging,
    )
}

fn through_pinned_memory(run: &mut Run, scratch: &Scratch, mut lanes: Lanes) -> Result<(), Stop> {
    let stream = Stream::new(run.device)?;
    let mut direct = &scratch.direct;
    // A write that cuFile gave up on must not stand in for ours.
    direct
        .set_len(0)
        .map_err(|cause| Error::system("empty the file", cause))?;

    lanes.poison_pinned()?;
    (lanes.source, lanes.pinned) =
        run.hop(&stream, lanes.source, lanes.pinned, &mut lanes.staging)?;
    // `hop` counts the bytes, so the file's share adds only time.
    run.timed(0, || {
        let written = direct.write_all(lanes.pinned.host_data());
        written.map_err(|cause| Error::system("write the file", cause))
    })?;
    run.advance(2, 4);
    lanes.check_file(scratch)?;
    run.advance(3, 4);

    lanes.poison_pinned()?;
    run.timed(0, || read_into(direct, &mut lanes.pinned))?;
    verify(
        &lanes.pinned,
        "the file to pinned memory",
        &mut lanes.staging,
    )?;
    run.hop(&stream, lanes.pinned, lanes.returned, &mut lanes.staging)
        .map(drop)
}

impl Lanes {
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

fn read_into(mut file: &File, lane: &mut Lane) -> Result<(), Error> {
    file.rewind()
        .and_then(|()| file.read_exact(lane.host_data()))
        .map_err(|cause| Error::system("read the file", cause))
}
