//! The parts of BoringSSL's X.509 that `boring` does not wrap: private extensions and revocation lists.

use std::ptr::{NonNull, null_mut};

use boring::asn1::{Asn1IntegerRef, Asn1Object, Asn1StringRef, Asn1Time, Asn1TimeRef};
use boring::error::ErrorStack;
use boring::x509::{X509, X509Ref};
use boring_sys as ffi;
use foreign_types::{ForeignType, ForeignTypeRef};
use jiff::Timestamp;

/// Reads DER or PEM.
pub(crate) fn certificates_in(file: &[u8]) -> Vec<X509> {
    X509::from_der(file).map(|one| vec![one]).or_else(|_| X509::stack_from_pem(file)).unwrap_or_default()
}

pub(super) fn extension<'a>(certificate: &'a X509Ref, oid: &str) -> Option<&'a [u8]> {
    let oid = Asn1Object::from_str(oid).ok()?;
    // SAFETY: both pointers are live. `X509_get_ext` gives null for the index of an absent extension,
    // and otherwise one that the certificate owns, which always has data.
    unsafe {
        let index = ffi::X509_get_ext_by_OBJ(certificate.as_ptr(), oid.as_ptr(), -1);
        let extension = NonNull::new(ffi::X509_get_ext(certificate.as_ptr(), index))?;
        Some(Asn1StringRef::from_ptr(ffi::X509_EXTENSION_get_data(extension.as_ptr()).cast()).as_slice())
    }
}

pub(super) fn timestamp(time: &Asn1TimeRef) -> Option<Timestamp> {
    let since_epoch = Asn1Time::from_unix(0).ok()?.diff(time).ok()?;
    Timestamp::from_second(i64::from(since_epoch.days) * 86_400 + i64::from(since_epoch.secs)).ok()
}

pub(super) fn serial_text(serial: &Asn1IntegerRef) -> Option<String> {
    Some(serial.to_bn().ok()?.to_hex_str().ok()?.to_string())
}

/// A certificate revocation list, not yet verified.
pub(crate) struct Crl(NonNull<ffi::X509_CRL>);

impl Crl {
    /// Reads DER or PEM.
    pub fn parse(file: &[u8]) -> Option<Self> {
        let length = i32::try_from(file.len()).ok().filter(|length| *length > 0)?;
        // SAFETY: both parsers read at most `length` bytes of `file`, and return null or a new list.
        let list = unsafe {
            let mut list = ffi::d2i_X509_CRL(null_mut(), &mut file.as_ptr(), length as _);
            if list.is_null() {
                let text = NonNull::new(ffi::BIO_new_mem_buf(file.as_ptr().cast(), length as _))?;
                list = ffi::PEM_read_bio_X509_CRL(text.as_ptr(), null_mut(), None, null_mut());
                ffi::BIO_free(text.as_ptr());
            }
            list
        };
        forget_errors();
        NonNull::new(list).map(Self)
    }

    pub(super) fn is_signed_by(&self, issuer: &X509Ref) -> bool {
        let Ok(key) = issuer.public_key() else { return false };
        // SAFETY: both pointers are live.
        let signed = unsafe { ffi::X509_CRL_verify(self.0.as_ptr(), key.as_ptr()) } == 1;
        forget_errors();
        signed
    }

    pub(super) fn next_update(&self) -> Option<Timestamp> {
        // SAFETY: the list is live, and owns the time, which is null when absent.
        let time = unsafe {
            let time = ffi::X509_CRL_get0_nextUpdate(self.0.as_ptr());
            (!time.is_null()).then(|| Asn1TimeRef::from_ptr(time.cast_mut()))
        };
        timestamp(time?)
    }

    pub(super) fn serials(&self) -> Option<Vec<String>> {
        // SAFETY: the list is live, and owns the entries. A null stack counts as empty.
        unsafe {
            let entries = ffi::X509_CRL_get_REVOKED(self.0.as_ptr());
            (0..ffi::sk_num(entries.cast()))
                .map(|index| ffi::X509_REVOKED_get0_serialNumber(ffi::sk_value(entries.cast(), index).cast()))
                .map(|serial| serial_text(Asn1IntegerRef::from_ptr(serial.cast_mut())))
                .collect()
        }
    }
}

impl Drop for Crl {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { ffi::X509_CRL_free(self.0.as_ptr()) }
    }
}

/// What is left in a thread's queue would be blamed on its next TLS call.
pub(super) fn forget_errors() {
    drop(ErrorStack::get());
}
