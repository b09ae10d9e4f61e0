//! How this process is run. Figures from different set-ups cannot be compared.

use std::env;
use std::path::Path;

use once_cell::sync::Lazy;

pub struct Setup {
    pub runner: &'static str,
    pub profile: Option<String>,
    pub run: Option<String>,
}

pub fn get() -> &'static Setup {
    static SETUP: Lazy<Setup> = Lazy::new(|| {
        let run = env::var("NEXTEST_RUN_ID").ok();
        Setup {
            runner: if run.is_some() { "nextest" } else { "plain" },
            profile: env::current_exe().ok().and_then(|path| profile_of(&path)),
            run,
        }
    });
    &SETUP
}

/// Cargo puts a test's executable in `PROFILE/deps`.
pub fn profile_of(executable: &Path) -> Option<String> {
    let deps = executable
        .parent()
        .filter(|folder| folder.ends_with("deps"))?;
    Some(deps.parent()?.file_name()?.to_string_lossy().into())
}
