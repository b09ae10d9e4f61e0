//! What turns out, while a batch runs, to keep its memory from being sampled.

use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::stacks::{self, Catalogue};
use super::{Absence, Attribution, program};

/// How far from its call of `mmap` an allocator is sure to have a function with a known name.
const ALLOCATOR_FRAMES: usize = 8;

pub struct Obstacles {
    attribution: Attribution,
    program: PathBuf,
    /// One that affects the test's own program.
    pub in_program: Option<Absence>,
    /// One in some other process, which matters if nothing else was seen.
    pub elsewhere: Option<Absence>,
    allocator_code: HashMap<usize, Vec<Range<u64>>>,
}

impl Obstacles {
    pub fn new(attribution: Attribution, program: PathBuf) -> Self {
        Self {
            attribution,
            program,
            in_program: None,
            elsewhere: None,
            allocator_code: HashMap::default(),
        }
    }

    pub fn is_tests(&self, program: &Path) -> bool {
        self.program == program
    }

    pub fn note_reported(&mut self, reason: usize, program: &Path) {
        let Some(absence) = Absence::reported(reason) else {
            return;
        };
        let found = match self.is_tests(program) {
            true => &mut self.in_program,
            false => &mut self.elsewhere,
        };
        if found.is_none()
            && (absence != Absence::OwnAllocator || program::imports_operator_new(program))
        {
            *found = Some(absence);
        }
    }

    /// An allocator that is linked into a harness hands out its mappings to every test, whichever
    /// was the first to need them. With no owners, they still give a rough figure and rough lines.
    pub fn note_mapping(&mut self, program: &Path, frames: &[usize], catalogue: &Catalogue) {
        if self.attribution == Attribution::Whole || self.in_program.is_some() {
            return;
        }
        let is_allocators = frames.iter().take(ALLOCATOR_FRAMES).any(|&frame| {
            let (module, address) = stacks::split(frame);
            let code = self.allocator_code.entry(module).or_insert_with(|| {
                match catalogue.module(module).path == program {
                    true => program::allocator_code(program),
                    false => Vec::new(),
                }
            });
            code.iter().any(|function| function.contains(&address))
        });
        if is_allocators {
            self.in_program = Some(Absence::OwnAllocator);
        }
    }

    /// Looks at a running process that has not loaded the sampler, or has since started a program
    /// that did not.
    pub fn note_unsampled(&mut self, program: &Path) {
        self.elsewhere = self.elsewhere.take().or_else(|| program::obstacle(program));
    }
}
