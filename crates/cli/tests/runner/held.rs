//! What counts as held: each way to hold memory breaks a limit just below it, and not one above.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::*;

const MIB: usize = 48;
const BELOW: &str = "43MiB";
const ABOVE: &str = "54MiB";
/// A hog waits this long to be stopped.
const PATIENCE_MS: usize = 30_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rights {
    Own,
    /// With no capabilities and no `kcmp`, as in a container.
    Few,
}

/// Puts the program `ways` in the project. False if that needs a missing compiler.
pub fn build_ways(project: &Project) -> bool {
    project.write("ways.c", include_str!("suites/ways.c"));
    let build = || run(&mut project.command("cc", "-pthread ways.c -o ways")).exits(0);
    is_installed("cc").then(build).is_some()
}

struct Ways(Project);

impl Ways {
    fn build() -> Option<Self> {
        let project = Project::empty();
        build_ways(&project).then_some(Self(project))
    }

    fn watched(&self, rights: Rights, limit: &str, way: &str, ms: usize) -> (Command, TempDir) {
        let folder = TempDir::new_in("/dev/shm").unwrap();
        if way.starts_with("old_") {
            fs::write(folder.path().join("old"), vec![1; MIB << 20]).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        let words = format!("run --limit {limit} -- ./ways {way} {MIB} {ms}");
        let mut command = self.0.command(HOSTALLOC, &words);
        command.arg(folder.path());
        if rights == Rights::Few {
            // SAFETY: the function makes only system calls.
            unsafe { command.pre_exec(give_up_rights) };
        }
        (command, folder)
    }

    fn check(&self, rights: Rights, ways: &str) {
        for way in ways.split_whitespace() {
            println!("{way}, {rights:?}");
            let (mut hog, folder) = self.watched(rights, BELOW, way, PATIENCE_MS);
            run(&mut hog).exits(1).says("over its limit");
            drop(folder);
            let (mut fine, _folder) = self.watched(rights, ABOVE, way, 200);
            run(&mut fine).exits(0).says("ready");
        }
    }
}

fn give_up_rights() -> std::io::Result<()> {
    let step = |code: u32, k, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_kcmp as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | 1, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the one pointer is to a filter that outlives the call.
    let is_done = unsafe {
        // An ordinary user may not do this, and need not.
        (0..64_usize).for_each(|right| _ = libc::prctl(libc::PR_CAPBSET_DROP, right));
        let mode = libc::SECCOMP_MODE_FILTER as usize;
        libc::prctl(
            libc::PR_SET_NO_NEW_PRIVS,
            1_usize,
            0_usize,
            0_usize,
            0_usize,
        ) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, mode, &filter) == 0
    };
    (is_done.then_some(())).ok_or_else(std::io::Error::last_os_error)
}

#[test]
fn a_process_holds_its_pages_and_their_tables() {
    let Some(ways) = Ways::build() else { return };
    ways.check(
        Rights::Own,
        "heap untouched page_tables threads given_back given_back_and_reused",
    );
}

#[test]
fn a_page_that_several_processes_map_counts_once() {
    let Some(ways) = Ways::build() else { return };
    let sharing = "idle_forks writing_forks small_forks secret_forks one_address_space \
                   shared_by_forks memfd_mapped_twice";
    ways.check(Rights::Own, sharing);
    ways.check(Rights::Few, sharing);
}

#[test]
fn files_in_memory_and_segments_count_mapped_or_not() {
    let Some(ways) = Ways::build() else { return };
    ways.check(Rights::Own, "shared memfd_closed");
    ways.check(
        Rights::Few,
        "shared memfd memfd_allocated memfd_closed segment segment_detached file_open \
         file_removed file_mapped file_renamed files_in_own_folder files_replaced",
    );
}

#[test]
fn of_a_file_that_was_there_before_only_its_growth_counts() {
    let Some(ways) = Ways::build() else { return };
    ways.check(
        Rights::Few,
        "old_file_read old_file_rewritten old_file_extended old_file_copied_on_write",
    );
}

#[test]
fn files_that_another_program_fills_meanwhile_do_not_count() {
    let Some(ways) = Ways::build() else { return };
    for way in ["files_closed", "file_open", "file_mapped"] {
        // It writes as much, at the same pace and from the same folder.
        let (mut innocent, folder) = ways.watched(Rights::Own, "16MiB", "discards", 200);
        let mut other = ways.0.command("./ways", &format!("{way} {MIB} 500"));
        let mut other = other
            .arg(folder.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let ran = run(&mut innocent);
        assert!(other.wait().unwrap().success());
        ran.exits(0);
    }
}
