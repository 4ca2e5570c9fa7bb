//! Revocation lists.

use boring::asn1::Asn1Time;
use boring::bn::BigNum;
use boring::hash::MessageDigest;
use boring_sys as ffi;
use foreign_types::{ForeignType, ForeignTypeRef};
use jiff::SignedDuration;

use super::*;

pub(super) const STRICT: (&str, &str) = ("\"no-revocation-list\"", "");
/// The stand-ins' serial numbers.
pub(super) const ASK: u32 = 2;
const ASVK: u32 = 3;

pub(super) fn day(number: i64) -> Timestamp {
    now() + SignedDuration::from_hours(24 * number)
}

/// In DER, under the name of the root, and signed by `signer`.
pub(super) fn list(
    authority: &Throwaway,
    signer: &str,
    revoked: &[u32],
    next_update: Option<Timestamp>,
) -> Vec<u8> {
    let (ark, key) = (authority.authority(Root::Amd).unwrap().ark, authority.key(signer).unwrap());
    let time = |time: Timestamp| Asn1Time::from_unix(time.as_second()).unwrap();
    let (issued, next_update) = (time(day(-30)), next_update.map(time));
    // SAFETY: every argument outlives its call. The setters copy, the list takes over each entry, and
    // the list and its encoding are freed once.
    unsafe {
        let list = ffi::X509_CRL_new();
        ffi::X509_CRL_set_version(list, 1);
        ffi::X509_CRL_set_issuer_name(list, ark.subject_name().as_ptr());
        ffi::X509_CRL_set1_lastUpdate(list, issued.as_ptr());
        if let Some(time) = &next_update {
            ffi::X509_CRL_set1_nextUpdate(list, time.as_ptr());
        }
        for serial in revoked {
            let (entry, serial) =
                (ffi::X509_REVOKED_new(), BigNum::from_u32(*serial).unwrap().to_asn1_integer().unwrap());
            ffi::X509_REVOKED_set_serialNumber(entry, serial.as_ptr());
            ffi::X509_REVOKED_set_revocationDate(entry, issued.as_ptr());
            ffi::X509_CRL_add0_revoked(list, entry);
        }
        assert!(ffi::X509_CRL_sign(list, key.as_ptr(), MessageDigest::sha384().as_ptr()) > 0);
        let mut der = std::ptr::null_mut();
        let length = ffi::i2d_X509_CRL(list, &mut der);
        let bytes = std::slice::from_raw_parts(der, length.try_into().unwrap()).to_vec();
        ffi::OPENSSL_free(der.cast());
        ffi::X509_CRL_free(list);
        bytes
    }
}

fn verdict(verifier: &Verifier, allow: &str, at: Timestamp) -> Result<Attested, Refusal> {
    verifier.verify(
        &parse(&edited(&[(STRICT.0, allow)])),
        &function(),
        &Guest::sound().evidence(),
        &EXPECTED,
        at,
    )
}

/// With no allowance, with a stale list allowed, and with none needed.
fn verdicts(verifier: &Verifier, at: Timestamp) -> [String; 3] {
    ["", "\"stale-revocation-list\"", STRICT.0].map(|allow| failed(verdict(verifier, allow, at)))
}

#[test]
fn an_absent_or_stale_list_passes_only_by_name() {
    let verifier = verifier();
    assert_eq!(verdicts(&verifier, now()), ["revocation_list", "revocation_list", ""]);
    assert!(verdict(&verifier, "", now()).unwrap_err().is_transient());
    verifier.store.add(&list(&GENOA, "ARK", &[ASVK, 99], Some(day(7)))).unwrap();
    assert_eq!(verdicts(&verifier, day(7)), ["", "", ""]);
    assert_eq!(verdict(&verifier, "", now()).unwrap().valid_until, day(7));
    assert_eq!(verdicts(&verifier, day(8)), ["revocation_list", "", ""]);
}

#[test]
fn a_revocation_counts_under_every_policy_and_no_other_list_undoes_it() {
    let (verifier, clean) = (verifier(), list(&GENOA, "ARK", &[], Some(day(7))));
    verifier.store.add(&clean).unwrap();
    assert_eq!((verdicts(&verifier, now()), verifier.revocation_generation()), (Default::default(), 0));
    for file in [list(&GENOA, "ARK", &[ASK], Some(day(-1))), clean] {
        verifier.store.add(&file).unwrap();
        assert_eq!(verdicts(&verifier, now()), ["revocation"; 3]);
        assert_eq!(verifier.revocation_generation(), 1);
    }
    assert!(!verdict(&verifier, "", now()).unwrap_err().is_transient());
}

#[test]
fn only_a_dated_list_from_the_products_own_root_counts() {
    let verifier = verifier();
    let mut changed = list(&GENOA, "ARK", &[0x77], Some(day(7)));
    let serial = changed.windows(3).position(|window| window == [0x02, 0x01, 0x77]).unwrap();
    changed[serial + 2] = ASK as u8;
    for file in [changed, list(&GENOA, "ASK", &[ASK], Some(day(7))), list(&GENOA, "ARK", &[ASK], None)] {
        assert!(verifier.store.add(&file).is_err());
    }
    verifier.store.add(&list(&MILAN, "ARK", &[ASK], Some(day(7)))).unwrap();
    assert_eq!(verdicts(&verifier, now()), ["revocation_list", "revocation_list", ""]);
}

#[test]
fn a_list_is_read_from_pem() {
    let (verifier, der) = (verifier(), list(&GENOA, "ARK", &[], Some(day(7))));
    let pem =
        format!("-----BEGIN X509 CRL-----\n{}\n-----END X509 CRL-----\n", boring::base64::encode_block(&der));
    verifier.store.add(pem.as_bytes()).unwrap();
    assert_eq!(verdicts(&verifier, now()), ["", "", ""]);
}
