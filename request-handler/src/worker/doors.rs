//! Where a worker takes its function's own calls.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use qfaas_api::container::DOOR_VARIABLE;
use qfaas_api::watchdog::{FRONTED_VARIABLE, GATEWAY_URL_VARIABLE, SOCKET_VARIABLE};
use qfaas_transport::socket::bind_tcp;
use tokio::net::{TcpListener, UnixListener};
use tokio::task::spawn_local;

use crate::failure::{Failure, while_trying};
use crate::gateway_link::GatewayLink;
use crate::modes::Surroundings;
use crate::outgoing::{self, Loopback};
use crate::plain::Ports;
use crate::settings::{LogSettings, fronts_a_watchdog};

const GATEWAY_SOCKET: &str = qfaas_api::pod::SOCKET_FILE;
const FUNCTION_SOCKET: &str = "function.sock";

pub struct Doors {
    socket_path: PathBuf,
    socket: UnixListener,
    loopback: Loopback,
    /// In a container, for calls to `gateway:8080`.
    by_name: Option<TcpListener>,
}

impl Doors {
    /// Also gives the surroundings in which the function finds them.
    pub fn open(
        runtime_dir: &Path,
        ports: &Ports,
        logs: LogSettings,
    ) -> Result<(Self, Surroundings), Failure> {
        let loopback = Loopback::open().map_err(while_trying("listen on a loopback port"))?;
        Self::with(runtime_dir, loopback, ports, logs)
    }

    /// For a function in another container, whose user may be any.
    pub fn open_to_pod(
        runtime_dir: &Path,
        port: u16,
        ports: &Ports,
        logs: LogSettings,
    ) -> Result<(Self, Surroundings), Failure> {
        let loopback = Loopback::open_to_all(port).map_err(while_trying(format!("listen on port {port}")))?;
        let (doors, around) = Self::with(runtime_dir, loopback, ports, logs)?;
        let shared = std::fs::set_permissions(&doors.socket_path, Permissions::from_mode(0o666));
        shared.map_err(while_trying("share its socket")).map(|()| (doors, around))
    }

    fn with(
        runtime_dir: &Path,
        loopback: Loopback,
        ports: &Ports,
        logs: LogSettings,
    ) -> Result<(Self, Surroundings), Failure> {
        let socket_path = runtime_dir.join(GATEWAY_SOCKET);
        // A handler that was killed leaves its socket behind.
        let _ = std::fs::remove_file(&socket_path);
        let socket = UnixListener::bind(&socket_path);
        let socket = socket.map_err(while_trying(format!("listen on {}", socket_path.display())))?;
        let by_name = std::env::var(DOOR_VARIABLE).ok().and_then(|address| address.parse().ok());
        let by_name = by_name.map(|address| TcpListener::from_std(bind_tcp(address)?)).transpose();
        let by_name = by_name.map_err(while_trying("listen for calls to gateway:8080"))?;
        let mut around = Surroundings {
            variables: vec![
                (SOCKET_VARIABLE, socket_path.clone().into()),
                (GATEWAY_URL_VARIABLE, loopback.url().into()),
            ],
            socket: Some(runtime_dir.join(FUNCTION_SOCKET)),
            shares_network: true,
            own_ports: ports.numbers(),
            logs,
            user: None,
        };
        around.variables.extend(fronts_a_watchdog().then(|| (FRONTED_VARIABLE, "1".into())));
        Ok((Self { socket_path, socket, loopback, by_name }, around))
    }

    pub fn socket_path(&self) -> &Path {
        &self.socket_path
    }

    pub fn serve(self, gateway: &Rc<GatewayLink>) {
        spawn_local(outgoing::serve(self.socket, self.loopback, self.by_name, gateway.clone()));
    }

    pub fn remove(runtime_dir: &Path) {
        for name in [GATEWAY_SOCKET, FUNCTION_SOCKET] {
            let _ = std::fs::remove_file(runtime_dir.join(name));
        }
    }
}
