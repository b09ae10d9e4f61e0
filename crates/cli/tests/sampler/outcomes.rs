//! The sampler changes no program's outcome.

use crate::support::{HOSTALLOC, Project, run};
use crate::{HOG, blamed, can_build, place};

const TRAPS: &str = include_str!("programs/traps.c");

fn traps() -> Project {
    let build = "cc -g -w -pthread traps.c -o traps -ldl -Wl,-z,now";
    Project::built("traps.c", TRAPS, build)
}

/// `script` must give the same status and output under the runner as by itself.
#[track_caller]
fn assert_unchanged(project: &Project, script: &str) -> String {
    let script = format!("{script} 2>&1; echo status $?");
    let mut watched = project.command("timeout", "50");
    watched.args([HOSTALLOC, "run", "--", "sh", "-c", &script]);
    let (alone, watched) = (project.shell(&script), run(&mut watched));
    assert_eq!(watched.out, alone.out, "{script}\n{}", watched.err);
    alone.out
}

#[test]
fn no_trap_breaks_a_program() {
    let project = traps();
    for trap in [
        "wrong_tables",
        "small_stack",
        "registered_frames",
        "forks",
        "signals",
        "few_calls",
        "inherited_filter",
        "filter_and_copied_environment",
        "traces",
        "cancelled",
    ] {
        let said = assert_unchanged(&project, &format!("./traps {trap}"));
        assert!(said.ends_with("status 0\n"), "{trap}: {said}");
    }
    // Inside a container's own filter, the kernel refuses this mode.
    assert_unchanged(&project, "./traps strict_mode");

    project
        .stopped("./traps few_calls stays")
        .says("no lines, as the program confines itself");
}

#[test]
fn sanitizers_find_what_they_find_without_it() {
    let source = "#include <stdlib.h>\n#include <stdio.h>\n\
        const char *OPTIONS(void) { return \"exitcode=9\"; }\n\
        void *volatile sink;\n\
        int main(void) { for (int i = 0; i < 20; i++) sink = malloc(1 << 20); sink = 0; puts(\"ran\"); fflush(0); }";
    let project = Project::built("leaks.c", source, "true");
    for (options, environment) in [
        ("-fsanitize=address", ""),
        ("-fsanitize=address", "ASAN_OPTIONS=exitcode=7"),
        ("-fsanitize=address -DOPTIONS=__asan_default_options", ""),
        ("-fsanitize=address -static-libasan", ""),
        ("-fsanitize=leak", ""),
    ] {
        if can_build(&project, &format!("cc -g {options} leaks.c"), options) {
            let script =
                format!("({environment} ./a.out 2>&1; echo $?) | grep -E '^(ran|SUMMARY|[0-9]+$)'");
            assert!(assert_unchanged(&project, &script).starts_with("ran\n"));
        }
    }
}

#[test]
fn a_c_program_can_load_a_cpp_plugin() {
    let project = Project::built("hog.c", HOG, "cc -g hog.c -o hog -ldl");
    let plugin = "extern \"C\" void *take(unsigned long bytes) {\n\
        try { throw 1; } catch (int) { return new char[bytes]; } }";
    project.write("plugin.cpp", plugin);
    let build = "c++ -shared -fPIC plugin.cpp -o first.so && \
        for name in other $(seq -f copy%g 0 39); do ln -s first.so $name.so; done";
    project.shell(build).exits(0);
    assert_eq!(
        assert_unchanged(&project, "./hog plugins ends"),
        "status 0\n"
    );
}

#[test]
fn the_users_own_preload_is_kept_and_a_shared_allocator_counts_once() {
    let project = Project::built("hog.c", HOG, "cc -g hog.c -o hog -ldl");
    let allocator = "#include <sys/mman.h>\n#include <unistd.h>\n\
        static char *next, *end;\n\
        void *malloc(size_t bytes) {\n\
            bytes = (bytes + 15) & -16;\n\
            if (bytes > end - next) end = (next = mmap(0, bytes + 4000000, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) + bytes + 4000000;\n\
            return (next += bytes) - bytes;\n\
        }\n\
        void free(void *block) {}\n\
        __attribute__((constructor)) static void greet(void) { write(1, \"mine\\n\", 5); }";
    project.write("mine.c", allocator);
    project
        .shell("cc -w -shared -fPIC mine.c -o mine.so")
        .exits(0);
    // The runner itself must not get this allocator, so its variable is set around the program.
    let script = "LD_PRELOAD=$LD_PRELOAD:./mine.so exec ./hog";
    let ran = run(project.watching("sh -c").arg(script)).says("mine");
    let mib = blamed(&ran, &place("hog.c", HOG, "heap"));
    assert!((40.0..66.0).contains(&mib), "{mib}");
    ran.never_says("in malloc");

    let ran = run(project
        .watching("printenv LD_PRELOAD")
        .env("LD_PRELOAD", "libm.so.6 libc.so.6"));
    ran.exits(0).says("sampler.so:libm.so.6:libc.so.6\n");
}

#[test]
fn limits_on_files_and_address_space_kill_nothing() {
    let project = Project::built("hog.c", HOG, "cc -g hog.c -o hog -ldl");
    for limit in ["-f 2100", "-f 20"] {
        let script = format!("ulimit {limit}; $HOSTALLOC run -- ./hog heap ends");
        project.shell(&script).exits(0);
    }
    assert_eq!(
        assert_unchanged(&project, "ulimit -f 0; ./hog heap ends"),
        "status 0\n"
    );
    assert_eq!(
        assert_unchanged(&project, "ulimit -v 4500; env true"),
        "status 0\n"
    );
    let ran = run(project
        .watching("sh -c")
        .arg("ulimit -v 100000; exec ./hog"));
    ran.says("no lines, as `ulimit -v` is under 128.0 MiB");
}

#[test]
fn a_process_that_outlives_the_runner_goes_on_in_silence() {
    let project = Project::built("hog.c", HOG, "cc -g hog.c -o hog -ldl");
    let script = "(until [ -e go ]; do sleep 0.05; done; ./hog heap ends; echo $?) >log 2>&1 &";
    run(project.watching("sh -c").arg(script)).exits(0);
    project.write("go", "");
    assert_eq!(project.await_log(), "0\n");
}

#[test]
fn a_runner_inside_a_test_has_its_own_samples() {
    let project = Project::built("hog.c", HOG, "cc -g hog.c -o hog -ldl");
    let script = "$HOSTALLOC run --limit 500M -- sh -c '! $HOSTALLOC run --limit 50M -- ./hog'";
    let ran = project.shell(script).exits(0);
    assert!(blamed(&ran, &place("hog.c", HOG, "heap")) > 40.0);
    let list = project.shell("$HOSTALLOC run -- $HOSTALLOC run -- printenv LD_PRELOAD");
    assert_eq!(list.out.matches("sampler.so").count(), 1, "{list:?}");
}
