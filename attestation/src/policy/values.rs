//! The values in a policy file, each checked where it stands.

use std::collections::BTreeSet;
use std::ops::Range;

use toml::Spanned;

use super::file::Mistake;
use crate::Product;
use crate::report::{Firmware, is_zero};

pub(super) type Text = Spanned<String>;
pub(super) type List = Spanned<Vec<Text>>;

pub(super) fn mistake(span: Range<usize>, cause: impl Into<String>) -> Mistake {
    Mistake { offset: Some(span.start), cause: cause.into() }
}

pub(super) fn entries<'a>(key: &str, list: &'a List) -> Result<&'a [Text], Mistake> {
    if list.get_ref().is_empty() {
        return Err(mistake(
            list.span(),
            format!("{key} is empty, so nothing could pass: list at least one"),
        ));
    }
    Ok(list.get_ref())
}

pub(super) fn digests<const N: usize>(key: &str, list: &List) -> Result<BTreeSet<[u8; N]>, Mistake> {
    entries(key, list)?.iter().map(|text| bytes(key, text, N)).collect()
}

/// Turin's ids are short, and may also be written padded, as reports have them.
pub(super) fn chips(list: &List, product: Product) -> Result<BTreeSet<[u8; 64]>, Mistake> {
    entries("chips", list)?.iter().map(|text| bytes("chips", text, product.chip_id_bytes())).collect()
}

/// Hex for `significant` bytes, with or without the zeros that fill the field.
fn bytes<const N: usize>(key: &str, text: &Text, significant: usize) -> Result<[u8; N], Mistake> {
    let wrong = |cause: String| {
        mistake(text.span(), format!("an entry of {key} {cause}: copy it from `qfaas attest inspect`"))
    };
    let digits = text.get_ref().trim().trim_start_matches("0x");
    if let Some(stray) = digits.chars().find(|digit| !digit.is_ascii_hexdigit()) {
        return Err(wrong(format!("has {stray:?}, which is no hex digit")));
    }
    let mut bytes = [0; N];
    let decoded = hex::decode_to_slice(digits, &mut bytes[..significant]).is_ok()
        || (hex::decode_to_slice(digits, &mut bytes).is_ok() && is_zero(&bytes[significant..]));
    if !decoded {
        return Err(wrong(format!("has {} hex digits, not {}", digits.len(), 2 * significant)));
    }
    if is_zero(&bytes) {
        let cause = format!(
            "an entry of {key} is all zeros, which identifies nothing: a report has that when the field is unset or masked"
        );
        return Err(mistake(text.span(), cause));
    }
    Ok(bytes)
}

pub(super) fn firmware(text: &Text) -> Result<Firmware, Mistake> {
    let parts: Option<Vec<u8>> = text.get_ref().trim().split('.').map(|part| part.parse().ok()).collect();
    let version = parts.and_then(|parts| parts.try_into().ok()).map(Firmware);
    version.ok_or_else(|| {
        mistake(text.span(), "write minimum_firmware as major.minor.build, such as \"1.55.40\"")
    })
}

/// Without a slash at its end.
pub(super) fn url(key: &str, text: &Text) -> Result<String, Mistake> {
    let url = text.get_ref().trim().trim_end_matches('/');
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    let plain = |byte: u8| byte.is_ascii_graphic() && !b"@?#\"<>\\".contains(&byte);
    if !rest.is_some_and(|rest| !rest.starts_with(['/', ':']) && rest.bytes().all(plain)) {
        return Err(mistake(
            text.span(),
            format!("write {key} as http(s)://host[:port][/path], with no password or query"),
        ));
    }
    Ok(url.to_owned())
}
