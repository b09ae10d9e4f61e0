//! The memory left at each level of this process's cgroup, v1 or v2.

use super::file::{self, PathText};
use super::{Bound, Source, saturate};

/// Version 1 spells "no limit" as a number near `i64::MAX`.
const NO_LIMIT_FROM: u64 = 1 << 62;
const INHERITED_LIMIT: &str = "hierarchical_memory_limit";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V1,
    V2,
}

/// Where a process's memory cgroup is.
pub struct Cgroup {
    version: Version,
    /// Its path in the hierarchy, with no slash at the end: empty for the root.
    path: PathText,
    /// The folder of the outermost level that can be seen.
    mount_point: PathText,
    /// That level's path is this much of `path`.
    mount_root_len: usize,
    /// Whether that level showed a v1 limit of its own or its ancestors' at the start. If not,
    /// its `memory.stat`, which is slow to read, is left alone.
    inherits_limit: bool,
}

impl Cgroup {
    /// Finds it from the `/proc` under `root`.
    pub fn find(root: &[u8]) -> Option<Self> {
        let (version, path) = membership(root)?;
        let mut best: Option<Self> = None;
        let mut stranger = None;
        file::for_each_line(&[root, b"/proc/self/mountinfo"], |line| {
            let Some((mount_root, mount_point)) = mount_of(version, line) else {
                return;
            };
            let mount_point = PathText::concat(&[root, mount_point.as_bytes()]);
            let mount_root = without_end_slash(mount_root.as_bytes());
            let mount_root_len = mount_root.len();
            if !is_within(path.as_bytes(), mount_root) {
                stranger = Some(Self {
                    version,
                    path: PathText::new(),
                    mount_point,
                    mount_root_len: 0,
                    inherits_limit: false,
                });
            } else if best
                .as_ref()
                .is_none_or(|best| mount_root_len <= best.mount_root_len)
            {
                best = Some(Self {
                    version,
                    path,
                    mount_point,
                    mount_root_len,
                    inherits_limit: false,
                });
            }
        });
        // In a cgroup namespace the mount and the path can have different roots. The mount's top
        // level is then the only one that can be named.
        let found = best.or(stranger)?;
        let inherits_limit = version == Version::V1
            && (found.levels().last())
                .and_then(|outermost| outermost.stat([INHERITED_LIMIT])[0])
                .is_some_and(|limit| limit < NO_LIMIT_FROM);
        Some(Self {
            inherits_limit,
            ..found
        })
    }

    /// Visits each level that has a limit, innermost first.
    pub fn for_each_bound<'a>(&'a self, visit: impl FnMut(Bound<'a>)) {
        self.levels().filter_map(Level::headroom).for_each(visit);
    }

    /// The levels that can be seen, innermost first.
    pub(super) fn levels(&self) -> impl Iterator<Item = Level<'_>> {
        let paths = std::iter::successors(Some(self.path.as_bytes()), |path| {
            let parent_len = path.iter().rposition(|&byte| byte == b'/')?;
            (parent_len >= self.mount_root_len).then(|| &path[..parent_len])
        });
        paths.map(|path| Level { cgroup: self, path })
    }
}

/// A limit in bytes, and the file or field that holds it.
type Limit = (u64, &'static str);

/// The process's cgroup, or one of its ancestors.
#[derive(Clone, Copy)]
pub(super) struct Level<'a> {
    cgroup: &'a Cgroup,
    path: &'a [u8],
}

impl<'a> Level<'a> {
    /// What is left before the kernel kills or throttles, swap aside.
    fn headroom(self) -> Option<Bound<'a>> {
        let (throttle, cache_keys) = match self.version() {
            Version::V1 => (None, ["total_active_file", "total_inactive_file"]),
            Version::V2 => (self.limit("memory.high"), ["active_file", "inactive_file"]),
        };
        let limit = lower(self.hard_limit(), throttle)?;
        // The file lists hold the page cache that can be reclaimed. tmpfs is not on them.
        let cache = file::sum(self.stat(cache_keys));
        Some(self.bound(limit, self.usage().saturating_sub(cache)))
    }

    pub fn version(self) -> Version {
        self.cgroup.version
    }

    /// The limit on memory at which the kernel kills.
    pub fn hard_limit(self) -> Option<Limit> {
        match self.version() {
            Version::V1 => self.v1_limit("memory.limit_in_bytes", INHERITED_LIMIT),
            Version::V2 => self.limit("memory.max"),
        }
    }

    /// The outermost level also stands for the ancestors that cannot be seen.
    pub fn v1_limit(self, file: &'static str, inherited: &'static str) -> Option<Limit> {
        let inherits = self.cgroup.inherits_limit && self.below_mount().is_empty();
        let bytes = inherits.then(|| self.stat([inherited])[0]).flatten();
        lower(self.limit(file), as_limit(bytes, inherited))
    }

    pub fn oom_kills(self) -> Option<u64> {
        let file = match self.version() {
            Version::V1 => "memory.oom_control",
            Version::V2 => "memory.events",
        };
        file::fields(&self.at(file), ["oom_kill"])[0]
    }

    pub fn usage(self) -> u64 {
        let file = match self.version() {
            Version::V1 => "memory.usage_in_bytes",
            Version::V2 => "memory.current",
        };
        self.number(file).unwrap_or(0)
    }

    pub fn bound(self, (limit, limit_name): Limit, held: u64) -> Bound<'a> {
        let path = if self.path.is_empty() {
            b"/"
        } else {
            self.path
        };
        Bound {
            free: saturate(limit.saturating_sub(held)),
            total: saturate(limit),
            source: Source::Cgroup { path, limit_name },
        }
    }

    pub fn number(self, file: &'static str) -> Option<u64> {
        file::number(&self.at(file))
    }

    pub fn stat<const N: usize>(self, keys: [&str; N]) -> [Option<u64>; N] {
        file::fields(&self.at("memory.stat"), keys)
    }

    fn limit(self, file: &'static str) -> Option<Limit> {
        as_limit(self.number(file), file)
    }

    fn at(self, file: &'static str) -> [&'a [u8]; 4] {
        let mount_point = self.cgroup.mount_point.as_bytes();
        [mount_point, self.below_mount(), b"/", file.as_bytes()]
    }

    fn below_mount(self) -> &'a [u8] {
        &self.path[self.cgroup.mount_root_len..]
    }
}

fn as_limit(bytes: Option<u64>, name: &'static str) -> Option<Limit> {
    Some((bytes.filter(|&bytes| bytes < NO_LIMIT_FROM)?, name))
}

fn lower(one: Option<Limit>, other: Option<Limit>) -> Option<Limit> {
    one.into_iter().chain(other).min_by_key(|&(bytes, _)| bytes)
}

/// Reads `id:controllers:path` lines. Where both versions are mounted, v1 has the controller.
fn membership(root: &[u8]) -> Option<(Version, PathText)> {
    let (mut v1, mut v2) = (None, None);
    file::for_each_line(&[root, b"/proc/self/cgroup"], |line| {
        let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
        let (Some(controllers), Some(path)) = (fields.next(), fields.next()) else {
            return;
        };
        let path = PathText::concat(&[without_end_slash(path)]);
        if lists_memory(controllers) {
            v1 = Some((Version::V1, path));
        } else if controllers.is_empty() {
            v2 = Some((Version::V2, path));
        }
    });
    v1.or(v2)
}

/// The root and the mount point in a line of `mountinfo`, if it mounts the memory controller.
fn mount_of(version: Version, line: &[u8]) -> Option<(PathText, PathText)> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (root, mount_point) = (fields.nth(3)?, fields.next()?);
    let mut fields = fields.skip_while(|&field| field != b"-").skip(1);
    let (file_system, options) = (fields.next()?, fields.nth(1)?);
    let wanted = match version {
        Version::V1 => file_system == b"cgroup" && lists_memory(options),
        Version::V2 => file_system == b"cgroup2",
    };
    wanted.then(|| (unescape(root), unescape(mount_point)))
}

/// `mountinfo` writes a space as `\040`.
fn unescape(mut field: &[u8]) -> PathText {
    let mut text = PathText::new();
    while let Some((&byte, rest)) = field.split_first() {
        let octal = rest.get(..3).filter(|_| byte == b'\\');
        let escaped =
            octal.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        text.push(&[escaped.unwrap_or(byte)]);
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    text
}

fn lists_memory(list: &[u8]) -> bool {
    list.split(|&byte| byte == b',')
        .any(|item| item == b"memory")
}

fn without_end_slash(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"/").unwrap_or(path)
}

fn is_within(path: &[u8], ancestor: &[u8]) -> bool {
    path.strip_prefix(ancestor)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
}
