//! Lists a program's cases, and writes test specs that select exactly some of them.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::process::{Command, Stdio};

use crate::harness::cpp::prefixes::{Cover, cover};
use crate::harness::cpp::{Progress, xml};

pub struct Entry {
    pub name: String,
    /// Its fixture. Version 2 does not tell.
    pub class: String,
}

pub fn ask(mut command: Command, version: u8, progress: &Progress) -> io::Result<Vec<Entry>> {
    let path = progress.fresh_path("list");
    if version == 2 {
        // Each name then has its place after it, which tells it from whatever else `main` prints.
        command.args(["--list-test-names-only", "--verbosity=high"]);
        command.stdout(File::create(&path)?);
    } else {
        let reporter = OsString::from_iter(["xml::out=".as_ref(), path.as_os_str()]);
        command.args(["--list-tests", "--reporter"]).arg(reporter);
        command.stdout(Stdio::null());
    }
    progress.probe(&mut command)?;
    let text = xml::read(&path).unwrap_or_default();
    let entries = parse(&text, version);
    // Version 2 exits with the number of cases, so its status says nothing.
    match entries.is_empty() && (version == 2 || text.is_empty()) && progress.batches.get() > 0 {
        true => Err(io::Error::other("the program listed no case")),
        false => Ok(entries),
    }
}

pub fn parse(text: &str, version: u8) -> Vec<Entry> {
    let entry = |name: &str, class| Entry {
        name: name.trim_ascii().into(),
        class,
    };
    if version == 2 {
        let names = text
            .lines()
            .filter_map(|line| Some(line.rsplit_once("\t@")?.0));
        names
            .map(|name| entry(unquoted(name), String::new()))
            .collect()
    } else {
        let cases = xml::elements(text).flat_map(|root| root.all("TestCase"));
        let of = |case: &xml::Element<'_>, part| {
            case.child(part).map(|it| it.text()).unwrap_or_default()
        };
        cases
            .map(|case| entry(&of(&case, "Name"), of(&case, "ClassName")))
            .collect()
    }
}

/// Version 2 puts quotes around a name that begins with `#`.
fn unquoted(name: &str) -> &str {
    let inner = name.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    inner.filter(|it| it.starts_with('#')).unwrap_or(name)
}

/// A spec cannot quote a star at either end of a name, and a file of specs cannot hold a line's end.
pub fn is_inexact(name: &str) -> bool {
    name.starts_with('*') || name.ends_with('*') || name.contains('\n')
}

/// A pattern as Catch2 applies it, to names in lower case.
struct Pattern<'a> {
    text: &'a str,
    has_any_start: bool,
    has_any_end: bool,
}

impl<'a> Pattern<'a> {
    fn of(name: &'a str) -> Self {
        let text = name.split('\n').next().unwrap_or_default();
        Self {
            text,
            has_any_start: text.starts_with('*'),
            has_any_end: text.ends_with('*') || text != name,
        }
    }

    fn covering(cover: &Cover<'a>) -> Self {
        match *cover {
            Cover::Name(name) => Self::of(name),
            Cover::Prefix(prefix) => Self {
                has_any_end: true,
                ..Self::of(prefix)
            },
        }
    }

    fn matches(&self, name: &str) -> bool {
        match (self.has_any_start, self.has_any_end) {
            (false, false) => name == self.text,
            (false, true) => name.starts_with(self.text),
            (true, false) => name.ends_with(self.text),
            (true, true) => name.contains(self.text),
        }
    }

    fn spec(&self) -> String {
        // Catch2 drops the space, but only after it has looked for `exclude:`.
        let mut spec = String::from(if self.has_any_start { "\"*" } else { "\" " });
        for character in self.text.chars() {
            spec.extend("\\,\"[]".contains(character).then_some('\\'));
            spec.push(character);
        }
        spec + if self.has_any_end { "*\"" } else { "\"" }
    }
}

/// The lines of an `--input-file` for the `wanted`. They are few if `all` are known. The hidden
/// cases need not be among those unless it `has_hidden`.
pub fn specs(wanted: &HashSet<String>, all: Option<&[String]>, has_hidden: bool) -> String {
    let mut names = BTreeMap::new();
    names.extend(
        all.into_iter()
            .flatten()
            .map(|name| (name.to_ascii_lowercase(), false)),
    );
    names.extend(wanted.iter().map(|name| (name.to_ascii_lowercase(), true)));
    let each = names.iter().map(|(name, is_wanted)| (&**name, *is_wanted));
    let is_special = |it| it == '*' || it == '\n';
    let covers = match all {
        Some(_) => cover(each.clone(), is_special),
        None => each.clone().map(|(name, _)| Cover::Name(name)).collect(),
    };
    let end = if has_hidden { "\n" } else { "~[.]\n" };
    // Naming what to leave out may take fewer patterns.
    let unwanted = cover(each.clone().map(|(name, it)| (name, !it)), is_special);
    let is_exact = |it: &Cover<'_>| !matches!(it, Cover::Name(name) if is_inexact(name));
    if all.is_some() && unwanted.len() < covers.len() && unwanted.iter().all(is_exact) {
        let exclusions = unwanted
            .iter()
            .map(|it| format!("~{}", Pattern::covering(it).spec()));
        return format!("\"*\"{}{end}", String::from_iter(exclusions));
    }
    let line = |cover: &Cover<'_>| {
        let (pattern, mut line) = (Pattern::covering(cover), Pattern::covering(cover).spec());
        if let Cover::Name(name) = cover
            && is_inexact(name)
        {
            let others = each
                .clone()
                .filter(|(other, it)| !it && pattern.matches(other));
            let others = others.map(|(other, _)| Pattern::of(other));
            line.extend(
                others
                    .filter(|it| !it.matches(name))
                    .map(|it| format!("~{}", it.spec())),
            );
        }
        line + end
    };
    covers.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pair_of_quotes_is_taken_off_a_name() {
        let entries = parse("\"#a\"\t@f:1\n\"#é\t@f:2\n\"#b\" c\t@f:3\n", 2);
        let names = Vec::from_iter(entries.iter().map(|it| &*it.name));
        assert_eq!(names, ["#a", "\"#é", "\"#b\" c"]);
    }
}
