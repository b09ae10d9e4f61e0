use std::hint::black_box;
use std::mem::forget;

use hostalloc::__private::child::Link;
use hostalloc::__private::sites::Peak;
use hostalloc_protocol::line::by_place;

use crate::{
    at_each_leaf, failure, has_lines, known, line_of, resident_mib, skips_without_lines, subject,
};

const SOURCE: &str = include_str!("peak.rs");
const MIB: usize = 1 << 20;

fn peak_of(name: &str, sites: &str) -> Option<Peak> {
    let (link, mut command) = (Link::new(None).unwrap(), subject(name));
    link.attach(command.env("HOSTALLOC_SITES", sites));
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{output:?}");
    link.picture().map(|picture| Peak::of(&picture))
}

fn blamed(peak: &Peak, place: &str) -> usize {
    let lines = by_place(&peak.lines);
    let mut lines = lines.iter();
    lines
        .find(|line| line.top().is_some_and(|top| top.place().ends_with(place)))
        .map_or(0, |line| line.bytes as usize)
}

fn place(mark: &str) -> String {
    format!("tests/sites/peak.rs:{}", line_of(SOURCE, mark))
}

#[test]
#[ignore = "a subject"]
fn known_lines() {
    known::run();
}

#[test]
fn each_large_line_is_named_within_a_quarter_and_no_other_is_blamed() {
    if skips_without_lines() {
        return;
    }
    let peak = peak_of("peak::known_lines", "on").unwrap();
    assert!(
        (peak.bytes as usize).abs_diff(known::PEAK) < known::PEAK / 50,
        "{peak:?}"
    );
    for (mark, truth) in known::LINES {
        let error = blamed(&peak, &known::place(mark)).abs_diff(truth);
        assert!(error <= (truth / 4).max(known::PEAK / 100), "{mark}:{peak}");
    }
}

#[test]
#[ignore = "a subject"]
#[cfg(unix)]
fn forks_a_larger_child() {
    let _parents = black_box(vec![1_u8; 8 * MIB]);
    // SAFETY: the child only allocates and exits.
    unsafe {
        match libc::fork() {
            0 => {
                let _childs = black_box(vec![1_u8; 32 * MIB]);
                libc::_exit(0)
            }
            child => libc::waitpid(child, std::ptr::null_mut(), 0),
        };
    }
}

#[test]
#[cfg(unix)]
fn a_fork_leaves_its_parents_picture_alone() {
    let peak = peak_of("peak::forks_a_larger_child", "on").unwrap();
    let bytes: u64 = peak.lines.iter().map(|line| line.bytes).sum();
    assert_eq!(bytes as usize / MIB, 8);
}

#[test]
fn sampling_can_be_turned_off() {
    assert!(peak_of("peak::known_lines", "off").is_none());
}

#[test]
#[ignore = "a subject"]
fn parses_nested_json() {
    let leaves = format!("[{}0]", r#"{"key":"value"},"#.repeat(10_000));
    let text = format!("{}{leaves}{}", r#"{"a":["#.repeat(3), "]}".repeat(3));
    let value: serde_json::Value = serde_json::from_str(&text).unwrap(); // parses
    black_box(value);
}

#[test]
fn memory_taken_inside_a_dependency_is_blamed_on_the_call() {
    if skips_without_lines() {
        return;
    }
    let peak = peak_of("peak::parses_nested_json", "on").unwrap();
    let share = blamed(&peak, &place("parses")) as f64 / peak.bytes as f64;
    assert!(share > 0.85, "{peak}");
    let innermost = &peak.lines[0].frames[0];
    assert!(
        !innermost.own && innermost.place().starts_with("serde_json-"),
        "{innermost}"
    );
}

#[test]
#[ignore = "a subject"]
fn holds_blocks_from_countless_stacks() {
    let before = resident_mib();
    at_each_leaf(18, &mut || forget(black_box(Box::new([1u8; 56])))); // each leaf
    // The blocks take 16 MiB, and a stack for each would take 256.
    assert!(resident_mib() < before + 48);
}

#[test]
fn countless_stacks_take_little_room_and_add_up_to_their_line() {
    if skips_without_lines() {
        return;
    }
    let peak = peak_of("peak::holds_blocks_from_countless_stacks", "on").unwrap();
    let truth = 56 << 18;
    assert!(
        blamed(&peak, &place("each leaf")).abs_diff(truth) < truth / 4,
        "{peak}"
    );
    assert!(peak.lines.len() <= 32);
}

#[hostalloc::test(limit = "8MiB")]
#[ignore = "a subject"]
fn runs_away() {
    loop {
        forget(black_box(Box::new([1u8; 48]))); // holds the most
        black_box(vec![1u8; 4096]); // is refused
    }
}

#[test]
fn a_failure_names_the_holder_and_then_the_request() {
    if skips_without_lines() {
        return;
    }
    let text = failure(&mut subject("peak::runs_away"));
    let says = |label: &str, mark| {
        let place = format!("{} ", place(mark));
        text.lines()
            .position(|line| line.starts_with(label) && format!("{line} ").contains(&place))
    };
    let holder = says("  about", "holds the most").expect(&text);
    assert!(says("  refused", "is refused") > Some(holder), "{text}");
    assert_eq!(says("  about", "is refused"), None, "{text}");
}

#[inline(never)]
fn take_too_much() {
    black_box(vec![1u8; 9 * MIB]); // too much
}

#[hostalloc::test(limit = "8MiB")]
#[ignore = "a subject"]
fn asks_for_too_much_at_once() {
    take_too_much();
}

#[test]
fn a_single_request_is_named_alone_by_line_or_else_by_function() {
    let text = failure(&mut subject("peak::asks_for_too_much_at_once"));
    let expected = match has_lines() {
        true => format!("9.0 MiB  {} in take_too_much", place("too much")),
        false => "9.0 MiB  sites::peak::take_too_much\nFor files and lines".into(),
    };
    assert!(
        text.contains(&expected) && !text.contains("  about"),
        "{text}"
    );
}
