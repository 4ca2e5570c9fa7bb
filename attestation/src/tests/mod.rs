//! The production verifier, on genuine reports and on reports signed under a stand-in for AMD.

mod endorsements;
mod forgeries;
mod formats;
mod genuine;
mod lists;
mod policies;
mod rules;
mod trustee;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use futures_util::task::noop_waker_ref;
use jiff::Timestamp;
use parking_lot::Mutex;
use qfaas_api::function::FunctionId;

use crate::chain::Authority;
use crate::report::{TCB_FIELDS, at};
use crate::simulator::{Holder, Throwaway, sign};
use crate::*;

const MEASUREMENT: [u8; 48] = [0xAA; 48];
const HOST_DATA: [u8; 32] = [0xBB; 32];
const CHIP: [u8; 64] = [0xCC; 64];
const TCB: Tcb = Tcb { fmc: None, bootloader: 10, tee: 1, snp: 23, microcode: 200 };
const EXPECTED: Expected = Expected { report_data: [0xDD; 64], confined: true };

const GENOA: Throwaway = Throwaway { phrase: "stand-in", product: Product::Genoa };
const MILAN: Throwaway = Throwaway { phrase: "stand-in", product: Product::Milan };

fn now() -> Timestamp {
    "2026-06-01T00:00:00Z".parse().unwrap()
}

fn function() -> FunctionId {
    FunctionId::parse("f").unwrap()
}

/// Takes the stand-ins for AMD's roots.
fn verifier() -> Verifier {
    static STAND_INS: LazyLock<Vec<Arc<Authority>>> =
        LazyLock::new(|| [GENOA, MILAN].map(|each| Arc::new(each.authority(Root::Amd).unwrap())).into());
    let mut verifier = Verifier::default();
    verifier.store.authorities.stand_ins = Some(STAND_INS.clone());
    verifier
}

/// It accepts `Guest::sound()`.
fn policy_text() -> String {
    format!(
        r#"version = 1
[machines.rack]
product = "genoa"
chips = ["{}"]
minimum_tcb = {TCB}
[functions.f]
machines = ["rack"]
measurements = ["{}"]
host_data = ["{}"]
allow = ["no-revocation-list"]
"#,
        hex::encode(CHIP),
        hex::encode(MEASUREMENT),
        hex::encode(HOST_DATA),
    )
}

fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(policy_text(), |text, (old, new)| {
        assert!(text.contains(old), "the policy has no {old:?}");
        text.replacen(old, new, 1)
    })
}

fn parse(text: &str) -> Policy {
    Policy::parse(text, Path::new("policy.toml")).unwrap()
}

/// A report still to be signed, with its key.
#[derive(Clone)]
struct Guest {
    report: Vec<u8>,
    key: boring::ec::EcKey<boring::pkey::Private>,
    certificate: Vec<u8>,
}

impl Guest {
    fn sound() -> Self {
        Self::certified(&GENOA, Signer::Vcek, Holder::Chip(&CHIP), TCB)
    }

    /// The same report whatever the certificate says.
    fn certified(authority: &Throwaway, issuer: Signer, holder: Holder, tcb: Tcb) -> Self {
        let (key, certificate) = authority.leaf(issuer, holder, tcb).unwrap();
        let report = SimulatedGuest::new(MEASUREMENT, HOST_DATA).unsigned_report().unwrap();
        let guest = Self { report, key, certificate }.with_tcb(TCB).with(at::CPUID, &[0x19, 0x11, 0x01]);
        guest.with(at::CHIP_ID, &CHIP).with(at::REPORT_DATA, &EXPECTED.report_data)
    }

    fn with(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.report[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn with_tcb(self, tcb: Tcb) -> Self {
        TCB_FIELDS.into_iter().fold(self, |guest, (_, offset)| guest.with(offset, &tcb.encode()))
    }

    fn evidence(mut self) -> Evidence {
        sign(&mut self.report, &self.key).unwrap();
        Evidence { report: self.report, certificate: Some(self.certificate) }
    }

    fn fails(self) -> String {
        self.fails_under(&[])
    }

    fn fails_under(self, edits: &[(&str, &str)]) -> String {
        failed(verifier().verify(&parse(&edited(edits)), &function(), &self.evidence(), &EXPECTED, now()))
    }
}

/// The checks that failed: none for a report that was accepted.
fn failed(verdict: Result<Attested, Refusal>) -> String {
    verdict.err().map(|refusal| refusal.checks()).unwrap_or_default()
}

/// Notes each request, and lets other tasks run before it answers.
struct Server<F> {
    answer: F,
    requests: Mutex<Vec<(String, Option<Vec<u8>>)>>,
}

impl<F: Fn(&str) -> Result<Answer, String> + Sync> Server<F> {
    fn new(answer: F) -> Self {
        Self { answer, requests: Mutex::default() }
    }

    /// Since it was last asked.
    fn urls(&self) -> Vec<String> {
        self.requests.lock().drain(..).map(|(url, _)| url).collect()
    }
}

impl<F: Fn(&str) -> Result<Answer, String> + Sync> Http for Server<F> {
    async fn send(&self, url: &str, json: Option<Vec<u8>>, _: Option<&str>) -> Result<Answer, String> {
        self.requests.lock().push((url.to_owned(), json));
        let mut waited = false;
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut waited, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        (self.answer)(url)
    }
}

fn answer(status: u16, body: impl Into<Vec<u8>>) -> Result<Answer, String> {
    Ok(Answer { status, retry_after: None, body: body.into() })
}

fn finish<T>(work: impl Future<Output = T>) -> T {
    let (mut work, mut context) = (std::pin::pin!(work), std::task::Context::from_waker(noop_waker_ref()));
    let outcome = (0..100).find_map(|_| match work.as_mut().poll(&mut context) {
        Poll::Ready(outcome) => Some(outcome),
        Poll::Pending => None,
    });
    outcome.expect("the work is stuck")
}

/// The folder of genuine reports, which is kept beside the repository.
fn vectors() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/sev-snp");
    if !folder.is_dir() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{} is absent", folder.display());
        // Past the harness, which would hide `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: {} is absent", folder.display()).unwrap();
        return None;
    }
    Some(folder)
}
