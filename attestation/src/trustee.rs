//! A second opinion from Trustee's attestation service.
//!
//! It adds to the policy's checks and replaces none: its tokens carry one TCB of the four, and its
//! default policy pins no initdata.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use boring::bn::BigNum;
use boring::ecdsa::EcdsaSig;
use boring::pkey::PKey;
use boring::sha::sha256;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::chain::Endorsement;
use crate::policy::Trustee;
use crate::refusal::excerpt;
use crate::{Answer, Evidence, Failure, Http, Refusal, Report};

impl Trustee {
    pub async fn consult(
        &self,
        report: &Report,
        endorsement: &Endorsement,
        now: Timestamp,
        http: &impl Http,
    ) -> Result<(), Refusal> {
        let no_token =
            |found: &str| Failure::new("trustee", format!("a token from {}", self.url), excerpt(found));
        let evidence = Evidence {
            report: report.bytes().to_vec(),
            certificate: endorsement.leaf.certificate.to_der().ok(),
        };
        let evidence = evidence.to_coco_json().map_err(|cause| no_token(&cause.to_string()))?;
        let request = json!({
            "verification_requests": [{
                "tee": "snp",
                "evidence": URL_SAFE_NO_PAD.encode(evidence),
                "runtime_data": { "raw": URL_SAFE_NO_PAD.encode(report.report_data()) },
            }],
            "policy_ids": self.policy_id.as_slice(),
        });
        let url = format!("{}/attestation", self.url);
        match http.send(&url, Some(request.to_string().into_bytes()), self.authority_pem.as_deref()).await {
            Ok(Answer { status: 200, body, .. }) => {
                self.check(String::from_utf8_lossy(&body).trim(), report, now)
            }
            Ok(Answer { status, body, .. }) => {
                let failure = no_token(&format!("status {status}: {}", String::from_utf8_lossy(&body)));
                // Its 500 may be a refusal or a fault of its own. Either way, no record is made or extended.
                Err(if matches!(status, 429 | 500..) { failure.transient() } else { failure }.into())
            }
            Err(cause) => Err(no_token(&format!("no answer: {cause}")).transient().into()),
        }
    }

    /// A failed policy still gets a token, so every claim counts.
    pub fn check(&self, token: &str, report: &Report, now: Timestamp) -> Result<(), Refusal> {
        let claims = self.open(token).map_err(|found| {
            Failure::new("trustee_signature", "an ES256 token signed with the key under [trustee]", found)
        })?;
        let appraisal = &claims["submods"]["cpu0"];
        let seen = &appraisal["ear.veraison.annotated-evidence"];
        let mut equalities = vec![
            ("trustee_issuer", self.issuer.clone(), &claims["iss"]),
            ("trustee_status", "affirming".to_owned(), &appraisal["ear.status"]),
            ("trustee_report_data", hex::encode(report.report_data()), &seen["report_data"]),
            ("trustee_host_data", hex::encode(report.host_data()), &seen["init_data"]),
            ("trustee_measurement", hex::encode(report.measurement()), &seen["snp"]["measurement"]),
            ("trustee_chip_id", hex::encode(report.chip_id()), &seen["snp"]["chip_id"]),
        ];
        equalities.extend(
            self.policy_id.clone().map(|id| ("trustee_policy", id, &appraisal["ear.appraisal-policy-id"])),
        );
        let unequal = equalities.into_iter().filter(|(_, expected, found)| found.as_str() != Some(expected));
        let mut failures: Vec<_> =
            unequal.map(|(check, expected, found)| Failure::new(check, expected, shown(found))).collect();
        if claims["exp"].as_i64().is_none_or(|expiry| expiry <= now.as_second()) {
            failures.push(Failure::new(
                "trustee_expiry",
                format!("exp after {}", now.as_second()),
                shown(&claims["exp"]),
            ));
        }
        if failures.is_empty() { Ok(()) } else { Err(Refusal { failures }) }
    }

    /// The key in the token's own header is never looked at.
    fn open(&self, token: &str) -> Result<Value, String> {
        let decode = |part: &str| serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let parts = token.rsplit_once('.').and_then(|(signed, signature)| {
            let (header, claims) = signed.split_once('.')?;
            Some((signed, decode(header)?, decode(claims)?, URL_SAFE_NO_PAD.decode(signature).ok()?))
        });
        let (signed, header, claims, signature) = parts.ok_or("something that is no JWT")?;
        if header["alg"] != "ES256" {
            return Err(format!("the algorithm {}", shown(&header["alg"])));
        }
        let verify = |(r, s)| {
            let pair = EcdsaSig::from_private_components(BigNum::from_slice(r)?, BigNum::from_slice(s)?)?;
            pair.verify(&sha256(signed.as_bytes()), &*PKey::public_key_from_der(&self.key)?.ec_key()?)
        };
        let is_signed = signature.len() == 64 && verify(signature.split_at(32)).unwrap_or(false);
        if is_signed { Ok(claims) } else { Err("a signature that does not verify".to_owned()) }
    }
}

fn shown(claim: &Value) -> String {
    match claim {
        Value::Null => "none".to_owned(),
        Value::String(text) => excerpt(text),
        other => excerpt(&other.to_string()),
    }
}
