//! Trustee's tokens.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use boring::ec::{EcGroup, EcKey};
use boring::ecdsa::EcdsaSig;
use boring::nid::Nid;
use boring::pkey::Private;
use serde_json::{Value, json};

use super::*;

fn new_key() -> EcKey<Private> {
    EcKey::generate(&EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap()).unwrap()
}

static KEY: LazyLock<EcKey<Private>> = LazyLock::new(new_key);

fn policy(more: &str) -> Policy {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key.pem"), KEY.public_key_to_pem().unwrap()).unwrap();
    let text = format!(
        "{}[trustee]\nurl = \"http://trustee.invalid\"\nkey = \"key.pem\"\nissuer = \"ours\"\n{more}",
        policy_text()
    );
    Policy::parse(&text, &folder.path().join("policy.toml")).unwrap()
}

fn claims() -> Value {
    let seen = json!({
        "report_data": hex::encode(EXPECTED.report_data),
        "init_data": hex::encode(HOST_DATA),
        "snp": { "measurement": hex::encode(MEASUREMENT), "chip_id": hex::encode(CHIP) },
    });
    let cpu = json!({ "ear.status": "affirming", "ear.appraisal-policy-id": "default", "ear.veraison.annotated-evidence": seen });
    json!({ "iss": "ours", "exp": now().as_second() + 300, "submods": { "cpu0": cpu } })
}

fn token(algorithm: &str, claims: &Value, key: &EcKey<Private>) -> String {
    let point = key.public_key_to_der().unwrap();
    let [x, y] = [64, 32].map(|back| URL_SAFE_NO_PAD.encode(&point[point.len() - back..][..32]));
    let header = json!({ "alg": algorithm, "jwk": { "kty": "EC", "crv": "P-256", "x": x, "y": y } });
    let signed = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let pair = EcdsaSig::sign(&boring::sha::sha256(signed.as_bytes()), key).unwrap();
    format!(
        "{signed}.{}",
        URL_SAFE_NO_PAD.encode([pair.r(), pair.s()].map(|half| half.to_vec_padded(32).unwrap()).concat())
    )
}

fn appraise(policy: &Policy, guest: Guest, http: &impl Http) -> Result<Attested, Refusal> {
    finish(verifier().appraise(policy, &function(), &guest.evidence(), &EXPECTED, now(), http))
}

fn fails(token: &str) -> String {
    failed(appraise(&policy(""), Guest::sound(), &Server::new(|_: &str| answer(200, token))))
}

#[test]
fn only_the_configured_key_signs_a_token() {
    let sound = token("ES256", &claims(), &KEY);
    assert_eq!(fails(&sound), "");
    let (signed, signature) = sound.rsplit_once('.').unwrap();
    let unsigned = token("none", &claims(), &KEY);
    let mut later = claims();
    later["exp"] = json!(i64::MAX);
    for forged in [
        token("ES256", &claims(), &new_key()),
        token("HS256", &claims(), &KEY),
        format!("{}.", unsigned.rsplit_once('.').unwrap().0),
        format!("{}.{signature}", token("ES256", &later, &KEY).rsplit_once('.').unwrap().0),
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode([0; 64])),
        format!("{signed}."),
        signed.to_owned(),
        String::new(),
    ] {
        assert_eq!(fails(&forged), "trustee_signature", "{forged}");
    }
}

#[test]
fn every_claim_must_be_there_and_be_ours() {
    let seen = |name: &str| format!("/submods/cpu0/ear.veraison.annotated-evidence/{name}");
    let cases = [
        ("/iss".to_owned(), json!("theirs"), "trustee_issuer"),
        ("/exp".to_owned(), json!(now().as_second()), "trustee_expiry"),
        ("/submods/cpu0/ear.status".to_owned(), json!("warning"), "trustee_status"),
        ("/submods/cpu0/ear.status".to_owned(), json!("contraindicated"), "trustee_status"),
        (seen("report_data"), json!(hex::encode([1; 64])), "trustee_report_data"),
        (seen("report_data"), json!(hex::encode(&EXPECTED.report_data[..32])), "trustee_report_data"),
        (seen("init_data"), json!(hex::encode([0; 32])), "trustee_host_data"),
        (seen("snp/measurement"), json!(hex::encode([1; 48])), "trustee_measurement"),
        (seen("snp/chip_id"), json!(hex::encode([1; 64])), "trustee_chip_id"),
    ];
    for (pointer, wrong, check) in cases {
        for value in [wrong, json!(""), Value::Null] {
            let mut claims = claims();
            *claims.pointer_mut(&pointer).unwrap() = value;
            assert_eq!(fails(&token("ES256", &claims, &KEY)), check);
        }
    }
}

#[test]
fn trustee_adds_to_the_policy_and_is_never_skipped() {
    let server = Server::new(|_: &str| answer(200, token("ES256", &claims(), &KEY)));
    assert_eq!(failed(appraise(&policy(""), Guest::sound().with(at::VMPL, &[1]), &server)), "vmpl");
    assert_eq!(server.urls(), [""; 0]);
    assert_eq!(
        failed(appraise(&policy("policy_id = \"strict\""), Guest::sound(), &server)),
        "trustee_policy"
    );
    let request: Value = serde_json::from_slice(server.requests.lock()[0].1.as_ref().unwrap()).unwrap();
    assert_eq!(request["policy_ids"], json!(["strict"]));
    assert_eq!(
        failed(verifier().verify(&policy(""), &function(), &Guest::sound().evidence(), &EXPECTED, now())),
        "trustee"
    );

    assert!(appraise(&policy(""), Guest::sound(), &Offline).unwrap_err().is_transient());
    let refusal =
        appraise(&policy(""), Guest::sound(), &Server::new(|_: &str| answer(500, "no\n\x1b[2Jgood")))
            .unwrap_err();
    assert!(refusal.is_transient() && refusal.to_string().ends_with("status 500: no??[2Jgood"), "{refusal}");
}
