//! AMD's key distribution service, which limits how often it may be asked.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::lock::Mutex;
use jiff::Timestamp;

use super::{Store, folder};
use crate::policy::KeyService;
use crate::report::{at, is_zero};
use crate::{Answer, Http, Product, Report, Signer, Tcb};

pub(crate) const AMD_KEY_SERVICE: &str = "https://kdsintf.amd.com";

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A root can revoke long before its list runs out.
const LIST_RENEWAL: Duration = Duration::from_secs(6 * 3600);
const MAX_PAUSES: usize = 1024;

pub(crate) enum Wanted {
    Certificate { product: Product, chip: String, tcb: Tcb },
    List { product: Product, signer: Signer },
}

impl Wanted {
    /// The service has no VLEKs for the public, and cannot find a chip whose id is masked.
    pub fn certificate(report: &Report, product: Option<Product>) -> Option<Self> {
        let product =
            product.filter(|_| report.signer() == Some(Signer::Vcek) && !is_zero(report.chip_id()))?;
        let chip = hex::encode(&report.chip_id()[..product.chip_id_bytes()]);
        Some(Self::Certificate { product, chip, tcb: report.tcb(at::REPORTED_TCB, product) })
    }

    pub fn path(&self) -> String {
        match self {
            Self::Certificate { product, chip, tcb: Tcb { fmc, bootloader, tee, snp, microcode } } => {
                let fmc = fmc.map(|fmc| format!("fmcSPL={fmc}&")).unwrap_or_default();
                let query = format!("{fmc}blSPL={bootloader}&teeSPL={tee}&snpSPL={snp}&ucodeSPL={microcode}");
                format!("/vcek/v1/{}/{chip}?{query}", product.title())
            }
            Self::List { product, signer } => format!("/{}/v1/{}/crl", folder_of(*signer), product.title()),
        }
    }

    fn file_name(&self) -> String {
        match self {
            Self::Certificate { product, chip, tcb } => {
                format!("{product}-{chip}-{}.der", hex::encode(tcb.encode()))
            }
            Self::List { product, signer } => format!("{product}-{}.crl", folder_of(*signer)),
        }
    }
}

fn folder_of(signer: Signer) -> String {
    signer.to_string().to_ascii_lowercase()
}

/// By the URL of a chip or a list, or the service's where the trouble is not with one request. The lock
/// is held while asking, so that guests which need the same answer cause one request.
#[derive(Default)]
pub(super) struct Pacing(Mutex<HashMap<String, Pause>>);

struct Pause {
    since: Timestamp,
    length: Duration,
    /// Why, if it follows a failure.
    cause: Option<String>,
}

impl Pause {
    fn holds(&self, now: Timestamp) -> bool {
        self.is_within(self.length, now)
    }

    /// A clock that is set back ends it.
    fn is_within(&self, length: Duration, now: Timestamp) -> bool {
        Duration::try_from(now.duration_since(self.since)).is_ok_and(|passed| passed < length)
    }
}

impl Store {
    /// Asks, unless it is too soon. `is_met` says whether the store now has what was wanted.
    pub async fn fetch(
        &self,
        service: &KeyService,
        wanted: &Wanted,
        is_met: impl Fn() -> bool,
        now: Timestamp,
        http: &impl Http,
    ) -> Result<(), String> {
        let url = format!("{}{}", service.url, wanted.path());
        // Without the TCB, which a guest could vary at will.
        let subject = url.split('?').next().unwrap_or_default().to_owned();
        let mut pauses = self.pacing.0.lock().await;
        // The long pause after a list ends with that list.
        let holds = |pause: &&Pause| {
            pause.holds(now) && (pause.cause.is_some() || pause.is_within(FIRST_PAUSE, now) || is_met())
        };
        if let Some(pause) = [&subject, &service.url].iter().find_map(|key| pauses.get(*key).filter(holds)) {
            return pause.cause.clone().map_or(Ok(()), Err);
        }
        if pauses.len() >= MAX_PAUSES {
            pauses.retain(|_, pause| pause.holds(now));
        }
        let answer = http.send(&url, None, service.authority_pem.as_deref()).await;
        let asked_pause = answer.as_ref().ok().and_then(|answer| answer.retry_after).unwrap_or_default();
        let (key, cause) = match answer {
            Ok(Answer { status: 200, body, .. }) => match self.add(&body) {
                Ok(()) if is_met() => {
                    if let Err(error) = folder::keep(&service.cache, &wanted.file_name(), &body) {
                        tracing::warn!("cannot write to the cache {}: {error}", service.cache.display());
                    }
                    let length =
                        if matches!(wanted, Wanted::List { .. }) { LIST_RENEWAL } else { FIRST_PAUSE };
                    pauses.remove(&service.url);
                    pauses.insert(subject, Pause { since: now, length, cause: None });
                    return Ok(());
                }
                Ok(()) => (subject, "its answer is out of date, or for something else".to_owned()),
                Err(cause) => (subject, format!("its answer is refused: {cause}")),
            },
            Ok(Answer { status: status @ (429 | 500..), .. }) => {
                (service.url.clone(), format!("it answered {status}"))
            }
            Ok(Answer { status, .. }) => (subject, format!("it answered {status}")),
            Err(cause) => (service.url.clone(), cause),
        };
        let previous = pauses.get(&key).filter(|pause| pause.cause.is_some()).map(|pause| pause.length);
        let length = previous.map_or(FIRST_PAUSE, |length| 2 * length).max(asked_pause).min(LONGEST_PAUSE);
        let cause =
            format!("the key service at {} failed: {cause}. It is asked again after {length:?}", service.url);
        tracing::warn!("{cause}");
        // With no room to note one more request, all of them wait.
        let key = if pauses.len() < MAX_PAUSES { key } else { service.url.clone() };
        pauses.insert(key, Pause { since: now, length, cause: Some(cause.clone()) });
        Err(cause)
    }
}
