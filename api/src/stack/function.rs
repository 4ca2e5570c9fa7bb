//! One entry under `functions`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::fields::{Fields, Reader};
use super::misplaced::{self, ENVIRONMENT_FILE_KEYS, FUNCTION_KEYS, RESOURCE_KEYS};
use super::yaml::{self, Entry, Node, Value};
use super::{Finding, Severity};
use crate::definition::{Copied, Definition, Source, Template, Way};
use crate::function::FunctionId;
use crate::guest::SECRETS_DIR;
use crate::isolation::{Isolation, Levels};
use crate::openfaas::{FunctionSpec, Resources};
use crate::secret::SECRETS_FOLDER;
use crate::settings::{SettingKind, Settings, conflicting_limits};

/// A label's or variable's value, and where it is written.
struct Placed {
    value: String,
    file: PathBuf,
    line: u64,
}

type PlacedMap = BTreeMap<String, Placed>;

pub fn read(entry: &Entry, folder: &Path, copied: &[Copied], reader: &mut Reader) -> Option<Definition> {
    if FUNCTION_KEYS.contains(&entry.key.as_str()) && !misplaced::looks_like_function(&entry.node) {
        let remedy = "indent it under its function's name";
        reader.error(entry.line, format!("{:?} stands where a function's name belongs: {remedy}", entry.key));
        return None;
    }
    let fields = reader.fields(&format!("function {}", entry.key), Some(&entry.node), FUNCTION_KEYS);
    let labels = placed(&fields, "labels", reader);
    let annotations = placed(&fields, "annotations", reader);
    let variables = environment(&fields, reader);
    let spec = FunctionSpec {
        image: owned(&fields, "image", reader).unwrap_or_default(),
        namespace: owned(&fields, "namespace", reader),
        env_process: owned(&fields, "fprocess", reader),
        env_vars: values(&variables),
        constraints: reader.list(&fields, "constraints").into_iter().map(|(text, _)| text.into()).collect(),
        secrets: reader.list(&fields, "secrets").into_iter().map(|(text, _)| text.into()).collect(),
        labels: values(&labels),
        annotations: values(&annotations),
        limits: resources(&fields, "limits", reader),
        requests: resources(&fields, "requests", reader),
        read_only_root_filesystem: reader.flag(&fields, "readonly_root_filesystem"),
    };
    let errors = Settings::read(&spec).err().into_iter().flatten().map(|it| (it, Severity::Error));
    let warnings = conflicting_limits(&spec).into_iter().map(|it| (it, Severity::Warning));
    for (mistake, severity) in errors.chain(warnings) {
        let written = match mistake.kind {
            SettingKind::Label => &labels,
            SettingKind::Annotation => &annotations,
            SettingKind::Variable => &variables,
        };
        let Placed { file, line, .. } = written.get(&mistake.key)?;
        let (file, line, message) = (file.clone(), Some(*line), mistake.to_string());
        reader.findings.push(Finding { file, line, severity, message });
    }

    let line_of = |key| fields.get(key).map_or(entry.line, |node| node.line);
    let id = FunctionId::new(&entry.key, None)
        .map_err(|error| (entry.line, error))
        .and_then(|_| {
            FunctionId::new(&entry.key, spec.namespace.as_deref()).map_err(|e| (line_of("namespace"), e))
        })
        .map_err(|(line, error)| reader.error(line, error.to_string()))
        .ok()?;
    if let Err(mistake) = crate::callers::read(&id, &spec) {
        let written = annotations.get(crate::callers::ANNOTATION).or(labels.get(crate::callers::ANNOTATION));
        reader.error(written.map_or(entry.line, |placed| placed.line), mistake.to_string());
    }
    let mut definition = Definition { id, spec, source: None, folder: folder.to_owned() };
    definition.source = source(&fields, &definition, copied, reader);
    if definition.way().is_none() && fields.get("lang").is_none() {
        let remedy = "give it \"lang\" and \"handler\", or \"fprocess\", or \"image\"";
        reader.error(entry.line, format!("function {} has nothing to run: {remedy}", entry.key));
    }
    let level = Levels::default().labelled(&definition.spec).ok().flatten();
    if !definition.spec.secrets.is_empty()
        && level.is_none_or(|level| level == Isolation::Process)
        && definition.source.as_ref().is_some_and(|source| reads_secrets_as_in_an_image(source, reader))
    {
        let cause = format!("the handler names {SECRETS_FOLDER}, which exists only in an image or a sandbox");
        reader.warn(line_of("secrets"), format!("{cause}: read secrets from the folder in {SECRETS_DIR}"));
    }
    match (definition.command(), &definition.source) {
        (Some(_), Some(_)) => {
            reader.warn(line_of("fprocess"), "fprocess is ignored: the function runs from source")
        }
        (Some(command), None) if definition.image().is_none() && crate::command::split(command).is_none() => {
            reader.error(line_of("fprocess"), "fprocess has a quote that is never closed");
        }
        _ => {}
    }
    Some(definition)
}

fn source(
    fields: &Fields,
    definition: &Definition,
    copied: &[Copied],
    reader: &mut Reader,
) -> Option<Source> {
    if let (None, Some(handler), None) = (fields.get("lang"), fields.get("handler"), definition.image()) {
        reader.warn(
            handler.line,
            format!("handler is ignored without \"lang\": add one of {}", Template::NAMES),
        );
    }
    let lang_line = fields.get("lang")?.line;
    let lang = reader.text(fields, "lang").map_or("", |(lang, _)| lang);
    let Some(template) = Template::from_lang(lang) else {
        let cause = format!("lang {lang:?} cannot run from source, as {} can", Template::NAMES);
        match definition.way() {
            Some(Way::Image(image)) => {
                reader.warn(lang_line, format!("{cause}, so the function needs its image, {image}"))
            }
            Some(way) => reader.warn(lang_line, format!("{cause}, so the function runs {way}")),
            None => {
                reader.error(lang_line, format!("{cause}: correct it, or give the function an \"fprocess\""))
            }
        }
        return None;
    };
    // Such a function's image is built elsewhere, so its source need not be here.
    let optional = reader.flag(fields, "skip_build") && definition.image().is_some();
    let found = match reader.text(fields, "handler") {
        Some((written, line)) => find_handler(written, template, reader).map_err(|cause| (line, cause)),
        None => Err((
            lang_line,
            format!("lang {lang} needs \"handler\": the folder of {}", template.entry_files()[0]),
        )),
    };
    match found {
        Ok(handler) => return Some(Source { template, handler, copied: copied.to_vec() }),
        Err(_) if optional => {}
        Err((line, cause)) => reader.error(line, cause),
    }
    None
}

/// Looks only at the entry file, which is where the templates' examples read them.
fn reads_secrets_as_in_an_image(source: &Source, reader: &Reader) -> bool {
    let mut names = source.template.entry_files().iter();
    names.find_map(|name| reader.surroundings.read(&source.handler.join(name)).ok()).is_some_and(|code| {
        let code = String::from_utf8_lossy(&code);
        code.contains(SECRETS_FOLDER) && !code.contains(SECRETS_DIR)
    })
}

fn find_handler(written: &str, template: Template, reader: &Reader) -> Result<PathBuf, String> {
    let entry_files = template.entry_files();
    let folder = reader.surroundings.locate(&beside(reader.file, written)).map_err(|error| {
        format!(
            "cannot open the handler folder {written}: {error}; the path starts at the stack file's folder"
        )
    })?;
    if entry_files.iter().any(|name| reader.surroundings.locate(&folder.join(name)).is_ok()) {
        return Ok(folder);
    }
    Err(format!("handler {written} must be a folder that holds {}", entry_files[0]))
}

/// Resolves a path that the stack file names, also one written on Windows.
pub fn beside(file: &Path, written: &str) -> PathBuf {
    file.with_file_name(written.replace('\\', "/").trim_start_matches("./"))
}

/// As in faas-cli, a file beats the inline values, and a later file an earlier one.
fn environment(fields: &Fields, reader: &mut Reader) -> PlacedMap {
    let mut variables = placed(fields, "environment", reader);
    for (written, line) in reader.list(fields, "environment_file") {
        let file = beside(reader.file, written);
        let mut inner = Reader::new(&file, reader.surroundings);
        match reader.surroundings.read(&file) {
            Ok(bytes) => variables.append(&mut environment_file(&bytes, &mut inner)),
            Err(error) => reader.error(line, format!("cannot read the environment file {written}: {error}")),
        }
        reader.findings.append(&mut inner.findings);
    }
    variables
}

/// As in faas-cli, `${...}` has no meaning in such a file.
fn environment_file(bytes: &[u8], reader: &mut Reader) -> PlacedMap {
    let root = yaml::parse_verbatim(bytes, reader);
    if let Some(Node { value: Value::Text(text), line }) = &root
        && text.contains('=')
    {
        let remedy = "write \"environment:\", and under it one indented \"NAME: value\" on each line";
        reader.error(*line, format!("an environment file is YAML, not NAME=value: {remedy}"));
        return PlacedMap::new();
    }
    if let Some(Node { value: Value::Null, line }) = &root {
        reader.warn(*line, "this environment file is empty");
    }
    let fields = reader.fields("an environment file", root.as_ref(), ENVIRONMENT_FILE_KEYS);
    let variables = placed(&fields, "environment", reader);
    for (name, Placed { line, .. }) in variables.iter().filter(|(_, placed)| placed.value.starts_with("${")) {
        reader.warn(*line, format!("{name} stays as it is written: only the stack file expands variables"));
    }
    variables
}

fn resources(fields: &Fields, key: &str, reader: &mut Reader) -> Option<Resources> {
    let fields = reader.fields(key, Some(fields.get(key)?), RESOURCE_KEYS);
    let gpu = |name: &str| Some((name.to_owned(), owned(&fields, name, reader)?));
    let gpus = Resources::GPUS.into_iter().filter_map(gpu).collect();
    Some(Resources { memory: owned(&fields, "memory", reader), cpu: owned(&fields, "cpu", reader), gpus })
}

fn owned(fields: &Fields, key: &str, reader: &mut Reader) -> Option<String> {
    reader.text(fields, key).map(|(text, _)| text.to_owned())
}

fn placed(fields: &Fields, key: &str, reader: &mut Reader) -> PlacedMap {
    let pairs = reader.pairs(fields, key).into_iter();
    pairs
        .map(|(name, value, line)| {
            if let Some(warning) = misplaced::stray_setting(name, key) {
                reader.warn(line, warning);
            }
            (name.into(), Placed { value: value.into(), file: reader.file.into(), line })
        })
        .collect()
}

fn values(map: &PlacedMap) -> BTreeMap<String, String> {
    map.iter().map(|(key, placed)| (key.clone(), placed.value.clone())).collect()
}
