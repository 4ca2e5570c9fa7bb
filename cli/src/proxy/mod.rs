//! `qfaas proxy`: a handler's outgoing half by itself, as an anonymous caller of the public listener.

mod uplink;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use qfaas_transport::{local, socket};
use serde_json::json;
use tokio::net::{TcpListener, UnixListener};

use self::uplink::Gateway;
use crate::client::GatewayOptions;
use crate::flags::values::address;
use crate::service::{Interrupts, write_ready_file};
use crate::{runtime, terminal};

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 8079);

/// How long the open calls get after a signal.
const DRAIN_WAIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  qfaas proxy --gateway https://faas.example.com:8443 &\n  \
    curl http://127.0.0.1:8079/function/greet -d Ada")]
pub struct Options {
    /// Take HTTP/1.1 on this PORT or HOST:PORT [default: 127.0.0.1:8079, unless --socket is given]
    #[arg(long, env = "QFAAS_PROXY_LISTEN", value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Take HTTP/1.1 on this Unix socket
    #[arg(long, env = "QFAAS_PROXY_SOCKET", value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    gateway: GatewayOptions,
    /// Gets the addresses, as JSON, once they take calls
    #[arg(long, value_name = "FILE")]
    ready_file: Option<PathBuf>,
}

impl Options {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        qfaas_provider::raise_descriptor_limit();
        runtime::run(self.serve())?.map(|()| ExitCode::SUCCESS)
    }

    async fn serve(self) -> anyhow::Result<()> {
        self.gateway.check()?;
        let mut interrupts = Interrupts::new()?;
        let tcp = self.listen.or(self.socket.is_none().then_some(DEFAULT_LISTEN)).map(listen).transpose()?;
        let address = tcp.as_ref().map(TcpListener::local_addr).transpose()?;
        let unix = self.socket.as_deref().map(SocketFile::bind).transpose()?;
        let url = self.gateway.url.clone();
        let gateway = Rc::new(Gateway::new(self.gateway));
        let serving = async {
            // The gateway may come up later, and then a call dials it.
            if let Err(error) = gateway.connection().await {
                tracing::warn!("{error}");
            }
            let doors = address.iter().map(|address| format!("http://{address}"));
            for door in doors.chain(self.socket.iter().map(|path| path.display().to_string())) {
                terminal::say(format_args!("Calls to {door} go to {url} over HTTP/3."));
            }
            let socket = self.socket.as_deref().map(Path::to_string_lossy);
            write_ready_file(self.ready_file.as_deref(), &json!({"http": address, "socket": socket}))?;
            tokio::join!(serve_tcp(tcp, &gateway), serve_unix(unix, &gateway));
            anyhow::Ok(())
        };
        tokio::select! {
            outcome = serving => outcome?,
            () = interrupts.next() => {}
        }
        tokio::select! {
            () = gateway.drain() => {}
            () = tokio::time::sleep(DRAIN_WAIT) => tracing::warn!("calls still open after {DRAIN_WAIT:?} are cut off"),
            () = interrupts.next() => {}
        }
        Ok(())
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    if !address.ip().is_loopback() {
        tracing::warn!("whoever reaches {address} reaches the gateway, and that leg is not encrypted");
    }
    let listener = socket::bind_tcp(address).and_then(TcpListener::from_std);
    listener.with_context(|| format!("cannot listen on {address}, so choose another with --listen"))
}

async fn serve_tcp(listener: Option<TcpListener>, gateway: &Rc<Gateway>) {
    while let Some(listener) = &listener {
        gateway.welcome(socket::accept(listener).await.0);
    }
}

async fn serve_unix(file: Option<SocketFile>, gateway: &Rc<Gateway>) {
    while let Some(file) = &file {
        gateway.welcome(local::accept(&file.listener).await);
    }
}

/// A Unix socket that takes its file with it.
struct SocketFile {
    listener: UnixListener,
    path: PathBuf,
}

impl SocketFile {
    fn bind(path: &Path) -> anyhow::Result<Self> {
        // A proxy that was killed leaves its socket behind. Anything else at that path is not ours.
        let is_socket = path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
        let refused = |error: std::io::Error| error.kind() == ErrorKind::ConnectionRefused;
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
            let _ = std::fs::remove_file(path);
        }
        let listener = UnixListener::bind(path)
            .with_context(|| format!("cannot listen on {}, so choose another --socket", path.display()))?;
        Ok(Self { listener, path: path.to_owned() })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
