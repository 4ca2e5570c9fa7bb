//! A function as a provider stores it, and the rule for which way and at which level it runs.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::confidential::ADDRESS_ANNOTATION;
use crate::function::FunctionId;
use crate::isolation::{Isolation, LABEL, Levels};
use crate::openfaas::FunctionSpec;
pub use crate::source::{Copied, Source, Template};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub id: FunctionId,
    pub spec: FunctionSpec,
    /// Only a stack file can name source: the API has no field for it.
    pub source: Option<Source>,
    /// Where its command runs. Absolute.
    pub folder: PathBuf,
}

/// Which way a function runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way<'a> {
    Source(&'a Source),
    /// A command on the host.
    Command(&'a str),
    /// The handler alone, in `static` mode, on the host.
    Files,
    Image(&'a str),
    /// In a guest at this address, which something else has started.
    Attached(&'a str),
}

/// How a function runs on one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement<'a> {
    pub way: Way<'a>,
    /// `None` for an attached guest, of which nothing runs here.
    pub level: Option<Isolation>,
}

impl Definition {
    /// The way that it runs where nobody has chosen a level. `None` if it names nothing to run.
    pub fn way(&self) -> Option<Way<'_>> {
        let address = self.spec.annotations.get(ADDRESS_ANNOTATION).map(|address| address.trim());
        if let Some(address) = address.filter(|address| !address.is_empty()) {
            return Some(Way::Attached(address));
        }
        match (&self.source, self.image(), self.command()) {
            (Some(source), _, _) => Some(Way::Source(source)),
            (None, Some(image), _) => Some(Way::Image(image)),
            (None, None, Some(command)) => Some(Way::Command(command)),
            (None, None, None) => {
                self.spec.env_vars.get("mode").is_some_and(|mode| mode == "static").then_some(Way::Files)
            }
        }
    }

    /// A label is met exactly or not at all. Without one, an image gets at least `container`.
    pub fn place(&self, levels: Levels) -> Result<Placement<'_>, String> {
        let way = self.way().ok_or_else(|| {
            format!("function {} has nothing to run: set \"envProcess\" or \"image\"", self.id)
        })?;
        if let Way::Attached(_) = way {
            return Ok(Placement { way, level: None });
        }
        let labelled = levels.labelled(&self.spec)?;
        let asked = labelled.unwrap_or(levels.unlabelled());
        let (way, level) = match (way, self.image(), self.command()) {
            (_, Some(image), _) if asked.needs_image() => (Way::Image(image), asked),
            (_, None, _) if asked.needs_image() => {
                let (asker, remedy) = match labelled {
                    Some(_) => (format!("label {LABEL}"), "build one, or write sandbox"),
                    None if levels.minimum.is_some_and(Isolation::needs_image) => {
                        ("the operator's choice of isolation".to_owned(), "build one")
                    }
                    None => ("the operator's --isolation".to_owned(), "build one, or label it sandbox"),
                };
                return Err(format!("{asker}: {asked} runs images, and this function has none: {remedy}"));
            }
            // Such a command was written for the image's file system, so this is not the function's choice.
            (Way::Image(_), _, Some(command)) if levels.default == Some(Isolation::Process) => {
                (Way::Command(command), asked)
            }
            (Way::Image(_), _, _) => (way, levels.for_image(&self.spec)?),
            _ => (way, asked),
        };
        Ok(Placement { way, level: Some(level) })
    }

    /// The command, from whichever of OpenFaaS's three places for it wins.
    pub fn command(&self) -> Option<&str> {
        let variables = &self.spec.env_vars;
        [variables.get("function_process"), self.spec.env_process.as_ref(), variables.get("fprocess")]
            .into_iter()
            .flatten()
            .map(|command| command.trim())
            .find(|command| !command.is_empty())
    }

    pub fn image(&self) -> Option<&str> {
        // faas-cli adds the tag to an image that has none, and even to no image.
        Some(self.spec.image.as_str()).filter(|image| !["", ":latest", "none", "none:latest"].contains(image))
    }
}

impl fmt::Display for Way<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(source) => {
                write!(f, "from source: {} in {}", source.template.name(), source.handler.display())
            }
            Self::Command(command) => write!(f, "as a command: {}", command.replace('\n', " ")),
            Self::Files => f.write_str("as static files"),
            Self::Image(image) => write!(f, "from its image: {image}"),
            Self::Attached(address) => write!(f, "in the guest at {address}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn definition(image: &str, command: Option<&str>) -> Definition {
        let spec =
            FunctionSpec { image: image.into(), env_process: command.map(Into::into), ..Default::default() };
        Definition { id: FunctionId::parse("f").unwrap(), spec, source: None, folder: "/".into() }
    }

    /// Each level is a name, or "" for none.
    fn placed(definition: &Definition, label: &str, default: &str, minimum: &str) -> String {
        let mut definition = definition.clone();
        definition.spec.labels.insert(LABEL.into(), label.into());
        match definition.place(Levels { default: default.parse().ok(), minimum: minimum.parse().ok() }) {
            Ok(Placement { way, level }) => format!("{} {way}", level.unwrap()),
            Err(refusal) => refusal,
        }
    }

    #[test]
    fn an_images_command_runs_on_the_host_only_by_the_operators_choice() {
        for image in ["", ":latest", "none", "none:latest"] {
            assert_eq!(definition(image, Some("cat")).way(), Some(Way::Command("cat")));
            assert_eq!(definition(image, Some(" ")).way(), None);
        }
        let both = definition("alpine", Some("cat"));
        assert_eq!(placed(&both, "", "", ""), "container from its image: alpine");
        assert_eq!(placed(&both, "", "sandbox", ""), "container from its image: alpine");
        assert_eq!(placed(&both, "", "process", ""), "process as a command: cat");
        assert_eq!(placed(&both, "sandbox", "process", ""), "sandbox as a command: cat");
        assert_eq!(placed(&both, "gvisor", "process", ""), "gvisor from its image: alpine");
        assert!(placed(&both, "process", "", "").contains("needs its image"));
        assert_eq!(
            placed(&definition("alpine", None), "", "process", ""),
            "container from its image: alpine"
        );
    }

    #[test]
    fn no_function_gets_less_than_was_asked_for() {
        let names = || std::iter::once("").chain(Isolation::ALL.map(Isolation::name));
        let level = |name: &str| name.parse::<Isolation>().ok();
        for function in [definition("", Some("cat")), definition("a", Some("cat")), definition("a", None)] {
            for (label, default) in names().flat_map(|label| names().map(move |default| (label, default))) {
                for minimum in names() {
                    let outcome = placed(&function, label, default, minimum);
                    let Some(got) = outcome.split(' ').next().and_then(level) else { continue };
                    assert!(Some(got) >= level(minimum).max(level(label).or(level(default))), "{outcome}");
                    assert!(level(label).is_none_or(|asked| asked == got), "{outcome}");
                    assert_eq!(got.needs_image(), outcome.contains("from its image"), "{outcome}");
                }
            }
        }
    }
}
