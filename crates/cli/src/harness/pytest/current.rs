//! Names the running test of a pytest that has no plug-in of ours, as inside a script.
//!
//! pytest keeps the name in a variable. `/proc` shows only the variables that a process began
//! with, so the present ones are read from its memory, which disturbs nothing.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache};

use crate::system::Pid;

const PREFIX: &[u8] = b"PYTEST_CURRENT_TEST=";
const LONGEST_ENTRY: usize = 1024;
const MOST_VARIABLES: u64 = 4096;
/// Memory is short while they are searched.
const MOST_PROCESSES: usize = 64;
const WORD_BYTES: usize = size_of::<usize>();

/// The processes must be frozen.
pub fn running_tests(processes: &[Pid]) -> Vec<String> {
    let processes = processes.iter().take(MOST_PROCESSES);
    let mut tests = Vec::from_iter(processes.filter_map(|&pid| running_test(pid)));
    tests.sort();
    tests.dedup();
    tests
}

fn running_test(pid: Pid) -> Option<String> {
    let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    program
        .file_name()?
        .to_str()
        .filter(|name| name.starts_with("python"))?;
    let (maps, program) = (
        fs::read(format!("/proc/{pid}/maps")).ok()?,
        program.to_str()?,
    );
    let maps = String::from_utf8_lossy(&maps);
    // A program that uses `environ` has its own copy, which then takes the place of the C library's.
    let variable = address_of_environ(&maps, |path| path == program).or_else(|| {
        address_of_environ(&maps, |path| {
            ["/libc.so", "/libc-", "/ld-musl"]
                .iter()
                .any(|it| path.contains(it))
        })
    })?;
    let memory = File::open(format!("/proc/{pid}/mem")).ok()?;
    let word_at = |address: u64| {
        let mut word = [0; WORD_BYTES];
        memory.read_exact_at(&mut word, address).ok()?;
        Some(usize::from_ne_bytes(word) as u64).filter(|&word| word != 0)
    };
    let list = word_at(variable)?;
    let mut entries =
        (0..MOST_VARIABLES).map_while(|at| word_at(list.checked_add(at * WORD_BYTES as u64)?));
    entries.find_map(|address| {
        let mut entry = [0; LONGEST_ENTRY];
        memory.read_at(&mut entry, address).ok()?;
        let value = entry
            .strip_prefix(PREFIX)?
            .split(|&byte| byte == 0)
            .next()?;
        let value = String::from_utf8_lossy(value);
        Some(value.strip_suffix(" (call)").unwrap_or(&value).into())
    })
}

/// In the first mapped file that `is_meant`.
fn address_of_environ(maps: &str, is_meant: impl Fn(&str) -> bool) -> Option<u64> {
    let (start, path) = maps.lines().find_map(|line| {
        let path = Some(&line[line.find('/')?..]).filter(|path| is_meant(path))?;
        Some((u64::from_str_radix(line.split('-').next()?, 16).ok()?, path))
    })?;
    let contents = ReadCache::new(File::open(path).ok()?);
    let file = object::File::parse(&contents).ok()?;
    let mut symbols = file.dynamic_symbols();
    let symbol = symbols.find(|it| it.is_definition() && it.name() == Ok("environ"))?;
    (start.checked_sub(file.segments().next()?.address())?).checked_add(symbol.address())
}
