//! OpenFaaS's variables that qfaas has no use for. They are accepted, so that a chart or unit file need
//! not change, and the log names those that are set.

use std::marker::PhantomData;

use clap::{Arg, ArgMatches, Command};

/// Each entry is a variable and its flag.
pub trait Unneeded {
    /// OpenFaaS does not start unless these are whole numbers.
    const NUMBERS: &[(&str, &str)];
    const TEXTS: &[(&str, &str)] = &[];
}

pub struct Ignored<T>(Vec<&'static str>, PhantomData<T>);

impl<T> Ignored<T> {
    pub fn mention(&self) {
        if !self.0.is_empty() {
            tracing::info!("these settings of OpenFaaS have no effect: {}", self.0.join(", "));
        }
    }
}

impl<T: Unneeded> clap::Args for Ignored<T> {
    fn augment_args(command: Command) -> Command {
        let flag = |&(variable, long): &(&'static str, &'static str)| {
            Arg::new(variable).long(long).env(variable).hide(true)
        };
        let numbers = T::NUMBERS.iter().map(|names| flag(names).value_parser(clap::value_parser!(u32)));
        let texts = T::TEXTS.iter().map(|names| flag(names).num_args(0..=1));
        command.args(numbers).args(texts)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: Unneeded> clap::FromArgMatches for Ignored<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let variables = T::NUMBERS.iter().chain(T::TEXTS).map(|(variable, _)| *variable);
        Ok(Self(variables.filter(|variable| matches.contains_id(variable)).collect(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
