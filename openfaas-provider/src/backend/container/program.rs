//! What runs in a container: the image's user, folder and variables, and the handler's part in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use qfaas_api::container::{FRONT_VARIABLE, Front};
use qfaas_api::definition::Definition;
use qfaas_api::secret::SECRETS_FOLDER;
use qfaas_api::settings::Settings;
use qfaas_api::watchdog::{EXEC_TIMEOUT, Mode, WRITE_TIMEOUT};
use qfaas_api::{guest, probes};
use qfaas_images::Image;

use super::spec::{OWN_FOLDER, PYTHON_LIBRARIES};
use super::user::User;
use super::watchdog::View;
use crate::backend::environment::Environment;

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SERVER_PORT: u16 = 8080;
const ACCOUNTS_BYTES: u64 = 4 << 20;

type Variables = BTreeMap<String, String>;

pub struct Program {
    pub user: User,
    pub workdir: String,
    pub variables: Variables,
    /// The files that the handler is mounted over.
    pub watchdogs: Vec<PathBuf>,
    /// The function's settings, with what the image's variables add to them.
    pub settings: Settings,
}

impl Program {
    pub fn of(image: &Image, definition: &Definition) -> Result<Self, String> {
        // By links in there, an image could have its own program start as the handler, and get the keys.
        if image.layers().iter().any(|layer| layer.join(OWN_FOLDER).symlink_metadata().is_ok()) {
            return Err(format!(
                "its image has /{OWN_FOLDER}, where qfaas puts its handler: build it without"
            ));
        }
        let config = image.config();
        let text = |path| match image.read(path, ACCOUNTS_BYTES) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()),
            Err(error) => Err(format!("cannot read the image's {path}: {error}")),
        };
        let user = User::resolve(&config.user, &text("/etc/passwd")?, &text("/etc/group")?)?;
        let workdir = Path::new("/").join(&config.working_dir).to_string_lossy().into_owned();
        let mut variables = variables(&config.env, definition, &user);

        let command = [&config.entrypoint[..], &config.cmd].concat();
        let search_path = variables.get("PATH").map_or(USUAL_PATH, String::as_str);
        let watchdog = View { image, workdir: &workdir, search_path }.watchdog(&command);
        if watchdog.as_ref().is_some_and(|it| it.is_classic) {
            variables.insert("mode".into(), Mode::Classic.name().into());
        }
        // A plain image with an fprocess gets the watchdog that it lacks.
        let is_direct = match &watchdog {
            Some(watchdog) => watchdog.runs_alone || command.is_empty(),
            None => definition.command().is_some(),
        };
        let mut spec = definition.spec.clone();
        spec.env_vars = variables.clone();
        if !is_direct {
            if command.is_empty() {
                return Err(
                    "its image has no CMD or ENTRYPOINT: add one, or give the function an fprocess".into()
                );
            }
            let port = watchdog.as_ref().and_then(|_| variables.get("port")?.parse().ok());
            let front = Front { command, port: port.unwrap_or(SERVER_PORT), is_watchdog: watchdog.is_some() };
            variables
                .insert(FRONT_VARIABLE.into(), serde_json::to_string(&front).map_err(|e| e.to_string())?);
            spec.env_vars.retain(|name, _| front.is_for_the_handler(name));
            if ![EXEC_TIMEOUT, WRITE_TIMEOUT].iter().any(|name| spec.env_vars.contains_key(*name)) {
                spec.env_vars.insert(EXEC_TIMEOUT.into(), "0".into());
            }
        }
        let settings = Settings::read(&spec).map_err(|mistakes| {
            let mistakes: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
            format!("in its image: {}", mistakes.join("; "))
        })?;
        if let Some(probes) = settings.probes.as_ref().and_then(|it| serde_json::to_string(it).ok()) {
            variables.insert(probes::VARIABLE.into(), probes);
        }
        let watchdogs = watchdog.into_iter().flat_map(|it| it.paths).collect();
        Ok(Self { user, workdir, variables, watchdogs, settings })
    }
}

/// The deployment's win over the image's. Of the operator's, none that describes the host comes in.
fn variables(images: &[String], definition: &Definition, user: &User) -> Variables {
    let mut variables =
        Variables::from([("PATH".into(), USUAL_PATH.into()), ("HOME".into(), user.home.clone())]);
    variables.extend(images.iter().filter_map(|it| it.split_once('=')).map(|(n, v)| (n.into(), v.into())));
    if definition.command().is_some() {
        variables.remove("function_process");
    }
    let operators = std::env::vars_os()
        .filter(|(name, _)| name == "QFAAS_LOG" || name.as_encoded_bytes().starts_with(b"OTEL_"));
    let own = Environment::new(definition, operators);
    variables.extend(
        own.variables().iter().map(|(n, v)| (n.to_string_lossy().into(), v.to_string_lossy().into())),
    );
    variables.remove(FRONT_VARIABLE);
    variables.insert(guest::SECRETS_DIR.into(), SECRETS_FOLDER.into());
    let search = match variables.get("PYTHONPATH").filter(|own| !own.is_empty()) {
        Some(own) => format!("{PYTHON_LIBRARIES}:{own}"),
        None => PYTHON_LIBRARIES.to_owned(),
    };
    variables.insert("PYTHONPATH".into(), search);
    variables
}
