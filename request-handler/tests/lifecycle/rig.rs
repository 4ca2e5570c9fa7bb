//! Plays provider and gateway to one real handler.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use qfaas_api::control::{FromHandler, Start, ToHandler};
use qfaas_api::credentials::{Credentials, Identity};
use qfaas_api::function::FunctionId;
use qfaas_api::link::LinkSettings;
use qfaas_transport::{
    Acceptor, Authority, Body, Call, CallError, Dialer, Keyring, Link, Listener, Peer, Rejected, Server,
    Service, random_key,
};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

const DEADLINE: Duration = Duration::from_secs(60);

pub fn run(test: impl Future<Output = ()>) {
    // Root may look into any process. What this thread starts may not, like any other user's.
    let _ = remove_capability_from_bounding_set(CapabilitySet::SYS_PTRACE);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default());
    runtime.unwrap().block_on(async { tokio::time::timeout(DEADLINE, test).await.expect("the test hangs") });
}

pub async fn until<T>(mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        match check() {
            Some(value) => return value,
            None => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    }
}

/// Answers with the caller's identity.
struct Gateway;

impl Service for Gateway {
    async fn call(
        self: Rc<Self>,
        _: Request<Body>,
        caller: Option<Rc<Identity>>,
    ) -> Result<Response<Body>, Rejected> {
        Ok(Response::new(Body::from(caller.unwrap().to_string())))
    }
}

pub struct Rig {
    pub handler: Child,
    pub control: Option<BufReader<UnixStream>>,
    _gateway: Server,
    folder: TempDir,
    authority: Authority,
    dialer: Rc<Dialer>,
}

pub fn function() -> Identity {
    Identity::Function { id: FunctionId::parse("echo").unwrap(), revision: 1 }
}

fn credentials(authority: &Authority, identity: &Identity) -> Credentials {
    let issued = authority.issue(identity, Duration::from_secs(3600)).unwrap();
    Credentials {
        authority_pem: authority.certificate_pem().to_owned(),
        certificate_pem: issued.certificate_pem,
        private_key_pem: issued.private_key_pem,
        ticket_key: Some(random_key()),
        reset_key: random_key(),
    }
}

impl Rig {
    /// The function is `sh -c SCRIPT`, unless `variables` say otherwise.
    pub async fn start(script: &str, variables: &[(&str, &str)]) -> Self {
        Self::start_with_gateway(None, script, variables).await
    }

    /// With an address, the handler is sent there instead of to the rig's gateway.
    pub async fn start_with_gateway(
        address: Option<SocketAddr>,
        script: &str,
        variables: &[(&str, &str)],
    ) -> Self {
        let (folder, authority, link) =
            (TempDir::new().unwrap(), Authority::generate().unwrap(), LinkSettings::default());
        let keyring = Keyring::new(&credentials(&authority, &Identity::Gateway)).unwrap();
        let listen = "127.0.0.1:0".parse().unwrap();
        let listener = Listener::bind(listen, link.transport).unwrap();
        let runtime_dir = folder.path().join("run");
        std::fs::create_dir(&runtime_dir).unwrap();
        let credentials = credentials(&authority, &function());
        let start =
            Start { credentials, link, listen, gateway: address.or(Some(listener.address())), runtime_dir };
        let gateway = listener.serve(Acceptor::new(keyring.clone(), link), Rc::new(Gateway)).unwrap();

        let (ours, theirs) = UnixStream::pair().unwrap();
        let handler = Command::new(env!("CARGO_BIN_EXE_qfaas-handler"))
            .args(["--control-fd", "0"])
            .stdin(Stdio::from(OwnedFd::from(theirs.into_std().unwrap())))
            .current_dir(folder.path())
            .env("fprocess", qfaas_api::command::join(["sh", "-c", script]))
            .envs(variables.iter().copied())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (control, dialer) = (Some(BufReader::new(ours)), Dialer::new(keyring, link));
        let mut rig = Self { handler, control, _gateway: gateway, folder, authority, dialer };
        rig.send(&ToHandler::Start(start)).await;
        rig
    }

    async fn send(&mut self, message: &ToHandler) {
        let line = serde_json::to_string(message).unwrap() + "\n";
        self.control.as_mut().unwrap().write_all(line.as_bytes()).await.unwrap();
    }

    pub async fn renew(&mut self) {
        self.send(&ToHandler::Renew(credentials(&self.authority, &function()))).await;
    }

    pub async fn receive(&mut self) -> FromHandler {
        let mut line = String::new();
        self.control.as_mut().unwrap().read_line(&mut line).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }

    pub async fn ready(&mut self) -> Rc<Link> {
        match self.receive().await {
            FromHandler::Ready { address } => Rc::new(self.dialer.link(Peer::new(address, function()))),
            other => panic!("not ready: {other:?}"),
        }
    }

    pub async fn failure(&mut self) -> String {
        let FromHandler::Failed { reason } = self.receive().await else { panic!("it did not fail") };
        assert_eq!(self.handler.wait().await.unwrap().code(), Some(1));
        reason
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.handler.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    /// A path in the function's working folder. The handler's sockets are in `run`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Waits for the function to write a line to a file.
    pub async fn written(&self, name: &str) -> String {
        until(|| Some(std::fs::read_to_string(self.path(name)).ok()?.strip_suffix('\n')?.to_owned())).await
    }
}

/// The call proceeds in the background.
pub fn call(link: &Rc<Link>) -> tokio::task::JoinHandle<Result<String, CallError>> {
    let link = link.clone();
    tokio::task::spawn_local(async move {
        let request = Request::get("/").header("host", "echo").body(Body::empty()).unwrap();
        let body = link.send(&mut Call::new(request)).await?.response.into_body();
        Ok(String::from_utf8(body.collect().await.unwrap().to_bytes().to_vec()).unwrap())
    })
}

/// An orphan may stay a zombie for as long as the system's first process likes.
pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
