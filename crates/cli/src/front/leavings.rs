//! The lines after the summary: what the tests have left in memory, and whom the kernel killed.

use std::cmp::Reverse;

use hostalloc::__private::budget::labels::Printable;
use hostalloc_protocol::Bytes;

use super::child;
use super::summary::binary_name;
use crate::store::run::{Note, Tests};
use crate::terminal::warn;

const EACH_KIND_SHOWN: usize = 10;

pub fn print(notes: &[Note]) {
    let pid_of = |note: &Note| match note {
        Note::Outlived { pid, .. } => Some(*pid),
        _ => None,
    };
    let pids: Vec<u32> = notes.iter().filter_map(pid_of).collect();
    let (mut kills, mut processes, mut files) = (Vec::new(), Vec::new(), Vec::new());
    for note in notes {
        match note {
            Note::Killed { cause, during } => {
                let (during, cause) = (named(during), cause.to_string());
                kills.push((0, format!("during {during}, {}", Printable(&cause))));
            }
            Note::Outlived { pid, started, by } => {
                if let Some((name, held)) = child::still_running(*pid, *started, &pids) {
                    let (name, size, by) = (Printable(&name), Bytes(held), named(by));
                    let line =
                        format!("still running: {name} (pid {pid}), with {size}, started by {by}");
                    processes.push((held, line));
                }
            }
            Note::Remains {
                count,
                bytes,
                largest,
                are_removed,
                of,
            } => {
                let mut what = Printable(largest).to_string();
                if *count > 1 {
                    what += &format!(" and {} more", count - 1);
                }
                let (size, of) = (Bytes(*bytes), named(of));
                files.push((*bytes, match are_removed {
                    true => format!("removed from memory: {what}, with {size}, made by {of} before it was stopped"),
                    false => format!("left in memory: {what}, with {size}, filled by {of}"),
                }));
            }
            _ => {}
        }
    }
    for mut lines in [kills, processes, files] {
        lines.sort_by_key(|(bytes, _)| Reverse(*bytes));
        let rest = lines.split_off(lines.len().min(EACH_KIND_SHOWN));
        lines.iter().for_each(|(_, line)| warn(line));
        if !rest.is_empty() {
            warn(format_args!("and {} more like that", rest.len()));
        }
    }
}

fn named(tests: &Tests) -> String {
    let binary = binary_name(&tests.binary.package, &tests.binary.binary);
    match tests.names.join(" or ") {
        names if names.is_empty() => format!("a test of {binary}"),
        names => format!("{} ({binary})", Printable(&names)),
    }
}
