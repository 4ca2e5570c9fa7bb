//! What may follow the name in `${NAME...}`, as in a shell.

pub enum Outcome<'t> {
    Value(String),
    /// The text after the operator, which may hold references of its own.
    Default(&'t str),
    Unset,
    /// `${NAME:?why}` found no value.
    Required(&'t str),
}

/// `None` if the operator is not known.
pub fn apply<'t>(value: Option<String>, operator: &'t str) -> Option<Outcome<'t>> {
    let (colon, rest) = operator.strip_prefix(':').map_or((false, operator), |rest| (true, rest));
    if let Some((sign @ ("-" | "=" | "+" | "?"), text)) = rest.split_at_checked(1) {
        return Some(match (sign, value.filter(|value| !colon || !value.is_empty())) {
            ("+", None) => Outcome::Value(String::new()),
            ("?", None) => Outcome::Required(text),
            ("+", Some(_)) | (_, None) => Outcome::Default(text),
            (_, Some(value)) => Outcome::Value(value),
        });
    }
    let changed = change(value.as_deref().unwrap_or_default(), operator)?;
    Some(if value.is_some() { Outcome::Value(changed) } else { Outcome::Unset })
}

fn change(value: &str, operator: &str) -> Option<String> {
    let (first, others) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
    match operator {
        "" => return Some(value.to_owned()),
        "^^" => return Some(value.to_uppercase()),
        ",," => return Some(value.to_lowercase()),
        "^" => return Some(first.to_uppercase() + others),
        "," => return Some(first.to_lowercase() + others),
        _ => {}
    }
    let (sign, rest) = operator.split_at_checked(1)?;
    let (doubled, argument) = rest.strip_prefix(sign).map_or((false, rest), |rest| (true, rest));
    match sign {
        ":" => {
            let (start, length) =
                rest.split_once(':').map_or((rest, None), |(start, length)| (start, Some(length)));
            let length = length.map_or(Ok(usize::MAX), str::parse).ok()?;
            Some(value.chars().skip(start.parse().ok()?).take(length).collect())
        }
        "#" => {
            let cut = match argument.strip_prefix('*') {
                Some(mark) if doubled => value.rsplit_once(literal(mark)?).map(|(_, kept)| kept),
                Some(mark) => value.split_once(literal(mark)?).map(|(_, kept)| kept),
                None => value.strip_prefix(literal(argument)?),
            };
            Some(cut.unwrap_or(value).to_owned())
        }
        "%" => {
            let cut = match argument.strip_suffix('*') {
                Some(mark) if doubled => value.split_once(literal(mark)?).map(|(kept, _)| kept),
                Some(mark) => value.rsplit_once(literal(mark)?).map(|(kept, _)| kept),
                None => value.strip_suffix(literal(argument)?),
            };
            Some(cut.unwrap_or(value).to_owned())
        }
        "/" => {
            let argument = argument.replace("\\/", "\0");
            let (old, new) = argument.split_once('/').unwrap_or((&argument, ""));
            let (old, new) = (old.replace('\0', "/"), new.replace('\0', "/"));
            let old = literal(&old).filter(|old| !old.starts_with(['#', '%']))?;
            Some(value.replacen(old, &new, if doubled { usize::MAX } else { 1 }))
        }
        _ => None,
    }
}

/// Patterns are refused rather than misread as text.
fn literal(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty() && !text.contains(['*', '?', '[', '$', '\\']))
}
