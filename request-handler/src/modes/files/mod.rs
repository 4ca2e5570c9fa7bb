//! `mode: static`. Serves the files below one folder, and nothing outside it.
//!
//! Files are read on the serving thread, as nginx reads them: they are an image's, and soon cached.

mod content;
mod listing;
pub(crate) mod request;

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use http::header::{CONTENT_LENGTH, LOCATION};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use qfaas_transport::Body;

pub use self::content::sniff;
use self::request::relative_path;
use crate::errors::{function_failed, handler_error};
use crate::failure::{Failure, while_trying};

const INDEX: &str = "index.html";

pub struct Files {
    root: PathBuf,
}

impl Files {
    pub fn new(root: PathBuf) -> Result<Self, Failure> {
        let action = format!("serve static_path {}, which must name a folder", root.display());
        root.metadata()
            .and_then(|it| if it.is_dir() { Ok(()) } else { Err(ErrorKind::NotADirectory.into()) })
            .map_err(while_trying(action))?;
        Ok(Self { root })
    }

    /// Every method reads, as in of-watchdog: `faas-cli invoke` sends a POST.
    pub fn serve(&self, request: &Parts) -> Response<Body> {
        let response = self.find(request).unwrap_or_else(|error| match error.kind() {
            ErrorKind::PermissionDenied => handler_error(
                StatusCode::FORBIDDEN,
                "forbidden",
                "the function's user may not read this file",
            ),
            ErrorKind::NotFound => {
                handler_error(StatusCode::NOT_FOUND, "file-not-found", "there is no such file")
            }
            _ => function_failed(format_args!("can't read this file: {error}")),
        });
        if request.method == Method::HEAD { response.map(|_| Body::empty()) } else { response }
    }

    fn find(&self, request: &Parts) -> io::Result<Response<Body>> {
        // Anew for each call, since a mounted volume is updated by moving a link.
        let root = self.root.canonicalize()?;
        let target = request.uri.path();
        let wanted = root.join(relative_path(target).ok_or(ErrorKind::NotFound)?);
        let (real, file) = open_within(&root, &wanted)?;
        let last = target.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        match (file.metadata()?.is_dir(), target.ends_with('/')) {
            (true, false) => Ok(redirect(request, format!("./{last}/"))),
            (false, true) => Ok(redirect(request, format!("../{last}"))),
            (false, false) if last == INDEX => Ok(redirect(request, "./".into())),
            (false, false) => content::respond(request, &wanted, file),
            (true, true) => match open_within(&root, &real.join(INDEX)) {
                Ok((_, index)) if index.metadata()?.is_file() => {
                    content::respond(request, Path::new(INDEX), index)
                }
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => listing::respond(&real),
            },
        }
    }
}

/// Follows links only as far as they stay below `root`, and opens only files and folders.
fn open_within(root: &Path, path: &Path) -> io::Result<(PathBuf, File)> {
    // Whatever stops the search, it may have stopped outside the root, about which callers learn nothing.
    let real =
        path.canonicalize().ok().filter(|real| real.starts_with(root) && (real.is_file() || real.is_dir()));
    let real = real.ok_or(ErrorKind::NotFound)?;
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&real)?;
    Ok((real, file))
}

/// The location is relative, because the caller knows the function under a prefix.
fn redirect(request: &Parts, mut location: String) -> Response<Body> {
    location.extend(request.uri.query().into_iter().flat_map(|query| ["?", query]));
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::MOVED_PERMANENTLY;
    response.headers_mut().extend(HeaderValue::try_from(location).map(|location| (LOCATION, location)));
    response.headers_mut().insert(CONTENT_LENGTH, 0.into());
    response
}
