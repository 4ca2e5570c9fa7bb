//! A folder or a real NATS server to open queues on, and ways to wait for what they do.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use qfaas_api::asynchronous::DEFAULT_QUEUE;
use tempfile::TempDir;

use crate::{Call, CallId, Error, Filter, Lane, Lease, Limits, Message, NatsSettings};
use crate::{NewCall, NewCallback, Queue};

/// A term that no test outlasts.
pub const LONG: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(20);

pub struct Rig {
    pub folder: TempDir,
    pub server: Option<Server>,
}

pub struct Server {
    program: PathBuf,
    process: Option<Child>,
    /// -1 until it has chosen one.
    pub port: i32,
}

impl Rig {
    pub fn sqlite() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), server: None }
    }

    /// `config` is added to the server's. `None` if there is no server to run.
    pub fn nats(config: &str) -> Option<Self> {
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
        let found =
            path.split(':').map(|folder| Path::new(folder).join("nats-server")).find(|file| file.exists());
        let Some(program) = found else {
            assert!(std::env::var_os("CI").is_none(), "nats-server is not installed");
            _ = std::io::Write::write_all(&mut std::io::stderr(), b"skipped: nats-server is not installed\n");
            return None;
        };
        let mut rig = Self { server: Some(Server { program, process: None, port: -1 }), ..Self::sqlite() };
        rig.start_server(&format!("jetstream {{ store_dir: data }}\n{config}"));
        Some(rig)
    }

    pub fn start_server(&mut self, config: &str) {
        let (folder, server) = (self.folder.path(), self.server.as_mut().unwrap());
        server.kill();
        let config = format!("host: 127.0.0.1\nport: {}\nports_file_dir: \".\"\n{config}\n", server.port);
        std::fs::write(folder.join("nats.conf"), config).unwrap();
        let mut command = Command::new(&server.program);
        let process =
            command.args(["-c", "nats.conf"]).current_dir(folder).stderr(Stdio::null()).spawn().unwrap();
        let ports = folder.join(format!("nats-server_{}.ports", process.id()));
        server.process = Some(process);
        let started = Instant::now();
        server.port = loop {
            let ports = std::fs::read(&ports).ok().and_then(|json| serde_json::from_slice(&json).ok());
            let url = ports.and_then(|ports: serde_json::Value| ports["nats"][0].as_str().map(str::to_owned));
            if let Some(url) = url {
                break url.rsplit(':').next().unwrap().parse().unwrap();
            }
            assert!(started.elapsed() < PATIENCE, "nats-server has not started");
            std::thread::sleep(GLANCE);
        };
    }

    pub fn kill_server(&mut self) {
        self.server.as_mut().unwrap().kill();
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("qfaas.db")
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.server.as_ref().unwrap().port)
    }

    pub fn settings(&self) -> NatsSettings {
        NatsSettings {
            servers: vec![self.url().parse().unwrap()],
            login: None,
            authority: None,
            certificate_and_key: None,
            prefix: "qfaas".into(),
            replicas: 1,
        }
    }

    pub async fn open(&self) -> Queue {
        self.open_with(Limits::default()).await
    }

    pub async fn open_with(&self, limits: Limits) -> Queue {
        if self.server.is_none() {
            return Queue::sqlite(&self.file(), limits).unwrap();
        }
        let queue = Queue::nats(self.settings(), limits, None).await.unwrap();
        eventually("the server is reached", async || queue.backlog().await.is_ok()).await;
        queue
    }
}

impl Server {
    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn call(function: &str, body: impl Into<Bytes>) -> NewCall {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = CallId(u128::from(NEXT.fetch_add(1, Ordering::Relaxed)).to_be_bytes());
    let request = Message { head: Bytes::from_static(b"POST /\xff\0"), body: body.into() };
    NewCall { id, function: function.into(), queue: DEFAULT_QUEUE.into(), request, note: "new".into() }
}

pub fn callback(receiver: &str, body: impl Into<Bytes>) -> Option<NewCallback> {
    Some(NewCallback { receiver: receiver.into(), answer: Message { head: "200".into(), body: body.into() } })
}

/// No two stretches of it are alike.
pub fn pattern(length: usize) -> Bytes {
    let mut bytes = vec![0xfe; length];
    for (block, number) in bytes.chunks_exact_mut(1000).zip(0_u32..) {
        block[..4].copy_from_slice(&number.to_be_bytes());
    }
    bytes.into()
}

pub fn lane(function: &str) -> Lane {
    Lane::Calls { function: function.into(), queue: DEFAULT_QUEUE.into() }
}

pub async fn push(queue: &Queue, function: &str) -> CallId {
    queue.push(call(function, "body")).await.unwrap().id
}

/// Claims as a dispatcher does: once, and then only when the lane is reported.
pub async fn take(queue: &Queue, lane: &Lane, count: usize, term: Duration) -> Vec<Lease> {
    let mut leases = Vec::new();
    within("enough is claimed", async {
        while leases.len() < count {
            let asked = (count - leases.len()).min(crate::MAX_CLAIM);
            match queue.claim(lane, asked, term).await {
                Ok(claimed) => {
                    let is_short = claimed.len() < asked;
                    leases.extend(claimed);
                    while is_short && !queue.due().await.contains(lane) {}
                }
                Err(error) if error.is_transient() => tokio::time::sleep(GLANCE).await,
                Err(error) => panic!("{error}"),
            }
        }
    })
    .await;
    leases
}

pub async fn take_one(queue: &Queue, lane: &Lane) -> Lease {
    take(queue, lane, 1, LONG).await.remove(0)
}

/// Pending, running and dead.
pub async fn counts(queue: &Queue, function: &str) -> (u64, u64, u64) {
    let backlog = queue.backlog().await.unwrap().into_iter().find(|backlog| backlog.function == function);
    backlog.map_or((0, 0, 0), |backlog| (backlog.pending, backlog.running, backlog.dead))
}

pub async fn list_all(queue: &Queue, filter: &Filter, page_size: usize) -> Vec<Call> {
    let (mut calls, mut after) = (Vec::new(), None);
    loop {
        let page = queue.list(filter.clone(), after, page_size).await.unwrap();
        assert!(page.calls.len() <= page_size);
        calls.extend(page.calls);
        let Some(next) = page.next else { return calls };
        after = Some(next.to_string().parse().unwrap());
    }
}

pub async fn is_forgotten(queue: &Queue, id: CallId) -> bool {
    queue.get(id).await == Err(Error::NotFound)
}

pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within(what, async {
        while !holds().await {
            tokio::time::sleep(GLANCE).await;
        }
    })
    .await;
}
