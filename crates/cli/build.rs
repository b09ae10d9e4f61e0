//! Compiles the library that the runner preloads, for the command to embed.
//!
//! Cargo cannot build one package's library for another to embed, so this calls the compiler itself.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SOURCE: &str = "src/sampling/preload/mod.rs";
/// Before glibc 2.34 these hold `dlsym` and the thread functions. Later ones and musl accept them.
const NEEDED: [&str; 2] = ["libdl.so.2", "libpthread.so.0"];

fn main() {
    let stacks = hostalloc_stacks::SOURCE_FOLDER;
    for source in ["src/sampling/preload", "src/sampling/events.rs", stacks] {
        println!("cargo::rerun-if-changed={source}");
    }
    // Tests compile programs for the same target.
    println!("cargo::rustc-env=TARGET_TRIPLE={}", variable("TARGET"));
    let out = PathBuf::from(variable("OUT_DIR"));
    let library = out.join("sampler.so");
    fs::write(&library, "").expect("OUT_DIR is writable");

    let target = ["OS", "ARCH", "POINTER_WIDTH", "ENDIAN"];
    let target = target.map(|part| variable(&format!("CARGO_CFG_TARGET_{part}")));
    let is_supported = matches!(
        target.each_ref().map(String::as_str),
        ["linux", "x86_64" | "aarch64", "64", "little"]
    );
    // `cargo check` for another target must work with no linker for it. The runner says that it has
    // no sampler.
    if is_supported && let Err(error) = build(&out, &library) {
        fs::write(&library, "").expect("OUT_DIR is writable");
        warn(&format!("the command will have no sampler: {error}"));
    }
}

fn build(out: &Path, library: &Path) -> Result<(), String> {
    let stacks = out.join("libhostalloc_stacks.rlib");
    let source = Path::new(hostalloc_stacks::SOURCE_FOLDER).join("lib.rs");
    run(compiler("hostalloc_stacks", "rlib", &source, &stacks).arg("--cap-lints=allow"))?;

    let mut sampler = compiler("hostalloc_sampler", "cdylib", Path::new(SOURCE), library);
    sampler.arg(format!("--extern=hostalloc_stacks={}", stacks.display()));
    sampler.args(["-Clto", "-Wclippy::undocumented_unsafe_blocks"]);
    sampler.args(["-Clink-arg=-Wl,-Bsymbolic,-z,now,-z,nodelete,--no-as-needed"]);
    // Linking to empty stand-ins records the names, and no symbol versions.
    let empty = out.join("empty.rs");
    let nothing = "#![no_std] #[panic_handler] fn f(_: &core::panic::PanicInfo) -> ! { loop {} }";
    fs::write(&empty, nothing).map_err(|error| error.to_string())?;
    for name in NEEDED {
        // The compiler looks for libraries of its own in `OUT_DIR`, so the file has another name.
        let stand_in = out.join(format!("stand-in-{name}"));
        let options = [
            "--cap-lints=allow",
            &format!("-Clink-arg=-Wl,-soname,{name}"),
        ];
        run(compiler("empty", "cdylib", &empty, &stand_in).args(options))?;
        sampler.arg(format!("-Clink-arg={}", stand_in.display()));
    }
    run(&mut sampler)
}

/// The user's profile and flags are left out: the library runs in every test, and is always fast.
fn compiler(name: &str, kind: &str, source: &Path, output: &Path) -> Command {
    // Under `cargo clippy`, this is how the library is linted.
    let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok();
    let wrapper = wrapper.filter(|path| path.ends_with("clippy-driver"));
    let mut programs = wrapper.into_iter().chain([variable("RUSTC")]);
    let mut command = Command::new(programs.next().expect("there is a compiler"));
    command.args(programs).arg(source).arg("-o").arg(output);
    command.args(["--crate-name", name, "--crate-type", kind, "--edition=2024"]);
    command.args(["--target", &variable("TARGET")]);
    command.args(["-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort"]);
    command.args(["-Cforce-unwind-tables", "-Cstrip=debuginfo"]);
    command.args(["-Ctarget-feature=-crt-static", "-Clink-arg=-nostdlib"]);
    command.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    command
}

fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| error.to_string())?;
    let said = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(said.into());
    }
    warn(&said);
    Ok(())
}

fn warn(text: &str) {
    for line in text.lines() {
        println!("cargo::warning={line}");
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}
