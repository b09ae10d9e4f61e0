//! Holds the runner's figure for each way to hold memory against the cgroup's own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use crate::MIB;
use crate::cgroup::{JOB, Tree, Version};
use crate::judge::{Report, Verdict};

const TAKEN_MIB: usize = 40;
const FOLDER: &str = "/shm/ways";
const RECORDS: &str = "/tmp/records";

/// As `ways.c` names them.
const COUNTED: &str = "heap huge_pages untouched page_tables threads given_back idle_forks \
    writing_forks small_forks one_address_space shared shared_by_forks memfd memfd_allocated \
    memfd_mapped_twice memfd_closed segment segment_detached file_open file_removed file_mapped \
    files_closed old_file_read old_file_extended";
/// The manual names these. They also show that the comparison can fail.
const LEFT_OUT: &str = "sockets";

pub fn judge(version: Version, report: &mut Report) {
    for (ways, is_counted) in [(COUNTED, true), (LEFT_OUT, false)] {
        for way in ways.split_whitespace() {
            report.case(&format!("held, {way}"), || {
                compare(version, way, is_counted)
            });
        }
    }
}

fn compare(version: Version, way: &str, is_counted: bool) -> Verdict {
    let tree = Tree::new(version);
    fs::create_dir(FOLDER).unwrap();
    if way.starts_with("old_") {
        fs::write(format!("{FOLDER}/old"), vec![1; TAKEN_MIB * MIB]).unwrap();
    }
    // The watcher stays outside the cgroup.
    let script = format!(
        "echo 0 >{}/cgroup.procs && exec ways {way} {TAKEN_MIB} 100000 {FOLDER}",
        tree.folder(JOB)
    );
    let mut front = Command::new("hostalloc")
        .args(["run", "--limit", "64MiB", "--", "sh", "-c", &script])
        .env("HOSTALLOC_REPORT", RECORDS)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = String::new();
    let mut output = BufReader::new(front.stdout.take().unwrap());
    output.read_line(&mut said).unwrap();
    let by_cgroup = tree.held_by_job();
    let watcher = fs::read_to_string(format!("/proc/{0}/task/{0}/children", front.id())).unwrap();
    watcher.split_whitespace().for_each(await_looks);
    if way == "writing_forks" {
        // No running count shows a copy on write. Below any bound, the watcher counts pages again
        // only after 300 times what that costs, and here it costs a lot.
        thread::sleep(Duration::from_secs(25));
    }
    tree.signal_job(libc::SIGTERM);
    let status = front.wait().unwrap();
    let ours = recorded_peak();
    fs::remove_dir_all(FOLDER).unwrap();

    let [ours_mib, cgroup_mib] = [ours, by_cgroup].map(|bytes| bytes as f64 / MIB as f64);
    let figures = format!("ours {ours_mib:4.1} MiB, the cgroup's {cgroup_mib:4.1} MiB");
    let agree = ours.abs_diff(by_cgroup) <= (by_cgroup / 10).max(4 * MIB);
    match status.signal() == Some(libc::SIGTERM) && said == "ready\n" && agree == is_counted {
        true if is_counted => Ok(figures),
        true => Ok(figures + "; left out"),
        false => Err(format!("{figures}; {status}")),
    }
}

/// The guest's speed varies too much to wait for a fixed time. A watcher sleeps between looks.
fn await_looks(watcher: &str) {
    // Forks' pages are counted only at some of them.
    const LOOKS: u64 = 300;
    let sleeps = || {
        let status = fs::read_to_string(format!("/proc/{watcher}/status")).ok()?;
        let (_, rest) = status.split_once("\nvoluntary_ctxt_switches:")?;
        let count = rest.split_whitespace().next()?.parse::<u64>().ok();
        count.filter(|_| !status.contains("(zombie)"))
    };
    let before = sleeps().unwrap_or(0);
    while sleeps().is_some_and(|now| now < before + LOOKS) {
        thread::sleep(Duration::from_millis(50));
    }
}

fn recorded_peak() -> usize {
    let files = fs::read_dir(RECORDS).unwrap();
    let records: String = files
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    fs::remove_dir_all(RECORDS).unwrap();
    let (_, rest) = records.split_once("\"held_bytes\":").expect(&records);
    rest.split([',', '}']).next().unwrap().parse().unwrap()
}
