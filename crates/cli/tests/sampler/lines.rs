//! What a stopped program is told about its lines.

use crate::support::{Project, run};
use crate::{HOG, blamed, place};

fn hog() -> Project {
    Project::built("hog.c", HOG, "cc -g hog.c -o hog -ldl")
}

fn in_hog(label: &str) -> String {
    place("hog.c", HOG, label)
}

#[test]
fn a_deep_stack_keeps_the_tests_own_frame() {
    let ran = hog().stopped("./hog deep");
    assert!(blamed(&ran, &in_hog("heap")) > 40.0);
    ran.says(&format!("called from {}\n", in_hog("descent")))
        .says(&format!("called from {}\n", in_hog("main")))
        .never_says("child process");
}

#[test]
fn lines_are_ranked_by_what_is_in_real_memory() {
    let project = hog();
    let ran = project.stopped("./hog untouched");
    assert_eq!(blamed(&ran, &in_hog("mapping")), 20.0);
    assert!(blamed(&ran, &in_hog("heap")) > 24.0);
    // The C library's own bookkeeping is real memory too, and could be anywhere.
    for label in ["untouched", "only read"] {
        let place = format!("MiB  {} ", in_hog(label));
        assert!(!ran.err.contains(&place) || blamed(&ran, &in_hog(label)) < 5.0);
    }
}

#[test]
fn each_of_many_libraries_is_named_and_so_is_one_that_was_unloaded() {
    let project = hog();
    for name in ["copy", "first", "other"] {
        let source = "#include <stdlib.h>\nvoid *take(size_t bytes) { return malloc(bytes); }";
        project.write(&format!("{name}.c"), source);
    }
    let build = "for name in copy first other; do cc -g -shared -fPIC $name.c -o $name.so; done; \
        for i in $(seq 0 39); do cp copy.so copy$i.so; done";
    project.shell(build).exits(0);
    let ran = project.stopped("./hog plugins");
    assert_eq!(blamed(&ran, "copy.c:2"), 40.0);
    assert_eq!(blamed(&ran, "first.c:2"), 4.0);
    assert!(blamed(&ran, "other.c:2") > 2.0);
}

#[test]
fn a_child_is_named_and_a_rebuilt_program_is_not_misread() {
    let project = hog();
    let ran = run(project.watching("sh -c").arg("./hog; exit $?"));
    ran.says(&format!(
        "{} in take, in the child process `hog`",
        in_hog("heap")
    ));

    // The new file has other lines at the same addresses.
    project.write("moved.c", format!("\n\n\n{HOG}"));
    let build =
        "cc -g -Wl,--build-id hog.c -o hog -ldl && cc -g -Wl,--build-id moved.c -o moved -ldl";
    project.shell(build).exits(0);
    let reported = |script| {
        let mut command = project.command(crate::HOSTALLOC, "run --name hog -- sh -c");
        run(command.arg(script)).exits(0);
        project.reported("hog").to_string()
    };
    assert!(reported("./hog heap ends").contains("hog.c"));
    assert!(!reported("./hog heap ends; mv moved hog").contains("moved.c"));
}

#[test]
fn a_cpp_program_in_a_build_folder_gets_a_relative_path() {
    let source = "#include <unistd.h>\n#include <vector>\n\
        namespace app { struct Grid { std::vector<std::vector<char>> rows; void grow(std::size_t); }; }\n\
        void app::Grid::grow(std::size_t bytes) { rows.emplace_back(bytes, 1); }\n\
        int main() { app::Grid grid; for (int i = 0; i < 60; i++) grid.grow(1 << 20); sleep(50); }";
    let build = "mkdir build && cd build && c++ -g ../src/grid.cpp -o grid";
    let project = Project::built("src/grid.cpp", source, build);
    let ran = run(project
        .watching("./grid")
        .current_dir(project.path("build")));
    ran.says(" MiB  ../src/grid.cpp:4 in Grid::grow\n")
        .says("called from ../src/grid.cpp:5")
        .never_says("Rust");
}

#[test]
fn without_debug_info_a_c_program_gets_functions_and_no_word_of_cargo() {
    let ran = Project::built("hog.c", HOG, "cc hog.c -o hog -ldl").stopped("./hog");
    ran.says(" MiB  take\n")
        .says("build with debug info")
        .never_says("CARGO");
}
