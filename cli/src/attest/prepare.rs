//! `qfaas attest prepare`: from an image to the initdata of the guest that may run it.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use qfaas_api::function::FunctionId;
use qfaas_attestation::initdata::{ImageConfig, Initdata, Workload};
use serde_json::json;

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  crane config $IMAGE > config.json\n  \
    qfaas attest prepare --function payroll --image $IMAGE --image-config config.json \\\n    \
    --authority ca.pem -o guest")]
pub struct Options {
    /// The function that the guest serves
    #[arg(long, value_name = "NAME[.NAMESPACE]", value_parser = FunctionId::parse)]
    function: FunctionId,

    /// Its image, with qfaas-handler in it: REGISTRY/NAME@sha256:HEX
    #[arg(long, value_name = "IMAGE")]
    image: String,

    /// The image's configuration, as `crane config` or `docker inspect` prints it
    #[arg(long, value_name = "FILE")]
    image_config: PathBuf,

    /// The ca.pem of the gateways that may call it
    #[arg(long, value_name = "FILE")]
    authority: PathBuf,

    /// A variable beside the image's. The host can read it, so it must be no secret
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,

    /// A gateway's worker listener, for the function's own calls
    #[arg(long, value_name = "IP:PORT")]
    gateway_address: Option<SocketAddr>,

    /// aa.toml, for the guest's attestation agent
    #[arg(long, value_name = "FILE")]
    aa_config: Option<PathBuf>,

    /// cdh.toml, for a private registry or an encrypted image
    #[arg(long, value_name = "FILE")]
    cdh_config: Option<PathBuf>,

    /// The cluster's runtime class for SEV-SNP, for pod.json
    #[arg(long, value_name = "NAME", default_value = "kata-qemu-snp")]
    runtime_class: String,

    /// Where to write initdata.toml, annotation.txt, host_data.txt and pod.json
    #[arg(long, short, value_name = "FOLDER")]
    output: PathBuf,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// The command that starts qfaas-handler [default: the image's]
    #[arg(last = true)]
    command: Vec<String>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let read =
            |path: &Path| fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        let mut agent_files = BTreeMap::new();
        for (name, path) in [("aa.toml", &self.aa_config), ("cdh.toml", &self.cdh_config)] {
            agent_files.extend(path.as_deref().map(read).transpose()?.map(|text| (name, text)));
        }
        let config = ImageConfig::parse(read(&self.image_config)?.as_bytes());
        let workload = Workload {
            function: self.function,
            image: self.image,
            config: config.with_context(|| self.image_config.display().to_string())?,
            command: self.command,
            variables: self.env,
            authority_pem: read(&self.authority)?,
            gateway: self.gateway_address,
            agent_files,
        };
        let initdata = Initdata::new(&workload, jiff::Timestamp::now())?;
        let host_data = hex::encode(initdata.host_data);
        let pod = format!("{:#}\n", initdata.pod(&self.runtime_class));

        let folder = &self.output;
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        for (name, text) in [
            ("initdata.toml", &initdata.toml),
            ("annotation.txt", &initdata.annotation),
            ("host_data.txt", &format!("{host_data}\n")),
            ("pod.json", &pod),
        ] {
            let path = folder.join(name);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.json {
            let pod = folder.join("pod.json").display().to_string();
            let made = json!({"host_data": host_data, "annotation": initdata.annotation, "pod": pod});
            return output::json(&made).map(|()| ExitCode::SUCCESS);
        }
        output::line(format_args!("host_data  {host_data}"))?;
        let pod = output::quoted(&folder.join("pod.json"));
        output::line(format_args!("Start the guest with: kubectl apply -f {pod}"))?;
        Ok(ExitCode::SUCCESS)
    }
}
