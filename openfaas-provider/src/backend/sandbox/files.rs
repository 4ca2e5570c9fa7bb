//! Which of the operator's files a function gets to see.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use qfaas_api::definition::{Definition, Way};
use qfaas_api::sandbox::{FILES_ANNOTATION, Openings, inner_path};

use super::bubblewrap::HOME;
use super::view::View;
use super::{Machine, search_path};
use crate::backend::host::find_program;

/// The provider reads these for an installer, so a link among them could bring anything in.
const MANIFESTS: [&str; 5] =
    ["requirements.txt", "package.json", "package-lock.json", "npm-shrinkwrap.json", ".npmrc"];

impl Machine {
    /// The code of a function from source, in its own places.
    pub(super) fn show_source(&self, view: &mut View, definition: &Definition) -> Result<(), String> {
        let Some(source) = &definition.source else { return Ok(()) };
        for place in source.places() {
            self.check(place, definition)?;
            view.show(place);
        }
        let folder = source.handler.canonicalize().unwrap_or_default();
        let leads_out = |file: &PathBuf| {
            file.canonicalize()
                .is_ok_and(|real| !real.starts_with(&folder) || self.is_private(&real, definition))
        };
        match MANIFESTS.into_iter().map(|name| folder.join(name)).find(leads_out) {
            Some(file) => {
                Err(format!("{} links to a file outside its sandbox: make it a copy", file.display()))
            }
            None => Ok(()),
        }
    }

    /// A stack file's folder holds other functions too, so a function sees only the parts that it names.
    pub(super) fn show_named(
        &self,
        view: &mut View,
        definition: &Definition,
        way: Way,
        openings: &Openings,
    ) -> Result<(), String> {
        // Any other folder is only where qfaas happened to be started.
        let is_stacks =
            definition.source.is_some() || self.host.stack_folder.as_ref() == Some(&definition.folder);
        let folder = definition.folder.canonicalize().ok().filter(|_| is_stacks);
        let real = |inner: &Path| {
            let folder = folder.as_ref()?;
            folder.join(inner).canonicalize().ok().filter(|real| real.starts_with(folder))
        };
        let mut named: Vec<(PathBuf, PathBuf)> = Vec::new();
        for inner in &openings.files {
            if definition.source.is_some() && inner.as_os_str().is_empty() {
                return Err(format!(
                    "annotation {FILES_ANNOTATION}: \".\" would cover its code: list the parts instead"
                ));
            }
            let missing =
                || format!("annotation {FILES_ANNOTATION}: there is no {inner:?} in the stack file's folder");
            named.push((Path::new(HOME).join(inner), real(inner).ok_or_else(missing)?));
        }
        let words = match way {
            Way::Command(command) => qfaas_api::command::split(command).unwrap_or_default(),
            _ => Vec::new(),
        };
        // A word such as "." or "test" may be a folder's name by chance, so words bring files alone.
        let static_path = definition.spec.env_vars.get("static_path").filter(|_| definition.source.is_none());
        for word in words.iter().chain(static_path) {
            let inner =
                Path::new(word).strip_prefix(&definition.folder).ok().and_then(Path::to_str).unwrap_or(word);
            let found = inner_path(inner).ok().and_then(|inner| real(&inner));
            let found = found.filter(|real| real.is_file() || Some(word) == static_path);
            named.extend(found.map(|real| (Path::new(HOME).join(word).components().collect(), real)));
        }
        named.sort();
        named.dedup_by(|inner, outer| inner.0.starts_with(&outer.0));
        for (place, real) in named {
            self.check(&real, definition)?;
            if self.is_anothers(&real, definition) {
                return Err(format!(
                    "{} is another function's code, which no sandbox sees: move it",
                    real.display()
                ));
            }
            view.show_at(&real, &place);
        }
        words.first().map_or(Ok(()), |program| check_program(view, program, definition))
    }

    /// A handler folder that is the stack file's own holds everyone's files.
    fn is_anothers(&self, real: &Path, definition: &Definition) -> bool {
        let own = definition.source.as_ref().map(|source| &source.handler);
        let sources = self.sources.borrow();
        let mut others = sources.iter().filter(|it| Some(*it) != own).filter_map(|it| it.canonicalize().ok());
        others.any(|other| real.starts_with(&other) && !definition.folder.starts_with(&other))
    }

    fn is_private(&self, real: &Path, definition: &Definition) -> bool {
        self.private(definition)
            .filter_map(|path| path.canonicalize().ok())
            .any(|path| real.starts_with(path))
    }

    fn check(&self, path: &Path, definition: &Definition) -> Result<(), String> {
        let shown = path.display();
        let (real, found) =
            path.canonicalize().and_then(|real| Ok((real, path.metadata()?))).map_err(|error| {
                format!("cannot open {shown} ({error}): restore it, or deploy the function again")
            })?;
        if self.is_private(&real, definition) {
            return Err(format!(
                "{shown} is among the keys and secrets of qfaas, which no sandbox sees: move it"
            ));
        }
        let needed = if found.is_dir() { 0o005 } else { 0o004 };
        if self.bubblewrap.changes_user && found.permissions().mode() & needed != needed {
            return Err(format!(
                "under root a sandbox has a user of its own, who may not read {shown}: run chmod -R o+rX on it"
            ));
        }
        Ok(())
    }
}

/// Inside, the handler could only say that there is no such program.
fn check_program(view: &View, program: &str, definition: &Definition) -> Result<(), String> {
    let is_on_path = || {
        definition.spec.env_vars.contains_key("PATH")
            || std::env::split_paths(&search_path(view, None)).any(|folder| folder.join(program).exists())
    };
    let on_host = match Path::new(program) {
        path if path.is_absolute() && !path.starts_with(&definition.folder) => Some(path.to_owned()),
        _ if program.contains('/') || is_on_path() => None,
        _ => find_program(program),
    };
    match on_host.filter(|path| !view.shows(path) && path.exists()) {
        Some(path) => Err(format!(
            "{} is outside the system's folders, so a sandbox does not see it: show it with --sandbox-path",
            path.display()
        )),
        None => Ok(()),
    }
}
