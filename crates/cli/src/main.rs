//! The `hostalloc` command.

fn main() -> std::process::ExitCode {
    hostalloc_cli::main()
}
