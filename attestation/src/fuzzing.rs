//! Properties of this crate's parsers, for `make fuzz` and a seeded test.

#[path = "../../fuzz/check.rs"]
mod check;

use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use boring::ec::{EcGroup, EcKey};
use boring::ecdsa::EcdsaSig;
use boring::nid::Nid;
use boring::pkey::Private;
use boring::sha::sha256;
use jiff::Timestamp;
use qfaas_api::function::FunctionId;
use serde_json::{Value, json};

use self::check::{Check, check, parts, text};
use crate::chain::Leaf;
use crate::initdata::{ImageConfig, Initdata, Workload};
use crate::policy::Trustee;
use crate::report::{at, is_zero};
use crate::simulator::{Holder, Throwaway, sign};
use crate::{Evidence, Expected, Policy, Report, Signer, SimulatedGuest, Verifier};

const NOW: Timestamp = Timestamp::constant(1_780_000_000, 0);
const VCEK_GUID: [u8; 16] = 0x63da758d_e664_4564_adc5_f4b93be8accd_u128.to_be_bytes();
/// No file that a policy names from here exists.
const POLICY_PATH: &str = "/dev/null/policy.toml";

static VERIFIER: LazyLock<Verifier> = LazyLock::new(Verifier::default);

/// A simulated chip's key, and its evidence. The signed part of the report is the same in every run.
static SOUND: LazyLock<(EcKey<Private>, Evidence)> = LazyLock::new(|| {
    let guest = SimulatedGuest::new([0xAA; 48], [0xBB; 32]);
    let (key, leaf) =
        Throwaway::SIMULATED.leaf(Signer::Vcek, Holder::Chip(&guest.chip), guest.tcb).expect("a leaf");
    let mut report = guest.unsigned_report().expect("a report");
    report[at::REPORT_DATA..at::MEASUREMENT].fill(0xDD);
    report[at::REPORT_ID..at::REPORT_ID_MA].fill(0xCC);
    sign(&mut report, &key).expect("a signature");
    (key, Evidence { report, certificate: Some(leaf) })
});

pub fn checks() -> Vec<Check> {
    let sound = &SOUND.1;
    let (report, leaf) = (&sound.report, sound.certificate.clone().unwrap_or_default());
    let forms = [hex::encode(report), STANDARD.encode(report), json!(sound).to_string()];
    let place = [48, leaf.len() as u32].map(u32::to_le_bytes).concat();
    let table = [&VCEK_GUID[..], &place, &[0; 24], &leaf].concat();
    let policy = format!(
        "version = 1\n[machines.m]\nproduct = \"turin\"\nchips = [\"0x0102030405060708\"]\n\
         minimum_tcb = {{ fmc = 1, bootloader = 1, tee = 1, snp = 4, microcode = 81 }}\n\
         minimum_firmware = \"1.55.40\"\n[functions.\"f.shop\"]\nmachines = [\"m\"]\nmeasurements = [\"{}\"]\n\
         host_data = [\"{}\"]\n[endorsements]\nkey_service = \"https://kds.test\"\ncache = \"c\"\n",
        "aa".repeat(48),
        "bb".repeat(32),
    );
    let config = json!({"config": {"Cmd": ["qfaas-handler"], "Env": ["fprocess=cat", "A=\"$(b)'''\n"]}});
    let image = format!("registry.test:5000/a/b@sha256:{}\n{config}", "0".repeat(64));
    let seen = json!({
        "report_data": "dd".repeat(64),
        "init_data": "bb".repeat(32),
        "snp": {"measurement": "aa".repeat(48), "chip_id": hex::encode(&report[at::CHIP_ID..][..64])},
    });
    let appraisal = json!({"ear.status": "affirming", "ear.veraison.annotated-evidence": seen});
    let claims = json!({"iss": "trustee", "exp": 1_790_000_000, "submods": {"cpu0": appraisal}});
    vec![
        check("snp-report", reports, &[report]),
        check("snp-signed-report", signed_reports, &[&report[..at::CURRENT_MITIGATIONS + 8]]),
        check("snp-certificate", certificates, &[leaf]),
        check("snp-table", tables, &[table]),
        check("snp-evidence", evidence_files, &forms),
        check("snp-agent-json", evidence_files, &[sound.to_coco_json().unwrap_or_default()]),
        check("attestation-policy", policies, &[policy]),
        check("initdata", initdata, &[image]),
        check("trustee-token", tokens, &[claims.to_string()]),
    ]
}

/// Only what the chip has signed is vouched for.
fn reports(input: &[u8]) -> Option<()> {
    let inspection = VERIFIER.inspect(&Evidence { report: input.to_vec(), ..SOUND.1.clone() }, NOW).ok()?;
    assert!(inspection.fields().contains(&("report_sha256", json!(hex::encode(sha256(input))))));
    inspection.vouched_by()?;
    assert_eq!(input[..at::SIGNATURE_R], SOUND.1.report[..at::SIGNATURE_R]);
    Some(())
}

/// Whatever a chip signs, the policy drafted from it can be read, and accepts it unless it says why not.
fn signed_reports(input: &[u8]) -> Option<()> {
    let (key, mut evidence) = SOUND.clone();
    evidence.report.get_mut(..input.len())?.copy_from_slice(input);
    sign(&mut evidence.report, &key).ok()?;
    let (function, inspection) = (FunctionId::parse("f").ok()?, VERIFIER.inspect(&evidence, NOW).ok()?);
    let draft = inspection.draft(&function, true, &[])?;
    let report_data = Some(*inspection.report.report_data()).filter(|data| !is_zero(data))?;
    let expected = Expected { report_data, confined: true };
    let verdict = Policy::parse(&draft.policy, Path::new(POLICY_PATH))
        .map(|policy| VERIFIER.verify(&policy, &function, &evidence, &expected, NOW).map(drop));
    assert_eq!(matches!(verdict, Ok(Ok(()))), draft.open_points.is_empty(), "{verdict:?}");
    Some(())
}

fn certificates(input: &[u8]) -> Option<()> {
    let leaf = Leaf::parse(input).ok()?;
    assert_eq!(leaf.signer == Signer::Vlek, leaf.hardware_id.is_empty());
    // They are shown in terminals.
    assert!(leaf.product_name.iter().chain(&leaf.provider).all(|name| !name.contains(char::is_control)));
    let evidence = Evidence { certificate: Some(input.to_vec()), ..SOUND.1.clone() };
    VERIFIER.inspect(&evidence, NOW).ok()?.vouched_by()?;
    let sound = Leaf::parse(SOUND.1.certificate.as_ref()?).ok()?;
    let says = |leaf: Leaf| (leaf.tcb, leaf.hardware_id, leaf.product_name, leaf.not_after);
    assert_eq!(says(leaf), says(sound));
    Some(())
}

fn tables(input: &[u8]) -> Option<()> {
    let evidence = Evidence::with_table(SOUND.1.report.clone(), input).ok()?;
    assert_eq!(evidence.report, SOUND.1.report);
    let certificate = evidence.certificate?;
    assert!(input.chunks(24).any(|entry| entry.starts_with(&VCEK_GUID)));
    assert!(boring::x509::X509::from_der(&certificate).is_ok());
    Some(())
}

fn evidence_files(input: &[u8]) -> Option<()> {
    let evidence = Evidence::read(input).ok()?;
    assert_eq!(Evidence::read(json!(evidence).to_string().as_bytes()).as_ref(), Ok(&evidence));
    // The agent's form has no place for reserved bytes, and keeps all that identifies a guest.
    let json = evidence.to_coco_json().expect("a report that was read");
    let again = Evidence::from_coco_json(json.as_bytes()).expect("its own JSON");
    for kept in [0..at::CURRENT_TCB, at::REPORT_DATA..at::REPORTED_TCB, at::CHIP_ID..at::COMMITTED_TCB] {
        assert_eq!(again.report[kept.clone()], evidence.report[kept]);
    }
    Some(())
}

fn policies(input: &[u8]) -> Option<()> {
    // Reading a policy opens the files that it names, so none may have an absolute path.
    let written = text(input).filter(|text| !text.replace("://", "").contains(['/', '\\']))?;
    let policy = Policy::parse(written, Path::new(POLICY_PATH)).ok()?;
    for (_, rules) in policy.functions() {
        assert!(!rules.machines.is_empty() && !rules.measurements.is_empty() && !rules.host_data.is_empty());
        let digests =
            rules.measurements.iter().map(|it| &it[..]).chain(rules.host_data.iter().map(|it| &it[..]));
        for digest in digests {
            assert!(!is_zero(digest) && written.to_lowercase().contains(&hex::encode(digest)));
        }
        assert!(!rules.is_simulated() || written.contains("simulated"));
    }
    Some(())
}

/// An image's name, then its configuration. The guest must read the very values that the pod is given.
fn initdata(input: &[u8]) -> Option<()> {
    let [image, config] = parts(input)?;
    let workload = Workload {
        function: FunctionId::parse("f").ok()?,
        image: image.to_owned(),
        config: ImageConfig::parse(config.as_bytes()).ok()?,
        command: Vec::new(),
        variables: Vec::new(),
        authority_pem: include_str!("../amd/milan/ark.pem").to_owned(),
        gateway: None,
        agent_files: Default::default(),
    };
    let (initdata, mut unpacked) = (Initdata::new(&workload, NOW).ok()?, String::new());
    let packed = STANDARD.decode(&initdata.annotation).expect("base64");
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut unpacked).expect("gzip");
    assert_eq!(sha256(unpacked.as_bytes()), initdata.host_data);

    let document: toml::Table = unpacked.parse().expect("TOML");
    let rules = document["data"]["policy.rego"].as_str().and_then(|rules| rules.split_once("\nfunction := "));
    let fixed: Value = serde_json::from_str(rules.expect("the function's rules").1).expect("JSON");
    let container = &initdata.pod("kata")["spec"]["containers"][0];
    let expanded = |value: &Value| value.as_str().unwrap_or_default().replace("$$", "$");
    let variables = container["env"].as_array().into_iter().flatten();
    let variable =
        |it: &Value| format!("{}={}", it["name"].as_str().unwrap_or_default(), expanded(&it["value"]));
    assert_eq!(fixed["environment"], variables.map(variable).collect::<Value>());
    assert!(fixed["image"] == image && container["image"] == image);
    Some(())
}

/// The input counts as claims if Trustee has signed it, and for nothing as a token of its own.
fn tokens(input: &[u8]) -> Option<()> {
    static KEY: LazyLock<EcKey<Private>> = LazyLock::new(|| {
        EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)
            .and_then(|curve| EcKey::generate(&curve))
            .expect("a key")
    });
    let (key, issuer) = (KEY.public_key_to_der().ok()?, "trustee".to_owned());
    let trustee = Trustee { url: String::new(), authority_pem: None, key, issuer, policy_id: None };
    let report = Report::parse(&SOUND.1.report).ok()?;
    let encode = |bytes: &[u8]| URL_SAFE_NO_PAD.encode(bytes);
    let signed = format!("{}.{}", encode(br#"{"alg":"ES256"}"#), encode(input));
    let guess = encode(&input[..input.len().min(64)]);
    for forged in [String::from_utf8_lossy(input).into_owned(), format!("{signed}.{guess}")] {
        assert!(trustee.check(&forged, &report, NOW).is_err());
    }

    let pair = EcdsaSig::sign(&sha256(signed.as_bytes()), &KEY).ok()?;
    let signature = [pair.r().to_vec_padded(32).ok()?, pair.s().to_vec_padded(32).ok()?].concat();
    trustee.check(&format!("{signed}.{}", encode(&signature)), &report, NOW).ok()?;
    let claims = serde_json::from_slice::<Value>(input).expect("accepted claims").to_string();
    assert!(
        claims.contains(r#""ear.status":"affirming""#) && claims.contains(&hex::encode(report.measurement()))
    );
    Some(())
}
