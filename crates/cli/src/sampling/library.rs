//! Puts the embedded library where a loader can find it, and has a command preload it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};

/// Empty if it could not be built for this target.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sampler.so"));
const NAME: &str = "libhostalloc_sampler.so";

/// Where this exists, 32-bit programs can run, and their loader complains of a 64-bit library.
const LOADER_32: &str = "/lib/ld-linux.so.2";
/// What glibc's loaders put for `$PLATFORM`. musl's leaves the word as it is.
const PLATFORMS_64: [&str; 3] = ["x86_64", "haswell", "xeon_phi"];
const PLATFORMS_32: [&str; 2] = ["i686", "i586"];
const PLATFORM: &str = "$PLATFORM";

/// Puts the library first in the command's `LD_PRELOAD`, in place of an enclosing runner's.
pub fn preload(command: &mut Command, folder: &Path) -> Result<(), String> {
    static PATH: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let path = PATH.get_or_init(|| install(folder).map_err(|error| error.to_string()));
    let path = path.clone()?.into_os_string().into_vec();

    let users = variable(command, "LD_PRELOAD").into_vec();
    let users = users.split(|byte| b": ".contains(byte));
    let is_users = |entry: &&[u8]| !entry.is_empty() && !entry.ends_with(NAME.as_bytes());
    let mut list = Vec::from_iter(users.filter(is_users));
    let place = list.iter().take_while(|it| is_sanitizer(it)).count();
    list.insert(place, &path);
    command.env("LD_PRELOAD", OsString::from_vec(list.join(&b':')));

    // A program's own `__asan_default_options` hides the library's.
    let mut options = OsString::from("verify_asan_link_order=0");
    let users = variable(command, "ASAN_OPTIONS");
    if !users.is_empty() {
        options.extend([OsStr::new(":"), &users]);
    }
    command.env("ASAN_OPTIONS", options);
    Ok(())
}

fn is_sanitizer(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    name.starts_with(b"libclang_rt.") || memchr::memmem::find(name, b"san.so").is_some()
}

/// As the command will see it.
fn variable(command: &Command, name: &str) -> OsString {
    let set = command.get_envs().find(|&(key, _)| key == name);
    let value = set.map_or_else(|| env::var_os(name), |(_, it)| it.map(OsString::from));
    value.unwrap_or_default()
}

/// A loader that cannot read the library says so on the program's standard error. So the best place
/// is one that every user can reach, and that outlasts the run.
fn install(folder: &Path) -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let own = std::path::absolute(folder)?.join("sampler");
    let temporary = Path::new("/tmp").join(format!("hostalloc-sampler-{user}"));
    let is_public = |path: &Path| fs::metadata(path).map_or(true, |it| it.mode() & 1 != 0);
    let homes = match own.ancestors().all(is_public) {
        true => [own, temporary],
        false => [temporary, own],
    };
    let installed = homes.iter().find_map(|home| install_in(home, user).ok());
    installed.map_or_else(in_memory, Ok)
}

fn install_in(home: &Path, user: u32) -> io::Result<PathBuf> {
    // The loader splits its list at the first two, and expands the third.
    if (home.as_os_str().as_bytes().iter()).any(|byte| b": $".contains(byte)) {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    DirBuilder::new().recursive(true).mode(0o755).create(home)?;
    let found = fs::symlink_metadata(home)?;
    let is_ours = found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0;
    if !is_ours || statvfs(home)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let folder = home.join(format!("{:016x}", hostalloc_stacks::mix_bytes(0, LIBRARY)));
    if !cfg!(target_arch = "x86_64") || !Path::new(LOADER_32).exists() {
        return put(&folder, LIBRARY);
    }
    let path = put(&folder.join(PLATFORM), LIBRARY)?;
    for platform in PLATFORMS_32 {
        put(&folder.join(platform), &empty_library_32())?;
    }
    for platform in PLATFORMS_64.map(|it| folder.join(it)) {
        symlink(PLATFORM, &platform).or_else(|_| fs::metadata(&platform).map(drop))?;
    }
    Ok(path)
}

/// Other runners may be doing the same, or their tests loading the file.
fn put(folder: &Path, contents: &[u8]) -> io::Result<PathBuf> {
    let path = folder.join(NAME);
    if fs::read(&path).is_ok_and(|found| found == contents) {
        return Ok(path);
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o755))?;
    file.persist(&path)?;
    Ok(path)
}

fn in_memory() -> io::Result<PathBuf> {
    static FILE: OnceLock<File> = OnceLock::new();
    let mut file = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC)?);
    file.write_all(LIBRARY)?;
    path_of(FILE.get_or_init(|| file))
}

/// A path by which other processes can open `file`, with no descriptor inherited.
pub fn path_of(file: &File) -> io::Result<PathBuf> {
    // This is our id as `/proc` knows it, which another namespace may have mounted.
    let own = Path::new("/proc").join(fs::read_link("/proc/self")?);
    Ok(own.join(format!("fd/{}", file.as_raw_fd())))
}

/// A shared library for i386 with no code and no symbols.
fn empty_library_32() -> Vec<u8> {
    const DYNAMIC: u32 = 52 + 3 * 32;
    const HASH: u32 = DYNAMIC + 6 * 8;
    const SYMBOLS: u32 = HASH + 4 * 4;
    const END: u32 = SYMBOLS + 4 * 4;

    let magic = u32::from_le_bytes(*b"\x7fELF");
    let parts: [&[u32]; 8] = [
        // 32 bits and little-endian; ET_DYN and EM_386; three program headers, at byte 52.
        &[magic, 0x01_01_01, 0, 0, 3 << 16 | 3, 1, 0, 52, 0, 0],
        &[32 << 16 | 52, 3, 0],
        // PT_LOAD, PT_DYNAMIC and PT_GNU_STACK, none of them executable.
        &[1, 0, 0, 0, END, END, 6, 4096],
        &[2, DYNAMIC, DYNAMIC, DYNAMIC, 6 * 8, 6 * 8, 6, 4],
        &[0x6474_e551, 0, 0, 0, 0, 0, 6, 16],
        // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL.
        &[4, HASH, 5, SYMBOLS, 6, SYMBOLS, 10, 1, 11, 16, 0, 0],
        // One empty bucket, and the null symbol, whose first byte is also the empty string.
        &[1, 1, 0, 0],
        &[0; 4],
    ];
    Vec::from_iter(parts.concat().into_iter().flat_map(u32::to_le_bytes))
}
