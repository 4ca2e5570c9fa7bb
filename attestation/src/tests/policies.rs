//! Mistakes in a policy file.

use super::*;

fn error(text: &str) -> String {
    Policy::parse(text, Path::new("policy.toml")).unwrap_err().to_string()
}

#[test]
fn each_mistake_is_an_error_at_its_line() {
    let [chip, measurement, host_data] = [&CHIP[..], &MEASUREMENT, &HOST_DATA].map(hex::encode);
    let quoted = |digits: &str| format!("\"{digits}\"");
    let (chips, end) = (format!("chips = [\"{chip}\"]"), "list\"]\n");
    let second = policy_text().split_once("[functions.f]").unwrap().1.to_owned();
    let cases: &[(&str, &str, usize, &str)] = &[
        ("version = 1", "", 1, "has no version"),
        ("version = 1", "version = 2\nnew = 1", 1, "reads version 1, not 2"),
        ("version = 1", "version = 1\nsimulated = true", 2, "unknown field `simulated`"),
        ("genoa", "rome", 3, "unknown variant `rome`"),
        ("genoa", "turin", 4, "has 128 hex digits, not 16"),
        (&chips, "", 2, "either chips or a vlek_provider"),
        (&chips, "vlek_provider = \"\"", 2, "either chips or a vlek_provider"),
        ("chips", "vlek_provider = \"x\"\nchips", 2, "either chips or a vlek_provider"),
        (&quoted(&chip), "", 4, "chips is empty"),
        (&chip, &"0".repeat(128), 4, "all zeros"),
        (&chip, "*", 4, "has '*', which is no hex digit"),
        ("tee = 1, ", "", 5, "missing field `tee`"),
        ("tee = 1", "tee = 256", 5, "256"),
        ("tee = 1", "tee = 1, fmc = 1", 5, "fmc for turin"),
        ("[functions.f]", "minimum_firmware = \"1.55\"\n[functions.f]", 6, "major.minor.build"),
        ("[functions.f]", "[functions.F]", 6, "function name \"F\" is not valid"),
        ("[functions.f]", "[functions.f.prod]", 6, "needs quotes"),
        ("[\"rack\"]", "[]", 7, "machines is empty"),
        ("[\"rack\"]", "[\"rack\",\n\"reck\"]", 8, "there is no [machines.reck]"),
        ("measurements", "measurement", 8, "unknown field `measurement`"),
        ("measurements", "# measurements", 6, "missing field `measurements`"),
        (&quoted(&measurement), "", 8, "measurements is empty"),
        (&measurement, &measurement[1..], 8, "has 95 hex digits, not 96"),
        ("host_data", "# host_data", 6, "missing field `host_data`"),
        (&quoted(&host_data), "", 9, "host_data is empty"),
        (&host_data, "", 9, "has 0 hex digits"),
        (&host_data, &"0".repeat(64), 9, "all zeros"),
        ("allow", "id_key_digests = []\nallow", 10, "id_key_digests is empty"),
        ("no-revocation-list", "debug", 10, "unknown variant `debug`"),
        ("allow", "simulated = \"false\"\nallow", 10, "expected a boolean"),
        (end, &format!("{end}[functions.\"f.openfaas-fn\"]{second}"), 11, "is here twice"),
        (end, &format!("{end}[endorsements]\nfolder = \"absent\""), 12, "cannot read absent"),
        (end, &format!("{end}[endorsements]\nkey_service = \"https://a\""), 12, "needs a cache"),
        (end, &format!("{end}[endorsements]\ncache = \"c\""), 12, "add key_service"),
        (
            end,
            &format!("{end}[endorsements]\ncache = \"c\"\nkey_service = \"a.b\""),
            13,
            "write key_service as",
        ),
        (end, &format!("{end}[trustee]\nurl = \"http://a\"\nissuer = \"i\""), 11, "missing field `key`"),
        (
            end,
            &format!("{end}[trustee]\nurl = \"http://a\"\nissuer = \"i\"\nkey = \"Cargo.toml\""),
            14,
            "P-256",
        ),
    ];
    for (old, new, line, cause) in cases {
        let error = error(&edited(&[(old, new)]));
        assert!(
            error.starts_with(&format!("policy.toml:{line}: ")) && error.contains(cause),
            "{new:?}: {error}"
        );
    }
}

#[test]
fn a_file_cut_short_never_accepts_more() {
    let text = policy_text();
    let whole_rules = text.find("allow").unwrap() - 1;
    for length in 0..whole_rules {
        let policy = Policy::parse(&text[..length], Path::new("policy.toml"));
        assert!(policy.unwrap_or_default().rules(&function()).is_none(), "{length}");
    }
}

#[test]
fn spelling_does_not_change_the_rules_and_every_value_does() {
    let plain = parse(&policy_text());
    let spelled = edited(&[
        (&hex::encode(CHIP), &format!("0x{}", hex::encode_upper(CHIP))),
        ("functions.f", "functions.\"f.openfaas-fn\""),
    ]);
    assert_eq!(parse(&format!("\u{feff}# Mine\n{spelled}").replace('\n', "\r\n")), plain);
    for edit in
        [("snp = 23", "snp = 24"), ("cccc", "cccd"), ("aaaa", "aaab"), ("bbbb", "bbbc"), lists::STRICT]
    {
        assert_ne!(parse(&edited(&[edit])).rules(&function()), plain.rules(&function()), "{edit:?}");
    }
}
