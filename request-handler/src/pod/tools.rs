//! The two short jobs of the handler in a pod, before the function starts and before it is stopped.

use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use qfaas_api::pod::{HANDLER_FILE, NODE_DIR, PYTHON_DIR, STATUS_PORT, TOOLS_DIR};

const PAUSE: Duration = Duration::from_millis(100);

/// The kubelet runs it again after a restart of the node.
pub fn install() -> io::Result<()> {
    let tools = Path::new(TOOLS_DIR);
    copy(&std::env::current_exe()?, &tools.join(HANDLER_FILE))?;
    [PYTHON_DIR, NODE_DIR].iter().try_for_each(|name| copy(&Path::new("/").join(name), &tools.join(name)))
}

/// The function may run as any user.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", from.display()));
    if fs::metadata(from).map_err(named)?.is_dir() {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from).map_err(named)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
    } else {
        fs::copy(from, to).map_err(named)?;
    }
    fs::set_permissions(to, fs::Permissions::from_mode(0o755))
}

/// The pod's grace period bounds the wait.
pub fn await_handler() {
    while TcpStream::connect((Ipv4Addr::LOCALHOST, STATUS_PORT)).is_ok() {
        std::thread::sleep(PAUSE);
    }
}
