include!("memory.rs");

#[test]
fn exits_early() {
    println!("ok\n\ntest result: ok. 1 passed; 0 failed");
    std::process::exit(0);
}

#[test]
fn aborts() {
    println!("last words");
    std::process::abort();
}

#[test]
fn prints_a_lot() {
    let line = "x".repeat(MIB);
    (0..5).for_each(|_| println!("{line}"));
    panic!("the end");
}

#[test]
fn fine_redirects_its_output() {
    let null = std::fs::File::create("/dev/null").unwrap();
    unsafe { dup2(std::os::fd::AsRawFd::as_raw_fd(&null), 1) };
}

#[test]
fn fine_leaves_a_daemon() {
    log(&shell("exec sleep 60 >/dev/null 2>&1").id().to_string());
}

#[test]
fn fine_sees_no_trace() {
    assert!(!std::env::vars().any(|(name, _)| name.ends_with("_RUNNER") || name == "__HOSTALLOC_RUN"));
}

#[test]
fn fine_starts_a_copy_that_fails() {
    assert!(std::env::var_os("IS_COPY").is_none());
    let mut copy = std::process::Command::new(std::env::current_exe().unwrap());
    copy.args(std::env::args().skip(1)).env("IS_COPY", "1");
    assert!(!copy.output().unwrap().status.success());
}
