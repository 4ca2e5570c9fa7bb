//! What a provider relies on. `qfaas image` and unpacking have black-box tests.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

use crate::{Digest, ErrorKind, Holder, Image, Images, PullPolicy, Request, Settings};

/// What a mock registry has under every name, and the requests that it has had.
#[derive(Default)]
struct Registry {
    files: HashMap<String, Vec<u8>>,
    requests: Vec<String>,
    wants_login: bool,
    is_down: bool,
}

struct Rig {
    folder: TempDir,
    registry: Arc<Mutex<Registry>>,
    address: String,
    images: Images,
}

impl Rig {
    fn start() -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "unpacking needs root");
            eprintln!("skipped: unpacking needs root");
            return None;
        }
        let (folder, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (address, registry) =
            (listener.local_addr().unwrap().to_string(), Arc::<Mutex<Registry>>::default());
        let served = registry.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = stream.write_all(&served.lock().answer(&head));
            }
        });
        let images = Images::new(Settings { cache: folder.path().join("cache"), ..Settings::default() });
        Some(Self { folder, registry, address, images })
    }

    /// Each entry is a path and its text, or a symlink's target after `->`.
    fn push(&self, layers: &[&[(&str, &str)]]) {
        let files = &mut self.registry.lock().files;
        let mut add = |kind: &str, content: Vec<u8>| {
            let (digest, size) = (Digest::of(&content), content.len());
            files.insert(digest.to_string(), content);
            json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size})
        };
        let layers: Vec<_> = layers.iter().map(|entries| add("layer.v1.tar", tar(entries))).collect();
        let rootfs = json!({"diff_ids": layers.iter().map(|layer| &layer["digest"]).collect::<Vec<_>>()});
        let config = json!({"rootfs": rootfs, "config": {"User": "app", "Cmd": ["fwatchdog"], "Env": null}});
        let config = add("config.v1+json", config.to_string().into());
        files.insert(
            "1".into(),
            json!({"schemaVersion": 2, "config": config, "layers": layers}).to_string().into(),
        );
    }

    fn request(&self, revision: u64) -> Request {
        let holder = Holder { owner: self.folder.path().into(), function: "fn".into(), revision };
        Request { reference: format!("{}/fn:1", self.address), holder: Some(holder), ..Request::default() }
    }

    async fn version(&self, revision: u64) -> String {
        text(&self.images.acquire(self.request(revision)).await.unwrap(), "version").unwrap()
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.registry.lock().requests)
    }
}

impl Registry {
    fn answer(&mut self, head: &[String]) -> Vec<u8> {
        let request = head.first().map_or("", |line| line.trim_end_matches(" HTTP/1.1"));
        self.requests.push(request.to_owned());
        let body =
            request.rsplit('/').next().and_then(|name| self.files.get(name)).cloned().unwrap_or_default();
        let is_refused = self.wants_login && !head.iter().any(|line| line.ends_with("Basic YTpi"));
        let status = if self.is_down {
            503
        } else if is_refused {
            401
        } else {
            200
        };
        let (length, digest) = (body.len(), Digest::of(&body));
        let head = format!(
            "HTTP/1.1 {status} -\r\ncontent-length: {length}\r\ndocker-content-digest: {digest}\r\n\
             connection: close\r\n\r\n"
        );
        [head.into(), if request.starts_with("HEAD") { Vec::new() } else { body }].concat()
    }
}

fn tar(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        if let Some(target) = content.strip_prefix("->") {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_size(0);
            archive.append_link(&mut header, path, target).unwrap();
        } else {
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, content.as_bytes()).unwrap();
        }
    }
    archive.into_inner().unwrap()
}

fn text(image: &Image, path: &str) -> Option<String> {
    image.read(path, 100).unwrap().map(|content| String::from_utf8(content).unwrap())
}

#[tokio::test]
async fn a_revision_pulls_once_and_keeps_its_image_when_the_tag_moves() {
    let Some(mut rig) = Rig::start() else { return };
    rig.push(&[&[("version", "one")]]);
    assert_eq!(join_all((0..16).map(|_| rig.version(1))).await, ["one"; 16]);
    assert_eq!(rig.take_requests().len(), 4, "the probe, the manifest, the configuration and the layer");

    rig.push(&[&[("version", "two")]]);
    let settings = Settings { cache: rig.folder.path().join("cache"), ..Settings::default() };
    rig.images = Images::new(Settings { policy: PullPolicy::Missing, ..settings.clone() });
    assert_eq!(rig.version(2).await, "one");
    rig.images = Images::new(settings);
    assert_eq!(rig.version(1).await, "one");
    assert!(rig.take_requests().is_empty());
    assert_eq!([rig.version(3).await, rig.version(1).await], ["two", "one"]);
}

#[tokio::test]
async fn the_cache_stands_in_for_a_registry_that_is_down_but_not_for_one_that_refuses() {
    let Some(rig) = Rig::start() else { return };
    rig.push(&[&[("version", "one")]]);
    rig.registry.lock().wants_login = true;
    let secret = json!({"auths": {&rig.address: {"auth": "YTpi"}}}).to_string();
    rig.images
        .acquire(Request { secrets: vec!["other".into(), secret.into()], ..rig.request(1) })
        .await
        .unwrap();
    assert_eq!(rig.images.acquire(rig.request(2)).await.unwrap_err().kind(), ErrorKind::Denied);
    rig.registry.lock().is_down = true;
    assert_eq!(rig.version(2).await, "one");
}

#[tokio::test]
async fn an_image_stays_while_a_revision_or_a_worker_has_it() {
    let Some(rig) = Rig::start() else { return };
    rig.push(&[&[("version", "one")]]);
    rig.version(1).await;
    rig.images.retain(rig.folder.path(), |_, revision| revision == 1).await.unwrap();
    rig.images.retain(Path::new("/another/provider"), |_, _| false).await.unwrap();
    assert!(rig.images.prune(true).await.unwrap().images.is_empty());
    let refusal = rig.images.remove(rig.request(1).reference).await.err().unwrap();
    assert!(refusal.to_string().contains("is used by fn"), "{refusal}");

    let worker = rig.images.acquire(rig.request(1)).await.unwrap();
    rig.images.retain(rig.folder.path(), |_, _| false).await.unwrap();
    assert!(rig.images.prune(true).await.unwrap().images.is_empty());
    let id = *worker.id();
    drop(worker);
    assert_eq!(rig.images.prune(false).await.unwrap().images, [id]);
}

#[tokio::test]
async fn files_are_found_as_a_container_would_find_them() {
    let Some(rig) = Rig::start() else { return };
    rig.push(&[
        &[
            ("usr/bin/tool", "old"),
            ("bin", "->usr/bin"),
            ("gone", "x"),
            ("hidden/file", "x"),
            ("loop", "->loop"),
        ],
        &[("usr/bin/tool", "new"), (".wh.gone", ""), ("hidden/.wh..wh..opq", ""), ("host", "->../../../etc")],
    ]);
    let image = rig.images.acquire(rig.request(1)).await.unwrap();
    assert_eq!((image.config().user.as_str(), image.config().cmd.len()), ("app", 1));
    assert_eq!(text(&image, "/bin/tool").as_deref(), Some("new"));
    assert_eq!(image.find("bin/tool").unwrap().unwrap().path, Path::new("/usr/bin/tool"));
    for absent in ["/gone", "/hidden/file", "/host/passwd", "/bin/tool/below", "/usr"] {
        assert_eq!(text(&image, absent), None, "{absent}");
    }
    assert!(image.find("/loop").is_err() && image.read("/bin/tool", 2).is_err());
}
