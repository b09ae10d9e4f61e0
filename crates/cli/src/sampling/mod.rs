//! Says whose memory it is, and which lines took it.

#![allow(dead_code)]

pub mod symbols;

use std::fmt;
use std::path::Path;
use std::process::Command;

use hostalloc_protocol::line::Line;

use crate::system::Pid;

/// How the memory of a batch is divided among its tests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attribution {
    /// It is all one test's, so there are no owners.
    Whole,
    /// Each thread that the main thread of a libtest binary starts is an owner, together with the
    /// threads and processes that it starts. With `one_at_a_time`, the latest owner has all that
    /// any thread takes while it runs.
    Threads { one_at_a_time: bool },
    /// A process begins a new owner whenever it writes `start` to a descriptor, and ends it when
    /// it writes `end`. The owner has all that the process and its new children take meanwhile.
    Marks {
        start: &'static str,
        end: &'static str,
    },
}

/// What may be a test, as the sampler knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(u32);

pub struct Start {
    pub owner: Owner,
    pub pid: Pid,
    /// The thread's name, or the first bytes after the mark.
    pub label: Vec<u8>,
}

/// What a running owner has in real memory.
#[derive(Clone, Copy, Default)]
pub struct Resident {
    pub estimate: usize,
    /// The resident pages of sampled blocks that are surely its own, and not a shared pool's.
    pub proven: usize,
}

/// Call stacks and what each held, not yet named.
#[derive(Default)]
pub struct Stacks {}

#[derive(Default)]
pub struct Usage {
    /// The most at one time, less address space that was never touched.
    pub peak: usize,
    /// What was still there when the owner ended.
    pub kept: usize,
    /// Memory that is nobody's, as on a shared pool, was taken meanwhile, so `peak` may be wrong.
    pub is_uncertain: bool,
    pub at_peak: Stacks,
    pub kept_by: Stacks,
}

/// Why there are no samples. `Display` completes "no lines, as ".
#[derive(Clone, Debug)]
pub enum Absence {
    TurnedOff,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HOSTALLOC_SITES is off")
    }
}

/// The samples of one batch, which outlive its processes.
pub struct Samples {}

impl Samples {
    /// Has `command` preload the sampler, which is kept in `folder`. `program` is the test's
    /// executable, which `command` may start through a wrapper.
    pub fn attach(_command: &mut Command, _program: &Path, _: Attribution, _folder: &Path) -> Self {
        Self {}
    }

    pub fn absence(&self) -> Option<Absence> {
        Some(Absence::TurnedOff)
    }

    /// The owners that have begun since the last call, in order. Call it at every look.
    pub fn starts(&mut self) -> Vec<Start> {
        Vec::new()
    }

    /// Reads the page tables, so it is for when a bound is near.
    pub fn resident(&mut self, _owner: Owner) -> Resident {
        Resident::default()
    }

    /// What holds real memory now, for `owner` or else the whole batch. Call it before the kill.
    pub fn resident_stacks(&mut self, _owner: Option<Owner>) -> Stacks {
        Stacks::default()
    }

    /// The owners whose figures have become final since the last call. Once the batch `has_ended`,
    /// all have.
    pub fn settled(&mut self, _has_ended: bool) -> Vec<(Owner, Usage)> {
        Vec::new()
    }

    /// All processes of the batch together.
    pub fn whole(&mut self) -> Usage {
        Usage::default()
    }
}

impl symbols::Symbols {
    /// Names the stacks of an `executable` that ran in `folder`, as a record keeps them.
    pub fn lines(&mut self, _: &Stacks, _executable: &Path, _folder: &Path) -> Vec<Line> {
        Vec::new()
    }
}
