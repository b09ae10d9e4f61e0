//! What sampling costs, and how its result compares with dhat's.
//!
//! ```sh
//! CARGO_PROFILE_BENCH_DEBUG=line-tables-only cargo bench --bench sites -- [WORKLOAD…] [dhat]
//! ```
//!
//! Each run is a fresh process with a channel, as under the runner. Runs with and without sampling
//! take turns, and each ratio is the median of the ratios within a round.

#[path = "../../tests/sites/known.rs"]
mod known;
mod workloads;

use std::alloc::{GlobalAlloc, Layout};
use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hostalloc::__private::Bytes;
use hostalloc::__private::child::Link;
use hostalloc::__private::sites::Peak;
use hostalloc::HostAlloc;
use hostalloc_protocol::line::by_place;
use workloads::{WORKLOADS, Workload, timed};

const ROUNDS: usize = 7;
const CHILD_FLAG: &str = "--child";

static OURS: HostAlloc = HostAlloc::system();
static IS_DHAT: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static GLOBAL: Either = Either;

struct Either;

macro_rules! forward {
    ($call:ident($($argument:ident),*)) => {
        // SAFETY: the caller's promises are passed on. `under_dhat` frees no older block.
        unsafe {
            if IS_DHAT.load(Relaxed) {
                dhat::Alloc.$call($($argument),*)
            } else {
                OURS.$call($($argument),*)
            }
        }
    };
}

// SAFETY: each block goes back to the allocator that gave it.
unsafe impl GlobalAlloc for Either {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        forward!(alloc(layout))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        forward!(dealloc(block, layout))
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        forward!(realloc(block, layout, new_size))
    }
}

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [CHILD_FLAG, "dhat", file] => under_dhat(Path::new(file)),
        [CHILD_FLAG, "known"] => report_time(|| timed(known::run)),
        [CHILD_FLAG, name] => {
            report_time(WORKLOADS.iter().find(|one| one.name == name).unwrap().run)
        }
        // `cargo test --benches` runs this without the flag.
        ref words if words.contains(&"--bench") => {
            let is_wanted = |name| words.len() == 1 || words.contains(&name);
            WORKLOADS
                .iter()
                .filter(|one| is_wanted(one.name))
                .for_each(compare_times);
            if is_wanted("dhat") {
                compare_with_dhat();
            }
        }
        _ => {}
    }
}

/// On a thread of its own, as libtest runs a test.
fn report_time(work: fn() -> Duration) {
    let time = std::thread::spawn(work).join().unwrap();
    println!("{}", time.as_secs_f64());
}

fn under_dhat(file: &Path) -> ! {
    IS_DHAT.store(true, Relaxed);
    let profiler = dhat::Profiler::builder().file_name(file).build();
    report_time(|| timed(known::run));
    drop(profiler);
    std::process::exit(0)
}

/// The seconds that a child reports, and the channel that it had.
fn run_child(arguments: &[&str], sites: &str) -> (f64, Link) {
    let link = Link::new(None).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg(CHILD_FLAG).args(arguments);
    command.envs([("HOSTALLOC_LIMIT", "8GiB"), ("HOSTALLOC_SITES", sites)]);
    link.attach(&mut command);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(link.picture().is_some(), sites == "on");
    (
        String::from_utf8_lossy(&output.stdout)
            .trim()
            .parse()
            .unwrap(),
        link,
    )
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn compare_times(Workload { name, title, .. }: &Workload) {
    let time = |sites| run_child(&[name], sites).0;
    let rounds = [(); ROUNDS].map(|()| (time("off"), time("on")));
    println!(
        "{title:<56}{:>7.0} ms, sampled {:.3} x",
        1e3 * median(rounds.iter().map(|(off, _)| *off)),
        median(rounds.iter().map(|(off, on)| on / off)),
    );
}

fn compare_with_dhat() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let dhat = ["dhat", file.path().to_str().unwrap()];
    let rounds = [(); ROUNDS].map(|()| {
        [(&["known"][..], "off"), (&["known"], "on"), (&dhat, "off")]
            .map(|(arguments, sites)| run_child(arguments, sites))
    });
    let ours = by_place(&Peak::of(&rounds[0][1].1.picture().unwrap()).lines);
    let theirs = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();

    println!(
        "\n{:<24}{:>12}{:>12}{:>12}",
        "At the peak", "true", "hostalloc", "dhat"
    );
    for (mark, truth) in known::LINES {
        let place = known::place(mark);
        let lines = ours
            .iter()
            .filter(|line| line.top().is_some_and(|top| top.place().ends_with(&place)));
        let ours = Bytes(lines.map(|line| line.bytes as usize).sum());
        let theirs = Bytes(held_by_dhat(&theirs, &place));
        println!("{mark:<24}{:>12}{ours:>12}{theirs:>12}", Bytes(truth));
    }
    let [off, on, dhat] =
        [0, 1, 2].map(|turn| 1e3 * median(rounds.iter().map(|round| round[turn].0)));
    println!("{:<24}{off:>9.0} ms{on:>9.0} ms{dhat:>9.0} ms", "time");
    println!(
        "The peak is {}. The first time is without sampling.",
        Bytes(known::PEAK)
    );
}

/// In dhat's file, each point has its bytes at the peak (`gb`), and indices (`fs`) into the frames.
fn held_by_dhat(profile: &serde_json::Value, place: &str) -> usize {
    let place = format!("{place}:");
    let is_at_place = |index: &serde_json::Value| {
        let frame = &profile["ftbl"][index.as_u64().unwrap() as usize];
        frame.as_str().unwrap().contains(&place)
    };
    let points = profile["pps"].as_array().unwrap().iter();
    points
        .filter(|point| point["fs"].as_array().unwrap().iter().any(is_at_place))
        .map(|point| point["gb"].as_u64().unwrap() as usize)
        .sum()
}
