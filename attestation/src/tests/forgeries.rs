//! Reports whose fields are right and whose certificate is not.

use boring::hash::MessageDigest;
use boring::x509::X509;

use super::*;
use crate::chain::Authorities;

fn vcek(authority: &Throwaway) -> Guest {
    Guest::certified(authority, Signer::Vcek, Holder::Chip(&CHIP), TCB)
}

#[test]
fn a_root_of_ones_own_vouches_for_nothing() {
    assert_eq!(vcek(&Throwaway { phrase: "homemade", ..GENOA }).fails(), "certificate");
    let refusal = Verifier::default().verify(
        &parse(&policy_text()),
        &function(),
        &Guest::sound().evidence(),
        &EXPECTED,
        now(),
    );
    assert!(refusal.unwrap_err().to_string().contains("unknown issuer"));
}

#[test]
fn bearing_amds_name_does_not_help() {
    let mut guest = Guest::sound();
    let amd =
        Authorities::default().all().iter().find(|each| each.product == Product::Genoa).unwrap().clone();
    let (leaf, key) = (X509::from_der(&guest.certificate).unwrap(), GENOA.key("ASK").unwrap());
    // SAFETY: `leaf` is live and has no other user, and both calls copy what they are given.
    let renamed = unsafe {
        use foreign_types::{ForeignType, ForeignTypeRef};
        boring_sys::X509_set_issuer_name(leaf.as_ptr(), amd.ask.subject_name().as_ptr()) == 1
            && boring_sys::X509_sign(leaf.as_ptr(), key.as_ptr(), MessageDigest::sha384().as_ptr()) > 0
    };
    assert!(renamed);
    guest.certificate = leaf.to_der().unwrap();
    let refusal =
        Verifier::default().verify(&parse(&policy_text()), &function(), &guest.evidence(), &EXPECTED, now());
    assert!(refusal.unwrap_err().to_string().contains("not signed by its stated issuer \"SEV-Genoa\""));
}

#[test]
fn the_chain_must_be_that_of_the_reported_processor() {
    assert_eq!(vcek(&MILAN).fails(), "cpuid");
    assert_eq!(Guest::sound().with(at::CPUID, &[0x1B, 0, 0]).fails(), "cpuid");
    // Version 2 names no processor, so its chain decides.
    let allow = ("allow = [", "allow = [\"report-version-2\", ");
    assert_eq!(vcek(&MILAN).with(at::VERSION, &[2]).fails_under(&[allow]), "product, chip_id");
}

#[test]
fn the_certificate_must_be_this_chips_at_this_tcb() {
    let certified = |chip: &[u8], tcb| Guest::certified(&GENOA, Signer::Vcek, Holder::Chip(chip), tcb);
    assert_eq!(certified(&[0x11; 64], TCB).fails(), "certificate_chip");
    assert_eq!(certified(&CHIP[..8], TCB).fails(), "certificate_chip");
    assert_eq!(Guest::sound().with(at::CHIP_ID, &[0; 64]).fails(), "certificate_chip, chip_id");
    for tcb in [
        Tcb { bootloader: 9, ..TCB },
        Tcb { tee: 0, ..TCB },
        Tcb { snp: 24, ..TCB },
        Tcb { microcode: 72, ..TCB },
    ] {
        assert_eq!(certified(&CHIP, tcb).fails(), "certificate_tcb");
    }
    assert_eq!(Guest { key: certified(&[0x11; 64], TCB).key, ..Guest::sound() }.fails(), "signature");
}

#[test]
fn a_vlek_cannot_pose_as_a_vcek() {
    let allow = [("allow = [", "allow = [\"vlek\", ")];
    let under = |issuer, holder| Guest::certified(&GENOA, issuer, holder, TCB).fails_under(&allow);
    assert_eq!(under(Signer::Vlek, Holder::Provider("CN=cloud")), "signing_key");
    assert_eq!(under(Signer::Vlek, Holder::Chip(&CHIP)), "certificate");
    assert_eq!(under(Signer::Vcek, Holder::Provider("CN=cloud")), "certificate");
    assert_eq!(Guest::sound().with(at::KEY_INFO, &[7 << 2]).fails(), "signing_key, chip_id");
}

#[test]
fn a_remembered_chain_still_expires() {
    let (verifier, policy, evidence) = (verifier(), parse(&policy_text()), Guest::sound().evidence());
    let at = |time: &str| {
        failed(verifier.verify(&policy, &function(), &evidence, &EXPECTED, time.parse().unwrap()))
    };
    let verdicts = ["2099-12-31T23:59:59Z", "2100-01-01T00:00:01Z", "2019-12-31T23:59:59Z"].map(at);
    assert_eq!(verdicts, ["", "certificate_dates", "certificate_dates"]);
}

#[test]
fn no_broken_certificate_passes_or_causes_a_panic() {
    let (verifier, policy, evidence) = (verifier(), parse(&policy_text()), Guest::sound().evidence());
    let der = evidence.certificate.clone().unwrap();
    for offset in 0..der.len() {
        let mut changed = der.clone();
        changed[offset] ^= 0x10;
        for certificate in [changed, der[..offset].to_vec()] {
            let evidence = Evidence { certificate: Some(certificate), ..evidence.clone() };
            assert_eq!(
                failed(verifier.verify(&policy, &function(), &evidence, &EXPECTED, now())),
                "certificate",
                "{offset}"
            );
        }
    }
    assert!(boring::error::ErrorStack::get().errors().is_empty());
}

#[test]
fn the_simulator_passes_only_where_the_policy_says_so() {
    let guest = SimulatedGuest::new(MEASUREMENT, HOST_DATA);
    let simulator = Simulator::new(guest.clone()).unwrap();
    let (verifier, evidence) = (Verifier::default(), simulator.attest(&EXPECTED.report_data).unwrap());
    let inspection = verifier.inspect(&evidence, now()).unwrap();
    assert_eq!(inspection.vouched_by(), Some(Root::Simulated));
    let draft = inspection.draft(&function(), true, &[]).unwrap();
    let verify =
        |text: &str, evidence| verifier.verify(&parse(text), &function(), evidence, &EXPECTED, now());

    let attested = verify(&draft.policy, &evidence).unwrap();
    assert_eq!((attested.label(), attested.simulated), ("simulated", true));
    assert_eq!(failed(verify(&draft.policy.replace("simulated = true", ""), &evidence)), "root");
    let other = Simulator::new(SimulatedGuest { measurement: [1; 48], ..guest })
        .unwrap()
        .attest(&EXPECTED.report_data)
        .unwrap();
    assert_eq!(failed(verify(&draft.policy, &other)), "measurement");

    let id = |evidence: &Evidence| *Report::parse(&evidence.report).unwrap().report_id();
    assert_eq!(id(&evidence), id(&simulator.attest(&[1; 64]).unwrap()));
    assert_ne!(id(&evidence), id(&other));
}

#[test]
fn a_simulated_function_takes_no_genuine_report() {
    assert_eq!(Guest::sound().fails_under(&[("allow = [", "simulated = true\nallow = [")]), "root");
}
