//! What a program's file says about sampling it.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, iter};

use object::{Architecture, FileKind, Object, ObjectSection, ObjectSymbol, ReadCache};

use super::Absence;

const OWN_ARCHITECTURE: Architecture = match cfg!(target_arch = "x86_64") {
    true => Architecture::X86_64,
    false => Architecture::Aarch64,
};
/// Parts of the names of the functions in jemalloc, mimalloc, tcmalloc and snmalloc.
const ALLOCATOR_PREFIXES: [&str; 4] = ["_rjem_", "je_", "mi_", "_mi_"];
const ALLOCATOR_NAMESPACES: [&str; 2] = ["8tcmalloc", "8snmalloc"];

/// The path that `/proc/self/exe` will give in `program`.
pub fn locate(program: &Path) -> PathBuf {
    let search = env::var_os("PATH").filter(|_| program.components().count() == 1);
    let on_path = search.iter().flat_map(env::split_paths);
    let on_path = on_path.map(|folder| folder.join(program));
    let mut places = on_path.chain(iter::once(program.into()));
    let found = places.find_map(|path| path.canonicalize().ok().filter(|it| it.is_file()));
    found.unwrap_or_else(|| program.into())
}

pub type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

/// Reads only the parts that `inspect` asks for.
pub fn with_elf<T>(path: &Path, inspect: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
    // A test may have named it, and opening a pipe would block.
    let file = ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
    let is_elf = matches!(
        FileKind::parse(&file),
        Ok(FileKind::Elf32 | FileKind::Elf64)
    );
    inspect(&is_elf.then(|| Elf::parse(&file).ok())??)
}

/// Why `program` cannot be sampled, if its file shows that. Only its headers are read.
pub fn obstacle(program: &Path) -> Option<Absence> {
    use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
    use object::{Endianness, elf};

    let file = ReadCache::new(program.is_file().then(|| File::open(program).ok())??);
    match FileKind::parse(&file) {
        Ok(FileKind::Elf64) => {}
        Ok(FileKind::Elf32) => return Some(Absence::OtherProcessor),
        _ => return None,
    }
    let parsed = ElfFile64::<Endianness, _>::parse(&file).ok()?;
    let endian = parsed.elf_header().endian().ok()?;
    let mut segments = parsed.elf_program_headers().iter();
    let strings = parsed.section_by_name(".dynstr");
    let strings = strings.and_then(|it| it.data().ok()).unwrap_or_default();
    Some(if parsed.architecture() != OWN_ARCHITECTURE {
        Absence::OtherProcessor
    } else if parsed.section_by_name(".go.buildinfo").is_some() {
        Absence::Go
    } else if !segments.any(|segment| segment.p_type(endian) == elf::PT_INTERP) {
        Absence::Static
    } else if memchr::memmem::find(strings, b"\0libasan.so").is_some() {
        Absence::Sanitizer
    } else {
        return changes_user(program).then_some(Absence::Privileged);
    })
}

fn changes_user(program: &Path) -> bool {
    use rustix::process::{getgid, getuid};

    fs::metadata(program).is_ok_and(|file| {
        file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw()
            || file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw()
    })
}

/// Whether it is a C++ program that takes `operator new` from a library.
pub fn imports_operator_new(program: &Path) -> bool {
    let find = |elf: &Elf<'_>| {
        let mut imports = elf.dynamic_symbols().filter(ObjectSymbol::is_undefined);
        let is_new = |name| matches!(name, Ok("_Znwm" | "_Znam"));
        imports.any(|symbol| is_new(symbol.name())).then_some(())
    };
    with_elf(program, find).is_some()
}

/// The code of a well-known allocator that was linked into `program`.
pub fn allocator_code(program: &Path) -> Vec<Range<u64>> {
    let is_allocators = |name: &str| {
        ALLOCATOR_PREFIXES.iter().any(|it| name.starts_with(it))
            || ALLOCATOR_NAMESPACES.iter().any(|it| name.contains(it))
    };
    // Names are read one at a time from a cached file, so this reads their section instead.
    let find = |elf: &Elf<'_>| {
        let Elf::Elf64(file) = elf else { return None };
        let names = elf.section_by_name(".strtab")?.data().ok()?;
        let symbols = file.elf_symbol_table().symbols().iter();
        let code = symbols.filter_map(|symbol| {
            let name = names.get(symbol.st_name.get(file.endian()) as usize..)?;
            let name = std::ffi::CStr::from_bytes_until_nul(name).ok()?;
            let start = symbol.st_value.get(file.endian());
            is_allocators(name.to_str().ok()?)
                .then(|| start..start.saturating_add(symbol.st_size.get(file.endian())))
        });
        Some(code.collect())
    };
    with_elf(program, find).unwrap_or_default()
}
