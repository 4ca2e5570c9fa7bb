//! The folder that holds all that outlives a run: the authority, the password and the database.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use qfaas_api::credentials::Secret;
use qfaas_transport::{Authority, random_key};

use crate::error::{Attempt, SetupError};

const LOCK: &str = "lock";
const CERTIFICATE: &str = "ca.pem";
const KEY: &str = "ca-key.pem";
const USER: &str = "basic-auth-user";
const PASSWORD: &str = "basic-auth-password";
const DATABASE: &str = "qfaas.db";
const CACHE: &str = "cache";
const SECRETS: &str = "secrets";
pub(crate) const CONTAINERS: &str = "containers";

const PRIVATE_FILE: u32 = 0o600;
const PUBLIC_FILE: u32 = 0o644;
const PRIVATE_FOLDER: u32 = 0o700;

/// No other process can open the folder while this lives.
pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    /// The folder in this one of a separate gateway on the same machine.
    pub const GATEWAY: &str = "gateway";
    /// Where qlog goes by default, for `qfaas up` and for such a gateway.
    pub const QLOG: &str = "qlog";
    pub const GATEWAY_QLOG: &str = "gateway-qlog";
    /// Says where `qfaas up` listens, while it runs.
    pub const LISTENERS: &str = "listeners.json";
    /// Those that no other user may read.
    pub const SECRET_FILES: [&str; 3] = [KEY, PASSWORD, DATABASE];

    /// Errors name `flag` as the way to choose another.
    pub fn open(path: &Path, flag: &str) -> Result<Self, SetupError> {
        DirBuilder::new()
            .recursive(true)
            .mode(PRIVATE_FOLDER)
            .create(path)
            .to("create the data folder", path)?;
        let path = path.canonicalize().to("open the data folder", path)?;
        make_private(&path, flag)?;
        let lock = lock(&path, flag)?;
        Ok(Self { path, _lock: lock })
    }

    pub fn certificate_file(&self) -> PathBuf {
        self.path.join(CERTIFICATE)
    }

    pub fn password_file(&self) -> PathBuf {
        self.path.join(PASSWORD)
    }

    pub fn database_file(&self) -> PathBuf {
        Self::database_in(&self.path)
    }

    pub fn database_in(folder: &Path) -> PathBuf {
        folder.join(DATABASE)
    }

    /// For what can be made again.
    pub(crate) fn cache(&self) -> PathBuf {
        self.path.join(CACHE)
    }

    /// For the copies of secrets that running functions read.
    pub(crate) fn secrets(&self) -> PathBuf {
        self.path.join(SECRETS)
    }

    /// Loads the folder's certificate authority, or makes it.
    pub fn authority(&self) -> Result<Authority, SetupError> {
        let (certificate_file, key_file) = (self.certificate_file(), self.path.join(KEY));
        let Some(authority) = Self::read_authority(&self.path)? else {
            let authority = Authority::generate().to("make", &certificate_file)?;
            let key = authority.private_key_pem().to("make", &key_file)?;
            // The certificate comes last, so it never exists without its key.
            write_atomically(&key_file, &key, PRIVATE_FILE).to("write", &key_file)?;
            write_atomically(&certificate_file, authority.certificate_pem(), PUBLIC_FILE)
                .to("write", &certificate_file)?;
            return Ok(authority);
        };
        Ok(authority)
    }

    /// Changes nothing, so the folder may be in use.
    pub fn read_authority(path: &Path) -> Result<Option<Authority>, SetupError> {
        let (certificate_file, key_file) = (path.join(CERTIFICATE), path.join(KEY));
        let Some(certificate) = read_if_present(&certificate_file)? else { return Ok(None) };
        read_if_present(&key_file)?
            .ok_or_else(|| format!("its key, {KEY}, is missing"))
            .and_then(|key| Authority::from_pem(&certificate, &key).map_err(|error| error.to_string()))
            .map_err(|cause| {
                format!("{cause}; restore both files, or delete {CERTIFICATE} to get a new authority")
            })
            .to("use the authority in", &certificate_file)
            .map(Some)
    }

    /// Loads the API's user and password, or makes them.
    pub fn basic_auth(&self) -> Result<(String, Secret<String>), SetupError> {
        let user = self.line(USER, || "admin".to_owned())?;
        if user.contains(':') {
            return Err("a user name cannot hold a colon").to("use", &self.path.join(USER));
        }
        Ok((user, Secret(self.line(PASSWORD, || hex::encode(&random_key().0[..20]))?)))
    }

    fn line(&self, name: &str, make: fn() -> String) -> Result<String, SetupError> {
        let file = self.path.join(name);
        match read_if_present(&file)?.as_deref().map(|text| text.trim_start_matches('\u{feff}').trim()) {
            Some("") => Err("it is empty; fill it in, or delete it to get a new one").to("use", &file),
            Some(text) => Ok(text.to_owned()),
            None => {
                let text = make();
                write_atomically(&file, &text, PRIVATE_FILE).to("write", &file)?;
                Ok(text)
            }
        }
    }
}

/// Closes the folder to other users, unless it serves another purpose too, as `/tmp` or `.` would.
fn make_private(path: &Path, flag: &str) -> Result<(), SetupError> {
    if path.metadata().to("open the data folder", path)?.mode() & 0o077 == 0 {
        return Ok(());
    }
    for entry in fs::read_dir(path).to("list the data folder", path)? {
        let name = entry.to("list the data folder", path)?.file_name();
        let name = name.to_string_lossy();
        let known = [
            LOCK,
            CERTIFICATE,
            KEY,
            USER,
            PASSWORD,
            CACHE,
            SECRETS,
            CONTAINERS,
            DataFolder::GATEWAY,
            DataFolder::QLOG,
            DataFolder::GATEWAY_QLOG,
            DataFolder::LISTENERS,
            "lost+found",
        ]
        .contains(&&*name);
        if !known && !name.starts_with(DATABASE) && !name.starts_with(TEMPORARY_PREFIX) {
            let remedy = format!("give {flag} a folder of its own, or run chmod 700 on this one");
            return Err(format!(
                "other users can open it, and it holds {name}, which is not qfaas's; {remedy}"
            ))
            .to("keep keys in", path);
        }
    }
    fs::set_permissions(path, Permissions::from_mode(PRIVATE_FOLDER)).to("set mode 0700 on", path)
}

/// The kernel releases the lock however its holder ends.
fn lock(folder: &Path, flag: &str) -> Result<File, SetupError> {
    let path = folder.join(LOCK);
    let mut file = open_private(&path).to("open", &path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(error).to("lock", &path),
        Err(TryLockError::WouldBlock) => {
            let holder = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse::<u32>().ok());
            return Err(SetupError(format!(
                "the data folder {} is in use by another qfaas{}: stop that one, or give this one its own {flag}",
                folder.display(),
                holder.map(|id| format!(" (process {id})")).unwrap_or_default(),
            )));
        }
    }
    file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id())).to("write", &path)?;
    Ok(file)
}

/// Creates the file if it is absent, and leaves its content alone.
fn open_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(PRIVATE_FILE).open(path)
}

fn read_if_present(path: &Path) -> Result<Option<String>, SetupError> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).to("read", path),
    }
}

const TEMPORARY_PREFIX: &str = ".qfaas-";

/// A reader, or a crash, finds either the whole new file or what was there before.
pub fn write_atomically(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}
