//! Certificates from a folder and from the key service.

use std::fs;
use std::time::Duration;

use jiff::SignedDuration;
use tempfile::TempDir;

use super::lists::{ASK, STRICT, day, list};
use super::*;

const SERVICE: &str = "http://keys.invalid";

struct Site {
    folder: TempDir,
    policy: Policy,
    verifier: Verifier,
}

impl Site {
    fn new(edits: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("certs")).unwrap();
        let text = format!(
            "{}[endorsements]\nfolder = \"certs\"\nkey_service = \"{SERVICE}/\"\ncache = \"cache\"",
            edited(edits)
        );
        Self {
            policy: Policy::parse(&text, &folder.path().join("policy.toml")).unwrap(),
            folder,
            verifier: verifier(),
        }
    }

    fn put(&self, name: &str, content: &[u8]) {
        fs::write(self.folder.path().join("certs").join(name), content).unwrap();
    }

    fn appraise(&self, evidence: &Evidence, seconds: i64, http: &impl Http) -> Result<Attested, Refusal> {
        let at = now() + SignedDuration::from_secs(seconds);
        finish(self.verifier.appraise(&self.policy, &function(), evidence, &EXPECTED, at, http))
    }
}

fn bare(guest: Guest) -> Evidence {
    Evidence { certificate: None, ..guest.evidence() }
}

fn amd(url: &str) -> Result<Answer, String> {
    answer(
        200,
        if url.ends_with("/crl") {
            list(&GENOA, "ARK", &[], Some(day(7)))
        } else {
            Guest::sound().certificate
        },
    )
}

#[test]
fn a_folder_serves_files_of_any_name_as_they_appear() {
    let (site, evidence) = (Site::new(&[STRICT]), bare(Guest::sound()));
    site.put("notes.txt", b"junk");
    site.put(
        "forged.der",
        &Guest::certified(&Throwaway { phrase: "homemade", ..GENOA }, Signer::Vcek, Holder::Chip(&CHIP), TCB)
            .certificate,
    );
    assert_eq!(failed(site.appraise(&evidence, 0, &Offline)), "certificate");
    let issuers = &site.verifier.store.authorities.all()[0];
    let leaf = boring::x509::X509::from_der(&Guest::sound().certificate).unwrap();
    site.put("host-1", &[&issuers.ark, &issuers.ask, &leaf].map(|each| each.to_pem().unwrap()).concat());
    assert_eq!(failed(site.appraise(&evidence, 0, &Offline)), "revocation_list");
    site.put("list", &list(&GENOA, "ARK", &[], Some(day(7))));
    assert_eq!(failed(site.appraise(&evidence, 0, &Offline)), "");

    site.put("list", &list(&GENOA, "ARK", &[ASK], Some(day(7))));
    finish(site.verifier.refresh(&site.policy, now(), &Offline));
    assert_eq!(site.verifier.revocation_generation(), 1);
    assert_eq!(failed(site.appraise(&evidence, 0, &Offline)), "revocation");
}

#[test]
fn the_service_is_asked_once_and_the_cache_outlives_the_process() {
    let (mut site, server, evidence) = (Site::new(&[STRICT]), Server::new(amd), bare(Guest::sound()));
    let id = function();
    let together =
        [(); 3].map(|()| site.verifier.appraise(&site.policy, &id, &evidence, &EXPECTED, now(), &server));
    assert!(finish(futures_util::future::join_all(together)).iter().all(Result::is_ok));
    let certificate =
        format!("{SERVICE}/vcek/v1/Genoa/{}?blSPL=10&teeSPL=1&snpSPL=23&ucodeSPL=200", hex::encode(CHIP));
    assert_eq!(server.urls(), [certificate, format!("{SERVICE}/vcek/v1/Genoa/crl")]);

    site.verifier = verifier();
    assert_eq!((failed(site.appraise(&evidence, 60, &server)), server.urls()), Default::default());

    for file in fs::read_dir(site.folder.path().join("cache")).unwrap() {
        fs::write(file.unwrap().path(), b"damaged").unwrap();
    }
    site.verifier = verifier();
    assert_eq!((failed(site.appraise(&evidence, 60, &server)).as_str(), server.urls().len()), ("", 2));
}

#[test]
fn a_hosts_outdated_certificate_gives_way() {
    let old = Guest::certified(&GENOA, Signer::Vcek, Holder::Chip(&CHIP), Tcb { snp: 22, ..TCB }).certificate;
    let evidence = Guest { certificate: old, ..Guest::sound() }.evidence();
    assert_eq!(failed(Site::new(&[]).appraise(&evidence, 0, &Server::new(amd))), "");
    let refusal = Site::new(&[]).appraise(&evidence, 0, &Offline).unwrap_err();
    assert!(refusal.is_transient() && refusal.to_string().contains("the key service"), "{refusal}");
}

#[test]
fn an_unlisted_or_simulated_chip_causes_no_request() {
    let server = Server::new(amd);
    let stranger = bare(Guest::sound().with(at::CHIP_ID, &[1]));
    assert_eq!(failed(Site::new(&[]).appraise(&stranger, 0, &server)), "certificate, chip_id");
    let simulated = Site::new(&[("allow = [", "simulated = true\nallow = [")]);
    assert_eq!(failed(simulated.appraise(&bare(Guest::sound()), 0, &server)), "certificate");
    finish(simulated.verifier.refresh(&simulated.policy, now(), &server));
    assert_eq!(server.urls(), [""; 0]);
}

/// The seconds, in the first half hour, at which a guest that tries every five causes a request.
fn requests_when(answer: impl Fn(&str) -> Result<Answer, String> + Sync) -> Vec<i64> {
    let (site, server, evidence) = (Site::new(&[]), Server::new(answer), bare(Guest::sound()));
    site.put("list", &list(&GENOA, "ARK", &[], Some(day(7))));
    let asks = |second: &i64| {
        let refusal = site.appraise(&evidence, *second, &server).unwrap_err();
        assert!(refusal.is_transient() && refusal.to_string().contains("the key service at"), "{refusal}");
        !server.urls().is_empty()
    };
    let seconds = (0..1800).step_by(5).filter(asks).collect();
    assert!(!site.folder.path().join("cache").exists());
    seconds
}

#[test]
fn failures_double_the_pause_and_are_never_cached() {
    let doubling = [0, 10, 30, 70, 150, 310, 630, 1230];
    let other_chip = Guest::certified(&GENOA, Signer::Vcek, Holder::Chip(&[1; 64]), TCB).certificate;
    assert_eq!(requests_when(|_| Err("refused".to_owned())), doubling);
    assert_eq!(requests_when(|_| answer(404, "")), doubling);
    assert_eq!(requests_when(|_| answer(200, "<html>")), doubling);
    assert_eq!(requests_when(|_| answer(200, other_chip.clone())), doubling);
    let busy =
        |_: &str| Ok(Answer { status: 429, retry_after: Some(Duration::from_secs(100)), body: Vec::new() });
    assert_eq!(requests_when(busy), [0, 100, 300, 700, 1300]);
}

#[test]
fn a_guest_cannot_hurry_the_service_by_reporting_ever_new_tcbs() {
    let (site, server) = (Site::new(&[]), Server::new(|_: &str| answer(404, "")));
    site.put("list", &list(&GENOA, "ARK", &[], Some(day(7))));
    let guest = Guest::sound();
    for snp in 30..60 {
        assert!(site.appraise(&bare(guest.clone().with_tcb(Tcb { snp, ..TCB })), 0, &server).is_err());
    }
    assert_eq!(server.urls().len(), 1);
}

#[test]
fn lists_are_renewed_in_the_background_and_outlast_an_outage() {
    let (site, server, evidence) = (Site::new(&[STRICT]), Server::new(amd), Guest::sound().evidence());
    let mut asked = Vec::new();
    for hour in 0..13 {
        finish(site.verifier.refresh(&site.policy, now() + SignedDuration::from_hours(hour), &server));
        asked.extend(server.urls().iter().map(|_| hour));
    }
    assert_eq!(asked, [0, 6, 12]);
    finish(site.verifier.refresh(&site.policy, day(6), &Offline));
    assert_eq!(failed(site.appraise(&evidence, 6 * 86_400, &Offline)), "");
    // The service repeats the list that has run out.
    assert_eq!(failed(site.appraise(&evidence, 8 * 86_400, &server)), "revocation_list");
}

#[test]
fn a_list_that_runs_out_early_is_renewed_at_once() {
    let (site, evidence) = (Site::new(&[STRICT]), Guest::sound().evidence());
    let brief = Server::new(|_: &str| {
        answer(200, list(&GENOA, "ARK", &[], Some(now() + SignedDuration::from_hours(1))))
    });
    assert_eq!(failed(site.appraise(&evidence, 0, &brief)), "");
    assert_eq!(failed(site.appraise(&evidence, 3601, &Server::new(amd))), "");
}
