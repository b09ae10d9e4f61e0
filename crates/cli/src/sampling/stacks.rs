//! Call stacks as places in files, which outlive the processes that they came from.

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::events::ADDRESS_BITS;

/// Stacks below this part of them all are not worth naming.
const FAINTEST: usize = 2048;

/// An executable or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    /// Shows whether the file has been rebuilt since.
    pub build_id_hash: u64,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stack {
    /// Innermost first. Each is the index of a module, above an address in it.
    pub frames: Vec<usize>,
    /// The program's name, if it was a child process.
    pub process: Option<Arc<str>>,
}

/// The module and the address in a frame.
pub fn split(frame: usize) -> (usize, u64) {
    let frame = frame as u64;
    let address = frame & ((1 << ADDRESS_BITS) - 1);
    ((frame >> ADDRESS_BITS) as usize, address)
}

pub fn join(module: usize, address: u64) -> usize {
    ((module as u64) << ADDRESS_BITS | address) as usize
}

/// Call stacks and what each held, not yet named.
#[derive(Default)]
pub struct Stacks {
    pub(super) held: Vec<(Arc<Stack>, usize)>,
    pub(super) modules: Arc<[Module]>,
}

/// The modules and stacks of one batch, each kept once.
#[derive(Default)]
pub struct Catalogue {
    modules: Arc<[Module]>,
    stacks: HashSet<Arc<Stack>>,
    stacks_after_purge: usize,
}

impl Catalogue {
    /// `None` once a frame has no room for the index.
    pub fn add_module(&mut self, module: Module) -> Option<usize> {
        let known = self.modules.iter().position(|known| *known == module);
        let index = known.unwrap_or(self.modules.len());
        u16::try_from(index).ok()?;
        if known.is_none() {
            self.modules = self.modules.iter().cloned().chain([module]).collect();
        }
        Some(index)
    }

    pub fn module(&self, index: usize) -> &Module {
        &self.modules[index]
    }

    pub fn add_stack(&mut self, stack: Stack) -> Arc<Stack> {
        if let Some(known) = self.stacks.get(&stack) {
            return known.clone();
        }
        if self.stacks.len() > 2 * self.stacks_after_purge + 1024 {
            self.stacks.retain(|stack| Arc::strong_count(stack) > 1);
            self.stacks_after_purge = self.stacks.len();
        }
        let stack = Arc::new(stack);
        self.stacks.insert(stack.clone());
        stack
    }

    /// The sum of `shares`, and their sums by stack.
    pub fn add_up(&self, shares: impl Iterator<Item = (Arc<Stack>, usize)>) -> (usize, Stacks) {
        let (mut sums, mut total) = (HashMap::default(), 0usize);
        for (stack, bytes) in shares {
            sums.entry(Arc::as_ptr(&stack)).or_insert((stack, 0)).1 += bytes;
            total += bytes;
        }
        let held = sums.into_values();
        let held = Vec::from_iter(held.filter(|&(_, bytes)| bytes > total / FAINTEST));
        let modules = self.modules.clone();
        (total, Stacks { held, modules })
    }
}
