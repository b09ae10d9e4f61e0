//! Why a batch has no samples.

use std::fmt;

use hostalloc_protocol::Bytes;

use super::events::{LEAST_ADDRESS_SPACE, aside};

/// Why there are no samples. `Display` completes "no lines, as ".
#[derive(Clone, Debug, PartialEq)]
pub enum Absence {
    TurnedOff,
    NotBuilt,
    /// The system's error.
    NotSetUp(String),
    OtherProcessor,
    Static,
    Go,
    Privileged,
    Sanitizer,
    Valgrind,
    OwnAllocator,
    AddressSpace,
    Seccomp,
    NotLoaded,
    Interrupted,
}

impl Absence {
    /// For one of the reasons in [`aside`].
    pub(super) fn reported(reason: usize) -> Option<Self> {
        Some(match reason {
            aside::SANITIZER => Self::Sanitizer,
            aside::VALGRIND => Self::Valgrind,
            aside::ADDRESS_SPACE => Self::AddressSpace,
            aside::SECCOMP => Self::Seccomp,
            aside::OWN_OPERATOR_NEW => Self::OwnAllocator,
            _ => return None,
        })
    }
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TurnedOff => "HOSTALLOC_SITES is off",
            Self::NotBuilt => "this build of hostalloc has no sampler",
            Self::NotSetUp(error) => return write!(f, "the sampler could not be set up: {error}"),
            Self::OtherProcessor => "the program is built for another kind of processor",
            Self::Static => "the program is statically linked, and cannot load the sampler",
            Self::Go => "Go programs do not take their memory through the C library",
            Self::Privileged => "the program is setuid or setgid, and does not load the sampler",
            Self::Sanitizer => "the program has a sanitizer, which replaces malloc",
            Self::Valgrind => "the program runs under Valgrind, which replaces malloc",
            Self::OwnAllocator => "the program has an allocator of its own, which bypasses malloc",
            Self::AddressSpace => {
                let least = Bytes(LEAST_ADDRESS_SPACE as usize);
                return write!(f, "`ulimit -v` is under {least}, which leaves the sampler no room");
            }
            Self::Seccomp => "the program confines itself, and seccomp may forbid the sampler's system calls",
            Self::NotLoaded => {
                "the program did not load the sampler, which needs LD_PRELOAD and the runner's other \
                 variables"
            }
            Self::Interrupted => "the sampler was held up for seconds, and stopped",
        })
    }
}
