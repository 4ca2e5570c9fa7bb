//! An attestation report, read in place so that the bytes verified are the bytes received.

use std::fmt;

use boring::bn::BigNum;
use boring::ec::EcKeyRef;
use boring::ecdsa::EcdsaSig;
use boring::pkey::Public;
use boring::sha::sha384;
use serde::Serialize;

use crate::{Malformed, Product, Tcb};

pub(crate) const REPORT_BYTES: usize = 1184;
pub(crate) const ECDSA_P384_SHA384: u32 = 1;
/// Of `r` and of `s`. Each has a field of 72 bytes.
pub(crate) const SCALAR_BYTES: usize = 48;

/// Offsets, from AMD's SEV-SNP firmware ABI.
pub(crate) mod at {
    pub const VERSION: usize = 0x000;
    pub const GUEST_SVN: usize = 0x004;
    pub const POLICY: usize = 0x008;
    pub const FAMILY_ID: usize = 0x010;
    pub const IMAGE_ID: usize = 0x020;
    pub const VMPL: usize = 0x030;
    pub const ALGORITHM: usize = 0x034;
    pub const CURRENT_TCB: usize = 0x038;
    pub const PLATFORM_INFO: usize = 0x040;
    pub const KEY_INFO: usize = 0x048;
    pub const REPORT_DATA: usize = 0x050;
    pub const MEASUREMENT: usize = 0x090;
    pub const HOST_DATA: usize = 0x0C0;
    pub const ID_KEY_DIGEST: usize = 0x0E0;
    pub const AUTHOR_KEY_DIGEST: usize = 0x110;
    pub const REPORT_ID: usize = 0x140;
    pub const REPORT_ID_MA: usize = 0x160;
    pub const REPORTED_TCB: usize = 0x180;
    pub const CPUID: usize = 0x188;
    pub const CHIP_ID: usize = 0x1A0;
    pub const COMMITTED_TCB: usize = 0x1E0;
    pub const CURRENT_FIRMWARE: usize = 0x1E8;
    pub const COMMITTED_FIRMWARE: usize = 0x1EC;
    pub const LAUNCH_TCB: usize = 0x1F0;
    pub const LAUNCH_MITIGATIONS: usize = 0x1F8;
    pub const CURRENT_MITIGATIONS: usize = 0x200;
    /// Everything before it is signed.
    pub const SIGNATURE_R: usize = 0x2A0;
    pub const SIGNATURE_S: usize = 0x2E8;
}

pub(crate) const TCB_FIELDS: [(&str, usize); 4] = [
    ("reported_tcb", at::REPORTED_TCB),
    ("current_tcb", at::CURRENT_TCB),
    ("committed_tcb", at::COMMITTED_TCB),
    ("launch_tcb", at::LAUNCH_TCB),
];

/// Bits of the guest's policy.
pub(crate) const POLICY_ALWAYS_SET: u64 = 1 << 17;
pub(crate) const POLICY_MIGRATION: u64 = 1 << 18;
pub(crate) const POLICY_DEBUG: u64 = 1 << 19;
/// The bit of `platform_info` which says that memory was checked for aliases at boot.
pub(crate) const ALIAS_CHECKED: u64 = 1 << 5;

/// The key that signs a report: one chip's, or one cloud provider's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Signer {
    Vcek,
    Vlek,
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Vcek { "VCEK" } else { "VLEK" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Firmware(pub [u8; 3]);

impl fmt::Display for Firmware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, build] = self.0;
        write!(f, "{major}.{minor}.{build}")
    }
}

/// A report of a known shape. Having one says nothing of who made it.
#[derive(Clone, PartialEq, Eq)]
pub struct Report(Box<[u8; REPORT_BYTES]>);

impl Report {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let wrong_length =
            |_| Malformed::new(format!("a report has {REPORT_BYTES} bytes, not {}", bytes.len()));
        let report = Self(Box::new(bytes.try_into().map_err(wrong_length)?));
        match (report.version(), report.word(at::ALGORITHM)) {
            (2..=5, ECDSA_P384_SHA384) => Ok(report),
            (2..=5, other) => Err(Malformed::new(format!(
                "the report's signature algorithm is {other}, and only 1 (ECDSA P-384) is known"
            ))),
            (other, _) => {
                Err(Malformed::new(format!("the report's version is {other}, and only 2 to 5 are known")))
            }
        }
    }

    pub fn version(&self) -> u32 {
        self.word(at::VERSION)
    }

    pub fn vmpl(&self) -> u32 {
        self.word(at::VMPL)
    }

    pub fn report_data(&self) -> &[u8; 64] {
        self.field(at::REPORT_DATA)
    }

    pub fn measurement(&self) -> &[u8; 48] {
        self.field(at::MEASUREMENT)
    }

    pub fn host_data(&self) -> &[u8; 32] {
        self.field(at::HOST_DATA)
    }

    /// The same for all of one guest's reports.
    pub fn report_id(&self) -> &[u8; 32] {
        self.field(at::REPORT_ID)
    }

    pub fn chip_id(&self) -> &[u8; 64] {
        self.field(at::CHIP_ID)
    }

    pub fn signer(&self) -> Option<Signer> {
        match self.word(at::KEY_INFO) >> 2 & 0b111 {
            0 => Some(Signer::Vcek),
            1 => Some(Signer::Vlek),
            _ => None,
        }
    }

    pub(crate) fn guest_policy(&self) -> u64 {
        self.quad(at::POLICY)
    }

    pub(crate) fn platform_info(&self) -> u64 {
        self.quad(at::PLATFORM_INFO)
    }

    /// Family, model and stepping. Version 2 has none.
    pub(crate) fn cpuid(&self) -> Option<[u8; 3]> {
        (self.version() >= 3).then(|| *self.field(at::CPUID))
    }

    pub(crate) fn product(&self) -> Option<Product> {
        self.cpuid().and_then(Product::of_cpu)
    }

    pub(crate) fn tcb(&self, offset: usize, product: Product) -> Tcb {
        Tcb::decode(*self.field(offset), product)
    }

    pub(crate) fn firmware(&self, offset: usize) -> Firmware {
        let [build, minor, major] = *self.field(offset);
        Firmware([major, minor, build])
    }

    pub(crate) fn mitigations(&self, offset: usize) -> Option<u64> {
        (self.version() >= 5).then(|| self.quad(offset))
    }

    /// The chip's id as a policy lists it.
    pub(crate) fn chip_text(&self) -> String {
        let id = self.chip_id();
        hex::encode(if is_zero(&id[8..]) { &id[..8] } else { id })
    }

    pub(crate) fn is_signed_by(&self, key: &EcKeyRef<Public>) -> bool {
        let scalar = |field: &[u8]| {
            let (value, padding) = field.split_at(SCALAR_BYTES);
            let big_endian: Vec<u8> = value.iter().rev().copied().collect();
            BigNum::from_slice(&big_endian).ok().filter(|_| is_zero(padding))
        };
        let (Some(r), Some(s)) =
            (scalar(&self.0[at::SIGNATURE_R..at::SIGNATURE_S]), scalar(&self.0[at::SIGNATURE_S..]))
        else {
            return false;
        };
        let digest = sha384(&self.0[..at::SIGNATURE_R]);
        EcdsaSig::from_private_components(r, s).and_then(|pair| pair.verify(&digest, key)).unwrap_or(false)
    }

    pub(crate) fn bytes(&self) -> &[u8; REPORT_BYTES] {
        &self.0
    }

    pub(crate) fn field<const N: usize>(&self, offset: usize) -> &[u8; N] {
        self.0[offset..].first_chunk().expect("offsets are constants inside the report")
    }

    pub(crate) fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(*self.field(offset))
    }

    fn quad(&self, offset: usize) -> u64 {
        u64::from_le_bytes(*self.field(offset))
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Report({})", hex::encode(self.report_id()))
    }
}

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}
