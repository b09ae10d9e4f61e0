//! `--save-baseline`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{MIB, Ran, Scratch, measured, started};

fn sampled(test: &str, bytes: u64) -> String {
    measured(test, json!({"sampled_bytes": bytes}))
}

fn try_to_save(scratch: &Scratch, records: &str) -> Ran {
    scratch.write("r/a.jsonl", records);
    scratch.report("r --save-baseline base.json")
}

#[track_caller]
fn save(scratch: &Scratch, records: &str) -> String {
    let ran = try_to_save(scratch, records);
    assert_eq!(ran.status, 0, "{ran:?}");
    fs::read_to_string(scratch.path("base.json")).unwrap()
}

#[test]
fn the_file_is_sorted_with_one_short_line_for_each_test() {
    let expected = r#"{"version":1,"binaries":[
{"about":{"package":"pkg","binary":"suite","setup":{"runner":"test","profile":"debug"}},"tests":{
  "a \"quoted\"":{"sampled":0},
  "b":{"sampled":52428800}
}}
]}
"#;
    let records = sampled("b", 50 * MIB) + &sampled("a \"quoted\"", 4321);
    assert_eq!(save(&Scratch::new(), &records), expected);
}

#[test]
fn only_a_good_new_figure_changes_an_entry() {
    let scratch = Scratch::new();
    let names = ["absent", "failed", "killed", "pooled", "steady", "grown"];
    let before = save(
        &scratch,
        &names.map(|name| sampled(name, 50 * MIB)).concat(),
    );
    let failed = |name| measured(name, json!({"outcome": "failed", "sampled_bytes": MIB}));
    let records = [
        failed("failed"),
        failed("new and failed"),
        started("killed"),
        measured("pooled", json!({"unmeasured": "it used a shared pool"})),
        sampled("steady", 51 * MIB),
        sampled("grown", 60 * MIB),
    ];
    let expected = before.replace(
        r#""grown":{"sampled":52428800"#,
        r#""grown":{"sampled":62914560"#,
    );
    assert_ne!(expected, before);
    assert_eq!(save(&scratch, &records.concat()), expected);
}

#[test]
fn a_report_is_taken_over_and_a_doc_test_that_moved_has_one_entry() {
    let doc = |line: u32| {
        sampled(
            &format!("src/lib.rs - load (line {line})"),
            u64::from(line) * MIB,
        )
    };
    let scratch = crate::support::compared(&(doc(3) + &doc(9) + &sampled("absent", 0)), "");
    let saved: Value = serde_json::from_str(&save(&scratch, &(doc(9) + &doc(15)))).unwrap();
    assert_eq!(
        Vec::from_iter(saved["binaries"][0]["tests"].as_object().unwrap().keys()),
        [
            "absent",
            "src/lib.rs - load (line 15)",
            "src/lib.rs - load (line 9)"
        ]
    );
}

#[test]
fn a_file_that_is_no_baseline_is_not_overwritten() {
    let scratch = Scratch::new();
    let good = save(&scratch, &sampled("t", 0));
    for text in [
        &good[..good.len() / 2],
        "<<<<<<< HEAD",
        r#"{"version":1}"#,
        r#"{"version":2}"#,
    ] {
        scratch.write("base.json", text);
        let ran = try_to_save(&scratch, &sampled("t", 0));
        assert!(
            ran.status == 2 && ran.stderr.contains("base.json"),
            "{ran:?}"
        );
        assert_eq!(fs::read_to_string(scratch.path("base.json")).unwrap(), text);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_that_fails_leaves_the_old_file() {
    let scratch = Scratch::new();
    let before = save(&scratch, &sampled("t", 0));
    let many = (0..500).map(|number| sampled(&format!("t{number}"), 0));
    scratch.write("r/a.jsonl", many.collect::<String>());
    let script = r#"trap '' XFSZ; ulimit -f 4; exec "$0" report r --save-baseline base.json"#;
    let mut shell = scratch.command("sh");
    let ran = crate::support::run(shell.args(["-c", script, env!("CARGO_BIN_EXE_hostalloc")]));
    assert!(
        ran.status == 2 && ran.stderr.contains("cannot save"),
        "{ran:?}"
    );
    assert_eq!(
        fs::read_to_string(scratch.path("base.json")).unwrap(),
        before
    );
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2);
}

#[test]
#[cfg(target_os = "linux")]
fn many_commands_save_at_once_through_a_link() {
    let scratch = Scratch::new();
    scratch.write("kept/real.json", "");
    std::os::unix::fs::symlink("kept/real.json", scratch.path("base.json")).unwrap();
    let start = |number: u32| {
        scratch.write(
            &format!("{number}.jsonl"),
            sampled(&format!("t{number}"), 0),
        );
        let mut command =
            scratch.hostalloc(&format!("report {number}.jsonl --save-baseline base.json"));
        command
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut command in Vec::from_iter((0..16).map(start)) {
        assert!(command.wait().unwrap().success());
    }
    let saved = fs::read_to_string(scratch.path("kept/real.json")).unwrap();
    assert_eq!(saved.matches("sampled").count(), 16, "{saved}");
}
