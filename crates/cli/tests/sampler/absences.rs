//! Where the sampler cannot work, a failure says why it has no lines.

use crate::support::{Project, is_installed, run};
use crate::{HOG, can_build};

#[test]
fn a_program_that_cannot_be_sampled_says_why_even_inside_a_script() {
    let project = Project::built("hog.c", HOG, "true");
    for (options, reason) in [
        ("-static", "the program is statically linked"),
        ("-fsanitize=address", "the program has a sanitizer"),
        ("-fsanitize=leak", "the program has a sanitizer"),
    ] {
        if can_build(
            &project,
            &format!("cc {options} hog.c -o hog -ldl"),
            options,
        ) {
            let said = format!("no lines, as {reason}");
            project.stopped("./hog").says(&said);
            run(project.watching("sh -c").arg("./hog; exit $?")).says(&said);
        }
    }
}

#[test]
fn it_can_be_turned_off() {
    let project = Project::built("hog.c", HOG, "cc -g hog.c -o hog -ldl");
    let off = |command| run(project.watching(command).env("HOSTALLOC_SITES", "off"));
    off("./hog").says("no lines, as HOSTALLOC_SITES is off");
    off("env").exits(0).never_says("sampler.so");
}

#[test]
fn memcheck_replaces_malloc() {
    if is_installed("valgrind") {
        let project = Project::built("hog.c", HOG, "cc -g hog.c -o hog -ldl");
        let ran = project.hostalloc("run --limit 90M -- valgrind -q ./hog");
        ran.says("no lines, as the program runs under Valgrind");
    }
}

#[test]
fn a_go_program_is_known_by_its_file() {
    let source = format!("{HOG}\n__attribute__((section(\".go.buildinfo\"))) char info[8];");
    let project = Project::built("hog.c", &source, "true");
    if can_build(&project, "cc -static hog.c -o hog -ldl", "-static") {
        project.stopped("./hog").says("no lines, as Go programs");
    }
}
