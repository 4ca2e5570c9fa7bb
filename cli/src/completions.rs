//! `qfaas completions`.

use std::process::ExitCode;

use clap::Command;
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
    pub fn run(self, command: &Command) -> anyhow::Result<ExitCode> {
        // The generator panics if its writer fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut without_hidden(command), "qfaas", &mut script);
        output::write(&script).map(|()| ExitCode::SUCCESS)
    }
}

/// The generators offer what `--help` hides, and clap can't take a flag or a command away. So this is a copy.
fn without_hidden(command: &Command) -> Command {
    // clap wants names that last, and the process ends with the script.
    let lasting = |text: &str| &*text.to_owned().leak();
    Command::new(lasting(command.get_name()))
        .about(command.get_about().cloned().unwrap_or_default())
        .version(command.get_version().map(lasting))
        .args(command.get_arguments().filter(|flag| !flag.is_hide_set()).cloned())
        .subcommands(command.get_subcommands().filter(|inner| !inner.is_hide_set()).map(without_hidden))
}
