//! Collecting every ticket of a connection. quiche itself holds only the last.

use std::ffi::c_int;
use std::sync::LazyLock;

use boring::error::ErrorStack;
use boring::ex_data::Index;
use boring::ssl::{SslContext, SslRef, SslSessionRef};
use foreign_types::ForeignTypeRef;
use quiche::Config;

use super::config::link_config;
use crate::CredentialsError;
use crate::identity::{Keys, Protocol};

type Sink = Box<dyn Fn(Vec<u8>) + Send + Sync>;

static SINK: LazyLock<Result<Index<SslContext, Sink>, ErrorStack>> = LazyLock::new(SslContext::new_ex_index);

/// For one connection. `keep` gets its tickets in the form that `Connection::set_session` reads.
pub(crate) fn collecting_config(
    keys: &Keys,
    post_quantum: bool,
    keep: impl Fn(Vec<u8>) + Send + Sync + 'static,
) -> Result<Config, CredentialsError> {
    let mut context = keys.client_context(Protocol::Quic, post_quantum)?;
    context.set_ex_data(SINK.clone()?, Box::new(keep));
    let raw = context.as_ptr();
    let config = link_config(context)?;
    // SAFETY: `config` keeps the context alive, and no connection uses it yet. The `boring` crate's own
    // callback won't do: quiche replaces it, and it aborts on a connection that quiche has made.
    unsafe { boring_sys::SSL_CTX_sess_set_new_cb(raw, Some(collect)) };
    Ok(config)
}

unsafe extern "C" fn collect(ssl: *mut boring_sys::SSL, session: *mut boring_sys::SSL_SESSION) -> c_int {
    // SAFETY: BoringSSL passes both, and they live until this returns.
    let (ssl, session) = unsafe { (SslRef::from_ptr(ssl), SslSessionRef::from_ptr(session)) };
    let sink = SINK.as_ref().ok().and_then(|index| ssl.ssl_context().ex_data(*index));
    if let Some((keep, session)) = sink.zip(session.to_der().ok()) {
        let with_length = |part: &[u8]| [&(part.len() as u64).to_be_bytes(), part].concat();
        keep([&session[..], peer_parameters(ssl)].map(with_length).concat());
    }
    // The session stays BoringSSL's to free.
    0
}

fn peer_parameters(ssl: &SslRef) -> &[u8] {
    let (mut start, mut length) = (std::ptr::null(), 0);
    // SAFETY: BoringSSL gives a buffer of that length, which lives as long as the connection does.
    unsafe {
        boring_sys::SSL_get_peer_quic_transport_params(ssl.as_ptr(), &mut start, &mut length);
        if length == 0 { &[] } else { std::slice::from_raw_parts(start, length) }
    }
}
