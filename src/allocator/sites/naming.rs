//! Names the frames of a stack, and tells the user's own from those of dependencies and of std.

use std::collections::BTreeMap;
use std::path::Path;

use super::line::{Frame, Line};

pub const UNKNOWN: &str = "an unknown function";
pub const WANTS_DEBUG_INFO: &str =
    "\nFor files and lines, build with debug info: CARGO_PROFILE_RELEASE_DEBUG=line-tables-only.";

/// Crates whose frames lie between any allocation and the code that wanted it, or around all code.
const PLUMBING_CRATES: [&str; 9] = [
    "std",
    "core",
    "alloc",
    "test",
    "hashbrown",
    "backtrace",
    "hostalloc",
    "hostalloc_c",
    "__rustc",
];
const STD_FOLDERS: [&str; 3] = ["/rustc/", "/rust/deps/", "/rustlib/src/"];
/// The parts of std that call the global allocator, and no other code of the user's.
const ALLOCATING_FILES: [&str; 2] = ["/library/alloc/src/alloc.rs", "/library/alloc/src/raw_vec"];
/// What std is to Rust, for C and C++.
const SYSTEM_FOLDERS: [&str; 4] = [
    "/include/c++/",
    "/usr/include/",
    "/usr/src/debug/",
    "/mingw-w64-crt/",
];
/// Where dependencies are, and how many more folders lie above each package.
const DEPENDENCY_FOLDERS: [(&str, usize); 3] = [
    ("/registry/src/", 1),
    ("/git/checkouts/", 0),
    ("/vendor/", 0),
];
/// A stack that the allocator took starts in this file. Any other is known to enter this library by
/// a function of its own in one of these folders. Both show where the program had its sources.
const CAPTURING_FILE: &str = "src/os/stack.rs";
const ENTRY_FOLDERS: [&str; 3] = ["src/allocator/", "src/gpu/", "crates/capi/src/"];
const LIBRARY_FOLDERS: [&str; 2] = ["src/", "crates/capi/src/"];
/// The nearest folder with one of these is the top of the user's project.
const TOP_FILES: [&str; 2] = ["Cargo.lock", ".git"];
/// These are installed, or copied into the user's sources.
const LIBRARY_FILES: [&str; 4] = [
    "/hostalloc.hpp",
    "/hostalloc_new.hpp",
    "/host_alloc.cpp",
    "/host_alloc.hpp",
];
/// How plumbing that is in no crate starts. `<T as core::Trait>::method` is a blanket impl.
const PLUMBING_PREFIXES: [&str; 4] = ["<", "_", "hostalloc_", "operator new"];

/// Code that keeps what it allocates, by name and, for inlined frames, by source.
const KEEPING_MODULES: [&str; 4] = [
    "::stack_overflow::",
    "::backtrace_rs::symbolize::",
    "addr2line::",
    "crossbeam_epoch::",
];
const KEEPING_FOLDERS: [&str; 2] = ["/rust/deps/gimli", "/crossbeam-epoch"];

/// The functions at a return address of this process, inlined ones first.
#[cfg(feature = "macros")]
pub fn resolve_here(address: usize) -> Vec<Frame> {
    use std::sync::{Mutex, PoisonError};

    // `backtrace` keeps the debug info of only a few files, and would read the others each time.
    static RESOLVED: Mutex<BTreeMap<usize, Vec<Frame>>> = Mutex::new(BTreeMap::new());
    let mut resolved = RESOLVED.lock().unwrap_or_else(PoisonError::into_inner);
    let frames = resolved.entry(address).or_insert_with(|| look_up(address));
    frames.clone()
}

#[cfg(feature = "macros")]
fn look_up(address: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let function = symbol.name().map(|name| format!("{name:#}"));
        frames.push(Frame {
            function: function.unwrap_or_default(),
            file: symbol.filename().map(|file| file.display().to_string()),
            line: symbol.lineno(),
            own: false,
        });
    });
    frames
}

#[cfg(not(feature = "macros"))]
pub fn resolve_here(_address: usize) -> Vec<Frame> {
    Vec::new()
}

/// All that matters about a frame. Thousands of stacks may share it.
struct Judged {
    /// `None` for plumbing.
    shown: Option<Frame>,
    is_allocator: bool,
    is_io: bool,
    is_stdio: bool,
    is_keeper: bool,
}

pub struct Namer<R> {
    resolve: R,
    judged: BTreeMap<usize, Vec<Judged>>,
    /// The user's workspace, with a final slash. Files are given from here, as panics give them.
    workspace: String,
    /// The first part of the executable's name, which for a test is that of its crate.
    own_crate: String,
    library: Option<String>,
}

impl<R: FnMut(usize) -> Vec<Frame>> Namer<R> {
    /// For this executable, run in this folder.
    pub fn here(resolve: R) -> Self {
        let executable = std::env::current_exe().unwrap_or_default();
        let folder = std::env::current_dir().unwrap_or_default();
        Self::new(&executable, &folder, resolve)
    }

    pub fn new(executable: &Path, folder: &Path, resolve: R) -> Self {
        let is_top = |folder: &&Path| TOP_FILES.iter().any(|name| folder.join(name).exists());
        let workspace = folder.ancestors().find(is_top).unwrap_or(folder);
        let name = executable.file_stem().unwrap_or_default().to_string_lossy();
        Self {
            resolve,
            judged: BTreeMap::new(),
            workspace: format!("{}/", workspace.display()).replace('\\', "/"),
            own_crate: name.split('-').next().unwrap_or_default().into(),
            library: None,
        }
    }

    pub fn line(&mut self, bytes: usize, addresses: &[usize]) -> Line {
        let callers = self.callers(addresses).into_iter();
        Line {
            bytes: bytes as u64,
            frames: callers.filter_map(|frame| frame.shown.clone()).collect(),
            process: None,
        }
    }

    /// Whether no test can free a block from this stack: output buffers, libtest's capture among
    /// them; the table of threads' stack guards; the debug info behind a printed backtrace; and the
    /// garbage that rayon's queues leave to be freed later.
    pub fn is_kept_for_good(&mut self, addresses: &[usize]) -> bool {
        let callers = self.callers(addresses);
        // A `Display` impl that prints is the user's frame, but what grows the buffer is still `io`.
        let mut innermost = callers.iter().take_while(|frame| frame.shown.is_none());
        let is_output =
            innermost.any(|frame| frame.is_io) && callers.iter().any(|frame| frame.is_stdio);
        is_output || callers.iter().any(|frame| frame.is_keeper)
    }

    /// The frames outside the allocator, whose entry points would otherwise be blamed on the user's
    /// `#[global_allocator]` line.
    fn callers(&mut self, addresses: &[usize]) -> Vec<&Judged> {
        let mut resolved = BTreeMap::new();
        for &address in addresses.iter().filter(|at| !self.judged.contains_key(at)) {
            let frames = resolved.entry(address);
            for frame in frames.or_insert_with(|| (self.resolve)(address)) {
                frame.file = frame.file.take().map(|file| file.replace('\\', "/"));
                self.library = self.library.take().or_else(|| library_of(frame));
            }
        }
        for (address, frames) in resolved {
            let judged = frames.into_iter().map(|frame| self.judge(frame)).collect();
            self.judged.insert(address, judged);
        }
        let mut frames = Vec::from_iter(addresses.iter().flat_map(|at| &self.judged[at]));
        if let Some(entry) = frames.iter().rposition(|frame| frame.is_allocator) {
            frames.drain(..=entry);
        }
        frames
    }

    fn judge(&self, frame: Frame) -> Judged {
        let file = frame.file.as_deref().unwrap_or_default();
        let library = file.strip_suffix(CAPTURING_FILE);
        let is_in_module = |module: &&str| frame.function.contains(module);
        Judged {
            shown: (!self.is_plumbing(&frame)).then(|| self.presented(&frame)),
            is_allocator: is_allocator_entry(&frame)
                || library.is_some() && library == self.library.as_deref(),
            is_io: is_std_module(&frame, "io"),
            is_stdio: is_std_module(&frame, "io::stdio"),
            is_keeper: KEEPING_MODULES.iter().any(is_in_module) || is_in(&frame, &KEEPING_FOLDERS),
        }
    }

    fn is_plumbing(&self, frame: &Frame) -> bool {
        let Some(file) = &frame.file else {
            let starts_with = |prefix: &&str| frame.function.starts_with(prefix);
            return match crate_of(frame) {
                Some(name) => PLUMBING_CRATES.contains(&name),
                None => frame.function.is_empty() || PLUMBING_PREFIXES.iter().any(starts_with),
            };
        };
        let in_library = self.library.as_ref().and_then(|at| file.strip_prefix(at));
        let is_ours = |file: &str| LIBRARY_FOLDERS.iter().any(|ours| file.starts_with(ours));
        // A distribution builds its C library with paths that lead nowhere.
        let is_libc = !file.ends_with(".rs") && file.starts_with('.');
        in_library.is_some_and(is_ours)
            || LIBRARY_FILES.iter().any(|ours| file.ends_with(ours))
            || is_libc
            || is_in(frame, &SYSTEM_FOLDERS)
            || is_in(frame, &STD_FOLDERS) && !self.is_in_workspace(file)
    }

    fn is_in_workspace(&self, file: &str) -> bool {
        let inside = self.inside_workspace(file);
        inside.is_some_and(|file| !file.contains("/rustlib/src/")) && self.workspace != "/"
    }

    fn inside_workspace<'a>(&self, file: &'a str) -> Option<&'a str> {
        // A program that was cross-compiled for Windows has no drive in its paths.
        let without_drive = self.workspace.split_once(':').map(|(_, rest)| rest);
        let without_drive = without_drive.filter(|&rest| cfg!(windows) && rest != "/");
        (file.strip_prefix(&self.workspace)).or_else(|| file.strip_prefix(without_drive?))
    }

    /// `../src/a.cpp` for a C or C++ program that runs in a build folder beside its sources.
    fn beside_workspace(&self, file: &str) -> String {
        let ancestors = Path::new(&self.workspace).ancestors().enumerate();
        let mut near = ancestors.take_while(|(_, folder)| folder.components().count() > 2);
        let found = near.find_map(|(up, folder)| {
            let inside = Path::new(file).strip_prefix(folder).ok()?;
            Some(format!("{}{}", "../".repeat(up), inside.display()))
        });
        let found = found.filter(|_| !file.ends_with(".rs"));
        found.unwrap_or_else(|| file.into())
    }

    /// With `own` decided, and a path that is the same on every machine.
    fn presented(&self, frame: &Frame) -> Frame {
        let Some(file) = &frame.file else {
            let own = crate_of(frame) == Some(&self.own_crate);
            return Frame {
                own,
                ..frame.clone()
            };
        };
        let file = &without_dots(file);
        let file = self.inside_workspace(file).unwrap_or(file);
        let rooted = format!("/{file}");
        let in_dependency = DEPENDENCY_FOLDERS.iter().find_map(|&(folder, above)| {
            let (_, inside) = rooted.rsplit_once(folder)?;
            inside.splitn(above + 1, '/').last()
        });
        Frame {
            function: frame.function.clone(),
            file: Some(in_dependency.map_or_else(|| self.beside_workspace(file), String::from)),
            line: frame.line,
            own: in_dependency.is_none(),
        }
    }
}

/// The folder of this library's package, if `frame` shows it.
fn library_of(frame: &Frame) -> Option<String> {
    let file = frame.file.as_deref()?;
    let entered = || {
        let mut folders = ENTRY_FOLDERS.iter();
        let (package, _) = folders.find_map(|folder| file.rsplit_once(folder))?;
        let name = crate_of(frame).unwrap_or(&frame.function);
        (name == "hostalloc" || name.starts_with("hostalloc_")).then_some(package)
    };
    let package = file.strip_suffix(CAPTURING_FILE).or_else(entered);
    package.map(String::from)
}

/// `/a/c.h` for `/a/b/../c.h`, as compilers write a file that they reached from a build folder.
fn without_dots(file: &str) -> String {
    let mut parts = Vec::new();
    for part in file.split('/') {
        match (part, parts.last()) {
            (".", _) => {}
            ("..", Some(&last)) if !matches!(last, "" | "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// A name for the package that a dependency's frame lies in, which its file or function contains.
#[cfg(feature = "macros")]
pub fn package_of(frame: &Frame) -> Option<&str> {
    let Some(file) = &frame.file else {
        return crate_of(frame);
    };
    // The folder is `name`, `name-1.2.3`, or `name-` and the hash of a git address.
    const HASH_DIGITS: usize = 16;
    let folder = file.split('/').next()?;
    let unversioned = folder
        .split_once('.')
        .map(|(name_and_major, _)| name_and_major);
    Some(match unversioned.unwrap_or(folder).rsplit_once('-') {
        Some((name, suffix)) if unversioned.is_some() || suffix.len() == HASH_DIGITS => name,
        _ => folder,
    })
}

/// `a` in `<a::B<T> as c::D>::e`.
fn crate_of(frame: &Frame) -> Option<&str> {
    let function = frame.function.trim_start_matches(['<', '&']);
    let first_path = function.split([' ', '<', '>']).next()?;
    Some(first_path.split_once("::")?.0)
}

/// Any of these may be missing: a tail call leaves no frame, and merged calls lose theirs.
fn is_allocator_entry(frame: &Frame) -> bool {
    let is_shim = matches!(
        frame.function.rsplit("::").next(),
        Some("__rust_alloc" | "__rust_alloc_zeroed" | "__rust_realloc")
    );
    is_shim || frame.function.contains("::GlobalAlloc>::") || is_in(frame, &ALLOCATING_FILES)
}

fn is_std_module(frame: &Frame, module: &str) -> bool {
    let folder = format!("/library/std/src/{}", module.replace("::", "/"));
    frame.function.contains(&format!("std::{module}::")) || is_in(frame, &[&folder])
}

fn is_in(frame: &Frame, folders: &[&str]) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    folders.iter().any(|folder| file.contains(folder))
}

#[cfg(all(test, feature = "macros"))]
mod tests {
    use super::*;

    /// Names a stack of `(function, file)`, from a program `app-1f` in the folder `/vendor/app`.
    fn named(stack: &[(&str, &str)]) -> Vec<Frame> {
        let resolve = |address: usize| {
            let (function, file) = stack[address];
            vec![Frame {
                function: function.into(),
                file: Some(file.into()).filter(|_| !file.is_empty()),
                line: Some(1),
                own: false,
            }]
        };
        let mut namer = Namer::new(Path::new("app-1f"), Path::new("/vendor/app"), resolve);
        namer.line(0, &Vec::from_iter(0..stack.len())).frames
    }

    #[test]
    fn files_tell_whose_a_frame_is() {
        let frames = named(&[
            (
                "trace",
                "/c/registry/src/index-1f/backtrace-0.3.1/src/lib.rs",
            ),
            ("capture", "/elsewhere/lib/src/os/stack.rs"),
            ("allocate", "/elsewhere/lib/src/heap/mod.rs"),
            ("push", "/rustc/1a2b/library/alloc/src/vec/mod.rs"),
            (
                "a",
                "/c/registry/src/index-1f/test-log-0.2.1-rc.1/src/lib.rs",
            ),
            (
                "b",
                "/c/git/checkouts/big-tree-0123456789abcdef/4e5/src/lib.rs",
            ),
            ("c", "/vendor/app/vendor/zlib-rs/src/lib.rs"),
            ("d", "\\vendor\\app\\src\\index.rs"),
            ("e", "/usr/include/c++/14/bits/stl_vector.h"),
            ("operator new", "/vendor/app/hostalloc_new.hpp"),
            ("f", "/vendor/app/gemm.cpp"),
            ("start_thread", "./nptl/pthread_create.c"),
        ]);
        let (dependencies, own) = frames.split_at(3);
        assert!(dependencies.iter().all(|frame| !frame.own));
        assert!(own.iter().all(|frame| frame.own));
        let packages = Vec::from_iter(dependencies.iter().filter_map(package_of));
        assert_eq!(packages, ["test-log", "big-tree", "zlib-rs"]);
        let places = Vec::from_iter(own.iter().map(Frame::place));
        assert_eq!(places, ["src/index.rs:1", "gemm.cpp:1"]);
    }

    #[test]
    fn the_users_own_wrapper_around_the_allocator_is_not_blamed() {
        let frames = named(&[
            ("alloc", "/vendor/app/src/counting.rs"),
            ("alloc", "/rustc/1a2b/library/alloc/src/alloc.rs"),
            ("work", "/vendor/app/src/lib.rs"),
        ]);
        assert_eq!(frames[0].function, "work");
    }

    #[test]
    fn without_files_the_crate_of_the_executable_is_the_users() {
        let frames = named(&[
            ("hostalloc::heap::allocate", ""),
            ("alloc::raw_vec::finish_grow", ""),
            ("<tree::Node as core::clone::Clone>::clone", ""),
            ("app::builds", ""),
            ("__libc_start_main", ""),
        ]);
        assert_eq!(
            Vec::from_iter(frames.iter().map(|frame| frame.own)),
            [false, true]
        );
    }
}
