//! Gathers the runtimes and libraries that ship inside the binary, without Python's caches.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const PARTS: [(&str, &str); 3] = [
    ("runtimes", "runtimes"),
    ("../chainlib-python/src/qfaas", "python/qfaas"),
    ("../chainlib-node/bundled", "node_modules/qfaas"),
];

fn main() -> io::Result<()> {
    let bundle = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?).join("bundle");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }
    for (source, place) in PARTS {
        println!("cargo::rerun-if-changed={source}");
        copy(Path::new(source), &bundle.join(place))?;
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_file() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if name != "__pycache__" && !name.as_encoded_bytes().starts_with(b".") {
            copy(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}
