//! Finds Node, and has npm install what a `package.json` depends on.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::{fs, io};

use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use super::packages::{Packages, probe};
use super::venue::{Interpreter, Job, Venue};

const MANIFEST: &str = "package.json";
const DEPENDENCIES: [&str; 4] =
    ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];
/// The rest of a manifest has no bearing on what is installed.
const MODIFIERS: [&str; 3] = ["overrides", "peerDependenciesMeta", "allowScripts"];
const LOCK_FILES: [&str; 2] = ["package-lock.json", "npm-shrinkwrap.json"];
const SETTINGS_FILE: &str = ".npmrc";
const PROBE: &str = "const { execPath, version, versions, platform, arch } = process;
if (parseInt(versions.node) < 18) { console.error('this is Node ' + version); process.exit(1); }
console.log(execPath + '\\n' + [versions.modules, platform, arch]);";

pub struct Node {
    packages: Packages,
    /// The program itself, rather than a version manager's shim, and which compiled packages fit it.
    interpreter: OnceCell<[String; 2]>,
}

impl Node {
    pub fn new(cache: &Path) -> Self {
        Self { packages: Packages::new(cache.join("node")), interpreter: OnceCell::new() }
    }

    /// The interpreter for a handler folder, and the folder that holds its `node_modules` if it depends on anything.
    pub async fn provide(
        &self,
        handler: &Path,
        venue: &Rc<dyn Venue>,
    ) -> Result<(Interpreter, Option<PathBuf>), String> {
        let found = self.interpreter.get_or_try_init(async || probe("node", &["-e", PROBE]).await).await;
        let [path, abi] = found.map_err(|cause| {
            format!("cannot run node ({cause}): put Node 18 or later on the PATH of qfaas")
        })?;
        let prefixes = Path::new(path).ancestors().nth(2).map(Path::to_owned).into_iter().collect();
        let node = Interpreter { program: path.into(), prefixes };
        let files = npm_input(handler)?;
        if files.is_empty() {
            return Ok((node, None));
        }
        let key = format!("{}{abi}\n{files:?}", venue.key(true));
        let what = handler.join(MANIFEST).display().to_string();
        let (interpreter, inside) = (node.clone(), venue.clone());
        let installed = self.packages.provide(venue, &key, what, move |folder| {
            files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
            let mut command = Command::new("npm");
            command.args([
                "install",
                "--no-audit",
                "--no-fund",
                "--no-update-notifier",
                "--install-links=false",
            ]);
            command.current_dir(inside.packages(folder));
            let folder = folder.to_owned();
            Ok(Job {
                tool: "npm",
                command,
                interpreter,
                folder,
                is_functions_own: true,
                builds_in_place: false,
            })
        });
        Ok((node, Some(installed.await?)))
    }
}

/// The files that npm needs to install a folder's packages elsewhere. Empty if it has none.
fn npm_input(handler: &Path) -> Result<Vec<(&'static str, String)>, String> {
    let read = |name: &str| match fs::read_to_string(handler.join(name)) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("cannot read {}: {error}", handler.join(name).display())),
    };
    let Some(text) = read(MANIFEST)? else { return Ok(Vec::new()) };
    let mut manifest: Map<String, Value> = serde_json::from_str(&text)
        .map_err(|error| format!("{} is not valid JSON: {error}", handler.join(MANIFEST).display()))?;
    manifest.retain(|key, _| DEPENDENCIES.iter().chain(&MODIFIERS).any(|kept| kept == key));

    let (mut count, mut moved) = (0, false);
    for group in DEPENDENCIES {
        let Some(Value::Object(packages)) = manifest.get_mut(group) else { continue };
        // The copy inside the binary fits this qfaas.
        packages.remove("qfaas");
        count += packages.len();
        for version in packages.values_mut() {
            if let Some(path) = version.as_str().and_then(relative_path) {
                *version = format!("file:{}", handler.join(path).display()).into();
                moved = true;
            }
        }
    }
    if count == 0 {
        return Ok(Vec::new());
    }
    let mut files = vec![(MANIFEST, Value::Object(manifest).to_string())];
    // A lock file's relative paths would lead nowhere from the cache.
    for name in LOCK_FILES.into_iter().filter(|_| !moved).chain([SETTINGS_FILE]) {
        files.extend(read(name)?.map(|text| (name, text)));
    }
    Ok(files)
}

fn relative_path(version: &str) -> Option<&str> {
    let bare = Some(version).filter(|text| text.starts_with("./") || text.starts_with("../"));
    version.strip_prefix("file:").or(bare).filter(|path| !path.starts_with(['/', '~']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input_of(manifest: &str) -> Result<Vec<(&'static str, String)>, String> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(MANIFEST), manifest).unwrap();
        npm_input(folder.path())
    }

    #[test]
    fn only_dependencies_need_an_installation() {
        assert_eq!(input_of("\u{feff}{\"name\": \"f\", \"dependencies\": {\"qfaas\": \"*\"}}"), Ok(vec![]));
        assert!(input_of("{,}").unwrap_err().contains("line 1"));
    }

    #[test]
    fn folders_share_packages_unless_they_name_paths() {
        let named = |name: &str| input_of(&format!(r#"{{"name": "{name}", "dependencies": {{"a": "1"}}}}"#));
        assert_eq!(named("f"), named("g"));
        let local = r#"{"dependencies": {"a": "file:./a"}}"#;
        assert_ne!(input_of(local), input_of(local));
    }
}
