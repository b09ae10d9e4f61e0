//! The command agrees with Cargo and nextest on what the user has configured. Where it can, a test
//! asks the real tool first, and wants the same of the command.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::*;

/// It logs the marks of the runners and wrappers around it, and any runner in its environment.
const SUITE: &str = r#"
    #[test] fn marked() {
        let mut seen = std::env::var("MARKS").unwrap_or_default();
        for (name, value) in std::env::vars() {
            if name.ends_with("_RUNNER") || name.ends_with("_WRAPPER") && name.contains("HOSTALLOC") {
                seen += &format!(" ({value})");
            }
        }
        std::fs::write("log", seen + ".").unwrap();
    }"#;
const MARK: &str = "#!/bin/sh\nexport MARKS=\"$MARKS$1$SUFFIX\"; shift; exec \"$@\"";
const FILE: &str = ".cargo/config.toml";
const NEXTEST_FILE: &str = ".config/nextest.toml";
const TEST: &str = "test --lib";
const NEXTEST: &str = "nextest run --lib";

/// Files, variables and arguments. In each, `HOST` stands for the host's triple.
#[derive(Debug, Default)]
struct Setup<'a> {
    files: &'a [(&'a str, &'a str)],
    variables: &'a [(&'a str, &'a str)],
    arguments: &'a [&'a str],
}

fn files<'a>(files: &'a [(&'a str, &'a str)]) -> Setup<'a> {
    Setup {
        files,
        ..Setup::default()
    }
}

struct Suite {
    project: Project,
    host: String,
}

impl Suite {
    fn new(source: &str) -> Self {
        let project = Project::new(source);
        let version = run(&mut project.command(env!("CARGO"), "-vV")).out;
        let host = version.lines().find_map(|line| line.strip_prefix("host: "));
        let suite = Self {
            host: host.unwrap().into(),
            project,
        };
        suite.script("tools/mark", MARK);
        suite
    }

    fn script(&self, name: &str, text: &str) {
        self.project.write(name, text);
        fs::set_permissions(self.project.path(name), PermissionsExt::from_mode(0o755)).unwrap();
        // Another thread's fork may still have it open for writing.
        until(|| {
            self.project
                .command(self.project.path(name), "")
                .output()
                .is_ok()
        });
    }

    fn run(&self, program: &str, words: &str, setup: &Setup<'_>) -> Ran {
        let fill = |text: &str| text.replace("HOST", &self.host);
        for (name, text) in setup.files {
            self.project.write(name, fill(text));
        }
        let mut command = self.project.command(program, words);
        command.args(setup.arguments.iter().map(|word| fill(word)));
        for (name, value) in setup.variables {
            command.env(fill(name).replace('-', "_").to_uppercase(), fill(value));
        }
        let ran = run(&mut command);
        for (name, _) in setup.files {
            fs::remove_file(self.project.path(name)).unwrap();
        }
        ran
    }

    /// The test logs `wanted` under Cargo, and the same when it is watched.
    #[track_caller]
    fn agrees(&self, words: &str, setup: Setup<'_>, wanted: &str) {
        self.run(env!("CARGO"), words, &setup).exits(0);
        assert_eq!(self.project.take_log(), wanted, "Cargo: {setup:?}");
        self.logs(words, setup, wanted);
    }

    #[track_caller]
    fn logs(&self, words: &str, setup: Setup<'_>, wanted: &str) {
        let ran = self.run(HOSTALLOC, words, &setup);
        ran.exits(0).says("1 test watched").never_says("unwatched");
        assert_eq!(self.project.take_log(), wanted, "{setup:?}");
    }

    /// What the log is under Cargo and under nextest.
    #[track_caller]
    fn both_agree(&self, setup: Setup<'_>, [by_cargo, by_nextest]: [&str; 2]) {
        self.agrees(TEST, Setup { ..setup }, by_cargo);
        if is_installed("cargo-nextest") {
            self.agrees(NEXTEST, setup, by_nextest);
        }
    }
}

#[test]
fn the_users_runner_is_found_in_files_and_variables() {
    let suite = Suite::new(SUITE);
    let list = [(FILE, "target.HOST.runner = ['tools/mark', 'list']")];
    suite.both_agree(files(&list), ["list."; 2]);
    let variables = &[("CARGO_TARGET_HOST_RUNNER", "tools/mark variable")];
    let seen = "variable (tools/mark variable).";
    suite.both_agree(
        Setup {
            variables,
            ..files(&list)
        },
        [seen; 2],
    );
    let tables = "build.jobs = 'default'
        target.'cfg(windows)'.runner = 'wine'
        target.'cfg(all(target_os = \"linux\", not(target_os = \"none\")))'.runner = 'tools/mark cfg'";
    suite.both_agree(files(&[(FILE, tables)]), ["cfg."; 2]);
}

#[test]
fn the_users_runner_is_found_in_arguments() {
    let suite = Suite::new(SUITE);
    let arguments = &[
        "--config",
        "target.HOST.runner='tools/mark first'",
        "--config=target.HOST.runner='tools/mark last'",
    ];
    suite.both_agree(
        Setup {
            arguments,
            ..Setup::default()
        },
        ["last.", "first."],
    );
    let arguments = &["--config", "target.'cfg(unix)'.runner='tools/mark cfg'"];
    suite.both_agree(
        Setup {
            arguments,
            ..Setup::default()
        },
        ["cfg."; 2],
    );
    let triple = [(FILE, "target.HOST.runner = 'tools/mark triple'")];
    suite.both_agree(
        Setup {
            arguments,
            ..files(&triple)
        },
        ["triple.", "cfg."],
    );
    // Its paths start two levels above the file.
    let named = [(
        "tools/ci/extra.toml",
        "target.HOST.runner = ['./mark', 'file']",
    )];
    let arguments = &["--config", "tools/ci/extra.toml"];
    suite.both_agree(
        Setup {
            arguments,
            ..files(&named)
        },
        ["file."; 2],
    );
}

#[test]
fn included_files_count_where_the_tool_reads_them() {
    let suite = Suite::new(SUITE);
    let setup = files(&[
        (
            FILE,
            "include = ['a.toml', { path = 'b.toml' }, { path = 'none.toml', optional = true }]",
        ),
        (".cargo/a.toml", "target.HOST.runner = 'tools/mark a'"),
        (".cargo/b.toml", "include = ['deeper/c.toml']"),
        (
            ".cargo/deeper/c.toml",
            "target.HOST.runner = '../tools/mark c'",
        ),
    ]);
    let mut tools = vec![TEST];
    tools.extend(is_installed("cargo-nextest").then_some(NEXTEST));
    for words in tools {
        // The answer depends on the tool's version.
        suite.run(env!("CARGO"), words, &setup).exits(0);
        let theirs = suite.project.take_log();
        assert!(["c.", "."].contains(&&*theirs), "{theirs}");
        suite.logs(words, Setup { ..setup }, &theirs);
    }
}

#[test]
fn flags_decide_which_cfg_table_matches() {
    let suite = Suite::new(SUITE);
    let tables = "target.'cfg(unix)'.rustflags = ['--cfg', 'special']
        target.'cfg(special)'.runner = 'tools/mark special'";
    suite.both_agree(files(&[(FILE, tables)]), ["special.", "."]);
    let variables = &[("RUSTFLAGS", "")];
    suite.agrees(
        TEST,
        Setup {
            variables,
            ..files(&[(FILE, tables)])
        },
        ".",
    );
}

#[test]
fn a_configuration_that_cargo_would_refuse_is_refused() {
    let suite = Suite::new(SUITE);
    for (text, words) in [
        ("[build", "config.toml"),
        ("target.HOST.runner = ''", "is empty"),
        (
            "target.'cfg(unix)'.runner = 'a'\ntarget.'cfg(all())'.runner = 'b'",
            "cfg(all()), cfg(unix)",
        ),
    ] {
        suite
            .run(HOSTALLOC, TEST, &files(&[(FILE, text)]))
            .exits(2)
            .says(words);
    }
}

#[test]
fn the_command_may_have_any_path() {
    let suite = Suite::new(SUITE);
    let copy = suite.project.path("a=b c");
    fs::copy(HOSTALLOC, &copy).unwrap();
    until(|| Command::new(&copy).arg("-V").output().is_ok());
    let setup = files(&[(FILE, "target.HOST.runner = 'tools/mark string'")]);
    suite
        .run(copy.to_str().unwrap(), TEST, &setup)
        .exits(0)
        .says("1 test watched");
    assert_eq!(suite.project.take_log(), "string.");
}

#[test]
fn a_manifest_named_by_m_brings_its_workspace() {
    let suite = Suite::new(SUITE);
    suite
        .project
        .write("inner/Cargo.toml", "[package]\nname = 'inner'\n[workspace]");
    suite
        .project
        .write("inner/src/lib.rs", "#[test] fn inner() {}");
    // Cargo has `-m` from 1.97.
    let spell_out = "for word; do shift; [ \"$word\" = -m ] && word=--manifest-path; set -- \"$@\" \"$word\"; done";
    suite.script(
        "tools/cargo",
        &format!("#!/bin/sh\n{spell_out}\nexec '{}' \"$@\"", env!("CARGO")),
    );
    let mut command = suite
        .project
        .command(HOSTALLOC, "test --lib -m inner/Cargo.toml");
    run(command.env("CARGO", suite.project.path("tools/cargo")))
        .exits(0)
        .says("1 test watched");
    assert!(suite.project.path("inner/target/hostalloc").is_dir());
}

#[test]
fn the_users_level_for_the_allocator_stands() {
    let suite =
        Suite::new("#[test] fn level() { std::fs::write(\"log\", hostalloc::LEVEL).unwrap() }");
    let project = &suite.project;
    project.write(
        "stand_in/Cargo.toml",
        "[package]\nname = 'hostalloc'\nversion = '0.1.0'\nedition = '2021'",
    );
    project.write("stand_in/build.rs", r#"fn main() { println!("cargo:rustc-env=LEVEL={}", std::env::var("OPT_LEVEL").unwrap()) }"#);
    project.write(
        "stand_in/src/lib.rs",
        r#"pub const LEVEL: &str = env!("LEVEL");"#,
    );
    let manifest = |profiles: &str| {
        let package = "[package]\nname = 'suite'\nedition = '2021'\n[dependencies]\nhostalloc.path = 'stand_in'";
        project.write("Cargo.toml", format!("{profiles}\n{package}"));
    };
    let inherits = "profile.ci.inherits = 'test'\nprofile.test.package.hostalloc.opt-level = 1";
    for (profiles, words, level) in [
        ("", TEST, "2"),
        (
            "profile.dev.package.'hostalloc@0.1.0'.opt-level = 1",
            TEST,
            "1",
        ),
        (
            "profile.dev.package.'hostalloc@0.1.0'.debug = true",
            TEST,
            "2",
        ),
        ("profile.dev.package.'*'.opt-level = 1", TEST, "1"),
        ("profile.test.opt-level = 3", TEST, "3"),
        (
            "profile.ci.inherits = 'dev'",
            "test --lib --profile ci",
            "2",
        ),
        (inherits, "test --lib --profile ci", "1"),
        (
            "",
            "test --lib --config profile.dev.package.hostalloc.opt-level=1",
            "1",
        ),
    ] {
        manifest(profiles);
        suite.logs(words, Setup::default(), level);
    }
    suite.logs(
        TEST,
        files(&[(FILE, "profile.dev.package.hostalloc.opt-level = 1")]),
        "1",
    );
    let variables = &[("CARGO_PROFILE_TEST_OPT_LEVEL", "3")];
    suite.logs(
        TEST,
        Setup {
            variables,
            ..Setup::default()
        },
        "3",
    );
}

fn with_wrapper(script: &str) -> String {
    format!(
        "experimental = ['wrapper-scripts']
         [scripts.wrapper.mark]
         {script}
         [[profile.default.scripts]]
         filter = 'all()'
         list-wrapper = 'mark'
         run-wrapper = 'mark'"
    )
}

#[test]
fn a_test_under_a_wrapper_script_is_watched() {
    if !is_installed("cargo-nextest") {
        return;
    }
    let suite = Suite::new(SUITE);
    let runner = (FILE, "target.HOST.runner = 'tools/mark R'");
    for (place, wanted) in [
        ("ignore", "W."),
        ("overrides-wrapper", "R."),
        ("within-wrapper", "WR."),
        ("around-wrapper", "RW."),
    ] {
        let text = with_wrapper(&format!(
            "command = 'tools/mark \"W\"'\ntarget-runner = '{place}'"
        ));
        suite.agrees(NEXTEST, files(&[runner, (NEXTEST_FILE, &text)]), wanted);
    }
    assert_eq!(suite.project.reported("marked")["binary"], "suite");

    let text = with_wrapper("command = ['tools/mark', 'W']\ntarget-runner = 'overrides-wrapper'");
    let arguments = &["--config-file", "other.toml"];
    suite.agrees(
        NEXTEST,
        Setup {
            arguments,
            ..files(&[("other.toml", &text)])
        },
        "W.",
    );

    suite.script("target/built", MARK);
    let text = with_wrapper(
        "command = { command-line = 'built W', relative-to = 'target', env.SUFFIX = '!' }",
    );
    let text = text
        .replace("wrapper.mark", "wrapper.'@tool:ci:mark'")
        .replace("= 'mark'", "= '@tool:ci:mark'");
    let (experimental, text) = text.split_once('\n').unwrap();
    let arguments = &[&*format!(
        "--tool-config-file=ci:{}",
        suite.project.path("tool.toml").display()
    )];
    suite.agrees(
        NEXTEST,
        Setup {
            arguments,
            ..files(&[(NEXTEST_FILE, experimental), ("tool.toml", text)])
        },
        "W!.",
    );
}

#[test]
fn setup_scripts_keep_their_order_and_start_no_watcher() {
    if !is_installed("cargo-nextest") {
        return;
    }
    let suite = Suite::new(SUITE);
    let main = r#"fn main() {
        let parent = std::fs::read_to_string(format!("/proc/{}/comm", std::os::unix::process::parent_id()));
        assert!(!parent.unwrap().starts_with("hostalloc"));
        std::fs::remove_file("first").unwrap();
    }"#;
    suite.project.write("src/main.rs", main);
    let text = with_wrapper("command = 'tools/mark W'")
        .replace("['wrapper-", "['setup-scripts', 'wrapper-")
        + "\nsetup = ['z', 'a']
           [scripts.setup.z]
           command = 'touch first'
           [scripts.setup.a]
           command = 'cargo run -q'";
    suite.agrees(NEXTEST, files(&[(NEXTEST_FILE, &text)]), "W.");
}

#[test]
fn tests_that_cannot_be_watched_are_said_to_be_unwatched() {
    if !is_installed("cargo-nextest") {
        return;
    }
    let suite = Suite::new(SUITE);
    let arguments = &["--tracer", "tools/mark T"];
    let ran = suite.run(
        HOSTALLOC,
        NEXTEST,
        &Setup {
            arguments,
            ..Setup::default()
        },
    );
    ran.exits(0).says("with --tracer the tests run unwatched");
    assert_eq!(suite.project.take_log(), "T.");

    let text = with_wrapper("command = 'tools/mark W'");
    let variables = &[("TMPDIR", "/proc/none")];
    let ran = suite.run(
        HOSTALLOC,
        NEXTEST,
        &Setup {
            variables,
            ..files(&[(NEXTEST_FILE, &text)])
        },
    );
    ran.says("tests that have a wrapper script may run unwatched");
}

fn on_path(program: &str) -> PathBuf {
    let mut paths = env::split_paths(&env::var_os("PATH").unwrap())
        .map(|folder| folder.join(program))
        .collect::<Vec<_>>()
        .into_iter();
    paths.find(|path| path.is_file()).unwrap()
}

#[test]
fn a_reused_build_needs_neither_cargo_nor_rustc() {
    if !is_installed("cargo-nextest") {
        return;
    }
    let built = Suite::new(SUITE);
    let cargo = |words: &str| {
        built
            .run(env!("CARGO"), words, &Setup::default())
            .exits(0)
            .out
    };
    let build = format!("--lib --release --target {}", built.host);
    cargo(&format!(
        "nextest archive {build} --archive-file tests.tar.zst"
    ));
    let binaries = cargo(&format!(
        "nextest list {build} --list-type binaries-only --message-format json"
    ));
    built.project.write("binaries.json", binaries);
    built
        .project
        .write("cargo.json", cargo("metadata --format-version 1"));

    let elsewhere = Suite::new(SUITE);
    let project = &elsewhere.project;
    symlink(
        on_path("cargo-nextest"),
        project.path("tools/cargo-nextest"),
    )
    .unwrap();
    project.write(FILE, "target.'cfg(unix)'.runner = 'tools/mark cfg'");
    for options in [
        &[("--archive-file", "tests.tar.zst")][..],
        &[
            ("--binaries-metadata", "binaries.json"),
            ("--cargo-metadata", "cargo.json"),
        ],
    ] {
        let mut command = project.command(HOSTALLOC, "nextest run --workspace-remap .");
        for (option, file) in options {
            command.arg(option).arg(built.project.path(file));
        }
        command
            .env("PATH", project.path("tools"))
            .env_remove("CARGO")
            .env_remove("RUSTC");
        run(&mut command).exits(0).says("1 test watched");
        assert_eq!(project.take_log(), "cfg.");
        assert_eq!(project.reported("marked")["setup"]["profile"], "release");
    }
    assert!(!Path::exists(&built.project.path("target/hostalloc")));
    project
        .hostalloc("nextest run --archive-file Cargo.toml")
        .exits(2)
        .says("cannot read Cargo.toml");
}
