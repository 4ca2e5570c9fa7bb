//! Notices HTTP/3 clients that cancel a call. tokio-quiche sees a STOP_SENDING frame only when it
//! next writes to that stream, so a function that has not answered yet would run on.

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_quiche::http3::driver::OutboundFrame;
use tokio_quiche::metrics::Metrics;
use tokio_quiche::quic::{HandshakeInfo, QuicheConnection};
use tokio_quiche::{ApplicationOverQuic, QuicResult, ServerH3Driver};

/// The HTTP/3 driver, and a count of the streams that its client has stopped.
pub(super) struct Watched {
    driver: ServerH3Driver,
    stops: watch::Sender<u64>,
    questions: mpsc::UnboundedReceiver<Question>,
}

/// Is this stream gone? A call has one question open at most.
type Question = (u64, oneshot::Sender<bool>);

#[derive(Clone)]
pub(super) struct Stops(watch::Receiver<u64>, mpsc::UnboundedSender<Question>);

pub(super) fn watch(driver: ServerH3Driver) -> (Watched, Stops) {
    let (stops, seen) = watch::channel(0);
    let (ask, questions) = mpsc::unbounded_channel();
    (Watched { driver, stops, questions }, Stops(seen, ask))
}

impl Stops {
    /// Resolves when the client no longer wants the answer that goes to `stream`.
    pub async fn caller_left(mut self, id: u64, stream: mpsc::Sender<OutboundFrame>) {
        let nudge = async {
            while self.0.changed().await.is_ok() {
                // The driver misses a stop that came with the last acknowledgement: quiche has forgotten
                // that stream by the time it looks.
                let (answer, is_gone) = oneshot::channel();
                let _ = self.1.send((id, answer));
                // It sends nothing, but the driver looks at the stream. A full queue does that too.
                let _ = stream.try_send(OutboundFrame::Body(Bytes::new(), false));
                if is_gone.await != Ok(false) {
                    return;
                }
            }
        };
        tokio::select! {
            () = stream.closed() => {}
            () = nudge => {}
        }
    }
}

impl ApplicationOverQuic for Watched {
    fn process_reads(&mut self, quic: &mut QuicheConnection) -> QuicResult<()> {
        let stops = quic.stats().stopped_stream_count_remote;
        self.stops.send_if_modified(|known| std::mem::replace(known, stops) != stops);
        self.driver.process_reads(quic)
    }

    fn on_conn_established(
        &mut self,
        quic: &mut QuicheConnection,
        handshake: &HandshakeInfo,
    ) -> QuicResult<()> {
        self.driver.on_conn_established(quic, handshake)
    }

    fn should_act(&self) -> bool {
        self.driver.should_act()
    }

    fn wait_for_data(&mut self, quic: &mut QuicheConnection) -> impl Future<Output = QuicResult<()>> + Send {
        self.driver.wait_for_data(quic)
    }

    fn process_writes(&mut self, quic: &mut QuicheConnection) -> QuicResult<()> {
        self.driver.process_writes(quic)?;
        while let Ok((id, answer)) = self.questions.try_recv() {
            let _ = answer.send(quic.stream_capacity(id).is_err());
        }
        Ok(())
    }

    fn on_conn_close<M: Metrics>(
        &mut self,
        quic: &mut QuicheConnection,
        metrics: &M,
        outcome: &QuicResult<()>,
    ) {
        self.driver.on_conn_close(quic, metrics, outcome);
    }
}
