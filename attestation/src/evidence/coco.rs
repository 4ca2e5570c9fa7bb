//! The JSON of Confidential Containers, which carries a report as parsed fields.
//!
//! Its shape has followed the `sev` crate's versions, and each of those reads only its own. A field
//! put back wrongly here can only make the signature fail.

use serde::Deserialize;
use serde_json::{Value, json};

use super::not_json;
use crate::report::{Firmware, REPORT_BYTES, TCB_FIELDS, at};
use crate::{Evidence, Malformed, Product, Report, Signer, Tcb};

/// A name, an offset and a size.
type Field = (&'static str, usize, usize);

const NUMBERS: [Field; 6] = [
    ("version", at::VERSION, 4),
    ("guest_svn", at::GUEST_SVN, 4),
    ("policy", at::POLICY, 8),
    ("vmpl", at::VMPL, 4),
    ("sig_algo", at::ALGORITHM, 4),
    ("plat_info", at::PLATFORM_INFO, 8),
];
const BYTE_STRINGS: [Field; 10] = [
    ("family_id", at::FAMILY_ID, 16),
    ("image_id", at::IMAGE_ID, 16),
    ("report_data", at::REPORT_DATA, 64),
    ("measurement", at::MEASUREMENT, 48),
    ("host_data", at::HOST_DATA, 32),
    ("id_key_digest", at::ID_KEY_DIGEST, 48),
    ("author_key_digest", at::AUTHOR_KEY_DIGEST, 48),
    ("report_id", at::REPORT_ID, 32),
    ("report_id_ma", at::REPORT_ID_MA, 32),
    ("chip_id", at::CHIP_ID, 64),
];
const SIGNATURE: [Field; 2] = [("r", at::SIGNATURE_R, 72), ("s", at::SIGNATURE_S, 72)];
/// With the version of the report that first had each.
const LATER_NUMBERS: [(u32, Field); 6] = [
    (2, ("key_info", at::KEY_INFO, 4)),
    (3, ("cpuid_fam_id", at::CPUID, 1)),
    (3, ("cpuid_mod_id", at::CPUID + 1, 1)),
    (3, ("cpuid_step", at::CPUID + 2, 1)),
    (5, ("launch_mit_vector", at::LAUNCH_MITIGATIONS, 8)),
    (5, ("current_mit_vector", at::CURRENT_MITIGATIONS, 8)),
];
const FIRMWARE: [(&str, usize); 2] =
    [("current", at::CURRENT_FIRMWARE), ("committed", at::COMMITTED_FIRMWARE)];
/// An old agent on new firmware passes the CPU and the mitigations on as reserved bytes, which end here.
const RESERVED_ENDS: [(&str, usize); 2] = [("_reserved_1", at::CHIP_ID), ("_reserved_4", at::SIGNATURE_R)];

impl Evidence {
    pub fn from_coco_json(body: &[u8]) -> Result<Self, Malformed> {
        Self::from_coco(&serde_json::from_slice(body).map_err(not_json)?)
    }

    pub(super) fn from_coco(json: &Value) -> Result<Self, Malformed> {
        let Some(fields) = json.get("attestation_report") else {
            return Err(Malformed::new(if json.get("svn").is_some() {
                "this is unsigned sample evidence, which an agent gives where it finds no SEV-SNP guest"
            } else if json.get("quote").or(json.get("tpm_quote")).is_some() {
                "this is a quote from a vTPM or another kind of TEE, and only SEV-SNP reports are accepted"
            } else {
                "this JSON has no attestation_report"
            }));
        };
        let mut offered = Vec::new();
        for entry in json["cert_chain"].as_array().into_iter().flatten() {
            match entry["cert_type"].as_str() {
                Some("VCEK") => offered.push((Signer::Vcek, bytes(entry, "data")?)),
                Some("VLEK") => offered.push((Signer::Vlek, bytes(entry, "data")?)),
                _ => {}
            }
        }
        let offered: Vec<_> = offered.iter().map(|(signer, file)| (*signer, file.as_slice())).collect();
        Self::choosing(rebuild(fields)?, &offered)
    }

    /// In the present shape.
    pub fn to_coco_json(&self) -> Result<String, Malformed> {
        let report = Report::parse(&self.report)?;
        let slice = |(_, offset, size): Field| &report.bytes()[offset..offset + size];
        let number = |field| slice(field).iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        let mut fields = json!({ "signature": {} });
        NUMBERS.into_iter().for_each(|field| fields[field.0] = json!(number(field)));
        BYTE_STRINGS.into_iter().for_each(|field| fields[field.0] = json!(slice(field)));
        SIGNATURE.into_iter().for_each(|field| fields["signature"][field.0] = json!(slice(field)));
        for (since, field) in LATER_NUMBERS {
            fields[field.0] = json!((report.version() >= since).then(|| number(field)));
        }
        for (name, offset) in TCB_FIELDS {
            let tcb = report.tcb(offset, report.product().unwrap_or(Product::Milan));
            fields[name] = json!(tcb);
            fields[name]["fmc"] = json!(tcb.fmc);
        }
        for (name, offset) in FIRMWARE {
            let Firmware([major, minor, build]) = report.firmware(offset);
            fields[name] = json!({ "major": major, "minor": minor, "build": build });
        }
        let chain = report.signer().zip(self.certificate.as_ref());
        let chain = chain.map(|(signer, der)| json!([{ "cert_type": signer.to_string(), "data": der }]));
        Ok(json!({ "attestation_report": fields, "cert_chain": chain }).to_string())
    }
}

fn rebuild(fields: &Value) -> Result<Vec<u8>, Malformed> {
    let mut report = vec![0; REPORT_BYTES];
    let mut put = |offset: usize, bytes: &[u8]| report[offset..offset + bytes.len()].copy_from_slice(bytes);
    let present = |name: &str| !fields[name].is_null();
    for (name, end) in RESERVED_ENDS.into_iter().filter(|(name, _)| present(name)) {
        let reserved = bytes(fields, name)?;
        put(end.checked_sub(reserved.len()).ok_or_else(|| unfit(name))?, &reserved);
    }
    let optional =
        LATER_NUMBERS.map(|(_, field)| field).into_iter().chain([("_author_key_en", at::KEY_INFO, 4)]);
    for (name, offset, size) in NUMBERS.into_iter().chain(optional.filter(|field| present(field.0))) {
        let number = fields[name].as_u64().filter(|number| size == 8 || number >> (8 * size) == 0);
        put(offset, &number.ok_or_else(|| unfit(name))?.to_le_bytes()[..size]);
    }
    let strings = BYTE_STRINGS.map(|field| (fields, field));
    for (parent, (name, offset, size)) in
        strings.into_iter().chain(SIGNATURE.map(|f| (&fields["signature"], f)))
    {
        put(
            offset,
            &Some(bytes(parent, name)?).filter(|bytes| bytes.len() == size).ok_or_else(|| unfit(name))?,
        );
    }
    for (name, offset) in TCB_FIELDS {
        put(offset, &tcb(&fields[name]).ok_or_else(|| unfit(name))?);
    }
    for (name, offset) in FIRMWARE {
        for (index, part) in ["build", "minor", "major"].into_iter().enumerate() {
            let value = fields[name].get(part).unwrap_or(&fields[format!("{name}_{part}")]);
            put(offset + index, &[u8::deserialize(value).map_err(|_| unfit(name))?]);
        }
    }
    Ok(report)
}

fn tcb(parts: &Value) -> Option<[u8; 8]> {
    let mut parts = parts.as_object()?.clone();
    let reserved = parts.remove("_reserved");
    let mut encoded = Tcb::deserialize(Value::Object(parts)).ok()?.encode();
    if let Some(reserved) = reserved {
        encoded[2..6].copy_from_slice(&<[u8; 4]>::deserialize(reserved).ok()?);
    }
    Some(encoded)
}

fn bytes(parent: &Value, name: &str) -> Result<Vec<u8>, Malformed> {
    Vec::deserialize(&parent[name]).map_err(|_| unfit(name))
}

fn unfit(name: &str) -> Malformed {
    Malformed::new(format!("the evidence's {name} is missing, or has the wrong type or size"))
}
