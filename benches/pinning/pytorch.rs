//! PyTorch's pinned allocator, in child processes that measure when asked.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// A name, and its `PYTORCH_CUDA_ALLOC_CONF`. Only newer releases accept the last.
const CONFIGURATIONS: [(&str, &str); 3] = [
    ("PyTorch", ""),
    (
        "PyTorch, host register, 8 threads",
        "pinned_use_cuda_host_register:True,pinned_num_register_threads:8",
    ),
    (
        "PyTorch, the same with no rounding",
        "pinned_use_cuda_host_register:True,pinned_num_register_threads:8,pinned_max_round_threshold_mb:1",
    ),
];

pub struct PyTorch {
    name: &'static str,
    child: Child,
    answers: BufReader<ChildStdout>,
}

pub struct Pinning {
    pub seconds: f64,
    pub resident_bytes: u64,
}

impl PyTorch {
    /// Every configuration that `python3` can run.
    pub fn start_all() -> Vec<Self> {
        let start = |(name, configuration)| {
            let started = Self::start(name, configuration);
            if started.is_none() {
                println!("SKIPPED: {name}: python3 has no PyTorch that can do this");
            }
            started
        };
        CONFIGURATIONS.into_iter().filter_map(start).collect()
    }

    fn start(name: &'static str, configuration: &str) -> Option<Self> {
        let mut child = Command::new("python3")
            .args(["-c", include_str!("pytorch.py")])
            .env("PYTORCH_CUDA_ALLOC_CONF", configuration)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let answers = BufReader::new(child.stdout.take()?);
        let mut pytorch = Self {
            name,
            child,
            answers,
        };
        println!("{name}: version {}", pytorch.answer()?);
        Some(pytorch)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Pins `bytes` with an empty cache, and frees them again.
    pub fn pin(&mut self, bytes: usize) -> Pinning {
        writeln!(self.child.stdin.as_mut().unwrap(), "{bytes}").unwrap();
        let answer = self.answer().expect("PyTorch has stopped");
        let (seconds, resident_bytes) = answer.split_once(' ').unwrap();
        Pinning {
            seconds: seconds.parse().unwrap(),
            resident_bytes: resident_bytes.parse().unwrap(),
        }
    }

    fn answer(&mut self) -> Option<String> {
        (&mut self.answers).lines().next()?.ok()
    }
}

impl Drop for PyTorch {
    fn drop(&mut self) {
        // Waiting closes its stdin, which ends it.
        let _ = self.child.wait();
    }
}
