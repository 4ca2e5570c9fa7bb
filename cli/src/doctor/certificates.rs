//! Whether certificates hold now, and for long enough.

use jiff::{SignedDuration, Timestamp};
use qfaas_gateway::diagnosis::Certificate;

use super::report::{Finding, span};

const AUTHORITY_NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Less than the 30 days at which ACME clients usually renew.
const PUBLIC_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

const CHECK_RENEWAL: &str = "qfaas renews it by itself, so check that the provider runs and that the gateway \
                             reaches it. The gateway's log gives the cause";

pub fn authority(check: &str, certificate: &Certificate, now: Timestamp) -> Finding {
    let fix = "Give a new one with --ca-cert and --ca-key, or delete ca.pem from the data folder to have one \
               made. Then restart qfaas, and hand it to every client and gateway";
    judge(check, "the authority", certificate, now, AUTHORITY_NOTICE, fix)
}

pub fn identity(certificate: &Certificate, now: Timestamp) -> Finding {
    let what = "the gateway's certificate towards workers";
    judge("certificate.gateway", what, certificate, now, PUBLIC_NOTICE, CHECK_RENEWAL)
}

/// A chain is as good as the first of its certificates to expire.
pub fn public(chain: &[Certificate], now: Timestamp) -> Option<Finding> {
    let (place, first) = chain.iter().enumerate().min_by_key(|(_, certificate)| certificate.expires)?;
    let what = match place {
        0 => "the certificate for HTTPS".to_owned(),
        _ => format!("{:?}, in the chain for HTTPS,", first.name),
    };
    let fix = match first.overdue {
        Some(_) => CHECK_RENEWAL,
        None => "Renew the files of --tls-cert and --tls-key, then restart the gateway",
    };
    Some(judge("certificate.https", &what, first, now, PUBLIC_NOTICE, fix))
}

fn judge(
    check: &str,
    what: &str,
    certificate: &Certificate,
    now: Timestamp,
    notice: SignedDuration,
    fix: &str,
) -> Finding {
    let Certificate { starts, expires, overdue, .. } = *certificate;
    let left = expires.duration_since(now);
    let time = span(left.as_secs().unsigned_abs());
    let summary = format!("{what} expires in {time}, at {expires}");
    match overdue {
        _ if now < starts => Finding::failure(
            check,
            format!("{what} is not valid until {starts}"),
            "Set the clocks right, here and on the machine that signed it",
        ),
        _ if now >= expires => {
            Finding::failure(check, format!("{what} expired {time} ago, at {expires}"), fix)
        }
        Some(overdue) if now > overdue => {
            Finding::warning(check, format!("{summary}, and was not renewed"), fix)
        }
        Some(_) => Finding::ok(check, format!("{what} is renewed automatically, and lasts another {time}")),
        None if left < notice => Finding::warning(check, summary, fix),
        None => Finding::ok(check, summary),
    }
}

#[cfg(test)]
mod tests {
    use super::super::report::Status;
    use super::*;

    #[test]
    fn a_short_life_is_a_fault_only_if_nothing_renews_it() {
        let hour = |hours: i64| Timestamp::from_second(hours * 3600).unwrap();
        let status = |overdue: Option<i64>, now| {
            let certificate = Certificate {
                name: String::new(),
                starts: hour(1),
                expires: hour(25),
                overdue: overdue.map(hour),
            };
            public(&[certificate], hour(now)).unwrap().status
        };
        assert_eq!(
            [0, 2, 18, 25].map(|now| status(Some(17), now)),
            [Status::Failure, Status::Ok, Status::Warning, Status::Failure]
        );
        assert_eq!(status(None, 2), Status::Warning);
    }
}
