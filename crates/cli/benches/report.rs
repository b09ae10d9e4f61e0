//! Time and memory to rank records: `cargo bench -p hostalloc-cli --bench report`.

#[cfg(target_os = "linux")]
fn main() {
    linux::main();
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("SKIPPED: this benchmark reads memory use in Linux's terms");
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::{BufWriter, Write};
    use std::path::Path;
    use std::process::{Command, Stdio};
    use std::time::{Duration, Instant};

    const REPEATS: usize = 5;

    pub fn main() {
        println!("Target: a million records in 3 s and 300 MiB. Every test has another name.");
        println!(
            "{:>9}{:>8}{:>8}{:>10}{:>12}{:>8}",
            "records", "files", "format", "median", "per record", "MiB"
        );
        // The last case is what nextest leaves: a file for each test.
        for (records, files) in [
            (250_000, 100),
            (500_000, 100),
            (1_000_000, 100),
            (100_000, 50_000),
        ] {
            let folder = tempfile::tempdir().unwrap();
            write_records(folder.path(), records / 2, files);
            for format in ["table", "json"] {
                let mut runs = [(); REPEATS].map(|()| rank(folder.path(), format));
                runs.sort();
                let (time, mib) = runs[REPEATS / 2];
                let each = time / records as u32;
                println!("{records:>9}{files:>8}{format:>8}{time:>10.2?}{each:>12.2?}{mib:>8}");
            }
        }
    }

    fn write_records(folder: &Path, tests: usize, files: usize) {
        let mut random = fastrand::Rng::with_seed(1);
        for file in 0..files {
            let mut out =
                BufWriter::new(File::create(folder.join(format!("{file}.jsonl"))).unwrap());
            for test in (file..tests).step_by(files) {
                let (binary, peak) = (file % 20, random.u64(..1 << 32));
                let key = format!(
                    r#""package":"blas","binary":"suite_{binary}","test":"level3::gemm::strided_batched::case_{test}""#
                );
                let figures = format!(
                    r#""peak_heap_bytes":{peak},"peak_pinned_bytes":0,"allocations":{test},"leaked_bytes":0,"waited_ms":12,"resident_bytes":{peak}"#
                );
                writeln!(out, r#"{{"version":1,"event":"start",{key}}}"#).unwrap();
                writeln!(
                    out,
                    r#"{{"version":1,"event":"end",{key},"outcome":"passed",{figures}}}"#
                )
                .unwrap();
            }
            out.flush().unwrap();
        }
    }

    /// The command's wall time and peak resident MiB.
    fn rank(folder: &Path, format: &str) -> (Duration, i64) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hostalloc"));
        command.args(["report", "--format", format]).arg(folder);
        let start = Instant::now();
        let pid = command.stdout(Stdio::null()).spawn().unwrap().id() as libc::pid_t;
        let mut status = 0;
        // SAFETY: `rusage` holds only integers, and `wait4` gets valid places for its results.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            assert_eq!(libc::wait4(pid, &mut status, 0, &mut usage), pid);
            usage
        };
        assert_eq!(status, 0);
        (start.elapsed(), usage.ru_maxrss as i64 / 1024)
    }
}
