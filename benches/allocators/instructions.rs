//! The instructions that hostalloc adds to a pair, counted by Callgrind.

use std::process::Command;

use crate::contenders::Contender;

const MOST_ADDED: f64 = 140.0;
const PAIRS: usize = 100_000;

pub fn are_within_budget() -> bool {
    if Command::new("valgrind").arg("--version").output().is_err() {
        println!("Instructions a pair: SKIPPED, valgrind is not installed");
        return true;
    }
    // The difference between two lengths leaves out start-up.
    let per_pair =
        |contender| (total(contender, 2 * PAIRS) - total(contender, PAIRS)) / PAIRS as f64;
    let [system, ours, in_scope] =
        [Contender::System, Contender::Ours, Contender::OursInScope].map(per_pair);
    println!("Instructions a pair");
    println!(
        "  System {system:.0}; hostalloc adds {:.0} (at most {MOST_ADDED}), or {:.0} in a scope",
        ours - system,
        in_scope - system
    );
    ours - system <= MOST_ADDED
}

fn total(contender: Contender, pairs: usize) -> f64 {
    let mut valgrind = Command::new("valgrind");
    valgrind
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
        .arg(std::env::current_exe().unwrap());
    let output = crate::sample(valgrind, "pair", contender, Some(pairs))
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    let count = log
        .lines()
        .find_map(|line| line.split_once("Collected : ")?.1.trim().parse().ok());
    count
        .filter(|_| output.status.success())
        .unwrap_or_else(|| panic!("Callgrind gave no count:\n{log}"))
}
