//! The stacks at each test's peak, in the folded form that inferno and speedscope draw.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::line::Frame;

use super::ranking::Ranking;

pub fn write(out: &mut dyn Write, ranking: &Ranking) -> io::Result<()> {
    let rows = ranking.tests.iter().chain(&ranking.processes);
    let rows = rows.filter(|(_, runs)| !runs.stacks().is_empty());
    let mut packages_by_binary = HashMap::<_, HashSet<_>>::new();
    for (key, _) in rows.clone() {
        let packages = packages_by_binary.entry(&key.binary.name).or_default();
        packages.insert(&key.binary.package);
    }
    if packages_by_binary.is_empty() {
        crate::warn(
            "these records hold no stacks: a test has them if it took 1 MiB or more, and \
             HOSTALLOC_SITES was not off",
        );
    }
    for (key, runs) in rows {
        let binary = match packages_by_binary[&key.binary.name].len() {
            1 => name(&key.binary.name),
            _ => name(&key.binary.to_string()),
        };
        let test = match &*key.test {
            "" => "(the whole process)".into(),
            test => name(test),
        };
        for stack in runs.stacks() {
            write!(out, "{binary};{test}")?;
            for frame in stack.frames.iter().rev() {
                write!(out, ";{} ({})", name(&frame.function), name(&place(frame)))?;
            }
            if stack.frames.is_empty() {
                // A test's name that ends in a number would read as a count.
                write!(out, ";unknown (?)")?;
            }
            writeln!(out, " {}", stack.bytes)?;
        }
    }
    Ok(())
}

fn place(frame: &Frame) -> String {
    match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{file}:{line}"),
        (Some(file), None) => file.clone(),
        (None, _) => "?".into(),
    }
}

/// The format cannot escape its separator, which `[u8; 4]` holds, so a look-alike stands for it.
fn name(words: &str) -> String {
    const FULLWIDTH_SEMICOLON: &str = "\u{ff1b}";
    (Printable(words).to_string()).replace(';', FULLWIDTH_SEMICOLON)
}
