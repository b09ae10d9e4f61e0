//! The preloaded sampler, through the command. `src/sampling/tests` has its figures.

#![cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod absences;
mod figures;
mod lines;
mod outcomes;
#[allow(dead_code)]
#[path = "../runner/support.rs"]
mod support;

use std::process::Command;

use support::{HOSTALLOC, Project, Ran, run};

const HOG: &str = include_str!("programs/hog.c");

impl Project {
    /// A project with one source file, and the result of the shell command that builds it.
    fn built(name: &str, source: &str, script: &str) -> Self {
        let project = Self::empty();
        project.write(name, source);
        project.shell(script).exits(0);
        project
    }

    fn shell(&self, script: &str) -> Ran {
        run(self
            .command("sh", "-c")
            .arg(script)
            .env("HOSTALLOC", HOSTALLOC))
    }

    fn watching(&self, command: &str) -> Command {
        self.command(HOSTALLOC, &format!("run --limit 50M -- {command}"))
    }

    /// Runs a command that must be stopped.
    #[track_caller]
    fn stopped(&self, command: &str) -> Ran {
        run(&mut self.watching(command)).says("over its limit")
    }
}

/// `file:line` for the line of `source` that ends with the comment `label`.
fn place(file: &str, source: &str, label: &str) -> String {
    let is_it = |line: &str| line.ends_with(&format!("// {label}"));
    format!("{file}:{}", 1 + source.lines().position(is_it).unwrap())
}

/// The MiB that a failure blames on `place`.
#[track_caller]
fn blamed(ran: &Ran, place: &str) -> f64 {
    let mut lines = ran.out.lines().chain(ran.err.lines());
    let line = lines.find(|it| it.contains(&format!(" MiB  {place} ")));
    let line = line.unwrap_or_else(|| panic!("no {place} in {ran:#?}"));
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Says so if `program` lacks something that it needs.
fn can_build(project: &Project, script: &str, what: &str) -> bool {
    let can = project.shell(script).status.success();
    if !can {
        let note = format!("SKIPPED: {what} is not installed\n");
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    can
}

/// Builds the tests in `source` with the library that this test was built beside.
fn link_allocator(project: &Project, source: &str) {
    let own = std::env::current_exe().unwrap();
    let folder = own.parent().unwrap();
    let libraries = std::fs::read_dir(folder)
        .unwrap()
        .map(|it| it.unwrap().path());
    let is_ours = |name: &str| name.starts_with("libhostalloc-") && name.ends_with(".rlib");
    let libraries = libraries.filter(|it| is_ours(it.file_name().unwrap().to_str().unwrap()));
    let newest = libraries.max_by_key(|it| it.metadata().unwrap().modified().unwrap());
    let mut rustc = project.command("rustc", "--test -g --edition=2024");
    rustc.args(["--target", env!("TARGET_TRIPLE")]);
    rustc.arg(format!("--extern=hostalloc={}", newest.unwrap().display()));
    run(rustc.arg("-L").arg(folder).arg(source)).exits(0);
}
