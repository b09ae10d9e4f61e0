//! What a scope still holds: totals first, then the largest sites.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::line::{Frame, Line};
use super::naming::{self, Namer};
use crate::allocator::admission;
use crate::allocator::ledger::{self, AccountId, Name, Record};
use crate::os::Bytes;

const ORIGINS_SHOWN: usize = 5;

/// The memory that a [`Scope`](crate::Scope) still holds. `Display` gives the report.
#[derive(Clone)]
pub struct Leaks {
    scope: String,
    leaks: Vec<Leak>,
    off_heap_bytes: usize,
}

/// The blocks that share a stack or, if they have none, a size.
#[derive(Clone)]
struct Leak {
    line: Option<Line>,
    amount: Amount,
}

/// What the report adds leaks up by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    UserLine {
        place: String,
        caller: Option<String>,
    },
    /// The stack has no line of the user's, or ends before one.
    LibraryLine {
        place: String,
    },
    /// There is no debug info.
    Function {
        name: String,
    },
    Untraced {
        block_size: usize,
    },
}

#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: usize,
    blocks: usize,
}

impl Leaks {
    /// Whether nothing leaked.
    pub fn is_empty(&self) -> bool {
        self.leaks.is_empty() && self.off_heap_bytes == 0
    }

    /// The bytes leaked, in blocks, pinned buffers and reservations.
    pub fn bytes(&self) -> usize {
        self.heap().bytes + self.off_heap_bytes
    }

    /// The number of heap blocks leaked.
    pub fn blocks(&self) -> usize {
        self.heap().blocks
    }

    pub(crate) fn of(account: AccountId, scope: Name) -> Self {
        let mut records = ledger::leaked_records(account);
        // The report must neither count against the scope nor be refused by its limit.
        admission::internal(|| {
            let mut namer = Namer::here(naming::resolve_here);
            let mut leaks = Vec::new();
            records.sort_unstable_by_key(|record| (record.site, record.size));
            for site in records.chunk_by(|a, b| a.site == b.site) {
                match ledger::traced_stack(&site[0]) {
                    Some(stack) if namer.is_kept_for_good(stack.addresses()) => {}
                    Some(stack) => leaks.push(Leak {
                        line: Some(namer.line(0, stack.addresses())),
                        amount: Amount::of(site),
                    }),
                    None => leaks.extend(site.chunk_by(|a, b| a.size == b.size).map(|run| Leak {
                        line: None,
                        amount: Amount::of(run),
                    })),
                }
            }
            Self {
                scope: scope.to_string(),
                leaks,
                off_heap_bytes: ledger::figures(account).off_heap,
            }
        })
    }

    fn heap(&self) -> Amount {
        self.leaks.iter().map(|leak| leak.amount).sum()
    }

    /// The user's own lines first, then by size.
    fn origins(&self) -> Vec<(Origin, Amount)> {
        let mut by_origin = BTreeMap::<_, Vec<_>>::new();
        for leak in &self.leaks {
            by_origin
                .entry(leak.origin())
                .or_default()
                .push(leak.amount);
        }
        let sums = by_origin.into_iter();
        let mut origins: Vec<(_, Amount)> = sums
            .map(|(origin, amounts)| (origin, amounts.into_iter().sum()))
            .collect();
        origins.sort_by_key(|(origin, amount)| {
            let is_own = matches!(origin, Origin::UserLine { .. });
            (!is_own, Reverse(amount.bytes))
        });
        origins
    }
}

#[cfg(feature = "macros")]
impl Leaks {
    /// Leaves out what was allocated inside a dependency that one of `patterns` matches.
    pub(crate) fn except(mut self, patterns: &[&str]) -> Result<Self, String> {
        admission::internal(|| {
            for pattern in patterns {
                let regex = regex_lite::Regex::new(pattern)
                    .map_err(|error| format!("bad `except` pattern {pattern:?}: {error}"))?;
                let matches = |frame: &Frame| {
                    let mut names = std::iter::once(&frame.function).chain(&frame.file);
                    names.any(|name| regex.is_match(name))
                };
                self.leaks
                    .retain(|leak| !leak.excusable_frames().iter().any(matches));
            }
            Ok(self)
        })
    }

    /// The report, with the argument that would excuse the leaks that lie in dependencies.
    pub(crate) fn for_attribute(&self) -> String {
        let mut crates = Vec::from_iter(self.leaks.iter().filter_map(Leak::dependency));
        crates.sort_unstable();
        crates.dedup();
        if crates.is_empty() {
            return self.to_string();
        }
        format!(
            "{self}\nIf a dependency keeps this on purpose, add it to the attribute: \
             `no_leaks(except = {crates:?})`."
        )
    }
}

impl Leak {
    fn origin(&self) -> Origin {
        let Some(line) = &self.line else {
            let block_size = self.amount.bytes / self.amount.blocks;
            return Origin::Untraced { block_size };
        };
        match line.top() {
            Some(top) if top.file.is_none() => Origin::Function { name: top.place() },
            Some(top) if top.own => Origin::UserLine {
                place: top.place(),
                caller: line.caller().map(Frame::place),
            },
            Some(top) => Origin::LibraryLine { place: top.place() },
            None => Origin::Function {
                name: naming::UNKNOWN.into(),
            },
        }
    }

    /// The frames inside the user's innermost one. Those further out only called the user back.
    #[cfg(feature = "macros")]
    fn excusable_frames(&self) -> &[Frame] {
        let frames = self.line.as_ref().map_or(&[][..], |line| &line.frames);
        frames.split(|frame| frame.own).next().unwrap_or_default()
    }

    /// The dependency that the user called, if the block was allocated inside it.
    #[cfg(feature = "macros")]
    fn dependency(&self) -> Option<&str> {
        let mut outermost_first = self.excusable_frames().iter().rev();
        outermost_first.find_map(naming::package_of)
    }
}

impl Amount {
    fn of(records: &[Record]) -> Self {
        Self {
            bytes: records.iter().map(|record| record.size).sum(),
            blocks: records.len(),
        }
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |sum, one| Self {
            bytes: sum.bytes + one.bytes,
            blocks: sum.blocks + one.blocks,
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} in {} block{}",
            Bytes(self.bytes),
            self.blocks,
            if self.blocks == 1 { "" } else { "s" }
        )
    }
}

impl fmt::Display for Leaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` leaked ", self.scope)?;
        let off_heap = format!(
            "{} in pinned buffers or reservations",
            Bytes(self.off_heap_bytes)
        );
        match (self.leaks.is_empty(), self.off_heap_bytes) {
            (true, 0) => return f.write_str("nothing"),
            (true, _) => return f.write_str(&off_heap),
            (false, 0) => write!(f, "{}", self.heap())?,
            (false, _) => write!(f, "{}, and {off_heap}", self.heap())?,
        }

        let origins = admission::internal(|| self.origins());
        let (shown, rest) = origins.split_at(origins.len().min(ORIGINS_SHOWN));
        for (origin, amount) in shown {
            match origin {
                Origin::UserLine { place, .. }
                | Origin::LibraryLine { place }
                | Origin::Function { name: place } => write!(f, "\n  {place}: {amount}")?,
                Origin::Untraced { block_size } => {
                    write!(f, "\n  {amount} of {}", Bytes(*block_size))?
                }
            }
            if let Origin::UserLine {
                caller: Some(caller),
                ..
            } = origin
            {
                write!(f, "\n      called from {caller}")?;
            }
        }
        if !rest.is_empty() {
            let rest: Amount = rest.iter().map(|(_, amount)| *amount).sum();
            write!(f, "\n  elsewhere: {rest}")?;
        }

        f.write_str(match shown[0].0 {
            Origin::Function { .. } => naming::WANTS_DEBUG_INFO,
            Origin::Untraced { .. } => {
                "\nFor files and lines, use `Scope::builder(name).trace_sites()`."
            }
            _ => "",
        })?;
        f.write_str("\nTo excuse a one-time cache, fill it inside `hostalloc::excuse_leaks`.")
    }
}

/// The report, since `unwrap` and a failing test print this form.
impl fmt::Debug for Leaks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Leaks {}
