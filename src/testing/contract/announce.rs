//! What the attribute prints about a test that did not pass.

use std::io::{self, Write};

use hostalloc_protocol::judge::Verdict;

use crate::allocator::sites::Peak;
use crate::os;
use crate::testing::records;

/// `peak` is empty unless it explains the verdict.
pub fn announce(name: &str, verdict: &Verdict, peak: &Peak) {
    let lines = peak.to_string();
    match verdict {
        Verdict::Passed | Verdict::Unknown => {}
        // The runner shows it as a real skip.
        Verdict::Skipped(_) if records::go_to_the_runner() => {}
        // Past libtest's capture, which shows nothing of a test that passes.
        Verdict::Skipped(reason) => {
            os::say(format_args!("SKIPPED {name}: {reason}"));
            if let Some(lines) = lines.strip_prefix('\n') {
                let _ = io::stderr().write_all(format!("{lines}\n").as_bytes());
            }
        }
        Verdict::Failed(cause) if cause.is_news() => {
            eprintln!("hostalloc: FAILED {name}: {cause}{lines}{}", advice(peak));
        }
        Verdict::Failed(_) if lines.is_empty() => {}
        Verdict::Failed(_) => {
            eprintln!("hostalloc: FAILED {name}, which had reached its limit:{lines}");
        }
    }
}

/// What to print after the lines of a test that was ended over its memory. It may be empty.
pub fn advice(peak: &Peak) -> &'static str {
    let mut frames = peak
        .lines
        .iter()
        .chain(&peak.refused)
        .flat_map(|line| &line.frames);
    let is_property_test = frames.any(|frame| {
        let mut names = std::iter::once(&frame.function).chain(&frame.file);
        names.any(|name| name.contains("proptest") || name.contains("quickcheck"))
    });
    match is_property_test {
        true => {
            "\nTo keep the input that did this, see \"Property tests\" in hostalloc's docs/testing.md."
        }
        false => "",
    }
}
