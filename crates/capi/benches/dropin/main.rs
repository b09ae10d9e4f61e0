//! Compiles measure.cpp against each library, and runs it.

use std::path::Path;
use std::process::Command;

const SOURCES: [&str; 3] = [
    "benches/dropin/measure.cpp",
    "benches/dropin/baseline.cpp",
    "dropin/host_alloc.cpp",
];

fn main() {
    // `cargo test --all-targets` runs this too, on a debug build.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let executable = std::env::current_exe().expect("the benchmark's own path");
    let libraries = executable.parent().expect("its folder");
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("measure-dropin");

    for library in ["libhostalloc_c.a", "libhostalloc_c.so"] {
        run(Command::new("c++")
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .args(["-std=c++17", "-O2", "-pthread", "-Iinclude", "-Idropin"])
            .args(SOURCES)
            .arg(libraries.join(library))
            .args(["-ldl", "-o"])
            .arg(&program));
        println!("\n{library}");
        run(Command::new(&program).env("LD_LIBRARY_PATH", libraries));
    }
}

fn run(command: &mut Command) {
    let status = command.status();
    assert!(
        status.as_ref().is_ok_and(|status| status.success()),
        "{command:?}: {status:?}"
    );
}
