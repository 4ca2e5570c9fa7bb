//! configfs-tsm, in Linux 6.7 and later: each request is a folder, whose files the kernel makes.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Cause;
use crate::Evidence;

/// Twice the most that the kernel gives.
const MAX_BLOB_BYTES: u64 = 64 << 10;

pub fn evidence(folder: &Path, report_data: &[u8; 64]) -> Result<Evidence, Cause> {
    let entry = folder.join(format!("qfaas-{}", hex::encode(&boring::sha::sha256(report_data)[..8])));
    fs::create_dir(&entry).map_err(|error| {
        Cause::Other(format!(
            "{error}: it needs Linux 6.7, the sev-guest driver, a mounted configfs and root"
        ))
    })?;
    let outcome = request(&entry, report_data);
    let _ = fs::remove_dir(&entry);
    outcome
}

fn request(entry: &Path, report_data: &[u8; 64]) -> Result<Evidence, Cause> {
    // The kernel lets anyone read the report.
    fs::set_permissions(entry, Permissions::from_mode(0o700))?;
    let read = |name| {
        let mut content = Vec::new();
        File::open(entry.join(name))?.take(MAX_BLOB_BYTES).read_to_end(&mut content).map(|_| content)
    };
    let text = |name| Ok::<_, io::Error>(String::from_utf8_lossy(&read(name)?).trim().to_owned());
    let provider = text("provider")?;
    if provider != "sev_guest" {
        return Err(Cause::Other(format!("its provider is {provider:?}, so this is no SEV-SNP guest")));
    }
    // A new entry asks for VMPL 0. The write takes effect when the file is closed.
    File::options().write(true).open(entry.join("inblob"))?.write_all(report_data)?;
    let (report, table) = (read("outblob")?, read("auxblob")?);
    // It counts the writes to the entry.
    if text("generation")? != "1" {
        return Err(Cause::Other("another process wrote to the request".to_owned()));
    }
    Ok(Evidence::with_table(report, &table)?)
}
