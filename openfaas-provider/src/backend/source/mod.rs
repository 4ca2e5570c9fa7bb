//! Gets a function that runs from source its interpreter, packages, home and command.

mod home;
mod node;
mod packages;
mod python;
mod venue;

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use qfaas_api::definition::{Source, Template};

pub use self::home::Home;
use self::node::Node;
use self::python::Python;
pub use self::venue::{Interpreter, Job, OnHost, Venue};
use super::bundle::Bundle;
use super::environment::Environment;

pub struct Runtimes {
    python: Python,
    node: Node,
    homes: PathBuf,
}

/// What one worker runs on. The paths are the host's.
pub struct Provided {
    pub home: Home,
    pub interpreter: Interpreter,
    pub packages: Vec<PathBuf>,
}

impl Runtimes {
    pub fn new(cache: &Path) -> Self {
        let homes = cache.join("homes");
        // A killed provider leaves them behind.
        let _ = fs::remove_dir_all(&homes);
        Self { python: Python::new(cache), node: Node::new(cache), homes }
    }

    /// `bundle` is as the venue sees it.
    pub async fn provide(
        &self,
        source: &Source,
        serial: u64,
        bundle: &Bundle,
        venue: Rc<dyn Venue>,
        environment: &mut Environment,
    ) -> Result<Provided, String> {
        let path = self.homes.join(serial.to_string());
        environment.move_home(&venue.home(&path));
        let (home, interpreter, packages) = match source.template {
            Template::Python3Http | Template::Python3Flask => {
                let python = self.python.provide(source, &venue).await?;
                let runtime = bundle.python_runtime();
                let mut words = vec![
                    &*python.interpreter.program,
                    &runtime,
                    source.template.name().as_ref(),
                    &source.handler,
                ];
                words.extend(python.uses_flask.then_some(Path::new("--flask")));
                environment.use_runtime(&words)?;
                environment.prepend_path(
                    "PYTHONPATH",
                    python.libraries.iter().map(|set| venue.packages(set)).collect(),
                )?;
                (Home::create(path.clone(), source, &[]), python.interpreter, python.libraries)
            }
            Template::Node | Template::NodeExpress4 => {
                let (node, set) = self.node.provide(&source.handler, &venue).await?;
                let packages = set.as_ref().map(|set| venue.packages(set).join("node_modules"));
                let express = if source.template == Template::NodeExpress4 { "4" } else { "5" };
                // Modules then look for packages from their place in the home, ES modules too.
                let [modules, main] = ["--preserve-symlinks", "--preserve-symlinks-main"].map(Path::new);
                environment.use_runtime(&[
                    &node.program,
                    modules,
                    main,
                    &bundle.node_runtime(),
                    express.as_ref(),
                ])?;
                let library = bundle.node_libraries().join("qfaas");
                let mut links = vec![("node_modules/qfaas", &*library)];
                links.extend(packages.as_deref().map(|packages| ("function/node_modules", packages)));
                // Without a manifest here, Node would take the module type from one above the data folder.
                let home = Home::create(path.clone(), source, &links)
                    .and_then(|home| fs::write(path.join("package.json"), "{}\n").map(|()| home));
                (home, node, set.into_iter().collect())
            }
        };
        let home =
            home.map_err(|error| format!("cannot make its working folder {}: {error}", path.display()))?;
        Ok(Provided { home, interpreter, packages })
    }
}
