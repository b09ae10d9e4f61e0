// What the process that started this one has used. The generated suites include this file too.

fn watchers_seconds() -> f64 {
    let parent = std::os::unix::process::parent_id();
    let threads = std::fs::read_dir(format!("/proc/{parent}/task")).unwrap();
    let nanoseconds = threads.filter_map(|thread| {
        // Under `--isolate`, a thread of another test's may have just ended.
        let figures = std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        Some(figures.split(' ').next().unwrap().parse::<f64>().unwrap())
    });
    nanoseconds.sum::<f64>() / 1e9
}
