//! The memory left at each level of this process's cgroup, v1 or v2.

use super::file::{self, PathText};
use super::{Bound, Source, saturate};

/// Version 1 spells "no limit" as a number near `i64::MAX`.
const NO_LIMIT_FROM: u64 = 1 << 62;
const INHERITED_LIMIT: &str = "hierarchical_memory_limit";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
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
            && found
                .inherited_limit()
                .is_some_and(|limit| limit < NO_LIMIT_FROM);
        Some(Self {
            inherits_limit,
            ..found
        })
    }

    fn inherited_limit(&self) -> Option<u64> {
        file::fields(
            &[self.mount_point.as_bytes(), b"/memory.stat"],
            [INHERITED_LIMIT],
        )[0]
    }

    /// Visits each level that has a limit, innermost first.
    pub fn for_each_bound<'a>(&'a self, mut visit: impl FnMut(Bound<'a>)) {
        let mut path = self.path.as_bytes();
        loop {
            self.bound_at(path).into_iter().for_each(&mut visit);
            match path.iter().rposition(|&byte| byte == b'/') {
                Some(parent_len) if parent_len >= self.mount_root_len => path = &path[..parent_len],
                _ => return,
            }
        }
    }

    fn bound_at<'a>(&self, path: &'a [u8]) -> Option<Bound<'a>> {
        let below_mount = &path[self.mount_root_len..];
        let at = |name: &'static str| {
            [
                self.mount_point.as_bytes(),
                below_mount,
                b"/",
                name.as_bytes(),
            ]
        };
        let limit_in = |name| file::number(&at(name)).map(|limit| (limit, name));

        let (limits, usage_file, cache_keys) = match self.version {
            Version::V2 => (
                [limit_in("memory.max"), limit_in("memory.high")],
                "memory.current",
                ["active_file", "inactive_file"],
            ),
            Version::V1 => {
                // The outermost level also stands for the ancestors that cannot be seen.
                let inherited =
                    (self.inherits_limit && below_mount.is_empty()).then(|| self.inherited_limit());
                let limits = [
                    limit_in("memory.limit_in_bytes"),
                    inherited.flatten().map(|limit| (limit, INHERITED_LIMIT)),
                ];
                (
                    limits,
                    "memory.usage_in_bytes",
                    ["total_active_file", "total_inactive_file"],
                )
            }
        };
        let (limit, limit_name) = limits
            .into_iter()
            .flatten()
            .min_by_key(|&(limit, _)| limit)
            .filter(|&(limit, _)| limit < NO_LIMIT_FROM)?;

        // The file lists hold the page cache that can be reclaimed. tmpfs is not on them.
        let cache = file::fields(&at("memory.stat"), cache_keys)
            .into_iter()
            .flatten()
            .fold(0, u64::saturating_add);
        let held = file::number(&at(usage_file))
            .unwrap_or(0)
            .saturating_sub(cache);
        Some(Bound {
            free: saturate(limit.saturating_sub(held)),
            total: saturate(limit),
            source: Source::Cgroup {
                path: if path.is_empty() { b"/" } else { path },
                limit_name,
            },
        })
    }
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
