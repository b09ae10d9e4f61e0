//! `hostalloc run` as other test runners start it. `checks/harnesses` has the real Go and Bazel.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn program(project: &Project, name: &str) -> std::path::PathBuf {
    project.write(name, "#!/bin/sh\n");
    fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    project.path(name)
}

#[test]
fn go_packages_with_one_base_name_are_told_apart() {
    let project = Project::empty();
    project.write(
        "go.mod",
        "// The module of a test.\nmodule example.com/m // Its path.\n",
    );
    for folder in ["a/util", "b/util"] {
        let mut command = project.command(HOSTALLOC, "run --");
        command.arg(program(&project, &format!("{folder}/util.test")));
        run(command
            .arg("-test.paniconexit0")
            .current_dir(project.path(folder)))
        .exits(0);
    }
    for package in ["example.com/m/a/util", "example.com/m/b/util"] {
        assert_eq!(project.reported(package)["outcome"], "passed");
    }
}

#[test]
fn a_bazel_test_is_named_by_its_target() {
    let project = Project::empty();
    let variables = [("TEST_BINARY", "a/unit"), ("TEST_TARGET", "//a:unit")];
    for (file, name) in [("a/unit", "//a:unit"), ("a/helper", "helper")] {
        let mut command = project.command(HOSTALLOC, "run --");
        run(command.arg(program(&project, file)).envs(variables)).exits(0);
        assert_eq!(project.reported(name)["outcome"], "passed");
    }
}

#[test]
fn runs_that_start_together_keep_all_their_records() {
    let project = Project::empty();
    let peak = |number| format!("[[\"\",\"true\",\"t{number}\"],{{\"peak\":20000000}}]\n");
    project.write(
        "target/hostalloc/peaks",
        String::from_iter((100..50_100).map(peak)),
    );
    let hostalloc = |words: &str| {
        let mut command = project.command(HOSTALLOC, words);
        command.env("CARGO_TARGET_DIR", project.path("target"));
        command
    };
    let start = |number| {
        hostalloc(&format!("run --name t{number} -- true"))
            .spawn()
            .unwrap()
    };
    for mut child in Vec::from_iter((0..128).map(start)) {
        assert!(child.wait().unwrap().success());
    }
    run(&mut hostalloc("report")).says("128 tests: 128 passed");
}
