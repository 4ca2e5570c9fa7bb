//! Installing packages runs their code, so pip and npm get a sandbox too. It can write to the new set's folder
//! alone, and reach the registries and what the function may reach.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use qfaas_api::definition::Definition;
use qfaas_api::sandbox::{EGRESS_ANNOTATION, Entry};

use super::bubblewrap::{HOME, User};
use super::egress::Egress;
use super::view::View;
use super::{Machine, search_path, show_interpreter};
use crate::backend::host::find_program;
use crate::backend::source::{Job, Venue};
use crate::logs::excerpt_of;

const PACKAGES: &str = "/opt/qfaas/packages";
const SCRATCH_BYTES: u64 = 4 << 30;
/// pip builds a local package inside its folder, which must therefore be a copy.
const IN_A_COPY: &str = r#"cp -RP . /tmp/source && cd /tmp/source && exec "$@""#;
/// Of the operator's variables, whatever their case, besides each tool's own.
const SHARED_VARIABLES: [&str; 7] =
    ["http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir", "lang", "tz"];

/// What an installer is told of the operator's setup.
struct Setup {
    variables: &'static [&'static str],
    /// A relative one is in the operator's home.
    files: &'static [&'static str],
    registries: &'static str,
}

const PIP: Setup = Setup {
    variables: &["pip_", "requests_ca_bundle"],
    files: &["/etc/pip.conf", "/etc/xdg/pip/pip.conf", ".pip/pip.conf", ".config/pip/pip.conf"],
    registries: "https://pypi.org https://files.pythonhosted.org",
};
const NPM: Setup = Setup {
    variables: &["npm_config_", "node_extra_ca_certs"],
    files: &["/etc/npmrc", ".npmrc"],
    registries: "https://registry.npmjs.org",
};

pub struct Installer {
    pub machine: Rc<Machine>,
    pub definition: Definition,
    pub egress: Egress,
}

impl Venue for Installer {
    /// Packages that have seen one function's code and network are for no other function.
    fn key(&self, is_functions_own: bool) -> String {
        if is_functions_own { format!("sandbox of {}\n", self.definition.id) } else { "sandbox\n".to_owned() }
    }

    fn packages(&self, folder: &Path) -> PathBuf {
        Path::new(PACKAGES).join(folder.file_stem().unwrap_or_default())
    }

    fn home(&self, _: &Path) -> PathBuf {
        HOME.into()
    }

    fn install(self: Rc<Self>, job: Job) -> LocalBoxFuture<'static, Result<(), String>> {
        async move {
            let (bubblewrap, tool) = (&self.machine.bubblewrap, job.tool);
            let mut view = self.machine.view(&self.definition, SCRATCH_BYTES);
            let mut egress = Egress::default();
            if job.is_functions_own {
                self.machine.show_source(&mut view, &self.definition)?;
                egress = self.egress.clone();
            }
            let user = bubblewrap.user();
            let mut prepare = |mut view: View| {
                let entry = self.furnish(&mut view, &mut egress, &job)?;
                hand_over(&job.folder, Some(user).filter(|_| bubblewrap.changes_user))?;
                Ok((bubblewrap.command(view, user, &egress)?, entry))
            };
            let (command, entry) = prepare(view).map_err(|error: io::Error| format!("cannot run {tool}: {error}"))?;
            let (sandbox, output) = bubblewrap.start(command, &[], entry, user, egress).await?;
            let (outcome, last_lines) = tokio::join!(sandbox.wait(), excerpt_of(output));
            outcome.map_err(|ending| {
                format!("{tool} {ending}, in a sandbox that reaches only its registry and {EGRESS_ANNOTATION}{last_lines}")
            })
        }
        .boxed_local()
    }
}

impl Installer {
    fn furnish(&self, view: &mut View, egress: &mut Egress, job: &Job) -> io::Result<Entry> {
        let mut variables = self.pass_setup(if job.tool == "pip" { &PIP } else { &NPM }, view, egress)?;
        show_interpreter(view, &job.interpreter, &["include"]);
        let beside = job.interpreter.program.with_file_name(job.command.get_program());
        let program = Some(beside).filter(|it| it.exists()).or_else(|| find_program(job.tool));
        let program = program.ok_or_else(|| io::Error::other("put it on the PATH of qfaas"))?;
        // npm is a script in the `bin` of its package.
        let script = program.canonicalize()?;
        script.ancestors().nth(2).filter(|it| it.ends_with("npm")).inspect(|package| view.show(package));
        view.show_program(&program);
        view.mount("--bind", &job.folder, &self.packages(&job.folder));
        view.add([Path::new("--chdir"), job.command.get_current_dir().unwrap_or(Path::new("/"))]);

        let own =
            job.command.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
        variables.extend(own);
        variables.push(("PATH".into(), search_path(view, job.interpreter.program.parent())));
        variables.push(("HOME".into(), HOME.into()));
        let wrapper =
            ["/bin/sh", "-c", IN_A_COPY, "sh"].into_iter().filter(|_| job.builds_in_place).map(OsStr::new);
        let command =
            wrapper.chain([program.as_os_str()]).chain(job.command.get_args()).map(Into::into).collect();
        Ok(Entry { variables, command, ..Entry::default() })
    }

    /// Returns the variables, and opens the servers and files that the setup names.
    fn pass_setup(
        &self,
        setup: &Setup,
        view: &mut View,
        egress: &mut Egress,
    ) -> io::Result<Vec<(OsString, OsString)>> {
        let is_passed = |name: &OsString| {
            let name = name.to_string_lossy().to_ascii_lowercase();
            let is_own = setup.variables.iter().any(|start| name.starts_with(start));
            (is_own && !is_written_to(&name)) || SHARED_VARIABLES.contains(&&*name)
        };
        let variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_passed(name)).collect();
        let mut texts: Vec<_> =
            variables.iter().map(|(_, value)| value.to_string_lossy().into_owned()).collect();
        let home = std::env::home_dir().unwrap_or_default();
        for file in setup.files {
            if let Ok(text) = fs::read_to_string(home.join(file)) {
                view.file(&Path::new(HOME).join(file), text.as_bytes())?;
                texts.push(text);
            }
        }
        for (name, file) in &variables {
            let name = name.to_string_lossy().to_ascii_lowercase();
            if name == "pip_config_file" || name.ends_with("userconfig") || name.ends_with("globalconfig") {
                texts.extend(fs::read_to_string(file).ok());
            }
        }
        egress.trust(setup.registries);
        for text in &texts {
            egress.trust(text);
            let settings =
                text.lines().filter(|line| !line.split_once('=').is_some_and(|(key, _)| is_written_to(key)));
            let words = settings.flat_map(|line| line.split([' ', '\t', '=']));
            let paths = words.map(|word| Path::new(word.trim_start_matches("file://")));
            // Certificates, folders of wheels, and further settings.
            let is_content = |path: &&Path| {
                path.is_absolute() && path.components().count() > 2 && !path.starts_with("/dev")
            };
            paths.filter(is_content).for_each(|path| view.show(path));
        }
        Ok(variables)
    }
}

/// The operator's cache and global packages are not for a stranger's code to read or fill.
fn is_written_to(setting: &str) -> bool {
    setting.contains("cache") || setting.contains("prefix")
}

/// The folder holds only files that the provider has just written.
fn hand_over(folder: &Path, user: Option<User>) -> io::Result<()> {
    let Some(User(user)) = user else { return Ok(()) };
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
    fs::read_dir(folder)?.try_for_each(|entry| lchown(entry?.path(), Some(user), Some(user)))?;
    lchown(folder, Some(user), Some(user))
}
