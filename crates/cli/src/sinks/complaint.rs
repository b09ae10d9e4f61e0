//! hostalloc's own words on a failure.

use std::fmt::{self, Write};

use hostalloc::__private::budget::labels::Printable;
use hostalloc::__private::child::advice;
use hostalloc::__private::sites::Peak;
use hostalloc_protocol::{Bytes, Cause};

use crate::events::{Measurement, Remark};

/// Any process holds a few MiB of code and stacks, which is no news.
const SMALLEST_UNEXPLAINED: usize = 16 << 20;
/// Sampling leaves out up to this fraction by chance.
const SAMPLING_ERROR: usize = 4;

/// Whole lines. `peak` has the lines that held the test's memory.
pub fn complaint(test: &Measurement, cause: &Cause, peak: &Peak) -> String {
    let mut text = format!("hostalloc: FAILED {}: {cause}", Printable(test.id.name()));
    if test.report.is_about_memory {
        explain(&mut text, test, cause, peak).expect("a string takes any text");
    }
    text + "\n"
}

fn explain(text: &mut String, test: &Measurement, cause: &Cause, peak: &Peak) -> fmt::Result {
    let mut in_files = 0;
    if let Some(scene) = &test.scene {
        if !scene.cases.is_empty() {
            write!(text, "\n  running: {}", Printable(&scene.cases.join(", ")))?;
        }
        if let Some(place) = &scene.place {
            write!(text, "\n  it was stopped at {}", Printable(place))?;
        }
        if let Some(files) = scene
            .files
            .as_ref()
            .filter(|it| it.bytes >= SMALLEST_UNEXPLAINED)
        {
            let (size, largest) = (Bytes(files.bytes), files.largest.1.to_string_lossy());
            write!(
                text,
                "\n  {size} was in shared memory and files in memory; the largest was {}",
                Printable(&largest)
            )?;
            in_files = files.bytes;
        }
        if let Some(holder) = &scene.holder {
            let (name, bytes) = (Printable(&holder.name), Bytes(holder.bytes));
            write!(
                text,
                "\n  its largest process was {name} (pid {}), with {bytes}",
                holder.pid
            )?;
        }
    }
    write!(text, "{peak}")?;
    let explained: usize = peak.lines.iter().map(|line| line.bytes as usize).sum();
    match (&test.absence, cause) {
        (Some(absence), _) if explained == 0 && peak.refused.is_none() => {
            write!(text, "\n  There are no lines, as {absence}.")?
        }
        (_, Cause::Held { bytes, .. }) => {
            let rest = bytes.saturating_sub(explained + in_files);
            if rest >= SMALLEST_UNEXPLAINED.max(bytes / SAMPLING_ERROR) {
                write!(
                    text,
                    "\n  about {} has no line: no sampled allocation accounts for it",
                    Bytes(rest)
                )?;
            }
        }
        _ => {}
    }
    text.write_str(advice(peak))
}

impl Remark {
    /// A whole line.
    pub fn about(&self, test: &str) -> String {
        let test = Printable(test);
        match self {
            Self::Interrupted { culprit } => format!(
                "hostalloc: the first attempt at {test} was killed {}, and may have left files behind or used up its input\n",
                match culprit {
                    Some(culprit) => format!("because of {}", Printable(culprit)),
                    None => "with its process".into(),
                }
            ),
            Self::OutputRecovered => format!(
                "hostalloc: this output is from a second run of {test}; the first run's was lost with its process\n"
            ),
            Self::OutputOfHogLost => format!(
                "hostalloc: anything that {test} printed was lost with its process; --isolate keeps it\n"
            ),
            Self::OutputLost => format!(
                "hostalloc: {test} failed, but its output was lost with its process, and could not be had again\n"
            ),
        }
    }
}
