//! The ioctls of `/dev/sev-guest`, as in `<linux/sev-guest.h>`. The `sev` crate has them too, but it
//! follows the offsets in the host's certificate table without checking them.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::Cause;
use crate::Evidence;

const SNP_GET_REPORT: u32 = 0xC020_5300;
const SNP_GET_EXT_REPORT: u32 = 0xC020_5302;
/// The most that the kernel takes, in whole pages.
const TABLE_BYTES: usize = 16 << 10;

#[repr(C)]
struct Exchange {
    message_version: u8,
    request: u64,
    response: u64,
    firmware_error: u64,
}

/// The plain request is the part before `table`.
#[repr(C)]
struct Request {
    report_data: [u8; 64],
    vmpl: u32,
    reserved: [u8; 28],
    table: u64,
    table_bytes: u32,
}

#[repr(C)]
struct Response {
    status: u32,
    report_bytes: u32,
    reserved: [u8; 24],
    report: [u8; 3968],
}

pub fn evidence(path: &Path, report_data: &[u8; 64]) -> Result<Evidence, Cause> {
    let device = File::open(path).map_err(|error| {
        Cause::Other(format!("{error}: it needs an SEV-SNP guest, the sev-guest driver and root"))
    })?;
    let mut table = vec![0; TABLE_BYTES];
    // Some hosts keep no certificates, and refuse the request that asks for them.
    let response = ask(&device, SNP_GET_EXT_REPORT, report_data, &mut table).or_else(|_| {
        table.clear();
        ask(&device, SNP_GET_REPORT, report_data, &mut [])
    })?;
    if response.status != 0 {
        return Err(Cause::Other(format!("the firmware answered with status {:#x}", response.status)));
    }
    let report = response.report.get(..response.report_bytes as usize).unwrap_or(&response.report);
    Ok(Evidence::with_table(report.to_vec(), &table)?)
}

fn ask(device: &File, command: u32, report_data: &[u8; 64], table: &mut [u8]) -> Result<Response, Cause> {
    let mut request = Request {
        report_data: *report_data,
        vmpl: 0,
        reserved: [0; 28],
        table: table.as_mut_ptr() as u64,
        table_bytes: table.len() as u32,
    };
    let mut response = Response { status: 0, report_bytes: 0, reserved: [0; 24], report: [0; 3968] };
    let mut exchange = Exchange {
        message_version: 1,
        request: &raw mut request as u64,
        response: &raw mut response as u64,
        firmware_error: 0,
    };
    // SAFETY: each address names memory of the size that the kernel expects, which outlives the call.
    if unsafe { libc::ioctl(device.as_raw_fd(), command as _, &raw mut exchange) } < 0 {
        let error = io::Error::last_os_error();
        return Err(Cause::Other(format!("{error}, with firmware error {:#x}", exchange.firmware_error)));
    }
    Ok(response)
}
