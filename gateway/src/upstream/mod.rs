//! Reaching the API of a provider that runs apart, whether qfaas or stock.

mod client;
mod relay;
mod url;

use std::fmt::Display;

use http::{Response, StatusCode};
use qfaas_transport::platform_error_text;

pub(crate) use self::client::{ANSWER_TIMEOUT, Client, Failure, MAX_ANSWER_BYTES, broken};
pub use self::relay::{Apart, ApiRelay};
pub use self::url::ProviderUrl;

pub(crate) fn no_provider(url: &ProviderUrl, cause: impl Display) -> Response<String> {
    let message = format_args!(
        "The provider at {url} gave no usable answer: {cause}. Check that it runs, and the gateway's settings."
    );
    platform_error_text(StatusCode::BAD_GATEWAY, "provider-unreachable", message)
}
