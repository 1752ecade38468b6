//! `completions` and `man-pages`: generated from the command tree.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to write the script for
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run(self, mut root_command: clap::Command) -> anyhow::Result<()> {
        // Buffered, because clap_complete panics on a write error such as a closed pipe.
        let (name, mut script) = (root_command.get_name().to_owned(), Vec::new());
        clap_complete::generate(self.shell, &mut root_command, name, &mut script);
        let mut script = String::from_utf8(script)?;
        if self.shell == Shell::Bash {
            // clap_complete escapes the hyphen in the binary name in two ways, so no subcommand would match.
            script = script.replace("management__subcmd__cli", "management__cli");
        }
        Ok(io::stdout().write_all(script.as_bytes())?)
    }
}

#[derive(clap::Args)]
pub struct ManPagesArgs {
    /// The output directory, such as ~/.local/share/man/man1; it is created if missing
    #[arg(long, value_name = "DIR")]
    directory: PathBuf,
}

impl ManPagesArgs {
    pub fn run(self, root_command: clap::Command) -> anyhow::Result<()> {
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(root_command, &self.directory))
            .with_context(|| format!("cannot write to {}", self.directory.display()))
    }
}
