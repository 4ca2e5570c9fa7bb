//! `qfaas new`: a function's folder, and its entry in the stack file.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, anyhow, bail};
use qfaas_api::definition::Template;
use qfaas_api::function::FunctionId;
use qfaas_api::stack::{self, NewFunction, Surroundings};

use crate::output::{self, quoted};
use crate::terminal::say;
use crate::up::stack_file::{self, ThisMachine};

const REQUIREMENTS: &str = "# The packages that the function needs, one on each line.\n";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas new greet --lang python3-http\n  \
    qfaas new resize --lang node22 -f shop.yml")]
pub struct Options {
    /// The function's name, and its folder's: lower-case letters, digits and dashes
    name: String,

    /// python3-http, python3-flask or node, with any version or -debian suffix
    #[arg(short, long, value_parser = lang)]
    lang: (String, Template),

    /// The stack file to add it to, or to make [default: stack.yaml or stack.yml]
    #[arg(short, long, env = "QFAAS_FILE", alias = "append")]
    file: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self { name, lang: (lang, template), file, json } = self;
        FunctionId::new(&name, None)?;
        let folder = file.as_deref().map_or(Some(Path::new("")), |path| path.is_dir().then_some(path));
        let in_folder = folder.map(|folder| stack_file::find_in(folder).unwrap_or(folder.join("stack.yml")));
        let command = file.as_ref().map_or(String::new(), |file| format!(" -f {}", quoted(file)));
        let file = in_folder.or(file).unwrap_or_default();

        let before = match ThisMachine::default().read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.with_context(|| format!("cannot read {}", file.display()))?),
        };
        let function = NewFunction { name: &name, lang: &lang };
        let after = stack::add_function(
            &file,
            before.as_deref().unwrap_or_default(),
            &function,
            &ThisMachine::default(),
        )
        .map_err(|problem| anyhow!("nothing was made: {}", problem.trim_end()))?;

        let handler = file.with_file_name(&name);
        match fs::create_dir(&handler) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                bail!("nothing was made: {} exists, so choose another name or move it", handler.display())
            }
            made => made.with_context(|| format!("cannot make the folder {}", handler.display()))?,
        }
        let files = scaffold(template, &name);
        let written = files
            .iter()
            .try_for_each(|(name, text)| fs::write(handler.join(name), text))
            .with_context(|| format!("cannot write to {}", handler.display()))
            .and_then(|()| {
                replace(&file, &after).with_context(|| format!("cannot write {}", file.display()))
            });
        if written.is_err() {
            let _ = fs::remove_dir_all(&handler);
        }
        written?;

        if json {
            let made = files.map(|(name, _)| handler.join(name).display().to_string());
            let made =
                serde_json::json!({"function": name, "files": made, "stackFile": file.display().to_string()});
            return output::json(&made).map(|()| ExitCode::SUCCESS);
        }
        files.iter().for_each(|(name, _)| say(format_args!("Made     {}", handler.join(name).display())));
        say(format_args!("{:8} {}", if before.is_some() { "Added to" } else { "Made" }, file.display()));
        say(format_args!("\nRun it:  qfaas up --watch{command}"));
        say(format_args!("Call it: curl http://127.0.0.1:8080/function/{name}"));
        Ok(ExitCode::SUCCESS)
    }
}

fn scaffold(template: Template, name: &str) -> [(&'static str, String); 2] {
    let python = |handler: &str| [("handler.py", handler.into()), ("requirements.txt", REQUIREMENTS.into())];
    match template {
        Template::Python3Http => python(include_str!("python3-http/handler.py")),
        Template::Python3Flask => python(include_str!("python3-flask/handler.py")),
        Template::Node | Template::NodeExpress4 => {
            // The templates' Dockerfile runs `npm test`, and fails without that script.
            let manifest = serde_json::json!({
                "name": name,
                "private": true,
                "main": "handler.js",
                "scripts": {"test": "exit 0"},
            });
            [
                ("handler.js", include_str!("node/handler.js").into()),
                ("package.json", format!("{manifest:#}\n")),
            ]
        }
    }
}

/// All or nothing, through a link and with the file's permissions.
fn replace(file: &Path, content: &[u8]) -> io::Result<()> {
    let Ok(file) = file.canonicalize() else { return fs::write(file, content) };
    // A rename would replace even a file that may not be written.
    let mode = fs::OpenOptions::new().write(true).open(&file)?.metadata()?.permissions().mode();
    let partial = file.with_extension(format!("{}.tmp", std::process::id()));
    let written = fs::write(&partial, b"")
        .and_then(|()| fs::set_permissions(&partial, fs::Permissions::from_mode(mode)))
        .and_then(|()| fs::write(&partial, content))
        .and_then(|()| fs::rename(&partial, &file));
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}

fn lang(text: &str) -> Result<(String, Template), String> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-.@_/".contains(c));
    let template = Template::from_lang(text).filter(|_| plain);
    Ok((text.to_owned(), template.ok_or(format!("the languages are {}", Template::NAMES))?))
}
