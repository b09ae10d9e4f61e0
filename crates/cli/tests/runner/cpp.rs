//! The C++ suites, which are compiled once, and take their cases from a file.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use quick_xml::events::Event;
use quick_xml::{Reader, XmlVersion};
use serde_json::Value;

use crate::support::{Project, note_skip, run};

/// `None`, with a note, if the compiler or `header` is missing.
pub fn compile(source: &str, header: &str, flags: &[String]) -> Option<PathBuf> {
    let suites = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runner/suites");
    let mut hasher = DefaultHasher::new();
    let texts = [source, "actions.hpp"].map(|name| fs::read(suites.join(name)).unwrap());
    (texts, flags).hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let program = folder.join(format!("{source}-{:x}", hasher.finish()));
    let lock = fs::File::create(folder.join(format!("{source}.lock"))).unwrap();
    lock.lock().unwrap();
    if !program.exists() {
        let mut find = Command::new("g++");
        find.args(["-MM", "-x", "c++", "/dev/null", "-include", header])
            .args(flags);
        if !find.output().is_ok_and(|found| found.status.success()) {
            note_skip(&format!("g++ or {header} is not installed"));
            return None;
        }
        let mut compiler = Command::new("g++");
        compiler
            .args(["-g1", "-std=c++17", source, "-o"])
            .arg(&program)
            .args(flags);
        run(compiler.current_dir(suites)).exits(0);
    }
    Some(program)
}

/// A project in which `./t` is `program`, with these `cases`, separated by semicolons.
pub fn project(program: &Path, cases: &str) -> Project {
    let project = Project::empty();
    std::os::unix::fs::symlink(program, project.path("t")).unwrap();
    project.write("cases", cases.replace("; ", "\n") + "\n");
    project
}

/// Each `testcase` of a well-formed file: its first child's kind, or `passed`, and all its text.
pub fn cases_in(text: &str) -> BTreeMap<String, (String, String)> {
    let (mut reader, mut cases, mut open) = (Reader::from_str(text), BTreeMap::new(), None);
    loop {
        match reader
            .read_event()
            .unwrap_or_else(|error| panic!("{error}\n{text}"))
        {
            Event::Start(tag) | Event::Empty(tag) => {
                let value = |name| {
                    let found = tag.try_get_attribute(name).unwrap();
                    found.map(|it| {
                        it.normalized_value(XmlVersion::Implicit1_0)
                            .unwrap()
                            .to_string()
                    })
                };
                let kind = tag.name().0;
                if kind == "testcase" {
                    let name = value("classname").unwrap() + "." + &value("name").unwrap();
                    let is_run = value("status").unwrap() == "run";
                    let kind = if is_run { "passed" } else { "disabled" };
                    let earlier = cases.insert(name.clone(), (kind.to_owned(), String::new()));
                    assert_eq!(earlier, None, "{name} is there twice");
                    open = Some(name);
                } else if let Some(case) = open.as_ref().and_then(|name| cases.get_mut(name)) {
                    if case.0 == "passed" && ["failure", "error", "skipped"].contains(&kind) {
                        case.0 = kind.into();
                    }
                    case.1.extend(value("message").or(value("value")));
                }
            }
            Event::Text(text) => {
                let case = open.as_ref().and_then(|name| cases.get_mut(name));
                case.into_iter()
                    .for_each(|case| case.1 += text.borrow().into_inner().trim());
            }
            Event::Eof => return cases,
            _ => {}
        }
    }
}

/// As `name=kind`, in the order of their names.
pub fn outcomes(text: &str) -> String {
    let shown = cases_in(text)
        .into_iter()
        .map(|(name, case)| format!("{name}={}", case.0));
    Vec::from_iter(shown).join(" ")
}

/// The same, from the last run's report.
pub fn recorded(project: &Project) -> String {
    let report: Value =
        serde_json::from_str(&project.hostalloc("report --format json").out).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let tests = report["tests"].as_array().unwrap().iter();
    let mut shown = Vec::from_iter(tests.map(|it| text(&it["test"]) + "=" + &text(&it["outcome"])));
    shown.sort();
    shown.join(" ")
}

pub fn read(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path(name)).unwrap()
}

/// How many processes have started, and the other lines of the log.
pub fn history(project: &Project) -> (usize, String) {
    let log = project.take_log();
    let (starts, cases): (Vec<_>, Vec<_>) = log.lines().partition(|&line| line == "start");
    (starts.len(), cases.join(" "))
}
