//! Builds the `subjects` test binary, in this binary's profile.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

/// `cargo SUBCOMMAND…`, aimed at the subjects.
pub fn cargo(subcommand: &[&str]) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(subcommand);
    // The same packages as the README's command, so that no dependency is built twice.
    cargo.args(["--workspace", "--test", "subjects"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo
}

pub fn binary() -> &'static PathBuf {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| {
        let built = cargo(&["test", "--no-run", "--message-format=json"])
            .output()
            .unwrap();
        assert!(
            built.status.success(),
            "{}",
            String::from_utf8_lossy(&built.stderr)
        );
        let mut messages = serde_json::Deserializer::from_slice(&built.stdout)
            .into_iter::<serde_json::Value>()
            .flatten();
        let artifact = messages.find(|message| {
            message["target"]["name"] == "subjects" && message["executable"].is_string()
        });
        artifact.unwrap()["executable"].as_str().unwrap().into()
    })
}
