//! A batch's standard output and error, read without blocking.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;

use crate::events::Stream;

/// As much as a pipe holds, so that a read never ends inside a short write.
const READ_BYTES: usize = 64 << 10;
/// So that a chatty test cannot keep the watcher from watching.
const MOST_READS: usize = 16;

#[derive(Default)]
pub struct Pipes(Vec<(Stream, PipeReader)>);

impl Pipes {
    /// One pipe for both streams, which keeps them in order.
    pub fn merged(command: &mut Command) -> io::Result<Self> {
        let mut pipes = Self::default();
        let both = pipes.add(Stream::Out)?;
        command.stdout(both.try_clone()?).stderr(both);
        Ok(pipes)
    }

    /// A pipe for each stream, unless ours go to one place.
    pub fn like_ours(command: &mut Command) -> io::Result<Self> {
        let place =
            |stream: BorrowedFd<'_>| rustix::fs::fstat(stream).map(|it| (it.st_dev, it.st_ino));
        if place(io::stdout().as_fd()) == place(io::stderr().as_fd()) {
            return Self::merged(command);
        }
        let mut pipes = Self::errors(command)?;
        command.stdout(pipes.add(Stream::Out)?);
        Ok(pipes)
    }

    /// For standard error alone.
    pub fn errors(command: &mut Command) -> io::Result<Self> {
        let mut pipes = Self::default();
        command.stderr(pipes.add(Stream::Err)?);
        Ok(pipes)
    }

    fn add(&mut self, stream: Stream) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        self.0.push((stream, reader));
        Ok(writer)
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.0.iter().map(|(_, pipe)| pipe.as_fd()).collect()
    }

    /// What has come through each pipe since the last call.
    pub fn read(&mut self) -> Vec<(Stream, Vec<u8>)> {
        let (mut chunks, mut buffer) = (Vec::new(), [0; READ_BYTES]);
        self.0.retain_mut(|(stream, pipe)| {
            let (mut text, mut is_open) = (Vec::new(), true);
            for _ in 0..MOST_READS {
                match pipe.read(&mut buffer) {
                    Ok(length @ 1..) => text.extend_from_slice(&buffer[..length]),
                    ended => {
                        is_open = ended.is_err();
                        break;
                    }
                }
            }
            chunks.extend((!text.is_empty()).then_some((*stream, text)));
            is_open
        });
        chunks
    }

    /// Those that something still writes to. What comes is dropped unless it `is_shown`.
    pub fn remaining(&mut self, is_shown: bool) -> Vec<(PipeReader, Option<Stream>)> {
        let pipes = self.0.drain(..);
        pipes
            .map(|(stream, pipe)| (pipe, is_shown.then_some(stream)))
            .collect()
    }
}
