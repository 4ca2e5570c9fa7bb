//! Reading the command line and the variables that stand in for its flags.

use std::ffi::OsString;

/// Like clap's own `parse`, but an empty variable is unset, as charts and compose files leave them, and a
/// refused value names the variable that it came from.
pub fn parse<T: clap::Parser>() -> T {
    let mut command = with_whole_examples(without_empty_variables(T::command()));
    let parsed = command.try_get_matches_from_mut(std::env::args_os());
    parsed.and_then(|matches| T::from_arg_matches(&matches)).unwrap_or_else(|mut error| {
        use clap::error::{ContextKind, ContextValue};
        let [flag, value] = [ContextKind::InvalidArg, ContextKind::InvalidValue]
            .map(|kind| error.get(kind).map(ToString::to_string).unwrap_or_default());
        let is_source = |arg: &&clap::Arg| {
            let is_flag = |long| flag.split([' ', '[', '=']).next() == Some(&format!("--{long}"));
            arg.get_long().is_some_and(is_flag) && value_of(arg).is_some_and(|set| set == *value)
        };
        if let Some(variable) = all_flags(&command).into_iter().find(is_source).and_then(clap::Arg::get_env) {
            let tip = format!("the value comes from the variable {}", variable.display());
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        }
        error.exit()
    })
}

fn value_of(arg: &clap::Arg) -> Option<OsString> {
    std::env::var_os(arg.get_env()?)
}

fn without_empty_variables(command: clap::Command) -> clap::Command {
    let unless_empty = |arg: clap::Arg| {
        if value_of(&arg).is_some_and(|value| value.is_empty()) { arg.env(None) } else { arg }
    };
    command.mut_args(unless_empty).mut_subcommands(without_empty_variables)
}

/// clap would break the long lines of `after_help`, which could then not be pasted. It leaves a template's.
fn with_whole_examples(command: clap::Command) -> clap::Command {
    const HEAD: &str = "{about-with-newline}\n{usage-heading} {usage}\n\n{all-args}";
    let command = command.mut_subcommands(with_whole_examples);
    match command.get_after_help().map(|examples| format!("{HEAD}\n\n{examples}")) {
        Some(template) => command.help_template(template),
        None => command,
    }
}

fn all_flags(command: &clap::Command) -> Vec<&clap::Arg> {
    command.get_arguments().chain(command.get_subcommands().flat_map(all_flags)).collect()
}
