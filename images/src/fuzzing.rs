//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde_json::json;

use self::check::{Check, check, parts, text};
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::layer::{decompress, is_compressed};
use crate::manifest::{Blob, Plan, Source};
use crate::name::Name;
use crate::registry::credentials::closest;
use crate::view::resolve;

/// A zstd frame that decoders pass over.
const SKIPPED: &[u8] = b"\x50\x2a\x4d\x18\x02\0\0\0no";

pub fn checks() -> Vec<Check> {
    let digest = Digest::of(b"");
    let names = ["alpine".to_owned(), "localhost:5000/a/b_c:1.0".to_owned(), format!("r.test/a:1@{digest}")];
    let describe = |kind: &str, digest: &str| {
        let kind = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": kind, "digest": digest, "size": 1})
    };
    let layers = [describe("layer.v1.tar+gzip", &digest.to_string())];
    let documents = [
        json!({"schemaVersion": 2, "manifests": [describe("manifest.v1+json", "NEXT")]}),
        json!({"schemaVersion": 2, "config": describe("config.v1+json", "NEXT"), "layers": layers}),
        json!({"os": "linux", "config": {"Env": null}, "rootfs": {"diff_ids": [digest]}}),
    ];
    let mut gzip = Vec::new();
    let _ = flate2::read::GzEncoder::new(&b"a layer"[..], flate2::Compression::fast()).read_to_end(&mut gzip);
    let zstd = b"\x28\xb5\x2f\xfd\x20\x05\x29\0\0hello";
    let logins = ["alpine\nhttps://index.docker.io/v1/\nr.test", "r.test/a/b\nr.test/a\nr.test/ab\nr.test:1"];
    vec![
        check("image-name", image_names, &names),
        check("image-digest", digests, &[digest.to_string()]),
        check("image-manifest", manifests, &[documents.map(|document| document.to_string()).join("\n")]),
        check("layer-path", paths, &["/bin/../lib/a\nbin usr/bin\nusr/lib /../lib64\nlib64/a ../b"]),
        check("layer-frames", frames, &[b"plain".to_vec(), gzip, [zstd, SKIPPED, zstd].concat()]),
        check("registry-login", scopes, &logins),
    ]
}

fn image_names(input: &[u8]) -> Option<()> {
    let name = Name::parse(text(input)?).ok()?;
    // The three go into a URL as they are.
    let path = format!("/v2/{}/manifests/{}", name.repository(), name.version());
    if let Ok(url) = reqwest::Url::parse(&format!("https://{}{path}", name.authority())) {
        assert!(url.path() == path && url.username().is_empty() && url.query().is_none(), "{url}");
    }
    // With its registry and tag, the longest name is too long.
    let full = name.to_string();
    assert!(full.len() > 255 || Name::parse(&full).is_ok_and(|again| again.to_string() == full), "{full}");
    Some(())
}

fn digests(input: &[u8]) -> Option<()> {
    let digest: Digest = text(input)?.parse().ok()?;
    assert!(digest.to_string().as_bytes().eq_ignore_ascii_case(input));
    Some(())
}

struct Documents(BTreeMap<Digest, Vec<u8>>);

impl Source for Documents {
    fn manifest(&self, digest: Digest) -> Result<Vec<u8>> {
        self.0.get(&digest).cloned().ok_or_else(|| Error::new("there is no such document"))
    }

    fn config(&self, digest: Digest) -> Result<Vec<u8>> {
        self.manifest(digest)
    }

    fn layer(&self, _: Blob, _: &dyn Fn() -> Result<File>, _: &dyn Fn(u64)) -> Result<Box<dyn Read>> {
        panic!("a plan fetches no layer")
    }
}

/// A document on each line, in which `NEXT` stands for the digest of the next.
fn manifests(input: &[u8]) -> Option<()> {
    let (mut documents, mut first) = (BTreeMap::new(), Vec::new());
    for line in text(input)?.lines().rev() {
        first = line.replace("NEXT", &Digest::of(&first).to_string()).into_bytes();
        documents.insert(Digest::of(&first), first.clone());
    }
    let Plan { config, layers } = Plan::follow(&Documents(documents), first).ok()?;
    let config: serde_json::Value = serde_json::from_slice(&config).ok()?;
    let listed = config["rootfs"]["diff_ids"].as_array()?.iter().map(|id| id.as_str()?.parse().ok());
    assert!(!layers.is_empty() && listed.eq(layers.iter().map(|(_, id)| Some(*id))));
    Some(())
}

/// A path, then a symlink and its target on each line. No step leaves the image, or passes through a link.
fn paths(input: &[u8]) -> Option<()> {
    let [path, links] = parts(input)?;
    let links: BTreeMap<_, _> =
        links.lines().filter_map(|line| line.split_once(' ')).map(|(at, to)| (Path::new(at), to)).collect();
    let is_inside = |path: &Path| {
        path.components().all(|step| matches!(step, Component::Normal(_)))
            && path.ancestors().skip(1).all(|folder| folder == Path::new("") || !links.contains_key(folder))
    };
    let mut steps = 0;
    let resolved = resolve(Path::new(path), |step| {
        steps += 1;
        // Checking each of very many would make the check quadratic.
        assert!(steps > 64 || is_inside(step), "{step:?}");
        Ok(links.get(step).map(PathBuf::from))
    });
    let resolved = resolved.ok()?;
    assert!(is_inside(&resolved) && (resolved == Path::new("") || !links.contains_key(&*resolved)));
    Some(())
}

fn frames(input: &[u8]) -> Option<()> {
    let unpack = |packed: &[u8]| {
        let mut plain = Vec::new();
        decompress(packed).ok()?.take(1 << 20).read_to_end(&mut plain).ok().map(|_| plain)
    };
    let plain = unpack(input)?;
    assert!(is_compressed(input) || plain == input);
    if is_compressed(input) && input[0] != 0x1f {
        assert_eq!(unpack(&[SKIPPED, input].concat()), Some(plain));
    }
    Some(())
}

/// An image's name, then the keys of a Docker configuration. No login goes to another registry.
fn scopes(input: &[u8]) -> Option<()> {
    let [image, keys] = parts(input)?;
    let name = Name::parse(image).ok()?;
    let key = *closest(&keys.lines().map(|key| (key.to_owned(), key)).collect(), &name)?;
    let host = key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next()?;
    assert!(host == name.registry() || (name.registry() == "docker.io" && host.ends_with(".docker.io")));
    Some(())
}
