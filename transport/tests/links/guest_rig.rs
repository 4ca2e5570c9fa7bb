//! A gateway and a simulated guest, with the production verifier between them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use qfaas_api::confidential::{ClaimedState, Claims, Provision};
use qfaas_api::credentials::Identity;
use qfaas_api::function::FunctionId;
use qfaas_api::link::LinkSettings;
use qfaas_attestation::{Expected, Policy, SimulatedGuest, Simulator, Verifier};
use qfaas_transport::*;

use crate::relay::Relay;
use crate::rig::*;

pub const MINUTE: Duration = Duration::from_secs(60);

pub fn sealed() -> FunctionId {
    FunctionId::parse("sealed").unwrap()
}

/// The report's id, or the checks that failed.
pub fn verify(proof: &Proof) -> Result<[u8; 32], String> {
    let text = format!(
        "version = 1
         [machines.m]
         product = 'turin'
         chips = ['53494d554c415445']
         minimum_tcb = {{ fmc = 1, bootloader = 1, tee = 1, snp = 4, microcode = 81 }}
         [functions.sealed]
         simulated = true
         machines = ['m']
         measurements = ['{}']
         host_data = ['{}']",
        "11".repeat(48),
        "22".repeat(32)
    );
    let policy = Policy::parse(&text, "policy.toml".as_ref()).unwrap();
    let evidence = serde_json::from_slice(&proof.evidence).unwrap();
    let expected = Expected { report_data: proof.report_data, confined: true };
    let verdict =
        Verifier::default().verify(&policy, &sealed(), &evidence, &expected, jiff::Timestamp::now());
    verdict.map(|attested| *attested.report.report_id()).map_err(|refusal| refusal.checks())
}

type Forgery = Box<dyn Fn([u8; 64]) -> LocalBoxFuture<'static, Vec<u8>>>;

pub struct Handler {
    chip: Simulator,
    pub reports: Cell<usize>,
    pub provisions: RefCell<Vec<Provision>>,
    /// Answers in place of the chip.
    pub forgery: RefCell<Option<Forgery>>,
}

impl Handler {
    pub fn report(&self, report_data: &[u8; 64]) -> Vec<u8> {
        serde_json::to_vec(&self.chip.attest(report_data).unwrap()).unwrap()
    }
}

impl Guest for Handler {
    fn claims(&self) -> Claims {
        let configuration = String::new();
        Claims {
            state: ClaimedState::Bound,
            function: sealed(),
            revision: 1,
            configuration,
            unisolated: None,
        }
    }

    fn evidence(&self, report_data: [u8; 64]) -> LocalBoxFuture<'_, Result<Vec<u8>, String>> {
        self.reports.set(self.reports.get() + 1);
        let forged = self.forgery.borrow().as_ref().map(|forge| forge(report_data));
        Box::pin(async move {
            Ok(match forged {
                Some(forged) => forged.await,
                None => self.report(&report_data),
            })
        })
    }

    fn provision(&self, provision: Provision) -> LocalBoxFuture<'_, Result<(), String>> {
        self.provisions.borrow_mut().push(provision);
        Box::pin(async { Ok(()) })
    }
}

pub struct GuestWorker {
    pub address: SocketAddr,
    pub keyring: Arc<Keyring>,
    pub handler: Rc<Handler>,
    pub function: Rc<Function>,
    pub server: Server,
}

impl GuestWorker {
    pub fn start(keyring: Arc<Keyring>, settings: LinkSettings) -> Self {
        let listener = Listener::bind(ANY_PORT, settings.transport).unwrap();
        let chip = Simulator::new(SimulatedGuest::new([0x11; 48], [0x22; 32])).unwrap();
        let (reports, provisions, forgery) = Default::default();
        let (handler, function) = (Rc::new(Handler { chip, reports, provisions, forgery }), Function::new());
        let (address, acceptor) = (listener.address(), Acceptor::new(Arc::clone(&keyring), settings));
        let server = listener.serve_guest(acceptor, Rc::clone(&function), handler.clone()).unwrap();
        Self { address, keyring, handler, function, server }
    }

    pub fn runs(&self) -> usize {
        self.function.runs.get()
    }
}

/// The guest is behind a relay, and not attested yet.
pub struct GuestRig {
    pub authority: Authority,
    pub settings: LinkSettings,
    pub keyring: Arc<Keyring>,
    pub acceptor: Arc<Acceptor>,
    pub guest: GuestWorker,
    pub relay: Rc<Relay>,
    pub record: Arc<Record>,
}

impl GuestRig {
    pub fn new(settings: LinkSettings) -> Rc<Self> {
        let authority = Authority::generate().unwrap();
        let guest_keys = Keyring::for_guest(authority.certificate_pem(), sealed(), 1).unwrap();
        let guest = GuestWorker::start(guest_keys, settings);
        let keyring = Keyring::new(&credentials(&authority, &Identity::Gateway, HOUR)).unwrap();
        let acceptor = Acceptor::new(Arc::clone(&keyring), settings);
        let (relay, record) = (Relay::start(guest.address), Record::new(function("sealed"), &acceptor));
        Rc::new(Self { authority, settings, keyring, acceptor, guest, relay, record })
    }

    pub async fn attested(settings: LinkSettings) -> Rc<Self> {
        let rig = Self::new(settings);
        rig.attest(MINUTE).await.unwrap();
        rig
    }

    pub fn another_guest(&self) -> GuestWorker {
        let keyring = Keyring::for_guest(self.authority.certificate_pem(), sealed(), 1).unwrap();
        GuestWorker::start(keyring, self.settings)
    }

    /// As each gateway thread has one.
    pub fn link(&self) -> Link {
        let peer = Peer::guest(self.relay.address, Arc::clone(&self.record));
        Dialer::new(Arc::clone(&self.keyring), self.settings).link(peer)
    }

    pub async fn open(&self, address: SocketAddr) -> Result<Provisional, AttestError> {
        Provisional::open(address, &self.record, &self.keyring, self.settings).await
    }

    pub async fn challenge(&self, nonce: [u8; 32]) -> Challenged {
        self.open(self.relay.address).await.unwrap().challenge(nonce, MINUTE).await.unwrap()
    }

    pub async fn attest(&self, lifetime: Duration) -> Result<Attested, AttestError> {
        let challenged = self.challenge(random_key().0).await;
        let report_id = verify(&challenged.proof).map_err(AttestError::Refused)?;
        challenged.accept(report_id, lifetime).await
    }

    /// Does what a gateway does when a record runs short of tickets.
    pub fn keep_stocked(self: &Rc<Self>) {
        let rig = Rc::clone(self);
        tokio::task::spawn_local(async move {
            loop {
                rig.record.short_of_tickets().await;
                if let Err(error) = rig.attest(MINUTE).await {
                    return rig.record.revoke(&error.to_string());
                }
            }
        });
    }

    pub fn reports(&self) -> usize {
        self.guest.handler.reports.get()
    }
}
