//! The forms in which evidence arrives.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sev::parser::ByteParser;

use super::*;

fn refusal(outcome: Result<Evidence, Malformed>) -> String {
    outcome.unwrap_err().to_string()
}

#[test]
fn the_recorded_forms_give_back_the_signed_bytes() {
    let Some(folder) = vectors() else { return };
    let read = |name: &str, file: &str| fs::read(folder.join(name).join(file)).unwrap();
    let recorded =
        |name| Evidence { report: read(name, "report.bin"), certificate: Some(read(name, "vcek.der")) };
    for name in ["genoa-v3-coco", "milan-v2-coco-old"] {
        assert_eq!(Evidence::from_coco_json(&read(name, "evidence.json")), Ok(recorded(name)));
    }
    let name = "genoa-v3-tsm";
    assert_eq!(
        Evidence::with_table(read(name, "report.bin"), &read(name, "auxblob.bin")),
        Ok(recorded(name))
    );
}

#[test]
fn our_json_is_what_the_sev_crate_reads_and_writes() {
    use sev::firmware::guest::AttestationReport;
    use sev::firmware::host::CertTableEntry;
    for genuine::Vector { name, evidence, .. } in genuine::all().unwrap_or_default() {
        let text = evidence.to_coco_json().unwrap();
        assert_eq!(Evidence::from_coco_json(text.as_bytes()).as_ref(), Ok(&evidence), "{name}");
        let ours: Value = serde_json::from_str(&text).unwrap();
        let theirs = AttestationReport::from_bytes(&evidence.report).unwrap();
        assert_eq!(
            serde_json::from_value::<AttestationReport>(ours["attestation_report"].clone()).unwrap(),
            theirs,
            "{name}"
        );
        let chain: Vec<CertTableEntry> = serde_json::from_value(ours["cert_chain"].clone()).unwrap();
        let written = json!({ "attestation_report": theirs, "cert_chain": chain }).to_string();
        assert_eq!(Evidence::from_coco_json(written.as_bytes()), Ok(evidence), "{name}");
    }
}

#[test]
fn an_old_agent_passes_on_a_new_report() {
    let evidence = Guest::sound().with(at::LAUNCH_MITIGATIONS, &[0x0B]).evidence();
    let mut json: Value = serde_json::from_str(&evidence.to_coco_json().unwrap()).unwrap();
    let fields = json["attestation_report"].as_object_mut().unwrap();
    fields.retain(|name, _| !name.starts_with("cpuid") && !name.ends_with("mit_vector"));
    fields.insert("_reserved_1".to_owned(), json!(evidence.report[0x188..0x1A0]));
    fields.insert("_reserved_4".to_owned(), json!(evidence.report[0x1F8..0x2A0]));
    assert_eq!(Evidence::from_coco_json(json.to_string().as_bytes()), Ok(evidence));
}

#[test]
fn a_saved_report_is_read_in_every_form() {
    let evidence = Guest::sound().evidence();
    let (report, digits) = (&evidence.report, hex::encode(&evidence.report));
    let wrapped = report.chunks(30).map(|line| hex::encode_upper(line) + "\r\n").collect::<String>();
    let texts = [
        format!("0x{digits}\n"),
        format!("\u{feff}{wrapped}"),
        STANDARD.encode(report),
        URL_SAFE_NO_PAD.encode(report),
    ];
    for file in texts.map(String::into_bytes).iter().chain([report]) {
        assert_eq!(&Evidence::read(file).unwrap().report, report);
    }
    for json in [serde_json::to_string(&evidence).unwrap(), evidence.to_coco_json().unwrap()] {
        assert_eq!(Evidence::read(json.as_bytes()).as_ref(), Ok(&evidence));
    }
    assert!(refusal(Evidence::read(br#"{"version": 2, "report": ""}"#)).contains("has format 2"));
}

#[test]
fn a_wrong_length_version_or_algorithm_is_refused() {
    let report = Guest::sound().evidence().report;
    for report in [Vec::new(), report[..1183].to_vec(), [&report[..], &[0]].concat()] {
        let evidence = Evidence { report, ..Guest::sound().evidence() };
        assert_eq!(
            failed(verifier().verify(&parse(&policy_text()), &function(), &evidence, &EXPECTED, now())),
            "report"
        );
    }
    for (offset, value) in
        [(at::VERSION, 0), (at::VERSION, 1), (at::VERSION, 6), (at::ALGORITHM, 0), (at::ALGORITHM, 2)]
    {
        assert_eq!(Guest::sound().with(offset, &[value]).fails(), "report");
    }
}

#[test]
fn other_evidence_is_refused_by_name() {
    let cause = |json: &str| refusal(Evidence::from_coco_json(json.as_bytes()));
    assert!(cause(r#"{"svn": "1", "report_data": "AAAA"}"#).contains("unsigned sample"));
    assert!(cause(r#"{"quote": {}, "report": [1], "vcek": ""}"#).contains("vTPM"));
    assert!(cause("[]").contains("no attestation_report"));
    assert!(cause("<html>").contains("not JSON"));
}

#[test]
fn no_value_in_the_json_causes_a_panic_or_is_cut_to_fit() {
    let sound: Value = serde_json::from_str(&Guest::sound().evidence().to_coco_json().unwrap()).unwrap();
    let names = sound["attestation_report"].as_object().unwrap().keys().map(String::as_str);
    for name in names.chain(["_reserved_1", "_reserved_4"]) {
        for value in
            [json!(-1), json!(1.5), json!("1"), json!(vec![1; 2000]), json!([256]), json!({ "r": 1 })]
        {
            let mut json = sound.clone();
            json["attestation_report"][name] = value;
            assert!(Evidence::from_coco_json(json.to_string().as_bytes()).is_err(), "{name}");
        }
    }
    let mut json = sound;
    json["attestation_report"]["vmpl"] = json!(1_u64 << 32);
    assert!(refusal(Evidence::from_coco_json(json.to_string().as_bytes())).contains("vmpl"));
}

#[test]
fn a_table_entry_must_lie_inside_the_table() {
    let evidence = Guest::sound().evidence();
    let der = evidence.certificate.clone().unwrap();
    let table = |offset: u32, length: u32| {
        let guid = hex::decode("63da758de6644564adc5f4b93be8accd").unwrap();
        [&guid[..], &offset.to_le_bytes(), &length.to_le_bytes(), &[0; 24], &der].concat()
    };
    let read = |table: &[u8]| Evidence::with_table(evidence.report.clone(), table);
    let length = der.len() as u32;
    assert_eq!(read(&table(48, length)).as_ref(), Ok(&evidence));
    for broken in [
        table(48, length + 1),
        table(49, length),
        table(u32::MAX, 2),
        table(48, u32::MAX),
        table(48, length)[..20].to_vec(),
    ] {
        assert!(refusal(read(&broken)).contains("outside the table"));
    }
    assert_eq!([read(&[]), read(&[0; 4096])].map(|evidence| evidence.unwrap().certificate), [None, None]);
}
