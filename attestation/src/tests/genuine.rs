//! Reports that AMD's chips signed.

use std::fs;

use boring::sha::sha256;
use serde_json::Value;

use super::*;
use crate::chain::Authorities;

pub(super) struct Vector {
    pub name: String,
    pub evidence: Evidence,
    expected: Value,
    at: Timestamp,
}

pub(super) fn all() -> Option<Vec<Vector>> {
    let folder = vectors()?;
    let expected: serde_json::Map<_, _> =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected.len(), 11);
    let vector = |(name, expected): (String, Value)| {
        let read = |file: &str| fs::read(folder.join(expected["files"][file].as_str().unwrap())).unwrap();
        let evidence = Evidence { report: read("report"), certificate: Some(read("leaf")) };
        Vector {
            name,
            evidence,
            at: expected["leaf_not_before"].as_str().unwrap().parse().unwrap(),
            expected,
        }
    };
    Some(expected.into_iter().map(vector).collect())
}

fn is_genuine(verifier: &Verifier, evidence: &Evidence, at: Timestamp) -> bool {
    verifier.inspect(evidence, at).is_ok_and(|inspection| inspection.vouched_by().is_some())
}

#[test]
fn the_built_in_roots_are_amds_and_sign_their_intermediates() {
    let authorities = Authorities::default();
    let amd: Vec<_> = authorities.all().iter().filter(|each| each.root == Root::Amd).collect();
    let digests: Vec<_> = amd
        .iter()
        .map(|each| format!("{} {}", each.product, hex::encode(sha256(&each.ark.to_der().unwrap()))))
        .collect();
    assert_eq!(
        digests,
        [
            "milan 69d063b45344d26a2e94e1f4210de49ef555308287d4c174445c95639a540bcd",
            "genoa 4c6598d19c18719c5dfd4a7d335f674e5bfe1d8f800cea2cf270c10d103db2f1",
            "turin 1f084161a44bb6d93778a904877d4819cafa5d05ef4193b2ded9dd9c73dd3f6a",
        ]
    );
    for authority in amd {
        let key = authority.ark.public_key().unwrap();
        assert!(
            [&authority.ark, &authority.ask, &authority.asvk].iter().all(|each| each.verify(&key).unwrap())
        );
    }
}

#[test]
fn every_report_is_signed_under_amds_root_and_reads_as_expected() {
    for Vector { name, evidence, expected, at } in all().unwrap_or_default() {
        let inspection = Verifier::default().inspect(&evidence, at).unwrap();
        assert_eq!(inspection.vouched_by(), Some(Root::Amd), "{name}: {:?}", inspection.failures);
        let found = Value::from_iter(inspection.fields());
        for (field, value) in expected.as_object().unwrap().iter().filter(|(field, _)| *field != "files") {
            assert_eq!(found.get(field), Some(value), "{name}: {field}");
        }
    }
}

#[test]
fn no_byte_of_a_report_can_be_changed() {
    let verifier = Verifier::default();
    for Vector { name, evidence, at, .. } in all().unwrap_or_default() {
        assert!(is_genuine(&verifier, &evidence, at));
        for offset in 0..evidence.report.len() {
            let mut changed = evidence.clone();
            changed.report[offset] ^= 1 << (offset % 8);
            assert!(!is_genuine(&verifier, &changed, at), "{name} passes with byte {offset:#x} changed");
        }
    }
}

#[test]
fn a_report_passes_with_no_other_certificate_and_at_no_other_time() {
    let (verifier, vectors) = (Verifier::default(), all().unwrap_or_default());
    let second = jiff::SignedDuration::from_secs(1);
    for Vector { name, evidence, expected, at } in &vectors {
        let end: Timestamp = expected["leaf_not_after"].as_str().unwrap().parse().unwrap();
        let passes = [*at - second, *at, end, end + second].map(|time| is_genuine(&verifier, evidence, time));
        assert_eq!(passes, [false, true, true, false], "{name}");
        for other in vectors.iter().filter(|other| other.name != *name) {
            let mixed = Evidence { certificate: other.evidence.certificate.clone(), ..evidence.clone() };
            assert!(
                !is_genuine(&verifier, &mixed, other.at),
                "{name} passes with {}'s certificate",
                other.name
            );
        }
    }
}

#[test]
fn a_certificate_with_a_changed_extension_is_not_amds() {
    for Vector { name, mut evidence, at, .. } in all().unwrap_or_default() {
        let der = evidence.certificate.as_mut().unwrap();
        // The end of the OID of the first extension, then its INTEGER 0 or 1, which nothing else checks.
        let lead = [0x9C, 0x78, 0x01, 0x01, 0x04, 0x03, 0x02, 0x01];
        let offset = der.windows(lead.len()).position(|window| window == lead).unwrap() + lead.len();
        der[offset] ^= 1;
        let failures = Verifier::default().inspect(&evidence, at).unwrap().failures;
        assert!(failures[0].found.contains("not signed by its stated issuer"), "{name}: {failures:?}");
    }
}

/// The policy is drafted from the report itself, and accepts no weakness but the lack of a list.
#[test]
fn a_policy_lists_all_that_is_wrong_with_each_report() {
    let old = "product, version, alias_check";
    for Vector { name, evidence, at, .. } in all().unwrap_or_default() {
        let verifier = Verifier::default();
        let draft = verifier
            .inspect(&evidence, at)
            .unwrap()
            .draft(&function(), true, &[Allowance::NoRevocationList])
            .unwrap();
        let policy = parse(
            &draft.policy.replace("host_data = []", &format!("host_data = [\"{}\"]", hex::encode(HOST_DATA))),
        );
        let expected = match name.as_str() {
            "genoa-v3" | "turin-v5" => String::new(),
            "genoa-v3-coco" | "genoa-v3-tsm" | "genoa-v5" => "host_data".to_owned(),
            "milan-v2" | "milan-v2-coco-old" => format!("host_data, {old}"),
            "milan-v2-debug" => format!("host_data, debug, {old}"),
            "milan-v3" => "product".to_owned(),
            "milan-v3-vlek" => "host_data, vmpl, product, signing_key".to_owned(),
            _ => "host_data, product".to_owned(),
        };
        assert_eq!(
            failed(finish(verifier.appraise_unbound(&policy, &function(), &evidence, true, at, &Offline))),
            expected,
            "{name}"
        );
        assert_eq!(draft.open_points.len(), expected.split_terminator(", ").count(), "{name}");
    }
}
