//! Notices HTTP/3 clients that cancel a call. tokio-quiche sees a STOP_SENDING frame only when it
//! next writes to that stream, so a function that has not answered yet would run on.
//! It can also end a connection during its handshake, for which tokio-quiche has no command.

use std::future::pending;
use std::io;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_quiche::http3::driver::OutboundFrame;
use tokio_quiche::metrics::Metrics;
use tokio_quiche::quic::{HandshakeInfo, QuicheConnection};
use tokio_quiche::quiche::h3::WireErrorCode;
use tokio_quiche::{ApplicationOverQuic, QuicResult, ServerH3Driver};

/// The HTTP/3 driver, and a count of the streams that its client has stopped.
pub(super) struct Watched {
    driver: ServerH3Driver,
    stops: watch::Sender<u64>,
    questions: mpsc::UnboundedReceiver<Question>,
    /// `None` once its sender is gone.
    hang_up: Option<oneshot::Receiver<()>>,
}

/// Is this stream gone? A call has one question open at most.
type Question = (u64, oneshot::Sender<bool>);

#[derive(Clone)]
pub(super) struct Stops(watch::Receiver<u64>, mpsc::UnboundedSender<Question>);

pub(super) fn watch(driver: ServerH3Driver, hang_up: oneshot::Receiver<()>) -> (Watched, Stops) {
    let (stops, seen) = watch::channel(0);
    let (ask, questions) = mpsc::unbounded_channel();
    (Watched { driver, stops, questions, hang_up: Some(hang_up) }, Stops(seen, ask))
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

    /// Also before the handshake's end, when only `wait_for_data` and `on_conn_close` are called.
    fn should_act(&self) -> bool {
        true
    }

    async fn wait_for_data(&mut self, quic: &mut QuicheConnection) -> QuicResult<()> {
        let Self { driver, hang_up, .. } = self;
        let ordered = async {
            if let Some(order) = hang_up.as_mut()
                && order.await.is_ok()
            {
                return;
            }
            *hang_up = None;
            pending().await
        };
        tokio::select! {
            biased;
            () = ordered => {}
            outcome = driver.wait_for_data(quic), if driver.should_act() => return outcome,
        }
        // It fails only if the connection is closing already.
        let _ = quic.close(true, WireErrorCode::NoError as u64, b"too many connections");
        Err(io::Error::from(io::ErrorKind::ConnectionAborted).into())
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
        if self.driver.should_act() {
            self.driver.on_conn_close(quic, metrics, outcome);
        }
    }
}
