//! The variables that a handler and its function start with.

use std::collections::BTreeMap;
use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use qfaas_api::definition::Definition;
use qfaas_api::watchdog::UPSTREAM_VARIABLE;

/// What is taken from the operator's environment, besides `OTEL_*`: what describes the machine, and no secret.
const INHERITED: [&str; 10] = [
    "PATH",
    "HOME",
    "TMPDIR",
    "TZ",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "QFAAS_LOG",
];

const TEMPLATE_HOME: &str = "/home/app";

pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn new(definition: &Definition, operators: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let operators: Vec<_> = operators.collect();
        let mut environment = Self(crate::backend::otel::inherited(definition, &operators));
        environment
            .0
            .extend(operators.into_iter().filter(|(name, _)| INHERITED.iter().any(|kept| name == kept)));
        // A pipe would otherwise hold a Python function's log back, and lose it in a crash.
        environment.set("PYTHONUNBUFFERED", "1");
        environment.set("OPENFAAS_NAME", definition.id.name());
        for (name, value) in &definition.spec.env_vars {
            environment.set(name, value);
        }
        if let Some(command) = definition.command() {
            environment.set_command(command);
        }
        environment
    }

    /// Makes the command one of qfaas's own runtimes, whatever the function says of its server.
    pub fn use_runtime(&mut self, words: &[&Path]) -> Result<(), String> {
        let words: Option<Vec<_>> = words.iter().map(|word| word.to_str()).collect();
        let command = words.map(qfaas_api::command::join);
        self.set_command(&command.ok_or("the paths of its folder and of the data folder must be UTF-8")?);
        self.set("mode", "http");
        self.set(UPSTREAM_VARIABLE, "unix");
        self.0.retain(|name, _| name != "upstream_url" && name != "http_upstream_url");
        Ok(())
    }

    /// Puts folders in front of those that the function lists in a search path such as `PYTHONPATH`.
    pub fn prepend_path(&mut self, variable: &str, mut folders: Vec<PathBuf>) -> Result<(), String> {
        let own = self.0.get(OsStr::new(variable)).filter(|own| !own.is_empty());
        folders.extend(own.into_iter().flat_map(split_paths));
        let joined = join_paths(folders).map_err(|_| {
            format!("{variable} cannot name the data folder, whose path holds a colon: change --data-dir")
        })?;
        self.set(variable, joined);
        Ok(())
    }

    /// Makes the search paths that were written for the templates' image lead to the worker's home.
    pub fn move_home(&mut self, home: &Path) {
        for variable in ["PYTHONPATH", "NODE_PATH"] {
            let Some(written) = self.0.get_mut(OsStr::new(variable)) else { continue };
            let moved = split_paths(written).map(|folder| {
                folder.strip_prefix(TEMPLATE_HOME).map_or(folder.clone(), |rest| home.join(rest))
            });
            if let Ok(moved) = join_paths(moved) {
                *written = moved;
            }
        }
    }

    pub fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.0
    }

    fn set_command(&mut self, command: &str) {
        self.0.remove(OsStr::new("function_process"));
        self.set("fprocess", command);
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }
}
