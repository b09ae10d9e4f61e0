//! Every setting, declared once. Tests hold `env.example` and the docs to this table.

use std::fmt;

use super::Settings;
use super::values::{self, Amount, Choice, Folder, HexByte, Parsed};
use crate::os::Bytes;

type Parser = fn(&mut Settings, &[u8]) -> Parsed<()>;

/// One environment variable.
pub struct Setting {
    /// The variable's name.
    pub name: &'static str,
    /// The value that it has when unset, as a user would write it. Empty if no value spells it.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    /// A valid value, for error messages.
    pub example: &'static str,
    pub(super) parse: Parser,
    show: fn(&Settings, &mut fmt::Formatter<'_>) -> fmt::Result,
}

impl Setting {
    /// Its value in `settings`, as understood.
    pub fn value<'a>(&'a self, settings: &'a Settings) -> impl fmt::Display {
        struct Shown<'a>(&'a Setting, &'a Settings);
        impl fmt::Display for Shown<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (self.0.show)(self.1, f)
            }
        }
        Shown(self, settings)
    }

    /// The same setting, as an alias writes it.
    pub(super) const fn respelled(self, example: &'static str, parse: Parser) -> Self {
        Self {
            example,
            parse,
            ..self
        }
    }
}

pub(super) const LIMIT: Setting = Setting {
    name: "HOSTALLOC_LIMIT",
    default: "none",
    help: "Cap on this process's bytes in use: a size, or a percentage of the machine or container.",
    example: "8GiB",
    parse: |s, text| Amount::parse(text).map(|value| s.limit = value),
    show: |s, f| write!(f, "{}", s.limit),
};

pub(super) const FREE_MEMORY: Setting = Setting {
    name: "HOSTALLOC_FREE_MEMORY",
    default: "available",
    help: "What counts as free: `available` (MemAvailable) or `free` (MemFree), both cut to what the cgroups leave; or `off`.",
    example: "available",
    parse: |s, text| Choice::parse(text).map(|value| s.free_memory = value),
    show: |s, f| f.write_str(s.free_memory.word()),
};

pub(super) const CHECK: Setting = Setting {
    name: "HOSTALLOC_CHECK",
    default: "on",
    help: "`off` counts but never refuses.",
    example: "off",
    parse: |s, text| Choice::parse(text).map(|value| s.check = value),
    show: |s, f| f.write_str(s.check.word()),
};

pub(super) const FILL: Setting = Setting {
    name: "HOSTALLOC_FILL",
    default: "none",
    help: "Hex byte written to fresh memory. Zeroed requests stay zero.",
    example: "a5",
    parse: |s, text| HexByte::parse(text).map(|value| s.fill = value),
    show: |s, f| write!(f, "{}", HexByte(s.fill)),
};

/// Every setting.
pub const TABLE: [Setting; 16] = [
    LIMIT,
    Setting {
        name: "HOSTALLOC_THRESHOLD",
        default: "1MiB",
        help: "The allocator checks only larger requests. `0` checks all.",
        example: "64KiB",
        parse: |s, text| values::size(text).map(|value| s.threshold = value),
        show: |s, f| write!(f, "{}", Bytes(s.threshold)),
    },
    FREE_MEMORY,
    CHECK,
    FILL,
    Setting {
        name: "HOSTALLOC_FILL_FREED",
        default: "none",
        help: "Hex byte written to a block as it is freed.",
        example: "dd",
        parse: |s, text| HexByte::parse(text).map(|value| s.fill_freed = value),
        show: |s, f| write!(f, "{}", HexByte(s.fill_freed)),
    },
    Setting {
        name: "HOSTALLOC_ON_MISUSE",
        default: "warn",
        help: "`warn` or `abort` on a double, unknown or wrong-layout free.",
        example: "abort",
        parse: |s, text| Choice::parse(text).map(|value| s.on_misuse = value),
        show: |s, f| f.write_str(s.on_misuse.word()),
    },
    Setting {
        name: "HOSTALLOC_TEST_LIMIT",
        default: "none",
        help: "The `limit` of each `#[hostalloc::test]` that names none, and the runner's `--limit`: a size or a percentage.",
        example: "2GiB",
        parse: |s, text| Amount::parse(text).map(|value| s.test_limit = value),
        show: |s, f| write!(f, "{}", s.test_limit),
    },
    Setting {
        name: "HOSTALLOC_ON_SKIP",
        default: "report",
        help: "`report` prints each skip; `fail` turns it into a failure.",
        example: "fail",
        parse: |s, text| Choice::parse(text).map(|value| s.on_skip = value),
        show: |s, f| f.write_str(s.on_skip.word()),
    },
    Setting {
        name: "HOSTALLOC_SHARED_LIMIT",
        default: "",
        help: "One budget for the `needs` of all test processes. Unset, it is the machine's or container's memory less a margin.",
        example: "16GiB",
        parse: |s, text| Amount::parse(text).map(|value| s.shared_limit = Some(value)),
        show: |s, f| s.shared_limit.map_or(Ok(()), |limit| write!(f, "{limit}")),
    },
    Setting {
        name: "HOSTALLOC_SHARED_DIR",
        default: "",
        help: "Folder that holds the shared budget. Unset, it is a folder private to the user.",
        example: "/var/tmp/budget",
        parse: |s, text| Folder::parse(text).map(|value| s.shared_dir = value),
        show: |s, f| write!(f, "{}", s.shared_dir),
    },
    Setting {
        name: "HOSTALLOC_WAIT",
        default: "10m",
        help: "How long a test waits for its share of the budget before it fails.",
        example: "90s",
        parse: |s, text| values::duration(text).map(|value| s.wait = value),
        show: |s, f| write!(f, "{:?}", s.wait),
    },
    Setting {
        name: "HOSTALLOC_REPORT",
        default: "",
        help: "Folder for a record of each test. Unset, none is written.",
        example: "/var/tmp/records",
        parse: |s, text| Folder::parse(text).map(|value| s.report = value),
        show: |s, f| write!(f, "{}", s.report),
    },
    Setting {
        name: "HOSTALLOC_SITES",
        default: "on",
        help: "`off` stops sampling the lines that hold a test's memory.",
        example: "off",
        parse: |s, text| Choice::parse(text).map(|value| s.sites = value),
        show: |s, f| f.write_str(s.sites.word()),
    },
    Setting {
        name: "HOSTALLOC_BACKEND",
        default: "auto",
        help: "Back end for pinned memory and copies: `auto`, `cuda`, `hip`, `ascend` or `host`.",
        example: "cuda",
        parse: |s, text| Choice::parse(text).map(|value| s.backend = value),
        show: |s, f| f.write_str(s.backend.word()),
    },
    Setting {
        name: "HOSTALLOC_PINNED_IDLE",
        default: "512MiB",
        help: "Cap on the pinned memory kept idle for reuse. `0` keeps none. Under the runner the default is 4MiB.",
        example: "2GiB",
        parse: |s, text| values::size(text).map(|value| s.pinned_idle = value),
        show: |s, f| write!(f, "{}", Bytes(s.pinned_idle)),
    },
];
