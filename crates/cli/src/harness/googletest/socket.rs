//! The loopback port to which one GoogleTest process streams its events.
//!
//! Anyone on the machine can connect, and so do the program's threadsafe death tests and the
//! GoogleTest programs that it starts. The stream that counts is the first one that a process under
//! this one holds. The others are read only so that their writers neither block nor die.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc;
use std::{mem, process, thread};

use memchr::memmem;

use crate::meter::procfs;
use crate::system::Pid;
use crate::terminal::warn;

/// So that a quick program cannot keep the watcher from watching.
const MOST_BYTES_AT_ONCE: u64 = 256 << 10;
/// More than a process can have written to a socket that nobody reads.
const MOST_UNPROVEN_BYTES: usize = 16 << 20;
const MOST_OTHERS: usize = 256;

pub struct Socket {
    listener: TcpListener,
    believed: Option<Connection>,
    others: Vec<Connection>,
}

struct Connection {
    /// `None` once it has been closed.
    stream: Option<TcpStream>,
    unread: Vec<u8>,
    /// It may be the program's, which closed it or ended before that could be checked.
    is_candidate: bool,
}

impl Connection {
    /// Says whether there may be more.
    fn fill(&mut self) -> bool {
        let Some(stream) = &self.stream else {
            return false;
        };
        let read = stream
            .take(MOST_BYTES_AT_ONCE)
            .read_to_end(&mut self.unread);
        match read.map_err(|error| error.kind()) {
            Ok(count) if count as u64 == MOST_BYTES_AT_ONCE => return true,
            Err(ErrorKind::WouldBlock) => {}
            _ => self.stream = None,
        }
        false
    }
}

impl Socket {
    pub fn open() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            believed: None,
            others: Vec::new(),
        })
    }

    /// GoogleTest aborts if it cannot connect, as where the loopback device is down.
    pub fn check() -> io::Result<()> {
        TcpStream::connect(Self::open()?.address()?).map(drop)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let connections = self.believed.iter().chain(&self.others);
        let streams = connections.filter_map(|it| Some(it.stream.as_ref()?.as_fd()));
        streams.chain([self.listener.as_fd()])
    }

    pub fn is_closed(&self) -> bool {
        self.believed.as_ref().is_some_and(|it| it.stream.is_none())
    }

    /// What the program has sent since the last call, and whether there may be more.
    pub fn read(&mut self) -> (Vec<u8>, bool) {
        while let Ok((stream, peer)) = self.listener.accept() {
            if stream.set_nonblocking(true).is_ok() {
                self.admit(stream, peer);
            }
        }
        let is_decided = self.believed.is_some();
        self.others.retain_mut(|other| {
            while other.fill() && other.unread.len() < MOST_UNPROVEN_BYTES {}
            other.is_candidate &= !is_decided && other.unread.len() < MOST_UNPROVEN_BYTES;
            if !other.is_candidate {
                other.unread = Vec::new();
            }
            // A death test's process says only which protocol it speaks.
            other.stream.is_some() || memmem::find(&other.unread, b"\nevent=").is_some()
        });
        let read = |it: &mut Connection| {
            let has_more = it.fill();
            (mem::take(&mut it.unread), has_more)
        };
        self.believed.as_mut().map(read).unwrap_or_default()
    }

    fn admit(&mut self, stream: TcpStream, peer: SocketAddr) {
        let is_open = self.believed.is_none();
        // In this order, a socket that is still open was also open when the descriptors were read.
        let held = is_open.then(|| sockets_under(process::id()));
        let far_end = (self.address().ok())
            .filter(|_| is_open)
            .and_then(|ours| look_up(peer, ours));
        let connection = Connection {
            stream: Some(stream),
            unread: Vec::new(),
            is_candidate: far_end
                .is_none_or(|(user, _)| user == rustix::process::geteuid().as_raw()),
        };
        if far_end
            .zip(held)
            .is_some_and(|((_, inode), held)| held.contains(&inode))
        {
            self.believed = Some(connection);
        } else if self.others.len() < MOST_OTHERS {
            self.others.push(connection);
        }
    }

    /// For when the program is frozen or has ended. If it was too quick to be checked, its stream is
    /// closed, and is believed if there is no other that could be the program's.
    pub fn decide(&mut self) {
        if self.believed.is_some() {
            return;
        }
        let (text, _) = self.read();
        let is_whole = |it: &mut Connection| it.is_candidate && it.stream.is_none();
        let mut whole = Vec::from_iter(self.others.extract_if(.., is_whole));
        match &mut self.believed {
            Some(believed) => believed.unread = text,
            None if whole.len() == 1 => self.believed = whole.pop(),
            None => {}
        }
    }
}

/// The inodes of the sockets that the descendants of `parent` hold.
fn sockets_under(parent: Pid) -> Vec<u64> {
    let mut inodes = Vec::new();
    for child in procfs::children(parent) {
        let descriptors = fs::read_dir(format!("/proc/{child}/fd"));
        inodes.extend(descriptors.into_iter().flatten().filter_map(|entry| {
            let target = entry.ok()?.path().read_link().ok()?;
            let inode = target
                .to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?;
            inode.parse::<u64>().ok()
        }));
        inodes.extend(sockets_under(child));
    }
    inodes
}

/// The user and the inode of the open socket that goes `from` one address `to` another.
fn look_up(from: SocketAddr, to: SocketAddr) -> Option<(u32, u64)> {
    let shown = |address| match address {
        SocketAddr::V4(it) => {
            format!(
                "{:08X}:{:04X}",
                u32::from_ne_bytes(it.ip().octets()),
                it.port()
            )
        }
        SocketAddr::V6(_) => String::new(),
    };
    let ends = format!(" {} {} ", shown(from), shown(to));
    let mut table = BufReader::new(File::open("/proc/net/tcp").ok()?).lines();
    let row = table.find_map(|row| row.ok().filter(|row| row.contains(&ends)))?;
    let fields = Vec::from_iter(row.split_whitespace());
    Some((fields.get(7)?.parse().ok()?, fields.get(9)?.parse().ok()?)).filter(|it| it.1 != 0)
}

/// Passes one process's events on to the user's own `--gtest_stream_result_to`.
pub fn forward(target: String) -> (mpsc::Sender<Vec<u8>>, thread::JoinHandle<()>) {
    let (sender, receiver) = mpsc::channel::<Vec<u8>>();
    let send_all = move || {
        let Ok(first) = receiver.recv() else { return };
        let sent = TcpStream::connect(&target).and_then(|mut stream| {
            let mut chunks = [first].into_iter().chain(receiver);
            chunks.try_for_each(|chunk| stream.write_all(&chunk))
        });
        if let Err(error) = sent {
            warn(format_args!(
                "warning: cannot stream results to {target:?}: {error}"
            ));
        }
    };
    (sender, thread::spawn(send_all))
}
