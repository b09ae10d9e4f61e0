//! Limits, where they come from, and the records of what was held.

use crate::support::*;

const HOGS: &str = include_str!("suites/hogs.rs");
const RUNAWAYS: [&str; 6] = [
    "small_blocks",
    "c_heap",
    "shared_mapping",
    "grandchild",
    "orphan",
    "forks_that_write",
];

#[test]
fn each_kind_of_runaway_costs_one_test() {
    let project = Project::new(HOGS);
    let mut shared = project.hostalloc("test --lib --limit 100MiB").exits(101);
    for test in RUNAWAYS {
        shared = shared.says(&format!("hostalloc: FAILED {test}: held "));
    }
    shared.says("3 passed; 6 failed");

    let mut ran = project
        .hostalloc("test --isolate --no-fail-fast --limit 100MiB")
        .exits(101);
    for test in RUNAWAYS {
        ran = ran.says(&format!("hostalloc: FAILED {test}: held "));
    }
    ran.says("over its limit of 100.0 MiB (--limit)")
        .says("3 passed; 6 failed")
        .says("FAILED src/lib.rs - (line 1): held")
        .says("FAILED src/lib.rs - (line 7): held")
        .says("src/lib.rs - (line 10) ... ok")
        .says("13 tests watched, 9 stopped");
    let shared = project.reported("fine_forks_that_share")["peak_bytes"]
        .as_u64()
        .unwrap();
    assert!((58..70).contains(&(shared >> 20)), "{shared}");
}

#[test]
fn nextest_has_limits_and_real_skips() {
    if !is_installed("cargo-nextest") {
        return;
    }
    let project = Project::new(HOGS);
    project.configure("[[tests]]\nmatch = 'small_*'\nneeds = '900TiB'");
    (project
        .hostalloc("nextest run --no-fail-fast --limit 100MiB")
        .exits(100))
    .says("3 passed, 5 failed, 1 skipped")
    .says("hostalloc: FAILED grandchild: held")
    .never_says("logfile")
    .never_says("matches no test");
    assert_eq!(project.reported("small_blocks")["outcome"], "skipped");
    project.write("src/lib.rs", "#[test] fn quits() { std::process::exit(0) }");
    project
        .hostalloc("nextest run")
        .exits(100)
        .says("ended before the test did");
}

#[test]
fn the_most_specific_limit_wins() {
    let project = Project::new("include!(\"memory.rs\"); #[test] fn large() { hold(60, 1000) }");
    let with_variable = |words| {
        run(project
            .command(HOSTALLOC, words)
            .env("HOSTALLOC_TEST_LIMIT", "31M"))
    };
    project.configure("\u{feff}limit = ' 30 mib '\r\n");
    project
        .hostalloc("test --lib")
        .exits(101)
        .says("30.0 MiB (/");
    with_variable("test --lib").says("31.0 MiB (HOSTALLOC_TEST_LIMIT)");
    with_variable("test --lib --limit=32M").says("32.0 MiB (--limit)");
    with_variable("test --lib --limit none").exits(0);
    let entry = "\u{feff}\n[[tests]]\nmatch = 'l*'\nlimit = '33M'";
    project.configure(
        entry
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    with_variable("test --lib --limit=32M")
        .says("33.0 MiB")
        .says("hostalloc.toml:2)");
}

#[test]
fn bad_input_is_refused_before_the_build() {
    let project = Project::new("");
    project
        .hostalloc("test --limit 2")
        .exits(2)
        .says("add a unit");
    project
        .hostalloc("test --baseline missing.json")
        .exits(2)
        .says("missing.json");
    project
        .hostalloc("nextest list")
        .exits(2)
        .says("only `run`");
    project
        .hostalloc("report")
        .exits(2)
        .says("no run has left records");
    project.configure("\n[[tests]]\nmatch = 'a'\nlimt = '1G'");
    project
        .hostalloc("test")
        .exits(2)
        .says("hostalloc.toml:4: `limt`");
    assert!(!project.path("target").exists());
}

#[test]
fn needs_that_cannot_fit_are_a_real_skip() {
    let project = Project::new("#[test] fn huge() { panic!() } #[test] fn small() {}");
    project.configure("[[tests]]\nmatch = 'huge'\nneeds = '2GiB'\n[[tests]]\nmatch = 'typo'\n[[tests]]\nmatch = 'h*'");
    (project.hostalloc("test --budget 1GiB").exits(0))
        .says("test huge ... ignored, needs 2.0 GiB, over the shared limit of 1.0 GiB (--budget)")
        .says("1 passed; 0 failed; 1 ignored")
        .says("hostalloc.toml:4: \"typo\" matches no test")
        .says("hostalloc.toml:6: \"h*\" has no effect");
    project
        .hostalloc("test --lib small")
        .exits(0)
        .never_says("matches no test");
    let mut strict = project.command(HOSTALLOC, "test --lib --budget 1GiB");
    run(strict.env("HOSTALLOC_ON_SKIP", "fail"))
        .exits(101)
        .says("1 passed; 1 failed");
}

#[test]
fn the_baseline_gates_what_is_held() {
    let project = Project::new(
        "include!(\"memory.rs\");
         #[test] fn grows() { hold(std::env::var(\"MIB\").unwrap().parse().unwrap(), 300) }",
    );
    let holding = |mib, words| {
        run(project
            .command(HOSTALLOC, words)
            .env("MIB", mib)
            .env("HOSTALLOC_REPORT", "kept"))
    };
    holding("40", "test --lib").exits(0);
    project.write("base.json", project.hostalloc("report --format json").out);
    holding("80", "test --lib --baseline base.json")
        .exits(1)
        .says("grows");
    holding("40", "test --lib --baseline base.json").exits(0);
    project.configure("[[tests]]\nmatch = 'grows'\ntolerance = '150%'");
    holding("80", "test --lib --baseline base.json").exits(0);
    project.hostalloc("report --baseline base.json").exits(0);
    assert_eq!(project.path("kept").read_dir().unwrap().count(), 4);
}

#[test]
fn a_spike_that_no_look_saw_still_fails_and_a_mapped_file_does_not() {
    let project = Project::new(
        r#"include!("memory.rs");
        unsafe extern "C" { fn kill(pid: u32, signal: i32); fn prctl(option: i32, ...); fn munmap(at: *mut u8, bytes: usize); }

        /// As if the watcher were starved of processor time.
        fn unseen(work: impl FnOnce()) {
            const PR_SET_THP_DISABLE: i32 = 41;
            let (watcher, stop, go_on) = (std::os::unix::process::parent_id(), 19, 18);
            unsafe { prctl(PR_SET_THP_DISABLE, 1_usize, 0_usize, 0_usize, 0_usize); kill(watcher, stop) };
            work();
            unsafe { kill(watcher, go_on) };
        }

        #[test] fn spike() { unseen(|| hold(100, 0)) }

        #[test] fn file() {
            std::fs::File::create("large").unwrap().set_len(100 << 20).unwrap();
            let file = std::fs::File::open("large").unwrap();
            std::io::copy(&mut &file, &mut std::io::sink()).unwrap();
            unseen(|| unsafe {
                let pages = mmap(std::ptr::null_mut(), 100 * MIB, 1, 1, std::os::fd::AsRawFd::as_raw_fd(&file), 0);
                (0..100 * MIB).step_by(4096).for_each(|at| _ = pages.add(at).read_volatile());
                munmap(pages, 100 * MIB);
            })
        }"#,
    );
    (project
        .hostalloc("test --lib --isolate --limit 40M -- --test-threads=1")
        .exits(101))
    .says("file ... ok")
    .says("FAILED spike: held");
}

#[test]
fn a_count_during_a_free_does_not_lower_the_peak() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let tests = names.map(|name| format!("#[test] fn {name}() {{ hold(60, 400) }}"));
    let project = Project::new(&format!("include!(\"memory.rs\"); {}", tests.join("\n")));
    // So near the limit, the looks are frequent.
    (project.hostalloc("test --lib --isolate --limit 70MiB")).exits(0);
    for name in names {
        let held = project.reported(name)["held_bytes"].as_u64().unwrap();
        assert!(held >= 60 << 20, "{name} held {held}");
    }
}
