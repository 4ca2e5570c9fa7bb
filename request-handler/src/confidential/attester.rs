//! The thread that gets reports, so that calls go on meanwhile.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};

use qfaas_attestation::Evidence;
use qfaas_attestation::source::{Source, SourceError};
use tokio::sync::oneshot;

/// Further requests are refused: the source is stuck, and their gateways will have given up.
const MAX_WAITING: usize = 4;

type Request = ([u8; 64], oneshot::Sender<Result<Evidence, SourceError>>);

pub struct Attester(SyncSender<Request>);

impl Attester {
    /// Call it before the confinement, which passes on to every later thread.
    pub fn start(source: Source) -> io::Result<Self> {
        let (sender, requests) = sync_channel::<Request>(MAX_WAITING);
        std::thread::Builder::new().name("attester".to_owned()).spawn(move || {
            for (report_data, reply) in requests.iter().filter(|(_, reply)| !reply.is_closed()) {
                let _ = reply.send(source.evidence(&report_data));
            }
        })?;
        Ok(Self(sender))
    }

    pub async fn evidence(&self, report_data: [u8; 64]) -> Result<Evidence, String> {
        let (reply, answer) = oneshot::channel();
        self.0.try_send((report_data, reply)).map_err(|_| "earlier requests for a report still wait")?;
        answer.await.map_err(|_| "the thread that gets reports has ended")?.map_err(|it| it.to_string())
    }
}
