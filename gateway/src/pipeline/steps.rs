//! Reading `/chain/STEP,STEP,...`. A step is `NAME[/PATH][?QUERY]`, percent-encoded as one unit.

use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use crate::target;

const PREFIX: &str = "/chain/";

/// Every step may be open at once, each with its buffers.
const MAX_STEPS: usize = 32;

/// What a decoded step may hold and a request target may not. `%` is not among them: it passes as it is.
const NOT_IN_A_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');

#[derive(Debug, PartialEq)]
pub(crate) struct Step {
    pub name: String,
    pub target: Uri,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum InvalidSteps {
    #[error("A pipeline has at most {MAX_STEPS} steps, and this one has {0}. Nothing ran. Split it in two.")]
    TooMany(usize),
    #[error(
        "Step {0} of the pipeline is not valid. Nothing ran. Write /chain/STEP,STEP where each is \
         NAME[/PATH][?QUERY], percent-encoded."
    )]
    Malformed(usize),
}

pub(crate) fn is_pipeline(uri: &Uri) -> bool {
    uri.path().starts_with(PREFIX)
}

/// The functions that it names as written, or none if it is no valid pipeline.
pub(crate) fn names(uri: &Uri) -> impl Iterator<Item = String> + use<> {
    parse(uri).unwrap_or_default().into_iter().map(|step| step.name)
}

/// The request's own query goes to the first step, like the rest of the request.
pub(crate) fn parse(uri: &Uri) -> Result<Vec<Step>, InvalidSteps> {
    let list = uri.path().strip_prefix(PREFIX).unwrap_or_default().split(',');
    let count = list.clone().count();
    if count > MAX_STEPS {
        return Err(InvalidSteps::TooMany(count));
    }
    let mut query = uri.query();
    (1..)
        .zip(list)
        .map(|(number, text)| step(text, query.take()).ok_or(InvalidSteps::Malformed(number)))
        .collect()
}

fn step(encoded: &str, query: Option<&str>) -> Option<Step> {
    let decoded: Vec<u8> = percent_decode_str(encoded).collect();
    let mut text = percent_encode(&decoded, NOT_IN_A_TARGET).to_string();
    if let Some(query) = query {
        text.extend([if text.contains('?') { "&" } else { "?" }, query]);
    }
    let (name, target) = target::split_name(&text).filter(|(name, _)| !name.is_empty())?;
    Some(Step { name: name.to_owned(), target })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(uri: &str) -> Result<String, InvalidSteps> {
        let steps = parse(&uri.parse().unwrap())?;
        Ok(steps.iter().map(|step| format!("{} {}", step.name, step.target)).collect::<Vec<_>>().join(" | "))
    }

    #[test]
    fn a_step_is_decoded_once() {
        for (uri, steps) in [
            ("/chain/a", "a /"),
            ("/chain/a,b.shop/x/y", "a / | b.shop /x/y"),
            ("/chain/a%2Fx%252Fy%3Fq%3D1%2C2,b", "a /x%2Fy?q=1,2 | b /"),
            ("/chain/a%3Fq=1,b?r=2,3", "a /?q=1&r=2,3 | b /"),
            ("/chain/a/%20%0D%0A%23%C3%A9", "a /%20%0D%0A%23%C3%A9"),
        ] {
            assert_eq!(parsed(uri).as_deref(), Ok(steps));
        }
    }

    #[test]
    fn a_gap_and_too_many_steps_are_refused() {
        assert_eq!(parsed("/chain/"), Err(InvalidSteps::Malformed(1)));
        assert_eq!(parsed("/chain/a,,b"), Err(InvalidSteps::Malformed(2)));
        let of = |count| parsed(&format!("/chain/{}", vec!["a"; count].join(",")));
        assert!(of(MAX_STEPS).is_ok());
        assert_eq!(of(MAX_STEPS + 1), Err(InvalidSteps::TooMany(MAX_STEPS + 1)));
    }
}
