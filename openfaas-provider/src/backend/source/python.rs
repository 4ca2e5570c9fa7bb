//! Finds Python, and has pip install what a function requires or takes from its template.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::{fs, io};

use qfaas_api::definition::Source;
use tokio::sync::OnceCell;

use super::packages::{Packages, probe};
use super::venue::{Interpreter, Job, Venue};

const REQUIREMENTS: &str = "requirements.txt";
const MAX_REQUIREMENTS_FILES: usize = 64;
/// The templates' images hold these, so functions import them without requiring them.
const TEMPLATE_MODULES: [&str; 8] =
    ["flask", "waitress", "werkzeug", "jinja2", "markupsafe", "itsdangerous", "click", "blinker"];
const TEMPLATE_REQUIREMENTS: [&str; 2] = ["flask>=3,<4", "waitress>=3,<4"];
const MAX_SEARCHED_ENTRIES: usize = 5000;
const MAX_SEARCHED_FILE_BYTES: u64 = 1 << 20;
const PROBE: &str = "import sys, sysconfig
from importlib.util import find_spec
sys.version_info >= (3, 9) or sys.exit('this is Python ' + sys.version.split()[0])
print(sys.executable, sys.prefix, sys.base_prefix, sep='\\n')
print(sysconfig.get_config_var('SOABI'), ' '.join(filter(find_spec, sys.argv[1:])), sep='\\n')";

pub struct Python {
    packages: Packages,
    interpreter: OnceCell<Found>,
}

struct Found {
    interpreter: Interpreter,
    /// Says which compiled packages fit it.
    abi: String,
    /// Those of the templates' modules that it has by itself.
    modules: String,
}

/// What runs one function.
pub struct Provided {
    pub interpreter: Interpreter,
    pub libraries: Vec<PathBuf>,
    pub uses_flask: bool,
}

impl Python {
    pub fn new(cache: &Path) -> Self {
        Self { packages: Packages::new(cache.join("python")), interpreter: OnceCell::new() }
    }

    pub async fn provide(&self, source: &Source, venue: &Rc<dyn Venue>) -> Result<Provided, String> {
        let python = self.interpreter.get_or_try_init(find_interpreter).await?;
        let (handler, mut libraries) = (&source.handler, Vec::new());
        let requirements = requirements(handler)?;
        if !requirements.is_empty() {
            let what = handler.join(REQUIREMENTS).display().to_string();
            let arguments = ["--requirement", REQUIREMENTS];
            libraries.push(self.install(python, venue, &requirements, what, arguments, Some(handler)).await?);
        }

        let places = source.places().map(Path::to_owned).collect();
        let imported = tokio::task::spawn_blocking(|| template_imports(places)).await.unwrap_or_default();
        let is_there = |module: &&str| {
            python.modules.split(' ').any(|own| own == *module)
                || libraries.iter().any(|folder| folder.join(module).is_dir())
        };
        if !imported.iter().all(is_there) {
            let (key, what) = (TEMPLATE_REQUIREMENTS.join("\n"), "Flask, which the template provides".into());
            libraries.push(self.install(python, venue, &key, what, TEMPLATE_REQUIREMENTS, None).await?);
        }
        let uses_flask = imported.contains("flask");
        Ok(Provided { interpreter: python.interpreter.clone(), libraries, uses_flask })
    }

    async fn install(
        &self,
        python: &Found,
        venue: &Rc<dyn Venue>,
        lines: &str,
        what: String,
        arguments: [&'static str; 2],
        handler: Option<&Path>,
    ) -> Result<PathBuf, String> {
        let mut command = Command::new(&python.interpreter.program);
        command.args(["-I", "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]);
        command.args(arguments).current_dir(handler.unwrap_or(Path::new("/")));
        command.env("PIP_USER", "false").env("PIP_REQUIRE_VIRTUALENV", "false");
        let (interpreter, inside, is_functions_own) =
            (python.interpreter.clone(), venue.clone(), handler.is_some());
        // The folder's path stands after each line that may name a local package.
        let builds_in_place = handler.is_some_and(|handler| lines.contains(&*handler.to_string_lossy()));
        let job = move |folder: &Path| {
            command.arg("--target").arg(inside.packages(folder));
            Ok(Job {
                tool: "pip",
                command,
                interpreter,
                folder: folder.to_owned(),
                is_functions_own,
                builds_in_place,
            })
        };
        let key = format!("{}{}\n{lines}", venue.key(is_functions_own), python.abi);
        self.packages.provide(venue, &key, what, job).await.map_err(|problem| {
            if problem.contains("No module named pip") {
                return "python3 has no pip: install it (on Debian, the package python3-pip)".to_owned();
            }
            problem
        })
    }
}

async fn find_interpreter() -> Result<Found, String> {
    // Isolated, so that no module in the working folder stands in for a standard one.
    let arguments = [&["-I", "-c", PROBE][..], &TEMPLATE_MODULES].concat();
    let [path, prefix, base, abi, modules] = probe("python3", &arguments).await.map_err(|cause| {
        format!("cannot run python3 ({cause}): put Python 3.9 or later on the PATH of qfaas")
    })?;
    let interpreter = Interpreter { program: path.into(), prefixes: vec![prefix.into(), base.into()] };
    Ok(Found { interpreter, abi, modules })
}

/// Those of the templates' modules that the source in these places imports. Shallow files come first.
fn template_imports(mut places: Vec<PathBuf>) -> BTreeSet<&'static str> {
    let mut imported = BTreeSet::new();
    for index in 0..MAX_SEARCHED_ENTRIES {
        let Some(path) = places.get(index).cloned() else { break };
        let Ok(found) = path.metadata() else { continue };
        if found.is_dir() && !path.join("pyvenv.cfg").exists() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let may_hold_source = |entry: &fs::DirEntry| {
                let name = entry.file_name().to_string_lossy().into_owned();
                name.ends_with(".py")
                    || !(name.contains('.') || name == "__pycache__" || name == "node_modules")
            };
            places
                .extend(entries.filter(may_hold_source).map(|entry| entry.path()).take(MAX_SEARCHED_ENTRIES));
        } else if found.is_file()
            && found.len() <= MAX_SEARCHED_FILE_BYTES
            && path.extension() == Some("py".as_ref())
        {
            let text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
            let known = |module| TEMPLATE_MODULES.into_iter().find(|known| *known == module);
            imported.extend(imported_modules(&text).filter_map(known));
        }
    }
    imported
}

/// The top-level name in each import statement.
fn imported_modules(source: &str) -> impl Iterator<Item = &str> {
    let statements = source.trim_start_matches('\u{feff}').split(['\n', ';']).map(str::trim);
    statements
        .filter_map(|line| {
            line.strip_prefix("import ").or_else(|| line.strip_prefix("from ")?.split(" import").next())
        })
        .flat_map(|names| names.split(','))
        .filter_map(|name| name.trim().split(['.', ' ']).next())
}

/// The lines that decide what pip installs, with those of included files. Empty if there are none.
fn requirements(handler: &Path) -> Result<String, String> {
    let mut files = vec![handler.join(REQUIREMENTS)];
    let mut lines = String::new();
    for index in 0..MAX_REQUIREMENTS_FILES {
        let Some(file) = files.get(index).cloned() else { break };
        let bytes = match fs::read(&file) {
            Ok(bytes) => bytes,
            // If it is an included file, pip says so, or fetches it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => return Err(format!("cannot read {}: {error}", file.display())),
        };
        let text = String::from_utf8_lossy(&bytes);
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if line.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).next() == Some("qfaas") {
                return Err(format!(
                    "{} names qfaas, which on PyPI is another project: remove the line, `import qfaas` works without it",
                    file.display()
                ));
            }
            lines.extend([line, "\n"]);
            if let Some(included) = included_file(line) {
                files.push(file.with_file_name(included));
            } else if !line.starts_with(char::is_alphanumeric) || line.contains('/') {
                // It may be a relative path, which means something else in another folder.
                lines.extend([&*handler.to_string_lossy(), "\n"]);
            }
        }
    }
    Ok(lines)
}

fn included_file(line: &str) -> Option<&str> {
    let rest =
        ["--requirement", "--constraint", "-r", "-c"].iter().find_map(|flag| line.strip_prefix(flag))?;
    rest.trim_start_matches('=').split_whitespace().next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requirements_of(files: &[(&str, &str)]) -> String {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        requirements(folder.path()).unwrap()
    }

    #[test]
    fn comments_alone_need_no_installation() {
        assert_eq!(requirements_of(&[]), "");
        assert_eq!(requirements_of(&[(REQUIREMENTS, "# none\r\n\r\n")]), "");
    }

    #[test]
    fn folders_share_packages_unless_they_name_paths() {
        let of = |text| requirements_of(&[(REQUIREMENTS, text)]);
        assert_eq!(of("a==1\n"), of("# why\r\na==1"));
        assert_ne!(of("./lib"), of("./lib"));
    }

    #[test]
    fn included_files_count_even_in_a_loop() {
        let of = |base| requirements_of(&[(REQUIREMENTS, "-r base.txt"), ("base.txt", base)]);
        assert_ne!(of("a==1\n-r requirements.txt"), of("a==2\n-r requirements.txt"));
    }

    #[test]
    fn imports_are_told_from_mentions() {
        let of = |text| imported_modules(text).collect::<Vec<_>>();
        assert_eq!(
            of("import os, flask.json as j\r\n    from jinja2 import a, b"),
            ["os", "flask", "jinja2"]
        );
        assert_eq!(of("# import flask\nprint('import flask')\nfrom .flask import x"), [""]);
    }
}
