//! Real programs under the sampler, with no runner between. `tests/sampler` has the whole command.

mod marks;
mod threads;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use hostalloc::__private::sites::Peak;
use tempfile::TempDir;

use super::symbols::Symbols;
use super::{Attribution, Owner, Samples, Stacks, Usage};

const MIB: usize = 1 << 20;

/// Compiles `source` once, for all the tests that use it.
fn build(compiler: &str, name: &str, source: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let folder = own.parent().unwrap().join("sampled");
    fs::create_dir_all(&folder).unwrap();
    // Under nextest, other processes are doing the same.
    let lock = fs::File::create(folder.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let program = folder.join(name).with_extension("");
    if fs::read_to_string(folder.join(name)).ok().as_deref() != Some(source) || !program.exists() {
        let _ = fs::remove_file(&program);
        fs::write(folder.join(name), source).unwrap();
        let mut words = compiler.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["-g", name, "-o"]).arg(&program);
        assert!(command.current_dir(&folder).status().unwrap().success());
    }
    program
}

struct Batch {
    samples: Samples,
    child: Child,
    program: PathBuf,
    /// In the order of their starts.
    owners: Vec<(Owner, String)>,
    _folder: TempDir,
}

impl Batch {
    /// Runs `script` with the program as `$0`.
    fn start(program: PathBuf, script: &str, attribution: Attribution) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(&program);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        // The library is installed once for a process, so its folder must outlast this test.
        let samples = Samples::attach(
            &mut command,
            &program,
            attribution,
            program.parent().unwrap(),
        );
        Self {
            samples,
            child: command.current_dir(folder.path()).spawn().unwrap(),
            program,
            owners: Vec::new(),
            _folder: folder,
        }
    }

    fn note_starts(&mut self) {
        let starts = self.samples.starts().into_iter();
        let first_line = |label: &[u8]| {
            String::from_utf8_lossy(label)
                .lines()
                .next()
                .unwrap_or("")
                .into()
        };
        self.owners
            .extend(starts.map(|start| (start.owner, first_line(&start.label))));
    }

    /// Every owner's usage, by its label.
    fn finish(&mut self) -> BTreeMap<String, Usage> {
        drop(self.child.stdin.take());
        if let Some(mut output) = self.child.stdout.take() {
            std::io::copy(&mut output, &mut std::io::sink()).unwrap();
        }
        assert!(self.child.wait().unwrap().success());
        let settled = self.samples.settled(true);
        self.note_starts();
        assert_eq!(self.samples.absence(), None);
        assert_eq!(settled.len(), self.owners.len());
        let labels = std::collections::HashMap::<_, _>::from_iter(self.owners.iter().cloned());
        settled
            .into_iter()
            .map(|(owner, usage)| (labels[&owner].clone(), usage))
            .collect()
    }

    fn labels(&self) -> Vec<&str> {
        self.owners.iter().map(|(_, label)| &**label).collect()
    }

    fn shown(&self, stacks: &Stacks) -> String {
        let lines = Symbols::default().lines(stacks, &self.program, self.program.parent().unwrap());
        Peak {
            lines,
            ..Peak::default()
        }
        .to_string()
    }
}

/// Within 15%, or under a MiB if nothing is expected.
#[track_caller]
fn assert_about(what: &str, bytes: usize, mib: usize) {
    let is_close = match mib {
        0 => bytes < MIB,
        _ => bytes.abs_diff(mib * MIB) <= mib * MIB * 15 / 100,
    };
    assert!(
        is_close,
        "{what}: {:.1} MiB for {mib}",
        bytes as f64 / MIB as f64
    );
}

/// Each row has a label, and its peak and kept MiB.
#[track_caller]
fn assert_figures(usages: &BTreeMap<String, Usage>, rows: &[(&str, usize, usize)]) {
    for &(label, peak, kept) in rows {
        let usage = &usages[label];
        assert_about(&format!("the peak of {label}"), usage.peak, peak);
        assert_about(&format!("what {label} kept"), usage.kept, kept);
        assert!(!usage.is_uncertain, "{label}");
    }
}
