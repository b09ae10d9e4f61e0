//! Ties this process's life to its parent's.

#![allow(unsafe_code)]

/// Has this process killed when `parent` ends, or at once if it has already. On Linux the calling
/// thread must outlive the need. Does nothing on Windows.
#[cfg_attr(not(unix), expect(unused_variables))]
pub fn die_with_parent(parent: u32) {
    #[cfg(unix)]
    {
        let exit_if_orphaned = move || {
            if std::os::unix::process::parent_id() != parent {
                super::exit_now(1);
            }
        };
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes no pointers.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong)
        };
        #[cfg(not(target_os = "linux"))]
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(std::time::Duration::from_millis(100));
                exit_if_orphaned();
            }
        });
        exit_if_orphaned();
    }
}
