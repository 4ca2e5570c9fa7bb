//! Reports that are properly signed, of guests that a policy must refuse.

use super::*;

const ALLOW: &str = "allow = [";

#[test]
fn a_sound_guest_passes_in_versions_3_to_5() {
    for version in 3..=5 {
        assert_eq!(Guest::sound().with(at::VERSION, &[version]).fails(), "");
    }
    let evidence = Guest::sound().with(at::PLATFORM_INFO, &[0xFF, 0xFF]).evidence();
    let attested =
        verifier().verify(&parse(&policy_text()), &function(), &evidence, &EXPECTED, now()).unwrap();
    assert_eq!((attested.label(), attested.product), ("sev-snp", Product::Genoa));
    assert_eq!(attested.valid_until.to_string(), "2100-01-01T00:00:00Z");
}

#[test]
fn a_function_without_rules_is_refused() {
    let evidence = Guest::sound().evidence();
    for policy in
        [Policy::default(), parse("version = 1"), parse(&edited(&[("functions.f", "functions.\"f.other\"")]))]
    {
        assert_eq!(failed(verifier().verify(&policy, &function(), &evidence, &EXPECTED, now())), "function");
    }
}

#[test]
fn a_chip_must_be_listed_for_this_function_and_this_product() {
    let mut other = CHIP;
    other[63] ^= 1;
    let stranger =
        Guest::certified(&GENOA, Signer::Vcek, Holder::Chip(&other), TCB).with(at::CHIP_ID, &other);
    assert_eq!(stranger.clone().fails(), "chip_id");
    let group = format!(
        "[machines.more]\nproduct = \"genoa\"\nchips = [\"{}\"]\nminimum_tcb = {TCB}\n[functions.f]",
        hex::encode(other)
    );
    assert_eq!(stranger.clone().fails_under(&[("[functions.f]", &group)]), "chip_id");
    assert_eq!(
        stranger.fails_under(&[("[functions.f]", &group), ("[\"rack\"]", "[\"rack\", \"more\"]")]),
        ""
    );
    assert_eq!(Guest::sound().fails_under(&[("genoa", "milan")]), "chip_id");
}

#[test]
fn all_of_report_data_must_match_and_zeros_match_nothing() {
    for (offset, bytes) in [(0, &[0; 64][..]), (32, &[0; 32]), (48, &[0; 16]), (63, &[0]), (0, &[0])] {
        assert_eq!(Guest::sound().with(at::REPORT_DATA + offset, bytes).fails(), "report_data");
    }
    let (evidence, nothing) = (
        Guest::sound().with(at::REPORT_DATA, &[0; 64]).evidence(),
        Expected { report_data: [0; 64], ..EXPECTED },
    );
    for evidence in [evidence, Guest::sound().evidence()] {
        assert_eq!(
            failed(verifier().verify(&parse(&policy_text()), &function(), &evidence, &nothing, now())),
            "report_data"
        );
    }
}

#[test]
fn the_right_measurement_is_not_enough() {
    let cases: [(usize, &[u8], &str); 8] = [
        (at::POLICY + 2, &[0x0B], "debug"),
        (at::POLICY + 2, &[0x07], "migrate_ma"),
        (at::POLICY + 2, &[0x01], "policy"),
        (at::VMPL, &[1], "vmpl"),
        (at::VMPL, &[0xFF; 4], "vmpl"),
        (at::HOST_DATA + 31, &[0], "host_data"),
        (at::HOST_DATA, &[0; 32], "host_data"),
        (at::MEASUREMENT + 47, &[0], "measurement"),
    ];
    for (offset, bytes, check) in cases {
        assert_eq!(Guest::sound().with(offset, bytes).fails(), check);
    }
}

#[test]
fn each_part_of_each_tcb_must_reach_the_floor() {
    // Microcode is the top byte, so but for the last each is above the floor as one number.
    let high = Tcb { microcode: 255, ..TCB };
    for low in [
        Tcb { bootloader: 9, ..high },
        Tcb { tee: 0, ..high },
        Tcb { snp: 22, ..high },
        Tcb { microcode: 199, snp: 99, ..high },
    ] {
        for (check, offset) in TCB_FIELDS {
            let certified = if offset == at::REPORTED_TCB { low } else { TCB };
            let guest = Guest::certified(&GENOA, Signer::Vcek, Holder::Chip(&CHIP), certified);
            assert_eq!(guest.with(offset, &low.encode()).fails(), check, "{low}");
        }
    }
    assert_eq!(Guest::certified(&GENOA, Signer::Vcek, Holder::Chip(&CHIP), high).with_tcb(high).fails(), "");
    assert!(!Tcb { fmc: Some(0), ..high }.meets(Tcb { fmc: Some(1), ..TCB }));
}

#[test]
fn a_chip_in_two_groups_must_meet_both_floors() {
    let strict = Tcb { snp: 24, ..TCB };
    let group = format!(
        "[machines.new]\nproduct = \"genoa\"\nchips = [\"{}\"]\nminimum_tcb = {strict}\n[functions.f]",
        hex::encode(CHIP)
    );
    let failed =
        Guest::sound().fails_under(&[("[functions.f]", &group), ("[\"rack\"]", "[\"rack\", \"new\"]")]);
    assert_eq!(failed, "reported_tcb, current_tcb, committed_tcb, launch_tcb");
}

#[test]
fn a_weakness_passes_only_by_its_own_name() {
    let milan =
        Guest::certified(&MILAN, Signer::Vcek, Holder::Chip(&CHIP), TCB).with(at::CPUID, &[0x19, 0x01, 0x01]);
    let vlek = Guest::certified(&GENOA, Signer::Vlek, Holder::Provider("CN=cloud"), TCB)
        .with(at::KEY_INFO, &[1 << 2]);
    let chips = format!("chips = [\"{}\"]", hex::encode(CHIP));
    let cases = [
        (milan, true, ("genoa", "milan"), "product", "milan"),
        (Guest::sound().with(at::VERSION, &[2]), true, ("", ""), "version", "report-version-2"),
        (vlek, true, (&*chips, "vlek_provider = \"CN=cloud\""), "signing_key", "vlek"),
        (Guest::sound().with(at::PLATFORM_INFO, &[0xDF]), true, ("", ""), "alias_check", "no-alias-check"),
        (Guest::sound(), false, ("", ""), "confined", "unconfined-function"),
    ];
    for (guest, confined, edit, check, needed) in cases.clone() {
        let (evidence, expected) = (guest.evidence(), Expected { confined, ..EXPECTED });
        for (.., name) in &cases {
            let policy = parse(&edited(&[edit, (ALLOW, &format!("{ALLOW}\"{name}\", "))]));
            let verdict = verifier().verify(&policy, &function(), &evidence, &expected, now());
            assert!(
                verdict
                    .as_ref()
                    .err()
                    .is_none_or(|refusal| refusal.to_string().contains(&format!("add \"{needed}\"")))
            );
            assert_eq!(failed(verdict), if *name == needed { "" } else { check }, "{name} for {needed}");
        }
    }
}

#[test]
fn a_vlek_needs_its_provider_pinned_whatever_chip_it_claims() {
    let vlek = Guest::certified(&GENOA, Signer::Vlek, Holder::Provider("CN=cloud"), TCB)
        .with(at::KEY_INFO, &[1 << 2]);
    let (allow, chips) = ((ALLOW, "allow = [\"vlek\", "), format!("chips = [\"{}\"]", hex::encode(CHIP)));
    assert_eq!(vlek.clone().fails_under(&[allow]), "vlek_provider");
    assert_eq!(vlek.fails_under(&[allow, (&chips, "vlek_provider = \"CN=cloud2\"")]), "vlek_provider");
    assert_eq!(Guest::sound().fails_under(&[allow, (&chips, "vlek_provider = \"CN=cloud\"")]), "chip_id");
}

#[test]
fn the_optional_demands_are_enforced() {
    let under =
        |line: &str, guest: Guest| guest.fails_under(&[("[functions.f]", &format!("{line}\n[functions.f]"))]);
    let mitigated =
        Guest::sound().with(at::LAUNCH_MITIGATIONS, &[0x0B]).with(at::CURRENT_MITIGATIONS, &[0x1F]);
    assert_eq!(under("mitigations = 0xb", mitigated.clone()), "");
    assert_eq!(under("mitigations = 0xf", mitigated.clone()), "launch_mit_vector");
    assert_eq!(
        under("mitigations = 0xb", mitigated.with(at::VERSION, &[3])),
        "launch_mit_vector, current_mit_vector"
    );

    let updated =
        Guest::sound().with(at::CURRENT_FIRMWARE, &[1, 56, 1]).with(at::COMMITTED_FIRMWARE, &[40, 55, 1]);
    assert_eq!(under("minimum_firmware = \"1.55.40\"", updated.clone()), "");
    assert_eq!(under("minimum_firmware = \"1.55.41\"", updated), "committed_firmware");

    for (name, good, bad) in [
        ("smt-off", 0x20, 0x21),
        ("tsme", 0x22, 0x3D),
        ("ecc", 0x24, 0x3B),
        ("rapl-off", 0x28, 0x37),
        ("ciphertext-hiding", 0x30, 0x2F),
    ] {
        let verdicts = [good, bad].map(|bits| {
            under(&format!("require = [\"{name}\"]"), Guest::sound().with(at::PLATFORM_INFO, &[bits]))
        });
        assert_eq!(verdicts, ["", "platform_info"], "{name}");
    }
    for (key, offset) in [("id_key_digest", at::ID_KEY_DIGEST), ("author_key_digest", at::AUTHOR_KEY_DIGEST)]
    {
        let pin = format!("{key}s = [\"{}\"]\n{ALLOW}", hex::encode([7; 48]));
        assert_eq!(Guest::sound().fails_under(&[(ALLOW, &pin)]), key);
        assert_eq!(Guest::sound().with(offset, &[7; 48]).fails_under(&[(ALLOW, &pin)]), "");
    }
}

#[test]
fn a_refusal_has_every_failure_with_both_values() {
    let mut evidence = Guest::sound().with(at::VMPL, &[2]).with(at::MEASUREMENT, &[1; 48]).evidence();
    evidence.report[at::GUEST_SVN] ^= 1;
    let refusal =
        verifier().verify(&parse(&policy_text()), &function(), &evidence, &EXPECTED, now()).unwrap_err();
    assert_eq!((refusal.checks().as_str(), refusal.is_transient()), ("signature, measurement, vmpl", false));
    assert_eq!(
        refusal.failures[1],
        Failure::new("measurement", hex::encode(MEASUREMENT), hex::encode([1; 48]))
    );
}
