//! `qfaas completions`.

use std::process::ExitCode;

use clap_complete::Shell;

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    qfaas completions bash > ~/.local/share/bash-completion/completions/qfaas\n  \
    qfaas completions zsh > ~/.zfunc/_qfaas\n  \
    qfaas completions fish > ~/.config/fish/completions/qfaas.fish")]
pub struct Options {
    /// The shell that will read the script
    shell: Shell,
}

impl Options {
    pub fn run(self, mut command: clap::Command) -> anyhow::Result<ExitCode> {
        // The generator panics if its writer fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "qfaas", &mut script);
        output::write(&script).map(|()| ExitCode::SUCCESS)
    }
}
