//! A guest's calls to the gateway. Its certificate proves a key, and the record says whose that is.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures_util::future::OptionFuture;
use http::{Response, StatusCode};
use parking_lot::Mutex;
use qfaas_api::credentials::Identity;
use tokio::sync::Notify;

use super::{Pass, Record};
use crate::identity::KeyId;
use crate::{Body, platform_error};

/// An extension of each request from a guest whose record is live. Nothing on the wire can set it.
#[derive(Clone, Copy, Debug)]
pub struct AttestedCaller;

/// The keys that have been attested.
#[derive(Default)]
pub(crate) struct Callers(Mutex<HashMap<KeyId, Weak<Record>>>);

impl Callers {
    pub fn knows(&self, key: &KeyId) -> bool {
        self.0.lock().contains_key(key)
    }

    pub fn find(self: &Arc<Self>, key: KeyId) -> GuestCaller {
        let pass = RefCell::new(self.record(&key).as_ref().map(Record::pass));
        GuestCaller { callers: Arc::clone(self), key, pass, moved: Notify::new() }
    }

    fn record(&self, key: &KeyId) -> Option<Arc<Record>> {
        self.0.lock().get(key).and_then(Weak::upgrade)
    }

    pub(super) fn add(&self, key: KeyId, record: &Arc<Record>) {
        self.0.lock().insert(key, Arc::downgrade(record));
    }

    /// Unless a later record has the key by now.
    pub(super) fn forget(&self, key: &KeyId) {
        let mut records = self.0.lock();
        if records.get(key).is_some_and(|record| record.strong_count() == 0) {
            records.remove(key);
        }
    }
}

/// The guest behind one connection.
pub(crate) struct GuestCaller {
    callers: Arc<Callers>,
    key: KeyId,
    /// A ticket can outlive its record, so there may be none.
    pass: RefCell<Option<Pass>>,
    moved: Notify,
}

impl GuestCaller {
    /// Who is calling, or the answer for a call that may not run.
    pub async fn admit(&self) -> Result<Identity, Box<Response<Body>>> {
        if !self.pass.borrow().as_ref().is_some_and(|pass| pass.record.is_live()) {
            self.move_on();
        }
        let record = self.pass.borrow().as_ref().map(|pass| Arc::clone(&pass.record));
        let cause = match record {
            Some(record) if record.is_live() => return Ok(record.identity.clone()),
            Some(record) => match Box::pin(record.live()).await {
                Ok(()) => return Ok(record.identity.clone()),
                Err(cause) => cause,
            },
            None => "this gateway has no record of its key".to_owned(),
        };
        let message = format_args!(
            "The caller is a confidential worker without a live attestation: {cause}. The call did not run. \
             See the function's status."
        );
        Err(platform_error(StatusCode::FORBIDDEN, "caller-not-attested", message).into())
    }

    /// Resolves when the connection must be cut.
    pub async fn lapsed(&self) {
        loop {
            let (moved, pass) = (self.moved.notified(), self.pass.borrow().clone());
            tokio::select! {
                biased;
                () = moved => {}
                Some(()) = OptionFuture::from(pass.as_ref().map(|pass| pass.lapsed(|| ()))) => {
                    if !self.move_on() {
                        return;
                    }
                }
            }
        }
    }

    /// A guest outlives its deployment, and the next one makes a new record for the same key.
    fn move_on(&self) -> bool {
        let mut pass = self.pass.borrow_mut();
        let is_next = |latest: &Arc<Record>| {
            latest.is_live() && pass.as_ref().is_none_or(|pass| !Arc::ptr_eq(&pass.record, latest))
        };
        let Some(next) = self.callers.record(&self.key).filter(is_next) else { return false };
        *pass = Some(next.pass());
        self.moved.notify_waiters();
        true
    }
}
