//! OpenFaaS stack files, read into definitions. Every finding names its file and line.

mod edit;
mod fields;
mod function;
mod misplaced;
mod operators;
#[cfg(test)]
mod tests;
mod variables;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::{fmt, io};

pub use self::edit::{NewFunction, add_function};
use self::fields::{Fields, Reader};
pub use self::misplaced::stray_setting;
use self::misplaced::{CONFIGURATION_KEYS, PROVIDER_KEYS, TOP_KEYS};
use self::yaml::Node;
use crate::definition::{Copied, Definition};

/// What a stack file refers to outside itself.
pub trait Surroundings {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// The absolute path of a file or folder that exists.
    fn locate(&self, path: &Path) -> io::Result<PathBuf>;

    fn variable(&self, name: &str) -> Option<String>;
}

#[derive(Debug)]
pub struct Stack {
    /// In the file's order.
    pub functions: Vec<Definition>,
    /// The absolute path of the file's folder.
    pub folder: PathBuf,
    pub warnings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub file: PathBuf,
    /// Absent where the file as a whole is at fault.
    pub line: Option<u64>,
    pub severity: Severity,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Warning,
    Error,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, ": {severity}: {}", self.message)
    }
}

/// Fails with all of the findings if any is an error, since a warning often explains one.
pub fn load(file: &Path, surroundings: &dyn Surroundings) -> Result<Stack, Vec<Finding>> {
    let mut reader = Reader::new(file, surroundings);
    let parent = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let (mut functions, mut folder) = (Vec::new(), PathBuf::new());
    match surroundings.read(file).and_then(|bytes| Ok((bytes, surroundings.locate(parent)?))) {
        Ok((bytes, located)) => {
            folder = located;
            if let Some(root) = yaml::parse(&bytes, &mut reader) {
                functions = read_stack(&root, &folder, &mut reader);
            }
        }
        Err(error) => reader.error(None, format!("cannot read the stack file: {error}")),
    }
    let mut findings = reader.findings;
    // A mistake under an anchor is met once for each use.
    findings.sort();
    findings.dedup();
    if findings.iter().any(|finding| finding.severity == Severity::Error) {
        return Err(findings);
    }
    Ok(Stack { functions, folder, warnings: findings })
}

fn read_stack(root: &Node, folder: &Path, reader: &mut Reader) -> Vec<Definition> {
    let top = reader.fields("a stack file", Some(root), TOP_KEYS);
    if let Some((version, line)) = reader.text(&top, "version")
        && !["1.0", "1"].contains(&version)
    {
        reader.error(line, format!("version {version:?} is not known: write 1.0, or leave it out"));
    }
    let provider = reader.fields("provider", top.get("provider"), PROVIDER_KEYS);
    if let Some((name, line)) = reader.text(&provider, "name")
        && !["openfaas", "faas"].contains(&name)
    {
        reader.error(line, format!("provider {name:?} is not known: write openfaas"));
    }
    if !top.mentions("functions") {
        reader.error(root.line, "there is no \"functions\" key: list the functions under it, by name");
    }

    let configuration = reader.fields("configuration", top.get("configuration"), CONFIGURATION_KEYS);
    let copied = copied(&configuration, reader);

    let mut first_lines = BTreeMap::new();
    let mut functions = Vec::new();
    for entry in reader.entries("functions", top.get("functions")) {
        let Some(definition) = function::read(entry, folder, &copied, reader) else { continue };
        match first_lines.insert(definition.id.clone(), entry.line) {
            Some(first) => {
                reader.error(entry.line, format!("function {} is also on line {first}", entry.key))
            }
            None => functions.push(definition),
        }
    }
    functions
}

/// A path that cannot be used only gets a warning, since the function that needs it may not run from source.
fn copied(configuration: &Fields, reader: &mut Reader) -> Vec<Copied> {
    let mut copied = Vec::new();
    for (written, line) in reader.list(configuration, "copy") {
        let path = PathBuf::from(written.replace('\\', "/"));
        let to: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        let inside =
            to.file_name().is_some() && to.components().all(|part| matches!(part, Component::Normal(_)));
        match reader.surroundings.locate(&function::beside(reader.file, written)) {
            _ if !inside => {
                reader.warn(line, format!("{written} is not copied: name a path inside this file's folder"))
            }
            Ok(from) => copied.push(Copied { from, to }),
            Err(error) => reader.warn(line, format!("{written} is not copied: {error}")),
        }
    }
    copied
}
