//! Processes whose parent has ended, and those that outlive their batch.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{self, Command, Stdio};
use std::{env, mem};

use super::running::Running;
use crate::events::{Event, Sender, Stream};
use crate::meter::pace::{self, Costly};
use crate::meter::procfs;
use crate::system::{self, Pid, Role};

/// The argument with which this program copies its input to its output.
pub const RELAY_ARGUMENT: &str = "__relay";
/// Each takes a descriptor. Beyond this, they are handed over early.
const MOST_PIPES: usize = 128;

#[derive(Default)]
pub struct Orphans {
    /// What ended batches have left running.
    daemons: BTreeSet<Pid>,
    /// They go on being read, so that those neither block nor die of a broken pipe.
    pipes: Vec<(PipeReader, Option<Stream>)>,
    search: Costly,
}

impl Orphans {
    pub fn adopt_if_due(&mut self, running: &mut [Running]) {
        if self.search.is_due(pace::SHORTEST) {
            self.adopt(running);
        }
    }

    /// A process whose parent has ended is now a child of this one, and still part of its batch.
    pub fn adopt(&mut self, running: &mut [Running]) {
        for child in self.search.run(|| procfs::children(process::id())) {
            let pid = child.pid;
            if self.daemons.contains(&pid)
                || running.iter().any(|batch| batch.gauge.tree.contains(pid))
            {
                continue;
            }
            let (tokens, is_only_batch) = (procfs::tokens(pid), running.len() == 1);
            let is_its = |batch: &&mut Running| match &tokens {
                Some(tokens) => tokens.contains(&batch.turn.token),
                None => is_only_batch && self.daemons.is_empty(),
            };
            match running.iter_mut().find(is_its) {
                Some(batch) => batch.gauge.tree.adopt(pid),
                None if tokens.is_some() => drop(self.daemons.insert(pid)),
                None => {}
            }
        }
    }

    pub fn note_exit(&mut self, pid: Pid) {
        self.daemons.remove(&pid);
    }

    /// Takes over what an ended batch has left.
    pub fn inherit(&mut self, batch: &Running, pipes: Vec<(PipeReader, Option<Stream>)>) {
        let tree = &batch.gauge.tree;
        let remains = tree
            .pids()
            .filter(|&pid| pid != tree.root() && procfs::stat(pid).is_some());
        self.daemons.extend(remains);
        self.pipes.extend(pipes);
        if self.pipes.len() > MOST_PIPES {
            self.hand_over();
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.pipes.iter().map(|(pipe, _)| pipe.as_fd())
    }

    pub fn read(&mut self, events: &Sender) {
        self.pipes.retain_mut(|(pipe, stream)| {
            let mut buffer = [0; 1 << 16];
            let read = pipe.read(&mut buffer).map_err(|error| error.kind());
            if let (Ok(length @ 1..), Some(stream)) = (read, stream) {
                events.send(Event::Output(*stream, buffer[..length].into()));
            }
            matches!(read, Ok(1..) | Err(ErrorKind::WouldBlock))
        });
    }

    /// Leaves each pipe to a process that lives for as long as anything writes to it.
    pub fn hand_over(&mut self) {
        for (pipe, stream) in mem::take(&mut self.pipes) {
            let relay = || {
                rustix::io::ioctl_fionbio(&pipe, false)?;
                let mut relay = Command::new(env::current_exe()?);
                relay
                    .arg(RELAY_ARGUMENT)
                    .stdin(pipe)
                    .stderr(Stdio::null())
                    .current_dir("/");
                match stream {
                    Some(Stream::Out) => relay.stdout(Stdio::inherit()),
                    Some(Stream::Err) => relay.stdout(io::stderr()),
                    None => relay.stdout(Stdio::null()),
                };
                system::spawn(&mut relay, Role::Watcher)
            };
            self.daemons.extend(relay().ok());
        }
    }
}
