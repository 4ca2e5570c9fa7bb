//! Why a connection ended, in words for an operator.

use std::ffi::CStr;

use super::{Quic, code};

const TLS_ALERTS: std::ops::Range<u64> = 0x100..0x200;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Closed {
    #[error("nothing listens on its UDP port")]
    NoListener,
    #[error("it has restarted")]
    Reset,
    #[error("it has stopped answering")]
    Silent,
    #[error("the TLS handshake failed: {0}")]
    Handshake(String),
    #[error("the connection failed: {0}")]
    Failed(String),
    #[error("the connection was closed")]
    Ended,
}

impl Closed {
    /// quiche's own reason, once it has ended the connection.
    pub(super) fn by_quiche(quic: &mut Quic) -> Option<Self> {
        if !quic.is_closed() && !quic.is_draining() {
            return None;
        }
        let Some(error) = quic.peer_error().or(quic.local_error()).cloned() else {
            return Some(Self::Silent);
        };
        Some(match (error.is_app, error.error_code) {
            (true, code::NO_ERROR) | (false, 0) => Self::Ended,
            (false, code) if TLS_ALERTS.contains(&code) => {
                Self::Handshake(match quic.as_mut().verify_result() {
                    Err(refusal) if quic.peer_error().is_none() => {
                        format!("its certificate was refused ({})", refusal.error_string())
                    }
                    _ => format!("it answered \"{}\"", alert_name((code - TLS_ALERTS.start) as u8)),
                })
            }
            (_, code) => Self::Failed(format!("error code {code:#x}")),
        })
    }
}

fn alert_name(alert: u8) -> &'static str {
    // SAFETY: for any number, BoringSSL returns a static string that ends in NUL.
    let name = unsafe { CStr::from_ptr(boring_sys::SSL_alert_desc_string_long(alert.into())) };
    name.to_str().unwrap_or("unknown")
}
