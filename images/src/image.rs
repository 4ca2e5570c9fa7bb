//! An image that is ready to mount.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cache::{Cache, Lease};
use crate::digest::Digest;
use crate::error::{At, Result};
use crate::manifest::{Config, RunConfig};
use crate::view;

/// While a copy of it lives, no process removes its layers.
#[derive(Clone, Debug)]
pub struct Image(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    lease: Lease,
    config: RunConfig,
    layers: Vec<PathBuf>,
}

/// An entry of the merged layers.
#[derive(Debug)]
pub struct Found {
    /// Its absolute path in the image, with no symlink in it.
    pub path: PathBuf,
    /// Where the cache has it.
    pub host: PathBuf,
    pub metadata: Metadata,
}

impl Image {
    pub(crate) fn open(cache: &Cache, lease: Lease) -> Result<Self> {
        let file = cache.config_file(lease.id);
        let config = Config::parse(&fs::read(&file).at(&file)?)?;
        let top = Some(cache.top_layer(lease.id)).filter(|top| top.exists());
        let own = cache.visible_layers(&config.rootfs.diff_ids)?.into_iter().map(|layer| layer.root);
        let layers = top.into_iter().chain(own).collect();
        Ok(Self(Arc::new(Inner { lease, config: config.config, layers })))
    }

    /// The digest of its configuration, which is what Docker calls its id.
    pub fn id(&self) -> &Digest {
        &self.0.lease.id
    }

    pub fn config(&self) -> &RunConfig {
        &self.0.config
    }

    /// overlayfs's lower folders, top first.
    pub fn layers(&self) -> &[PathBuf] {
        &self.0.layers
    }

    /// Looks `path` up as a process in the image would, following symlinks.
    pub fn find(&self, path: impl AsRef<Path>) -> io::Result<Option<Found>> {
        let host = |path: &Path| -> io::Result<Option<PathBuf>> {
            Ok(view::stack(self.layers(), path)?.first().map(|&place| self.layers()[place].join(path)))
        };
        let link_at =
            |path: &Path| host(path)?.filter(|host| host.is_symlink()).map(fs::read_link).transpose();
        let resolved = view::resolve(path.as_ref(), link_at)?;
        let Some(host) = host(&resolved)? else { return Ok(None) };
        Ok(Some(Found { path: Path::new("/").join(resolved), metadata: fs::symlink_metadata(&host)?, host }))
    }

    /// The content of a regular file. One of more than `limit` bytes is an error.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(found) = self.find(path)?.filter(|found| found.metadata.is_file()) else { return Ok(None) };
        if found.metadata.len() > limit {
            let message = format!("the image's {:?} has more than {limit} bytes", found.path);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        fs::read(found.host).map(Some)
    }
}
