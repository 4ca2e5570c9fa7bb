//! Pulls from a registry, by the OCI distribution protocol.
//!
//! The types and the names are oci-client's, but not its HTTP client: in 0.18 that reads answers of any size
//! into memory, and panics at a token that is no header value and on a machine with no trusted authorities.

mod auth;
mod connection;
pub(crate) mod credentials;
mod failure;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::time::Duration;

use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use reqwest::header::{ACCEPT, AUTHORIZATION, RANGE};
use reqwest::{Method, Response, StatusCode};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use self::auth::Authorizer;
use self::connection::Connection;
pub use self::connection::http_client;
pub use self::credentials::is_pull_secret;
use crate::digest::{Digest, Hashing};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::job::Job;
use crate::manifest::{Blob, MAX_DOCUMENT_BYTES, Source};
use crate::name::Name;

const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
/// The waits before each further try. A download that gets further starts them afresh.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const CANCEL_CHECK: Duration = Duration::from_millis(200);

/// Its methods block, and may be called from several threads at once.
pub struct Repository<'a> {
    job: &'a Job,
    name: &'a Name,
    connection: OnceCell<Connection>,
    authorizer: Authorizer<'a>,
    runtime: Runtime,
}

impl<'a> Repository<'a> {
    pub fn new(job: &'a Job, name: &'a Name, secrets: &'a [Vec<u8>]) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let authorizer = Authorizer::new(&job.settings, name, secrets);
        Ok(Self { job, name, connection: OnceCell::new(), authorizer, runtime })
    }

    /// The digest that the name stands for, if the registry says. Docker Hub does not count this as a pull.
    pub fn peek(&self) -> Result<Option<Digest>> {
        let path = format!("manifests/{}", self.name.version());
        match self.retry(async || self.send(Method::HEAD, &path, 0).await, || 0) {
            Ok(response) => {
                let digest = response.headers().get("docker-content-digest");
                Ok(digest.and_then(|digest| digest.to_str().ok()?.parse().ok()))
            }
            Err(error) if error.is_transient() => Err(error),
            // A GET may do better, and its refusal has a body that says why.
            Err(_) => Ok(None),
        }
    }

    pub fn top_manifest(&self) -> Result<Vec<u8>> {
        self.document(&format!("manifests/{}", self.name.version()))
    }

    fn document(&self, path: &str) -> Result<Vec<u8>> {
        self.retry(async || read_body(self.send(Method::GET, path, 0).await?, MAX_DOCUMENT_BYTES).await, || 0)
    }

    /// Goes on from what `file` has already.
    async fn download(&self, blob: Blob, mut file: &File, advance: &dyn Fn(u64)) -> Result<()> {
        let mut done = file.stream_position()?;
        if done == blob.size {
            return Ok(());
        }
        let mut response = self.send(Method::GET, &format!("blobs/{}", blob.digest), done).await?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            file.rewind()?;
            done = 0;
        }
        while let Some(chunk) = response.chunk().await.map_err(failure::of_transport)? {
            done += chunk.len() as u64;
            if done > blob.size {
                bail!("the registry sends more than the {} bytes that the manifest gives", blob.size);
            }
            file.write_all(&chunk)?;
            advance(done);
        }
        if done < blob.size {
            let message = format!("the download ended after {done} of {} bytes", blob.size);
            return Err(Error::of(ErrorKind::Unreachable, message));
        }
        Ok(())
    }

    /// Logs in when the registry asks for it, which it does again when a token has expired.
    async fn send(&self, method: Method, path: &str, offset: u64) -> Result<Response> {
        let connection =
            self.connection.get_or_try_init(|| Connection::open(&self.job.settings, self.name)).await?;
        let url = format!("{}/v2/{}/{path}", connection.origin, self.name.repository());
        let attempt = async |authorization| {
            let mut request = connection.client.request(method.clone(), &url);
            if path.starts_with("manifests/") {
                request = request.header(ACCEPT, MANIFEST_TYPES.join(", "));
            }
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            if let Some(value) = authorization {
                request = request.header::<_, reqwest::header::HeaderValue>(AUTHORIZATION, value);
            }
            request.send().await.map_err(failure::of_transport)
        };
        let used = self.authorizer.current().await;
        let mut response = attempt(used.clone()).await?;
        // A host that the registry has redirected to is not told the login, whatever it asks.
        if response.status() == StatusCode::UNAUTHORIZED
            && connection.is_origin_of(response.url())
            && let Some(renewed) =
                self.authorizer.answer(&connection.client, response.headers(), used).await?
        {
            response = attempt(Some(renewed)).await?;
        }
        if response.status().is_success() {
            return Ok(response);
        }
        Err(failure::of_answer(response, &self.authorizer.advice()).await)
    }

    /// Tries while the failure may pass. `headway` measures how far the work has come.
    fn retry<T>(&self, attempt: impl AsyncFn() -> Result<T>, headway: impl Fn() -> u64) -> Result<T> {
        let tries = async {
            let (mut pauses, mut furthest) = (PAUSES.iter(), 0);
            loop {
                let error = match attempt().await {
                    Err(error) if error.is_transient() => error,
                    outcome => return outcome,
                };
                if headway() > furthest {
                    (pauses, furthest) = (PAUSES.iter(), headway());
                }
                let Some(pause) = pauses.next() else { return Err(error) };
                tracing::debug!("trying {} again: {error}", self.name);
                tokio::time::sleep(*pause).await;
            }
        };
        let stopped = async {
            loop {
                if let Err(error) = self.job.check() {
                    return error;
                }
                tokio::time::sleep(CANCEL_CHECK).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                outcome = tries => outcome,
                error = stopped => Err(error),
            }
        })
    }
}

impl Source for Repository<'_> {
    fn manifest(&self, digest: Digest) -> Result<Vec<u8>> {
        self.document(&format!("manifests/{digest}"))
    }

    fn config(&self, digest: Digest) -> Result<Vec<u8>> {
        self.document(&format!("blobs/{digest}"))
    }

    /// Nothing parses a download before its digest is known to be right.
    fn layer(
        &self,
        blob: Blob,
        spool: &dyn Fn() -> Result<File>,
        advance: &dyn Fn(u64),
    ) -> Result<Box<dyn Read>> {
        let mut file = spool()?;
        let size = || file.metadata().map_or(0, |metadata| metadata.len());
        self.retry(async || self.download(blob, &file, advance).await, size)?;
        file.rewind()?;
        blob.digest.verify(Hashing::new(self.job.watch(&file, drop)).finish()?)?;
        file.rewind()?;
        Ok(Box::new(file))
    }
}

async fn read_body(mut response: Response, limit: u64) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failure::of_transport)? {
        if (body.len() + chunk.len()) as u64 > limit {
            bail!("the registry's answer has more than {limit} bytes, which no sound one has");
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
