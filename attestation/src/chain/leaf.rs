//! What a VCEK or VLEK certificate says.

use boring::ec::EcKey;
use boring::nid::Nid;
use boring::pkey::Public;
use boring::x509::{X509, X509NameRef};
use jiff::Timestamp;

use super::x509::{extension, timestamp};
use crate::refusal::excerpt;
use crate::{Failure, Signer, Tcb};

/// AMD's extensions are under it: 2 the product, 3 the TCB, 4 the chip, 5 the cloud provider.
pub(crate) const AMD_OID: &str = "1.3.6.1.4.1.3704.1";

/// Each part of a TCB, with its extension.
pub(crate) fn tcb_arcs(tcb: Tcb) -> impl Iterator<Item = (&'static str, u8)> {
    let common = [("3.1", tcb.bootloader), ("3.2", tcb.tee), ("3.3", tcb.snp), ("3.8", tcb.microcode)];
    common.into_iter().chain(tcb.fmc.map(|fmc| ("3.9", fmc)))
}

pub(crate) struct Leaf {
    pub certificate: X509,
    pub key: EcKey<Public>,
    pub signer: Signer,
    pub product_name: Option<String>,
    pub tcb: Tcb,
    /// Empty in a VLEK.
    pub hardware_id: Vec<u8>,
    /// Only in a VLEK.
    pub provider: Option<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Leaf {
    pub fn parse(der: &[u8]) -> Result<Self, Failure> {
        Self::read(der).map_err(|found| Failure::new("certificate", "a VCEK or a VLEK", found))
    }

    fn read(der: &[u8]) -> Result<Self, String> {
        let certificate = X509::from_der(der).map_err(|_| "bytes that are no certificate")?;
        let amd = |arc: &str| extension(&certificate, &format!("{AMD_OID}.{arc}"));
        let (hardware_id, provider) = (amd("4").unwrap_or_default().to_vec(), amd("5").and_then(text));
        let signer = match (common_name(certificate.subject_name()).as_str(), hardware_id.len(), &provider) {
            ("SEV-VCEK", 1..=64, None) => Signer::Vcek,
            ("SEV-VLEK", 0, Some(_)) => Signer::Vlek,
            (name @ ("SEV-VCEK" | "SEV-VLEK"), ..) => {
                return Err(format!("a {name} with the wrong extensions"));
            }
            (name, ..) => return Err(format!("a certificate for {name:?}")),
        };
        let key = certificate.public_key().and_then(|key| key.ec_key()).ok();
        let key = key.filter(|key| key.group().curve_name() == Some(Nid::SECP384R1));
        let part = |arc| amd(arc).and_then(small_integer).ok_or("a certificate with no readable TCB");
        let date = |time| timestamp(time).ok_or("a certificate with an unreadable date");
        Ok(Self {
            key: key.ok_or("a certificate whose key is not P-384")?,
            signer,
            product_name: amd("2").and_then(text),
            tcb: Tcb {
                fmc: amd("3.9").map(|_| part("3.9")).transpose()?,
                bootloader: part("3.1")?,
                tee: part("3.2")?,
                snp: part("3.3")?,
                microcode: part("3.8")?,
            },
            hardware_id,
            provider,
            not_before: date(certificate.not_before())?,
            not_after: date(certificate.not_after())?,
            certificate,
        })
    }

    /// The hardware id as a report has it.
    pub fn chip_id(&self) -> [u8; 64] {
        std::array::from_fn(|index| self.hardware_id.get(index).copied().unwrap_or(0))
    }
}

pub(super) fn common_name(name: &X509NameRef) -> String {
    let entry = name.entries_by_nid(Nid::COMMONNAME).next();
    entry.map(|entry| excerpt(&String::from_utf8_lossy(entry.data().as_slice()))).unwrap_or_default()
}

/// A DER INTEGER from 0 to 255.
fn small_integer(der: &[u8]) -> Option<u8> {
    match *der {
        [0x02, 1, value @ 0..=0x7F] | [0x02, 2, 0, value @ 0x80..=0xFF] => Some(value),
        _ => None,
    }
}

/// A DER IA5String or UTF8String of printable ASCII.
fn text(der: &[u8]) -> Option<String> {
    let ([0x16 | 0x0C, length @ 0..=0x7F, content @ ..] | [0x16 | 0x0C, 0x81, length, content @ ..]) = der
    else {
        return None;
    };
    let sound =
        usize::from(*length) == content.len() && content.iter().all(|byte| (b' '..=b'~').contains(byte));
    sound.then(|| String::from_utf8_lossy(content).into_owned())
}
