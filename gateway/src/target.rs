//! Reading `/function/NAME/REST?QUERY`. What follows the name is passed on byte for byte.

use http::Uri;
use http::uri::PathAndQuery;

const PREFIX: &str = "/function/";

/// The function's name as written, and the target that the function sees.
pub(crate) fn split(uri: &Uri) -> Option<(&str, Uri)> {
    split_name(uri.path_and_query()?.as_str().strip_prefix(PREFIX)?)
}

pub(crate) fn name(uri: &Uri) -> Option<&str> {
    uri.path().strip_prefix(PREFIX)?.split('/').next()
}

pub(crate) fn is_function(uri: &Uri) -> bool {
    uri.path().starts_with(PREFIX)
}

/// The same for `NAME/REST?QUERY`.
pub(crate) fn split_name(named: &str) -> Option<(&str, Uri)> {
    let (name, rest) = named.split_at(named.find(['/', '?']).unwrap_or(named.len()));
    let target = match rest {
        "" | "/" => PathAndQuery::from_static("/"),
        _ if rest.starts_with('?') => PathAndQuery::try_from(format!("/{rest}")).ok()?,
        _ => PathAndQuery::try_from(rest).ok()?,
    };
    Some((name, target.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_is_neither_decoded_nor_cleaned() {
        for (uri, name, target) in [
            ("/function/echo", "echo", "/"),
            ("/function/echo/", "echo", "/"),
            ("/function/echo?a=/b", "echo", "/?a=/b"),
            ("/function/echo.openfaas-fn/d/", "echo.openfaas-fn", "/d/"),
            ("/function/echo//x/../y", "echo", "//x/../y"),
            (
                "/function/echo/a%2Fb%3Fc%25/x//y?q=1%2B1&q=&flag",
                "echo",
                "/a%2Fb%3Fc%25/x//y?q=1%2B1&q=&flag",
            ),
        ] {
            let uri = Uri::from_static(uri);
            let (found, rest) = split(&uri).unwrap();
            assert_eq!((found, rest.to_string().as_str()), (name, target));
        }
        assert!(split(&Uri::from_static("/functions/echo")).is_none());
    }
}
