//! Where images are kept, and how registries are reached.

use std::path::PathBuf;
use std::time::Duration;

use qfaas_images::{DEFAULT_CACHE, PullPolicy, Settings};

use super::values::{size, time_limit};

/// For the commands that run functions.
#[derive(clap::Args)]
#[command(next_help_heading = "Images")]
pub struct Images {
    /// When a new deployment asks the registry what its tag means: always, missing or never
    #[arg(long, env = "QFAAS_IMAGE_PULL", default_value = "always", value_name = "WHEN")]
    image_pull: PullPolicy,

    #[command(flatten)]
    cache: ImageCache,
}

impl Images {
    pub fn settings(&self) -> Settings {
        Settings { policy: self.image_pull, ..self.cache.settings() }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Images")]
pub struct ImageCache {
    /// The folder of unpacked layers, which all of a machine's providers may share
    #[arg(long, env = "QFAAS_IMAGE_CACHE", default_value = DEFAULT_CACHE, value_name = "DIR")]
    image_cache: PathBuf,

    /// Above this size, images that nothing uses are removed [default: 10Gi]
    #[arg(long, env = "QFAAS_IMAGE_CACHE_SIZE", value_name = "SIZE", value_parser = size)]
    image_cache_size: Option<u64>,

    /// The most that one image may take, packed or unpacked [default: 16Gi]
    #[arg(long, env = "QFAAS_IMAGE_MAX_SIZE", value_name = "SIZE", value_parser = size)]
    image_max_size: Option<u64>,

    /// How long one pull or load may take [default: 30m]
    #[arg(long, env = "QFAAS_IMAGE_PULL_TIMEOUT", value_name = "DURATION", value_parser = time_limit)]
    image_pull_timeout: Option<Duration>,

    /// A registry that may serve plain HTTP, or any certificate. Loopback may serve plain HTTP anyway
    #[arg(long, env = "QFAAS_INSECURE_REGISTRY", value_delimiter = ',', value_name = "HOST[:PORT]")]
    #[arg(value_parser = registry)]
    insecure_registry: Vec<String>,

    /// Trust the authorities in this PEM file for registries, beside the system's
    #[arg(long, env = "QFAAS_REGISTRY_CA", value_delimiter = ',', value_name = "FILE")]
    registry_ca: Vec<PathBuf>,

    /// The folder with Docker's config.json, which has the logins [default: ~/.docker]
    #[arg(long, env = "DOCKER_CONFIG", value_name = "DIR")]
    docker_config: Option<PathBuf>,
}

impl ImageCache {
    pub fn settings(&self) -> Settings {
        let usual = Settings::default();
        Settings {
            cache: self.image_cache.clone(),
            cache_size: self.image_cache_size.unwrap_or(usual.cache_size),
            max_size: self.image_max_size.unwrap_or(usual.max_size),
            timeout: self.image_pull_timeout.unwrap_or(usual.timeout),
            insecure_registries: self.insecure_registry.clone(),
            authorities: self.registry_ca.clone(),
            docker_config: self.docker_config.clone().or_else(|| Some(std::env::home_dir()?.join(".docker"))),
            ..usual
        }
    }
}

fn registry(text: &str) -> Result<String, &'static str> {
    if text.contains('/') {
        Err("write HOST or HOST:PORT, with no scheme or path")
    } else {
        Ok(text.trim().to_owned())
    }
}
