//! What happens to the other tests when their shared process is stopped or crashes.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::support::*;

/// `meet(n)` returns once `n` tests of this process have called it, and at once in a test that runs alone.
const PRELUDE: &str = r#"include!("memory.rs");
    fn is_alone() -> bool { std::env::args().any(|word| word == "--test-threads=1") }
    fn meet(tests: usize) {
        use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
        static CAME: AtomicUsize = AtomicUsize::new(0);
        CAME.fetch_add(1, SeqCst);
        while !is_alone() && CAME.load(SeqCst) < tests { pause(1) }
    }
    fn is_first_time(name: &str) -> bool { std::fs::File::create_new(name).is_ok() }
"#;

fn project(tests: &str) -> Project {
    Project::new(&format!("{PRELUDE}{tests}"))
}

#[test]
fn a_hog_with_the_process_to_itself_runs_once_and_then_apart() {
    let project = project(
        r#"#[test] fn a() { log(&format!("a {}", std::process::id())) }
        #[test] fn b_hog() { log("b"); pause(300); hold(200, 9000) }
        #[test] fn c() { log(&format!("c {}", std::process::id())) }"#,
    );
    let words = "test --lib --limit 60M -- --test-threads=1";
    let ran = project.hostalloc(words).exits(101);
    assert!(
        ran.out.starts_with(
            "\nrunning 3 tests\ntest a ... ok\ntest b_hog ... FAILED\ntest c ... ok\n"
        ),
        "{ran:?}"
    );
    assert_eq!(
        ran.out
            .matches("test result: FAILED. 2 passed; 1 failed")
            .count(),
        1
    );
    assert_eq!(project.take_log().lines().count(), 3);

    project
        .hostalloc(words)
        .exits(101)
        .says("FAILED b_hog: held");
    let log = project.take_log();
    let processes: Vec<_> = log
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .collect();
    assert_eq!(processes[0], processes[1], "{log}");
}

#[test]
fn a_hog_that_was_mended_shares_its_process_again() {
    let tests = |mib| {
        format!(
            r#"{PRELUDE} static READY: std::sync::OnceLock<()> = std::sync::OnceLock::new();
            #[test] fn a_sets_up() {{ READY.set(()).unwrap(); println!("a clue"); hold({mib}, {mib} * 40) }}
            #[test] fn b_relies() {{ assert!(READY.get().is_some()) }}"#
        )
    };
    let project = Project::new(&tests(200));
    let words = "test --lib --limit 60M -- --test-threads=1";
    (project.hostalloc(words).exits(101))
        .says("anything that a_sets_up printed was lost")
        .says("The tests of suite ran in several processes");
    (project.hostalloc(words).exits(101))
        .says("a clue")
        .never_says("was lost");
    project.write("src/lib.rs", tests(1));
    (project.hostalloc(words).exits(0)).never_says("several processes");
}

#[test]
fn a_doc_test_that_should_panic_fails_if_it_is_stopped() {
    let doc = |body| format!("//! ```should_panic\n//! {body}\n//! ```\n");
    let (hog, sound) = (doc("suite::hold(200, 9000);"), doc("panic!()"));
    let project = Project::new(&format!("{hog}{sound}include!(\"memory.rs\");"));
    let manifest = |year| format!("[package]\nname = 'suite'\nedition = '{year}'\n[workspace]");
    for edition in [2024, 2021] {
        project.write("Cargo.toml", manifest(edition));
        (project.hostalloc("test --doc --limit 60M").exits(101))
            .says("1 passed; 1 failed")
            .says("1 stopped");
    }
    // Nothing in this one's program says where it came from.
    let hog = doc("fn main() { suite::hold(200, 9000) }");
    project.write("src/lib.rs", format!("{hog}include!(\"memory.rs\");"));
    (project.hostalloc("test --doc --limit 60M").exits(101)).says("the run fails: a doc test");
}

#[test]
fn a_listing_that_hangs_at_a_stop_ends_with_the_run() {
    let project = project(
        r#"extern "C" fn early() {
            if std::env::args().any(|word| word == "--list") { log(&std::process::id().to_string()); pause(100_000) }
        }
        #[used] #[unsafe(link_section = ".init_array")] static EARLY: extern "C" fn() = early;
        #[test] fn hog() { hold(200, 100_000) }"#,
    );
    let mut command = project.command(HOSTALLOC, "test --lib --limit 60M --per-binary");
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut front = command.process_group(0).spawn().unwrap();
    let listing = project.await_log();
    signal(-(front.id() as i32), libc::SIGTERM);
    until(|| !is_alive(listing.trim()));
    assert!(!front.wait().unwrap().success());
}

#[test]
fn a_failure_before_a_stop_stays_a_failure_and_gets_its_output_back() {
    let project = project(
        r#"#[test] fn a_always() { println!("some clue"); panic!() }
        #[test] fn b_once() { assert!(!is_first_time("b")) }
        #[test] fn c_hog() { hold(200, 9000) }"#,
    );
    let mut command = project.command(HOSTALLOC, "test --lib --limit 60M -- --test-threads=1");
    (run(&mut command).exits(101))
        .says("0 passed; 3 failed")
        .says("some clue")
        .says("this output is from a second run of a_always")
        .says("b_once failed, but its output was lost");
}

#[test]
fn output_comes_back_although_the_failed_tests_do_not_fit_in_one_process() {
    let project = project(
        r#"fn fail(name: &str) {
            println!("clue of {name}");
            if !is_first_time(name) { std::mem::forget(black_box(vec![1_u8; 40 * MIB])); pause(500) }
            panic!()
        }
        #[test] fn a() { fail("a") }
        #[test] fn b() { fail("b") }
        #[test] fn c() { fail("c") }
        #[test] fn d_hog() { hold(200, 9000) }"#,
    );
    let words = "test --lib --limit 60M -- --test-threads=1";
    let ran = project.hostalloc(words).exits(101).says("4 failed");
    for clue in ["clue of a", "clue of b", "clue of c"] {
        assert_eq!(ran.out.matches(clue).count(), 1, "{ran:?}");
    }
    ran.never_says("output was lost");
}

#[test]
fn a_neighbour_that_fails_over_what_it_left_is_told_for_whom_it_was_killed() {
    let project = project(
        r#"#[test] fn hog() { meet(2); hold(200, 9000) }
        #[test] fn tidy() { assert!(is_first_time("scratch")); meet(2); pause(9000) }"#,
    );
    (project.hostalloc("test --lib --limit 60M").exits(101))
        .says("FAILED hog: held")
        .says("the first attempt at tidy was killed because of hog");
}

#[test]
fn a_crash_that_no_test_repeats_alone_still_fails_the_run() {
    let project = project(
        r#"#[test] fn a() { meet(2); if !is_alone() { std::process::abort() } }
        #[test] fn b() { meet(2); if !is_alone() { pause(9000) } }"#,
    );
    (project.hostalloc("test --lib").exits(101))
        .says("test result: FAILED. 2 passed; 0 failed")
        .says("SIGABRT")
        .says("none of which does that alone: a, b");
}

#[test]
fn a_process_that_fails_before_or_after_its_tests_fails_the_run() {
    let project = project(
        r#"unsafe extern "C" { fn atexit(call: extern "C" fn()); }
        extern "C" fn late() { unsafe { _exit(3) } }
        extern "C" fn early() {
            if std::env::var_os("EARLY").is_some() && !std::env::args().any(|word| word == "--list") { late() }
        }
        #[used] #[unsafe(link_section = ".init_array")] static EARLY: extern "C" fn() = early;
        #[test] fn a() { unsafe { atexit(late) } }
        #[test] fn b() {}"#,
    );
    project
        .hostalloc("test --lib")
        .exits(101)
        .says("(exit status: 3), while no test was running");
    run(project.command(HOSTALLOC, "test --lib").env("EARLY", "1"))
        .exits(101)
        .says("FAILED b: its process ended before the test began");
}

#[test]
fn closing_descriptors_loses_no_result_and_spoils_no_file() {
    let project = project(
        r#"unsafe extern "C" { fn close(descriptor: i32) -> i32; }
        fn become_a_daemon(file: &str) {
            (3..1024).for_each(|descriptor| _ = unsafe { close(descriptor) });
            std::mem::forget(std::fs::File::create(file));
        }
        #[test] fn a_fails_once() { become_a_daemon("a.txt"); assert!(!is_first_time("a")) }
        #[test] fn b_passes_once() { become_a_daemon("b.txt"); assert!(is_first_time("b")) }
        #[test] fn c_takes_every_number() {
            let file = std::fs::File::create("c.txt").unwrap();
            let own = std::os::fd::AsRawFd::as_raw_fd(&file);
            (own + 1..1024).for_each(|number| _ = unsafe { dup2(own, number) });
        }"#,
    );
    let mut runs = vec![
        ("test --lib -- --test-threads=1", 101),
        ("test --lib --isolate", 101),
    ];
    runs.extend(is_installed("cargo-nextest").then_some(("nextest run --no-fail-fast", 100)));
    for (words, status) in runs {
        for mark in ["a", "b"] {
            let _ = std::fs::remove_file(project.path(mark));
        }
        (project.hostalloc(words).exits(status)).never_says("hostalloc: FAILED");
        assert_eq!(project.reported("a_fails_once")["outcome"], "failed");
        assert_eq!(project.reported("b_passes_once")["outcome"], "passed");
        for file in ["a.txt", "b.txt", "c.txt"] {
            assert_eq!(std::fs::read(project.path(file)).unwrap(), b"", "{words}");
        }
    }
}

#[test]
fn under_nextest_a_signal_to_a_watcher_alone_ends_its_test() {
    if !is_installed("cargo-nextest") {
        return;
    }
    let project = project(
        r#"#[test] fn waits() { log(&std::os::unix::process::parent_id().to_string()); pause(40_000) }
        #[test] fn signals_its_group() {
            use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
            static HEARD: AtomicUsize = AtomicUsize::new(0);
            unsafe extern "C" { fn signal(number: i32, handler: extern "C" fn(i32)); }
            extern "C" fn hear(_: i32) { HEARD.fetch_add(1, SeqCst); }
            unsafe { signal(15, hear) };
            for _ in 0..5 { shell("kill -TERM 0").wait().unwrap(); pause(30) }
            assert!(HEARD.load(SeqCst) <= 5);
        }"#,
    );
    project.hostalloc("nextest run group").exits(0);
    std::thread::scope(|threads| {
        threads.spawn(|| signal(project.await_log().trim().parse().unwrap(), libc::SIGTERM));
        project
            .hostalloc("nextest run waits")
            .exits(100)
            .says("SIGTERM");
    });
}

#[test]
fn without_the_sampler_a_test_may_still_close_the_log() {
    let project = project(
        r#"unsafe extern "C" { fn close(descriptor: i32) -> i32; }
        #[test] fn a() {}
        #[test] fn b_closes() { (3..64).for_each(|descriptor| _ = unsafe { close(descriptor) }) }
        #[test] fn c_hog() { hold(200, 9000) }
        #[test] fn d() {}"#,
    );
    let hostalloc = |words: &str| {
        run(project
            .command(HOSTALLOC, words)
            .env("HOSTALLOC_SITES", "off"))
    };
    for mode in ["", "--isolate"] {
        let words = format!("test --lib {mode} --limit 60M -- --test-threads=1");
        (hostalloc(&words).exits(101))
            .says("3 passed; 1 failed")
            .says("FAILED c_hog: held")
            .never_says("io error");
    }
    if is_installed("cargo-nextest") {
        hostalloc("nextest run closes").exits(0);
    }
}

#[test]
fn no_new_process_starts_once_a_source_has_changed() {
    let project = project(
        r#"#[test] fn a_rewrites() { std::fs::write("src/lib.rs", include_str!("lib.rs")).unwrap() }
        #[test] fn b_hog() { pause(300); hold(200, 9000) }
        #[test] fn c() { log("c") }"#,
    );
    (project
        .hostalloc("test --lib --limit 60M -- --test-threads=1")
        .exits(101))
    .says("FAILED c: not run, because src/lib.rs has changed");
    assert_eq!(project.take_log(), "");
}

#[test]
fn a_binary_that_is_one_test_names_what_was_running() {
    let project =
        project("#[test] fn a_test_with_a_long_name() { hold(200, 9000) } #[test] fn b() {}");
    (project
        .hostalloc("test --lib --per-binary --limit 60M")
        .exits(101))
    .says("hostalloc: FAILED suite: held")
    .says("running: a_test_with_a_long_name");
}

#[test]
fn a_hog_or_a_crash_in_libtest_mimic_costs_one_test() {
    let project = project("");
    let manifest = "[package]\nname = 'suite'\nedition = '2024'\n[workspace]\n\
                    [dependencies]\nlibtest-mimic = '0.8'\n[[test]]\nname = 'data'\nharness = false";
    project.write("Cargo.toml", manifest);
    project.write(
        "tests/data.rs",
        r#"use libtest_mimic::{Arguments, Completion, Trial};
        fn main() {
            let trials = vec![
                Trial::test("a ... fine", || Ok(())).with_kind("k"),
                Trial::test("b hog", || Ok(suite::hold(200, 9000))),
                Trial::test("-c", || Err("some clue".into())).with_kind("k"),
                Trial::test("d", || panic!()).with_ignored_flag(true),
                Trial::ignorable_test("e", || Ok(Completion::ignored_with("no GPU"))),
                Trial::test("f", || Ok(())),
            ];
            let ahead = vec![
                Trial::test("slow", || Ok(suite::pause(500))),
                // Its end cannot be printed, as if the next test had been too quick for that.
                Trial::test("quick", || {
                    std::mem::forget(std::io::stdout().lock());
                    if std::env::var("AHEAD").unwrap() != "1" && std::fs::File::create_new("mark").is_ok() {
                        unsafe { suite::_exit(7) }
                    }
                    Ok(())
                }),
                Trial::test("aborts", || std::process::abort()),
            ];
            let trials = if std::env::var_os("AHEAD").is_some() { ahead } else { trials };
            libtest_mimic::run(&Arguments::from_args(), trials).exit()
        }"#,
    );
    for threads in [1, 2] {
        let _ = std::fs::remove_file(project.path("target/hostalloc/peaks"));
        (project
            .hostalloc(&format!(
                "test --test data --limit 60M -- --test-threads {threads}"
            ))
            .exits(101))
        .says("2 passed; 2 failed; 2 ignored")
        .says("FAILED b hog: held")
        .says("ignored (no GPU)")
        .says("---- -c ----\nsome clue");
    }
    let mut command = project.command(HOSTALLOC, "test --test data -- --test-threads 2");
    (run(command.env("AHEAD", "1")).exits(101))
        .says("2 passed; 1 failed")
        .says("FAILED aborts: ")
        .never_says("none of which");
    (run(command.env("AHEAD", "and another crash")).exits(101))
        .says("FAILED aborts: ")
        .says("(exit status: 7), while these were running, none of which");
}

#[test]
fn under_nextest_a_stop_is_explained_in_junit_and_a_retry_is_one_test() {
    if !is_installed("cargo-nextest") {
        return;
    }
    let project = project(
        r#"#[test] fn hog() { hold(200, 9000) } #[test] fn flaky() { assert!(!is_first_time("f")) }"#,
    );
    project.write(
        ".config/nextest.toml",
        "[profile.default.junit]\npath = 'junit.xml'",
    );
    (project
        .hostalloc("nextest run --retries 1 --no-fail-fast --limit 60M")
        .exits(100))
    .says("2 tests watched, 1 stopped");
    let junit = std::fs::read_to_string(project.path("target/nextest/default/junit.xml")).unwrap();
    let failure = junit
        .split("<failure")
        .nth(1)
        .unwrap()
        .split("</failure>")
        .next()
        .unwrap();
    assert!(failure.contains("over its limit of 60.0 MiB"), "{junit}");
    assert_eq!(project.reported("flaky")["outcome"], "passed");
}

#[test]
fn a_spike_that_no_look_saw_is_measured_again_alone() {
    let project = project(
        r#"unsafe extern "C" { fn kill(pid: u32, signal: i32); }
        #[test] fn a() {}
        #[test] fn b_spike() {
            let (watcher, stop, go_on) = (std::os::unix::process::parent_id(), 19, 18);
            if is_first_time("b") {
                unsafe { kill(watcher, stop) };
                hold(100, 0);
                unsafe { kill(watcher, go_on) };
            } else {
                hold(100, 9000);
            }
        }"#,
    );
    (project
        .hostalloc("test --lib --limit 40M -- --test-threads=1")
        .exits(101))
    .says("1 passed; 1 failed")
    .says("FAILED b_spike: held")
    .never_says("b_spike ... ok");
}

#[test]
fn tests_that_each_fit_are_not_stopped_for_their_sum_but_a_hog_on_a_pool_is() {
    let project = project(
        r#"fn fits() { log("ran"); let _block = black_box(vec![1_u8; 50 * MIB]); meet(3); pause(500) }
        #[test] fn fits_a() { fits() }
        #[test] fn fits_b() { fits() }
        #[test] fn fits_c() { fits() }

        static POOL: std::sync::LazyLock<std::sync::mpsc::Sender<usize>> = std::sync::LazyLock::new(|| {
            let (sender, jobs) = std::sync::mpsc::channel();
            std::thread::spawn(move || jobs.iter().for_each(|mib| hold(mib, 90 * mib as u64)));
            sender
        });
        #[test] fn pool_starter() { POOL.send(0).unwrap(); meet(2); pause(if is_alone() { 0 } else { 9000 }) }
        #[test] fn pool_user() { meet(2); POOL.send(200).unwrap(); pause(9000) }"#,
    );
    project
        .hostalloc("test --lib --limit 70M fits")
        .exits(0)
        .never_says("run again");
    assert_eq!(project.take_log(), "ran\n".repeat(3));
    (project.hostalloc("test --lib --limit 70M pool").exits(101))
        .says("1 passed; 1 failed")
        .says("FAILED pool_user: held");
}

#[test]
fn memory_that_piles_up_fails_no_test_and_is_not_stopped_next_time() {
    let leaks = (0..8).map(|n| {
        format!("#[test] fn t{n}() {{ std::mem::forget(black_box(vec![1_u8; 20 * MIB])); pause(150) }}\n")
    });
    let project = project(&leaks.collect::<String>());
    let words = "test --lib --limit 90M -- --test-threads=1";
    (project.hostalloc(words).exits(0))
        .says("8 passed; 0 failed")
        .says("Memory piled up in suite")
        .says("(suite), at src/lib.rs:");
    project
        .hostalloc(words)
        .exits(0)
        .says("8 passed; 0 failed")
        .never_says("run again");
}
