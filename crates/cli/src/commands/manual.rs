//! `completions` and `man`, both made from the flags that the parser has.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output};

const COMPLETIONS: &str = "\
Examples:
  echo 'source <(trainyard completions bash)' >>~/.bashrc
  echo 'source <(trainyard completions zsh)' >>~/.zshrc
  trainyard completions fish >~/.config/fish/completions/trainyard.fish";

const MAN: &str = "\
Examples:
  trainyard man --to ~/.local/share/man
  sudo trainyard man --to /usr/local/share/man";

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = COMPLETIONS)]
pub(crate) struct CompletionsArgs {
    /// Your shell
    shell: Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = MAN)]
pub(crate) struct ManArgs {
    /// A folder that `manpath` lists; the pages go in its man1/
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

impl CompletionsArgs {
    pub(super) fn execute(self) -> Result<()> {
        // The generator would panic at a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "trainyard", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

impl ManArgs {
    pub(super) fn execute(self) -> Result<()> {
        let folder = self.to.join("man1");
        let written = std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
        written.with_context(|| format!("cannot write to {}", folder.display()))?;
        output::remark(&format!("try `man -M {} trainyard`; -M is needless if `manpath` has it", self.to.display()));
        Ok(())
    }
}
