//! A report's fields against a function's rules. Whether the report is genuine is `chain`'s question.

use std::collections::BTreeSet;

use crate::chain::Endorsement;
use crate::policy::{Machines, Members};
use crate::report::{
    ALIAS_CHECKED, POLICY_ALWAYS_SET, POLICY_DEBUG, POLICY_MIGRATION, TCB_FIELDS, at, is_zero,
};
use crate::{Allowance, Failure, Product, Report, Rules, Signer};

pub(crate) fn binding(report: &Report, expected: &[u8; 64]) -> Option<Failure> {
    let found = report.report_data();
    if is_zero(expected) {
        return Some(Failure::new("report_data", "a value that is not all zeros", hex::encode(found)));
    }
    (found != expected).then(|| Failure::new("report_data", hex::encode(expected), hex::encode(found)))
}

pub(crate) fn objections(
    rules: &Rules,
    report: &Report,
    endorsement: Option<&Endorsement>,
    confined: bool,
) -> Vec<Failure> {
    let product = report.product().or(endorsement.map(Endorsement::product));
    let mut failures: Vec<Failure> = identity(rules, report).chain(unsafe_launch(report)).collect();
    for (allowance, failure) in weaknesses(report, product, confined) {
        if !rules.allows(allowance) {
            failures.push(failure.remedy(allowance.remedy()));
        }
    }
    let provider = endorsement.and_then(|endorsement| endorsement.leaf.provider.as_deref());
    let mut hosts = hosts(rules, report, product, provider);
    if hosts.is_empty() {
        // Without its certificate, which is a failure already, nobody can tell whose a VLEK is.
        if endorsement.is_some() || report.signer() != Some(Signer::Vlek) {
            failures.push(stranger(rules, report, product, provider));
        }
        // The floors that it would most likely meet once it is listed.
        hosts
            .extend(rules.machines.iter().map(|group| &**group).find(|group| Some(group.product) == product));
    }
    failures.extend(hosts.into_iter().flat_map(|group| floors(group, report)));
    failures
}

/// The groups that list this machine. The floors of all of them apply.
pub(crate) fn hosts<'a>(
    rules: &'a Rules,
    report: &Report,
    product: Option<Product>,
    provider: Option<&str>,
) -> Vec<&'a Machines> {
    let lists = |group: &&Machines| match (&group.members, report.signer()) {
        (Members::Chips(chips), Some(Signer::Vcek)) => chips.contains(report.chip_id()),
        (Members::Provider(name), Some(Signer::Vlek)) => provider == Some(name),
        _ => false,
    };
    let groups = rules.machines.iter().map(|group| &**group);
    groups.filter(|group| product.is_none_or(|product| product == group.product)).filter(lists).collect()
}

/// What passes only where the policy names it.
pub(crate) fn weaknesses(
    report: &Report,
    product: Option<Product>,
    confined: bool,
) -> impl Iterator<Item = (Allowance, Failure)> {
    let platform = report.platform_info();
    let weakness =
        |allowance, check, expected: &str, found: &str| (allowance, Failure::new(check, expected, found));
    [
        (product == Some(Product::Milan))
            .then(|| weakness(Allowance::Milan, "product", "genoa or turin", "milan")),
        (report.version() == 2).then(|| weakness(Allowance::ReportVersion2, "version", "3 to 5", "2")),
        (report.signer() == Some(Signer::Vlek))
            .then(|| weakness(Allowance::Vlek, "signing_key", "a VCEK", "a VLEK")),
        (platform & ALIAS_CHECKED == 0).then(|| {
            weakness(
                Allowance::NoAliasCheck,
                "alias_check",
                "bit 5 of platform_info set",
                &format!("{platform:#x}"),
            )
        }),
        (!confined).then(|| {
            let expected = "function code that cannot get reports";
            weakness(Allowance::UnconfinedFunction, "confined", expected, "a handler that cannot confine it")
        }),
    ]
    .into_iter()
    .flatten()
}

fn identity(rules: &Rules, report: &Report) -> impl Iterator<Item = Failure> {
    let pin = |check, listed: &Option<_>, offset| one_of::<48>(check, listed.as_ref()?, report.field(offset));
    [
        one_of("measurement", &rules.measurements, report.measurement()),
        one_of("host_data", &rules.host_data, report.host_data()),
        pin("id_key_digest", &rules.id_keys, at::ID_KEY_DIGEST),
        pin("author_key_digest", &rules.author_keys, at::AUTHOR_KEY_DIGEST),
    ]
    .into_iter()
    .flatten()
}

/// What no policy can accept.
pub(crate) fn unsafe_launch(report: &Report) -> impl Iterator<Item = Failure> {
    let policy = report.guest_policy();
    let bit = |check, mask: u64, wanted: u64, expected| {
        (policy & mask != wanted).then(|| Failure::new(check, expected, format!("guest policy {policy:#x}")))
    };
    [
        bit("debug", POLICY_DEBUG, 0, "a guest that its host cannot debug (bit 19 clear)"),
        bit("migrate_ma", POLICY_MIGRATION, 0, "a guest with no migration agent (bit 18 clear)"),
        bit("policy", POLICY_ALWAYS_SET, POLICY_ALWAYS_SET, "bit 17 set"),
        (report.vmpl() != 0).then(|| Failure::new("vmpl", 0, report.vmpl())),
    ]
    .into_iter()
    .flatten()
}

fn one_of<const N: usize>(
    check: &'static str,
    listed: &BTreeSet<[u8; N]>,
    found: &[u8; N],
) -> Option<Failure> {
    const SHOWN: usize = 3;
    (!listed.contains(found)).then(|| {
        let mut choices: Vec<String> = listed.iter().take(SHOWN).map(hex::encode).collect();
        choices.extend((listed.len() > SHOWN).then(|| format!("{} more", listed.len() - SHOWN)));
        Failure::new(check, choices.join(" or "), hex::encode(found))
    })
}

fn stranger(rules: &Rules, report: &Report, product: Option<Product>, provider: Option<&str>) -> Failure {
    let groups = rules.machines.iter().map(|group| match &group.members {
        Members::Chips(_) => format!("a {} chip listed in [machines.{}]", group.product, group.name),
        Members::Provider(name) => format!("a {} machine of {name:?}", group.product),
    });
    let expected = groups.collect::<Vec<_>>().join(" or ");
    let product = product.map_or("unknown".to_owned(), |product| product.to_string());
    match provider {
        Some(name) => Failure::new("vlek_provider", expected, format!("a {product} machine of {name:?}")),
        None => Failure::new("chip_id", expected, format!("the {product} chip {}", report.chip_text())),
    }
}

fn floors(group: &Machines, report: &Report) -> Vec<Failure> {
    let mut failures = Vec::new();
    for (check, offset) in TCB_FIELDS {
        let found = report.tcb(offset, group.product);
        if !found.meets(group.minimum_tcb) {
            failures.push(Failure::new(check, format!("at least {}", group.minimum_tcb), found));
        }
    }
    for (check, offset) in
        [("firmware", at::CURRENT_FIRMWARE), ("committed_firmware", at::COMMITTED_FIRMWARE)]
    {
        let found = report.firmware(offset);
        let unmet = group.minimum_firmware.filter(|floor| found < *floor);
        failures.extend(unmet.map(|floor| Failure::new(check, format!("at least {floor}"), found)));
    }
    for (check, offset) in
        [("launch_mit_vector", at::LAUNCH_MITIGATIONS), ("current_mit_vector", at::CURRENT_MITIGATIONS)]
    {
        let vector = report.mitigations(offset);
        if let Some(mask) =
            group.mitigations.filter(|mask| vector.is_none_or(|vector| vector & mask != *mask))
        {
            let found =
                vector.map_or("none, as before version 5".to_owned(), |vector| format!("{vector:#x}"));
            failures.push(Failure::new(check, format!("all the bits of {mask:#x}"), found));
        }
    }
    let platform = report.platform_info();
    for (name, bit, wanted) in group.features.iter().map(|feature| feature.meaning()) {
        if (platform >> bit & 1 == 1) != wanted {
            let expected = format!("{name} (bit {bit} {})", if wanted { "set" } else { "clear" });
            failures.push(Failure::new("platform_info", expected, format!("{platform:#x}")));
        }
    }
    failures
}
