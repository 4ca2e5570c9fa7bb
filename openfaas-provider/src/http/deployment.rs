//! Reads and checks the body of a deployment.

use qfaas_api::function::FunctionId;
use qfaas_api::json::{BadInput, Object};
use qfaas_api::openfaas::{FunctionSpec, Resources};

use super::input::Query;

pub(crate) fn read(mut body: Object, query: &Query) -> Result<(FunctionId, FunctionSpec), BadInput> {
    let name = body.required_text("service")?;
    let spec = FunctionSpec {
        image: body.text("image")?.unwrap_or_default(),
        namespace: body.text("namespace")?,
        env_process: body.text("envProcess")?,
        env_vars: body.text_map("envVars")?,
        constraints: body.texts("constraints")?,
        secrets: body.texts("secrets")?,
        labels: body.text_map("labels")?,
        annotations: body.text_map("annotations")?,
        limits: body.object("limits")?.map(resources).transpose()?,
        requests: body.object("requests")?.map(resources).transpose()?,
        read_only_root_filesystem: body.flag("readOnlyRootFilesystem")?,
    };
    let namespace = query.namespace(spec.namespace.as_deref())?;
    let id =
        FunctionId::new(&name, Some(namespace.as_str())).map_err(|error| body.refuse("service", error))?;
    if spec.env_process.as_ref().is_some_and(|command| command.contains('\0')) {
        return Err(body.refuse("envProcess", "a command must not hold a NUL character"));
    }
    Ok((id, spec))
}

fn resources(mut fields: Object) -> Result<Resources, BadInput> {
    let mut quantity = |name: &str| match fields.text(name)? {
        Some(text) if !is_quantity(&text) => {
            Err(fields.refuse(name, format_args!("{text:?} is not a quantity, such as 128Mi, 100m or 0.5")))
        }
        text => Ok(text),
    };
    let mut resources =
        Resources { memory: quantity("memory")?, cpu: quantity("cpu")?, ..Resources::default() };
    for name in Resources::GPUS {
        resources.gpus.extend(quantity(name)?.map(|count| (name.to_owned(), count)));
    }
    Ok(resources)
}

/// Kubernetes's notation, without negative amounts.
fn is_quantity(text: &str) -> bool {
    const UNITS: [&str; 16] =
        ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let is_exponent = unit.strip_prefix(['e', 'E']).is_some_and(|power| power.parse::<i32>().is_ok());
    number.parse::<f64>().is_ok() && (UNITS.contains(&unit) || is_exponent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_those_of_kubernetes() {
        for text in ["128Mi", "100m", "0.5", ".5", "1.", "+2", "1e3", "12E-2", "1E", "0"] {
            assert!(is_quantity(text), "{text}");
        }
        for text in ["128MB", "128mi", "1K", "-1", "Mi", ".", "1.2.3", "1e", "1 Gi", "inf", "１"] {
            assert!(!is_quantity(text), "{text}");
        }
    }
}
