//! Programs that are not linked as Cargo links a test. Each is built here, with `rustc`.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{child, subjects};

/// The file that `source` compiles to, and the folder that holds it. `None` if it could not run.
fn compile(source: &str, flags: &[&str]) -> Option<(TempDir, PathBuf)> {
    if hostalloc::__private::child::target_runner().is_some() {
        println!("SKIPPED: it builds a program for this machine");
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("input.rs"), folder.path().join("output"));
    std::fs::write(&input, source).unwrap();
    let dependencies = subjects::binary().parent().unwrap();
    let built = Command::new("rustc")
        .args(["--edition=2024", "-Cstrip=debuginfo"])
        .args(flags)
        .arg(format!(
            "--extern=hostalloc={}",
            subjects::library().display()
        ))
        .arg(format!("-L{}", dependencies.display()))
        .args([&input, &"-o".into(), &output])
        .status();
    assert!(built.unwrap().success());
    Some((folder, output))
}

#[test]
fn with_a_shared_std_one_warning_stands_for_the_false_misuses_and_leaks() {
    const SUITE: &str = r#"
        #[global_allocator]
        static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

        #[hostalloc::test(no_leaks)]
        fn trades_blocks_with_std() {
            for number in 0..1000 {
                let mut text = format!("{number:100}").to_uppercase();
                text.reserve(2000);
                std::ffi::CString::new(text).unwrap();
                std::env::current_dir().unwrap().push("x".repeat(500));
            }
            assert!(hostalloc::try_vec(0u8, 1 << 30).is_err());
        }"#;
    let Some((_folder, binary)) = compile(SUITE, &["--test", "-Cprefer-dynamic"]) else {
        return;
    };
    let std_folder = Command::new("rustc").arg("--print=target-libdir").output();
    let std_folder = String::from_utf8(std_folder.unwrap().stdout).unwrap();
    let output = child::command(binary)
        .env("LD_LIBRARY_PATH", std_folder.trim())
        .env("HOSTALLOC_LIMIT", "100M")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(said.matches("std is a shared library").count(), 1, "{said}");
    assert!(!said.contains("misuse:"), "{said}");
}

#[test]
fn a_thread_may_end_after_a_library_that_it_allocated_in_was_unloaded() {
    const PLUGIN: &str = r#"
        #[global_allocator]
        static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

        #[unsafe(no_mangle)]
        extern "C" fn allocate() {
            std::hint::black_box(vec![1u8; 100]);
        }"#;
    const PATH: &str = "PLUGIN_PATH";
    let load_call_and_unload = || {
        // SAFETY: the library has no constructors, and the function has this type.
        unsafe {
            let library = libloading::Library::new(std::env::var_os(PATH).unwrap()).unwrap();
            library.get::<extern "C" fn()>("allocate").unwrap()();
        }
    };
    let on_a_thread = || std::thread::spawn(load_call_and_unload).join().unwrap();
    if std::env::var_os(PATH).is_some() {
        child::run(&[], on_a_thread).passed();
    } else if let Some((_folder, plugin)) = compile(PLUGIN, &["--crate-type=cdylib"]) {
        child::run(&[(PATH, plugin.to_str().unwrap())], on_a_thread).passed();
    }
}

#[test]
#[cfg(feature = "device")]
fn a_main_that_ends_in_pthread_exit_is_not_kept_alive_by_the_pools_threads() {
    const PROGRAM: &str = r#"
        #![no_main]

        unsafe extern "C-unwind" {
            fn pthread_exit(result: *mut ()) -> !;
        }

        fn pin() {
            hostalloc::PinnedBuffer::<u8>::zeroed(8 << 20).unwrap();
        }

        #[unsafe(no_mangle)]
        extern "C-unwind" fn main() {
            pin();
            std::thread::spawn(|| {
                std::thread::sleep(std::time::Duration::from_millis(400));
                println!("trimmed {}", hostalloc::trim_pinned());
            });
            unsafe { pthread_exit(std::ptr::null_mut()) }
        }"#;
    if let Some((_folder, binary)) = compile(PROGRAM, &[]) {
        // The pool's threads block every other signal.
        let mut command = child::command("timeout");
        command.args(["--signal=KILL", "60"]).arg(binary);
        command.envs([
            ("HOSTALLOC_BACKEND", "host"),
            ("HOSTALLOC_PINNED_IDLE", "8M"),
        ]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout, b"trimmed 8388608\n");
    }
}
