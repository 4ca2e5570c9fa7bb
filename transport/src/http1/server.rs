//! The answering side of the `tcp` transport.

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;

use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use crate::admission::Admission;
use crate::{SILENCE_LIMIT, Service, headers, upgrade};

pub(crate) async fn serve<S: Service>(listener: TcpListener, admission: Rc<Admission<S>>) {
    loop {
        let (stream, _) = crate::socket::accept(&listener).await;
        tokio::task::spawn_local(serve_connection(stream, Rc::clone(&admission)));
    }
}

async fn serve_connection<S: Service>(stream: TcpStream, admission: Rc<Admission<S>>) -> hyper::Result<()> {
    let activity = Rc::clone(&admission.activity);
    let _open = activity.connections.mark();
    // The caller closes first, or its next request could meet a closing connection.
    let idle_limit = admission.acceptor.settings.keepalive + SILENCE_LIMIT;
    let service = hyper::service::service_fn(move |request| {
        let (mut request, switch) = upgrade::accept(request);
        headers::strip_hop_by_hop(request.headers_mut());
        let answer = Rc::clone(&admission).answer(request, None);
        async { Ok::<_, Infallible>(upgrade::finish(switch, answer.await)) }
    });
    let mut connection = pin!(
        hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(idle_limit)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
    );
    tokio::select! {
        biased;
        ended = connection.as_mut() => return ended,
        () = activity.time_to_close() => connection.as_mut().graceful_shutdown(),
    }
    connection.await
}
