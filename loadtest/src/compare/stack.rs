//! The functions that a measured gateway runs.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Context;
use serde_json::json;

use super::Functions;
use crate::function::NEXT_VARIABLE;

pub const FILE: &str = "stack.yml";

pub type Environment = BTreeMap<String, String>;

/// The first function of the chain of this length. Chains share their tails.
pub fn head_of_chain(length: usize) -> String {
    format!("chain-{length}")
}

/// The command and environment of a native function. It takes calls on a Unix socket, as Python does.
pub fn native_function() -> anyhow::Result<(String, Environment)> {
    let program = std::env::current_exe().context("cannot find the qfaas program")?;
    let program = program.to_str().context("the path of the qfaas program is not UTF-8")?;
    let environment = [("mode", "http"), ("QFAAS_UPSTREAM", "unix"), ("exec_timeout", "0")];
    let environment = environment.map(|(name, value)| (name.to_owned(), value.to_owned()));
    Ok((qfaas_api::command::join([program, "loadtest", "function"]), environment.into()))
}

/// Writes a stack file, and the source that it names, for chains of up to `longest`.
pub fn write(folder: &Path, kind: Functions, longest: usize, shared: &Environment) -> anyhow::Result<()> {
    let mut function = match kind {
        Functions::Native => {
            let (command, environment) = native_function()?;
            json!({"fprocess": command, "environment": environment})
        }
        Functions::Python => {
            fs::create_dir(folder.join("chain"))?;
            fs::write(folder.join("chain/handler.py"), include_str!("handler.py"))?;
            json!({"lang": "python3-http", "handler": "./chain", "environment": {"exec_timeout": "0"}})
        }
    };
    for (name, value) in shared {
        function["environment"][name] = json!(value);
    }
    let mut functions = BTreeMap::new();
    for length in 1..=longest {
        functions.insert(head_of_chain(length), function.clone());
        function["environment"][NEXT_VARIABLE] = json!(head_of_chain(length));
    }
    let stack = json!({"provider": {"name": "openfaas"}, "functions": functions});
    Ok(fs::write(folder.join(FILE), format!("{stack:#}"))?)
}
