//! What a guest hands over, and the forms in which people keep it.

mod coco;
mod table;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chain::certificates_in;
use crate::refusal::excerpt;
use crate::report::REPORT_BYTES;
use crate::{Report, Signer};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

impl Malformed {
    pub(crate) fn new(cause: impl AsRef<str>) -> Self {
        Self(excerpt(cause.as_ref()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Evidence {
    pub report: Vec<u8>,
    /// The VCEK or VLEK in DER, if the host supplies it. Its issuers are never taken from a guest.
    pub certificate: Option<Vec<u8>>,
}

impl Evidence {
    /// Reads a raw report, one in hex or base64, the attestation agent's JSON, or this type's own.
    pub fn read(file: &[u8]) -> Result<Self, Malformed> {
        let text = str::from_utf8(file).ok().filter(|text| !text.contains('\0'));
        let evidence = match text.map(|text| text.trim_start_matches('\u{feff}').trim()) {
            Some(json) if json.starts_with('{') => Self::from_json(json)?,
            Some(text) if !text.is_empty() => Self { report: decode(text)?, certificate: None },
            _ => Self { report: file.to_vec(), certificate: None },
        };
        Report::parse(&evidence.report)?;
        Ok(evidence)
    }

    /// Takes the certificate from a file: DER, PEM with any number of certificates, or a host's table.
    pub fn with_certificate_file(self, file: &[u8]) -> Result<Self, Malformed> {
        let certificates = certificates_in(file);
        if certificates.is_empty() {
            let from_table = Self::with_table(self.report, file).ok().filter(|new| new.certificate.is_some());
            return from_table.ok_or_else(|| Malformed::new("it holds no certificate in DER or PEM"));
        }
        // AMD's own keys are RSA, so this passes over the issuers in a whole chain.
        let leaf = certificates.iter().find(|each| each.public_key().is_ok_and(|key| key.ec_key().is_ok()));
        let leaf = leaf.and_then(|leaf| leaf.to_der().ok());
        let leaf = leaf.ok_or_else(|| Malformed::new("it holds no VCEK or VLEK, only other certificates"))?;
        Ok(Self { certificate: Some(leaf), ..self })
    }

    fn from_json(text: &str) -> Result<Self, Malformed> {
        let json: Value = serde_json::from_str(text).map_err(not_json)?;
        if json.get("version").is_some() && json["report"].is_string() {
            return serde_json::from_value(json).map_err(|error| Malformed::new(error.to_string()));
        }
        Self::from_coco(&json)
    }

    /// Keeps, of the certificates that a host offers, the one for the key that signed the report.
    fn choosing(report: Vec<u8>, offered: &[(Signer, &[u8])]) -> Result<Self, Malformed> {
        let signer = Report::parse(&report)?.signer();
        let chosen = offered.iter().find(|(kind, _)| Some(*kind) == signer);
        // An unreadable one is the host's fault, and the verifier may have another.
        let certificate = chosen.and_then(|(_, file)| certificates_in(file).first()?.to_der().ok());
        Ok(Self { report, certificate })
    }
}

fn not_json(error: serde_json::Error) -> Malformed {
    Malformed::new(format!("the evidence is not JSON: {error}"))
}

fn decode(text: &str) -> Result<Vec<u8>, Malformed> {
    let digits: String = text.trim_start_matches("0x").split_whitespace().collect();
    let bytes = if digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        hex::decode(digits).ok()
    } else {
        STANDARD_NO_PAD.decode(digits.trim_end_matches('=').replace('-', "+").replace('_', "/")).ok()
    };
    let forms = format!("give the {REPORT_BYTES} bytes raw, in hex or in base64, or evidence in JSON");
    bytes.ok_or_else(|| Malformed::new(format!("this text is not a report: {forms}")))
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    report: String,
    certificate: Option<String>,
}

impl From<Evidence> for Stored {
    fn from(Evidence { report, certificate }: Evidence) -> Self {
        let certificate = certificate.map(|der| STANDARD.encode(der));
        Self { version: FORMAT_VERSION, report: STANDARD.encode(report), certificate }
    }
}

impl TryFrom<Stored> for Evidence {
    type Error = String;

    fn try_from(Stored { version, report, certificate }: Stored) -> Result<Self, String> {
        if version != FORMAT_VERSION {
            return Err(format!("the evidence has format {version}, and this qfaas reads {FORMAT_VERSION}"));
        }
        let decode = |what, text| STANDARD.decode(text).map_err(|_| format!("the {what} is not in base64"));
        let certificate = certificate.map(|text| decode("certificate", text)).transpose()?;
        Ok(Self { report: decode("report", report)?, certificate })
    }
}
