//! The build keeps to the budget, and never to a test's limit.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// A package with two test binaries and two doc tests, whose linker first runs `script`.
fn with_linker(script: &str) -> Option<Project> {
    let documented =
        |name| format!("/// ```\n/// suite::{name}();\n/// ```\npub fn {name}() {{}}\n");
    let project = Project::new(&(documented("one") + &documented("two")));
    project.write(
        "Cargo.toml",
        "[package]\nname = 'suite'\nedition = '2021'\n[workspace]",
    );
    for name in ["tests/first.rs", "tests/second.rs"] {
        project.write(name, "#[test] fn passes() {}");
    }
    project.write(
        ".cargo/config.toml",
        "[target.'cfg(unix)']\nlinker = './linker'",
    );
    let script = format!("#!/bin/sh\n(cd \"${{0%/*}}\"; {script}) >/dev/null\nexec cc \"$@\"");
    project.write("linker", script);
    fs::set_permissions(project.path("linker"), fs::Permissions::from_mode(0o755)).unwrap();
    crate::held::build_ways(&project).then_some(project)
}

#[test]
fn links_that_fit_only_one_at_a_time_go_on_that_way() {
    // The first two stay until they are killed.
    let script = "mkdir 1 2>&1 || mkdir 2 2>&1 && ms=30000; ./ways anonymous 160 ${ms:-100} .";
    let Some(project) = with_linker(script) else {
        return;
    };
    (project
        .hostalloc("test --test first -j 2 --test second --budget 320M --limit 20M")
        .exits(0))
    .says("over the budget of 320.0 MiB (--budget)")
    .says("It goes on with 1 at a time")
    .says("2 tests watched")
    .never_says("error");
}

#[test]
fn a_link_that_does_not_fit_alone_fails_by_name() {
    let Some(project) = with_linker("./ways anonymous 300 30000 .") else {
        return;
    };
    (project
        .hostalloc("test --test first --budget 200M")
        .exits(101))
    .says("FAILED: the build held")
    .says("its largest process was ways");
}

#[test]
fn doc_tests_are_linked_in_turn() {
    let Some(project) = with_linker("./ways slowly 200 1000 .") else {
        return;
    };
    (project.hostalloc("test --doc --budget 400M").exits(0))
        .says("2 passed")
        .says("doc tests were built in turn; its largest process was ways")
        .never_says("FAILED");
}
