//! Which tests a binary has, and which of them the user has selected.

use std::collections::HashSet;
use std::process::{Child, Stdio};

use super::options::Options;
use crate::watcher::Watcher;

pub struct Listing {
    /// In the order in which they start.
    pub selected: Vec<String>,
    /// Those of them that will not run.
    pub ignored: HashSet<String>,
    pub filtered_out: Vec<String>,
}

impl Listing {
    /// `None` if the binary does not list its tests.
    pub fn of(watcher: &Watcher, options: &Options) -> Option<Self> {
        let ask = |selection: &[String], extra: Option<&str>| {
            let mut command = watcher.command();
            command
                .args(["--list", "--format=terse"])
                .args(extra)
                .args(selection);
            command
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .ok()
        };
        let selected = answer(ask(&options.selection, None))?;
        let ignored = match options.runs_ignored || selected.is_empty() {
            true => Vec::new(),
            false => answer(ask(&options.selection, Some("--ignored")))?,
        };
        let mut filtered_out = match options.selection.is_empty() {
            true => Vec::new(),
            false => answer(ask(&[], None))?,
        };
        let chosen: HashSet<_> = selected.iter().collect();
        filtered_out.retain(|test| !chosen.contains(test));
        // Tests of one name cannot be told apart, nor run apart.
        (chosen.len() == selected.len()).then(|| Self {
            ignored: ignored.into_iter().collect(),
            selected: selected.clone(),
            filtered_out,
        })
    }
}

fn answer(listing: Option<Child>) -> Option<Vec<String>> {
    let output = listing?
        .wait_with_output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(
        names_in(&String::from_utf8_lossy(&output.stdout))
            .map(Into::into)
            .collect(),
    )
}

pub fn names_in(list: &str) -> impl Iterator<Item = &str> {
    let kinds = [": test", ": benchmark", ": bench"];
    list.lines()
        .filter_map(move |line| kinds.iter().find_map(|kind| line.strip_suffix(kind)))
}
