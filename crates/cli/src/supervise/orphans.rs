//! Processes whose parent has ended, and those that outlive their batch.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{self, Command, Stdio};
use std::{env, mem};

use super::leavings::note_daemon;
use super::running::Running;
use super::suite::Suite;
use crate::events::{Event, Sender, Stream};
use crate::meter::pace::{self, Costly};
use crate::meter::procfs;
use crate::meter::tree::Tree;
use crate::system::{self, Pid, Role};

/// The argument with which this program copies its input to its output.
pub const RELAY_ARGUMENT: &str = "__relay";
/// Each takes a descriptor. Beyond this, they are handed over early.
const MOST_PIPES: usize = 128;

#[derive(Default)]
pub struct Orphans {
    /// What ended batches have left running.
    daemons: Option<Tree>,
    /// Those of them that no batch is known to have started.
    strays: Vec<Pid>,
    relays: BTreeSet<Pid>,
    measuring: Costly,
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
    ///
    /// One with no sign of whose it is, and that several could have started, is nobody's for good.
    pub fn adopt(&mut self, running: &mut [Running]) {
        for pid in self.search.run(|| procfs::children(process::id())) {
            let trees = running.iter().map(|batch| &batch.gauge.tree);
            if self.relays.contains(&pid)
                || trees.chain(&self.daemons).any(|tree| tree.contains(pid))
                || procfs::memory(pid).is_none()
            {
                continue;
            }
            let (tokens, is_only_suspect) = (
                procfs::tokens(pid),
                running.len() == 1 && self.daemons.is_none(),
            );
            let is_its = |batch: &&mut Running| match &tokens {
                Some(tokens) => tokens.contains(&batch.turn.token),
                None => is_only_suspect,
            };
            match running.iter_mut().find(is_its) {
                Some(batch) => batch.gauge.tree.adopt(pid),
                None => {
                    self.keep(pid);
                    self.strays.push(pid);
                }
            }
        }
    }

    /// What the daemons hold. All tests together have `room` left.
    pub fn held(&mut self, room: usize) -> usize {
        let Some(daemons) = &mut self.daemons else {
            return 0;
        };
        if self.measuring.is_due(pace::time_to_take(room)) {
            self.measuring.run(|| daemons.measure(room));
        }
        daemons.held
    }

    pub fn note_exit(&mut self, pid: Pid) {
        self.relays.remove(&pid);
        self.strays.retain(|&stray| stray != pid);
    }

    /// The watcher is about to end.
    pub fn conclude(&mut self, suite: &Suite) {
        self.adopt(&mut []);
        (self.strays.iter()).for_each(|&pid| note_daemon(pid, None, suite));
        self.hand_over();
    }

    fn keep(&mut self, daemon: Pid) {
        (self.daemons.get_or_insert_with(|| Tree::new(daemon))).adopt(daemon);
    }

    /// Takes over what an ended batch has left.
    pub fn inherit(
        &mut self,
        batch: &Running,
        pipes: Vec<(PipeReader, Option<Stream>)>,
        suite: &Suite,
    ) {
        let tree = &batch.gauge.tree;
        for pid in tree
            .pids()
            .filter(|&pid| pid != tree.root() && procfs::memory(pid).is_some())
        {
            self.keep(pid);
            note_daemon(pid, Some(batch), suite);
        }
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
    fn hand_over(&mut self) {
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
            self.relays.extend(relay().ok());
        }
    }
}
