//! The `previewexec` binary.

fn main() -> std::process::ExitCode {
    previewexec::cli::main()
}
