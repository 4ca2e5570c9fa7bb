//! `qfaas image`: works on the machine's layer cache itself, whether or not a provider runs.

mod progress;

use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::HumanBytes;
use qfaas_images::{ErrorKind, Freed, Images, Installed, Summary};
use serde_json::json;

use self::progress::Bars;
use crate::exit::Exit;
use crate::flags::images::ImageCache;
use crate::output;
use crate::table::{age, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas image pull ghcr.io/openfaas/figlet:latest\n  qfaas image list")]
#[command(mut_args = |flag: clap::Arg| flag.global(true))]
pub struct Options {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cache: ImageCache,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Fetch images from their registries
    #[command(after_help = "Examples:\n  qfaas image pull ghcr.io/openfaas/figlet:latest")]
    Pull {
        /// [REGISTRY/]NAME[:TAG][@sha256:DIGEST]
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
    },
    /// Take images from an OCI layout, an OCI archive or what `docker save` wrote
    #[command(after_help = "Examples:\n  qfaas image load fn.tar\n  qfaas image load ./layout --name fn:1")]
    Load {
        /// A folder, or a tar file (plain, gzip or zstd), or - for standard input
        path: PathBuf,
        /// What to call the image [default: what the archive calls it]
        #[arg(long, value_name = "NAME:TAG")]
        name: Option<String>,
    },
    /// List the cached images, and what uses them
    #[command(after_help = "Examples:\n  qfaas image list --json")]
    List,
    /// Remove names, and each image with its last one. An image in use stays
    #[command(after_help = "Examples:\n  qfaas image remove fn:1")]
    Remove {
        /// A name, or the start of an id
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
    },
    /// Remove the pulled images that no function uses
    #[command(after_help = "Examples:\n  qfaas image prune")]
    Prune {
        /// Loaded images too, which can't be pulled again
        #[arg(long)]
        all: bool,
    },
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        runtime.block_on(self.act()).map(|()| ExitCode::SUCCESS)
    }

    /// It stops at the first failure, and still shows what was done before that.
    async fn act(&self) -> anyhow::Result<()> {
        let cache = Images::new(self.cache.settings());
        let outcome = match &self.action {
            Action::Pull { images } => {
                let mut pulled = Vec::new();
                let outcome = each(images, async |image| {
                    let bars = Bars::new();
                    cache.pull(image, Some(bars.observer())).await.map(|installed| pulled.push(installed))
                });
                let outcome = outcome.await;
                self.show_installed("Pulled", &pulled)?;
                outcome
            }
            Action::Load { path, name } => {
                let bars = Bars::new();
                let loaded = cache.load(path.clone(), name.clone(), Some(bars.observer())).await?;
                drop(bars);
                return self.show_installed("Loaded", &loaded);
            }
            Action::List => return self.show_list(&cache.list().await?),
            Action::Remove { images } => {
                let mut all = Freed::default();
                let outcome = each(images, async |image| {
                    let Freed { names, images, bytes } = cache.remove(image).await?;
                    all.names.extend(names);
                    all.images.extend(images);
                    all.bytes += bytes;
                    Ok(())
                });
                let outcome = outcome.await;
                if self.json || outcome.is_ok() || !all.names.is_empty() || !all.images.is_empty() {
                    self.show_freed(&all)?;
                }
                outcome
            }
            Action::Prune { all } => return self.show_freed(&cache.prune(*all).await?),
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::Unreachable => Exit::Unreachable.because(error),
            ErrorKind::Denied => Exit::Denied.because(error),
            ErrorKind::Other => error.into(),
        })
    }

    fn show_installed(&self, verb: &str, installed: &[Installed]) -> anyhow::Result<()> {
        if self.json {
            let describe = |it: &Installed| {
                json!({"name": it.name, "id": it.image.id(), "digest": it.digest, "changed": it.changed,
                       "layers": it.image.layers()})
            };
            return output::json(&installed.iter().map(describe).collect::<Vec<_>>());
        }
        installed.iter().try_for_each(|Installed { name, image, changed, .. }| {
            let id = image.id().short();
            output::line(if *changed {
                format!("{verb} {name} ({id})")
            } else {
                format!("{name} is up to date ({id})")
            })
        })
    }

    fn show_list(&self, images: &[Summary]) -> anyhow::Result<()> {
        if self.json {
            return output::json(images);
        }
        if images.is_empty() {
            return output::line("The cache has no images.");
        }
        let (now, unnamed) = (jiff::Timestamp::now(), ["(none)".to_owned()]);
        let rows = images.iter().flat_map(|image| {
            let names = if image.names.is_empty() { &unnamed[..] } else { &image.names[..] };
            let idle = now.duration_since(image.last_used).as_secs().try_into().unwrap_or(0);
            let used = match (image.functions.is_empty(), image.running) {
                (false, _) => format!("by {}", image.functions.join(", ")),
                (true, true) => "now".to_owned(),
                (true, false) => format!("{} ago", age(idle)),
            };
            let source = if image.loaded { "loaded" } else { "pulled" };
            let size = HumanBytes(image.bytes).to_string();
            names
                .iter()
                .map(move |name| [name.clone(), image.id.short(), size.clone(), source.into(), used.clone()])
        });
        output::line(table(["NAME", "ID", "SIZE", "SOURCE", "USED"], rows).trim_end())
    }

    fn show_freed(&self, freed: &Freed) -> anyhow::Result<()> {
        if self.json {
            return output::json(freed);
        }
        freed.names.iter().try_for_each(|name| output::line(format_args!("Removed {name}")))?;
        freed.images.iter().try_for_each(|id| output::line(format_args!("Deleted {}", id.short())))?;
        output::line(format_args!("Freed {}.", HumanBytes(freed.bytes)))
    }
}

async fn each(
    images: &[String],
    mut act: impl AsyncFnMut(String) -> Result<(), qfaas_images::Error>,
) -> Result<(), qfaas_images::Error> {
    for image in images {
        act(image.clone()).await?;
    }
    Ok(())
}
