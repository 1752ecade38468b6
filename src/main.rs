//! The `management-cli` binary: sets the allocator and the stack size, then runs the CLI.

use std::process::ExitCode;

// Also replaces `malloc`, which cuts librdkafka's CPU time by about a third.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    std::thread::Builder::new()
        .name("cli".into())
        .stack_size(millrace::model::STACK_BYTES)
        .spawn(millrace::cli::main)
        .expect("cannot spawn the CLI thread")
        .join()
        .unwrap_or(ExitCode::FAILURE)
}
