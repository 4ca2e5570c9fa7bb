//! How soon a handler serves after it is started. This plays the provider and the gateway.

use std::io::Write;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use http::header::HOST;
use http::{Request, Response, StatusCode};
use qfaas_api::control::{CONTROL_FD_FLAG, FromHandler, Start, ToHandler};
use qfaas_api::credentials::{Credentials, Identity};
use qfaas_api::function::FunctionId;
use qfaas_api::link::LinkSettings;
use qfaas_transport::{
    Acceptor, Authority, Body, Call, Dialer, Keyring, Listener, Peer, Rejected, Service, platform_error,
    random_key,
};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use crate::client::read_body;
use crate::compare::stack::{self, Environment};
use crate::process::{Scratch, wait_or_kill};
use crate::statistics::{Latencies, Percentiles};

const PATIENCE: Duration = Duration::from_secs(30);
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(3600);

/// Both count from just before the handler's process is made.
#[derive(Serialize)]
pub struct Times {
    /// Until it says that it takes calls.
    ready: Percentiles,
    /// Until its function has answered a call over QUIC, full handshake included.
    first_answer: Percentiles,
}

#[derive(Serialize)]
pub struct Startup {
    /// The handler alone: it starts `cat` for each call.
    streaming: Times,
    /// It starts the native function, and is ready only once that listens.
    http: Times,
}

pub fn measure(samples: usize) -> anyhow::Result<Startup> {
    let (command, mut http) = stack::native_function()?;
    http.insert("fprocess".to_owned(), command);
    let streaming = Environment::from([("fprocess".to_owned(), "cat".to_owned())]);
    crate::block_on(async {
        Ok(Startup { streaming: times(&streaming, samples).await?, http: times(&http, samples).await? })
    })
}

/// The handler dials its gateway as it starts, so there has to be one.
struct NoFunctions;

impl Service for NoFunctions {
    async fn call(
        self: Rc<Self>,
        _: Request<Body>,
        _: Option<Rc<Identity>>,
    ) -> Result<Response<Body>, Rejected> {
        Ok(platform_error(StatusCode::NOT_FOUND, "not_found", "this gateway has no functions"))
    }
}

async fn times(environment: &Environment, samples: usize) -> anyhow::Result<Times> {
    let (authority, link) = (Authority::generate()?, LinkSettings::default());
    let keyring = Keyring::new(&authority.credentials(&Identity::Gateway, CERTIFICATE_LIFETIME)?)?;
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), link.transport)?;
    let gateway = listener.address();
    let _server = listener.serve(Acceptor::new(keyring.clone(), link), Rc::new(NoFunctions))?;
    let dialer = Dialer::new(keyring, link);
    let function = Identity::Function { id: FunctionId::parse("startup")?, revision: 1 };

    let (mut ready, mut first_answer) = (Latencies::default(), Latencies::default());
    for _ in 0..samples {
        let scratch = Scratch::new()?;
        let start = ToHandler::Start(Start {
            credentials: Credentials {
                ticket_key: Some(random_key()),
                ..authority.credentials(&function, CERTIFICATE_LIFETIME)?
            },
            link,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            gateway: Some(gateway),
            runtime_dir: scratch.path().to_owned(),
        });
        let handler = Handler::start(&start, environment, &scratch)?;
        let address = match handler.first_message().await.context("the handler did not report")? {
            FromHandler::Ready { address } => address,
            other => bail!("the handler is not ready: {other:?}"),
        };
        ready.record(handler.started.elapsed());

        let mut call = Call::new(Request::get("/").header(HOST, "gateway").body(Body::empty())?);
        let link = dialer.link(Peer::new(address, function.clone()));
        let reply = timeout(PATIENCE, link.send(&mut call)).await?;
        let (head, body) =
            reply.map_err(|error| anyhow!("the first call failed: {error}"))?.response.into_parts();
        read_body(body, drop).await?;
        first_answer.record(handler.started.elapsed());
        ensure!(head.status.is_success(), "the first call got {}", head.status);
        // The handler may need this thread's answers in order to stop.
        tokio::task::spawn_blocking(move || drop(handler)).await?;
    }
    Ok(Times { ready: ready.percentiles(), first_answer: first_answer.percentiles() })
}

/// It ends when its control socket closes, so it cannot outlive this process.
struct Handler {
    process: Child,
    control: UnixStream,
    started: Instant,
}

impl Handler {
    fn start(start: &ToHandler, environment: &Environment, scratch: &Scratch) -> anyhow::Result<Self> {
        let (mut control, theirs) = UnixStream::pair()?;
        control.set_nonblocking(true)?;
        control.write_all(format!("{}\n", serde_json::to_string(start)?).as_bytes())?;
        rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?;
        let program = std::env::current_exe()?.with_file_name("qfaas-handler");
        let mut command = Command::new(&program);
        command.args([CONTROL_FD_FLAG, &theirs.as_raw_fd().to_string()]).envs(environment);
        command
            .current_dir(scratch.path())
            .stdin(scratch.lifeline()?)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.process_group(0);
        let started = Instant::now();
        let process = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Self { process, control, started })
    }

    async fn first_message(&self) -> anyhow::Result<FromHandler> {
        let mut line = String::new();
        let mut control = BufReader::new(tokio::net::UnixStream::from_std(self.control.try_clone()?)?);
        timeout(PATIENCE, control.read_line(&mut line)).await??;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        let _ = self.control.shutdown(std::net::Shutdown::Both);
        wait_or_kill(&mut self.process);
    }
}
