//! Lists a program's cases, and writes filters that select exactly some of them.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use crate::harness::cpp::prefixes::{Cover, cover};
use crate::harness::cpp::{Progress, xml};

/// One argument may take 128 KiB. A longer filter goes in a flag file.
const LONGEST_ARGUMENT: usize = 100 << 10;

/// A case that the user's filter matches.
pub struct Entry {
    pub name: String,
    suite_bytes: usize,
    /// Its file, line and parameters, as XML attributes.
    pub details: String,
    /// Whether it runs, given `--gtest_also_run_disabled_tests`.
    pub is_enabled: bool,
}

impl Entry {
    /// For a case that was not listed. A suite's name rarely has a dot.
    pub fn unlisted(name: &str) -> Self {
        Self {
            name: name.into(),
            suite_bytes: name.find('.').unwrap_or(name.len()),
            details: String::new(),
            is_enabled: true,
        }
    }

    pub fn suite(&self) -> &str {
        &self.name[..self.suite_bytes]
    }

    pub fn case(&self) -> &str {
        self.name.get(self.suite_bytes + 1..).unwrap_or_default()
    }

    pub fn is_disabled(&self) -> bool {
        let is = |name: &str| name.starts_with("DISABLED_") || name.contains("/DISABLED_");
        is(self.suite()) || is(self.case())
    }
}

/// Standard output may carry any text besides the list, so this reads the XML one. The number is
/// that of all the program's cases.
pub fn ask(mut command: Command, progress: &Progress) -> io::Result<(Vec<Entry>, usize)> {
    let path = progress.fresh_path("list.xml");
    command.arg("--gtest_list_tests").arg(output_flag(&path));
    progress.probe(command.stdout(Stdio::null()))?;
    parse(&xml::read(&path).unwrap_or_default())
}

pub fn parse(text: &str) -> io::Result<(Vec<Entry>, usize)> {
    let root = xml::elements(text).next();
    let root = root.ok_or_else(|| io::Error::other("--gtest_list_tests wrote no list"))?;
    let mut entries = Vec::new();
    for suite in root.all("testsuite") {
        let suite_name = suite.attribute("name");
        entries.extend(suite.all("testcase").map(|case| {
            let details = case.attributes().filter(|(key, _)| *key != "name");
            Entry {
                name: format!("{suite_name}.{}", case.attribute("name")),
                suite_bytes: suite_name.len(),
                details: (details.map(|(key, it)| xml::Attribute(key, it).to_string())).collect(),
                is_enabled: true,
            }
        }));
    }
    Ok((
        entries,
        root.attribute("tests").parse().unwrap_or(usize::MAX),
    ))
}

pub fn output_flag(path: &Path) -> OsString {
    OsString::from_iter(["--gtest_output=xml:".as_ref(), path.as_os_str()])
}

/// Of several such flags the last one counts, in a flag file or not.
pub fn add_filter(command: &mut Command, filter: &str, progress: &Progress) -> io::Result<()> {
    let flag = format!("--gtest_filter={filter}");
    if flag.len() <= LONGEST_ARGUMENT {
        command.arg(flag);
        return Ok(());
    }
    let path = progress.fresh_path("flags");
    command.arg(OsString::from_iter([
        "--gtest_flagfile=".as_ref(),
        path.as_os_str(),
    ]));
    fs::write(path, flag)
}

/// A filter has no way to quote these.
pub fn is_special(character: char) -> bool {
    matches!(character, ':' | '-' | '*' | '?' | '\n')
}

/// It matches `name`, and perhaps some lookalikes.
pub fn pattern(name: &str) -> String {
    name.replace(is_special, "?")
}

/// For each name whose [`pattern`] matches others too: its place among the matches, and their number.
pub fn lookalikes(all: &[String]) -> HashMap<String, (usize, usize)> {
    let mut by_shape = HashMap::<_, Vec<&String>>::new();
    for name in all.iter().filter(|name| name.contains(is_special)) {
        let places = Vec::from_iter(name.match_indices(is_special).map(|(at, _)| at));
        by_shape.entry((name.len(), places)).or_default().push(name);
    }
    let mut found = HashMap::new();
    for ((length, places), names) in by_shape {
        let masked = |name: &str| {
            let mut bytes = name.as_bytes().to_vec();
            places.iter().for_each(|&at| bytes[at] = b'?');
            bytes
        };
        let mut matches = HashMap::<_, Vec<_>>::new();
        for name in all.iter().filter(|name| name.len() == length) {
            matches.entry(masked(name)).or_default().push(name);
        }
        for name in names {
            let matches = &matches[&masked(name)];
            let place = matches.iter().position(|it| *it == name);
            found.extend(
                place
                    .filter(|_| matches.len() > 1)
                    .map(|it| (name.clone(), (it, matches.len()))),
            );
        }
    }
    found
}

/// A filter for the `wanted`, none of which has lookalikes. It is short if `all` are known.
pub fn filter(wanted: &HashSet<String>, all: Option<&[String]>) -> String {
    let Some(all) = all else {
        return Vec::from_iter(wanted.iter().map(|name| pattern(name))).join(":");
    };
    let mut names = Vec::from_iter(all.iter().map(|name| (&**name, wanted.contains(name))));
    let patterns = |names: &[(&str, bool)], ending: &dyn Fn(&str) -> String| {
        let covers = cover(names.iter().copied(), is_special).into_iter();
        Vec::from_iter(covers.map(|it| match it {
            Cover::Name(name) => pattern(name),
            Cover::Prefix(prefix) => prefix.to_owned() + &ending(prefix),
        }))
    };
    let starred = patterns(&names, &|_| "*".into());
    // No prefix tells `Case/10000` to `Case/19999` from `Case/1000` to `Case/1999`, but their length does.
    names.sort_by_key(|(name, _)| name.len());
    let of_one_length = names.chunk_by(|one, other| one.0.len() == other.0.len());
    let padded =
        Vec::from_iter(of_one_length.flat_map(|names| {
            patterns(names, &|prefix| "?".repeat(names[0].0.len() - prefix.len()))
        }));
    std::cmp::min_by_key(starred, padded, Vec::len).join(":")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_half_of_a_series_takes_a_short_filter() {
        let all = Vec::from_iter((0..2000).map(|number| format!("A.B/{number}")));
        let wanted = HashSet::from_iter(all[990..].iter().cloned());
        assert_eq!(filter(&wanted, Some(&all)), "A.B/99?:A???????");
    }
}
