//! A handler's life, from the provider's side of the control socket.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

mod rig;

use std::net::{TcpListener, UdpSocket};

use qfaas_api::control::FromHandler;
use rig::{Rig, call, is_alive, run, until};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const HTTP: &[(&str, &str)] = &[("mode", "http")];
const WAITS_FOR_GO: &str = "echo $$ > begun; until [ -e go ]; do sleep 0.01; done; echo done";

#[test]
fn calls_go_both_ways_before_and_after_a_renewal() {
    run(async {
        let mut rig = Rig::start("echo $QFAAS_SOCKET", &[]).await;
        let link = rig.ready().await;
        for _ in 0..2 {
            let socket = call(&link).await.unwrap().unwrap();
            let mut stream = UnixStream::connect(socket.trim()).await.unwrap();
            stream.write_all(b"GET /function/other HTTP/1.1\r\nConnection: close\r\n\r\n").await.unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            assert!(answer.contains(&rig::function().to_string()), "{answer}");
            assert!(answer.contains("to-gateway;dur="), "{answer}");

            rig.renew().await;
            assert_eq!(rig.receive().await, FromHandler::Renewed);
        }
    });
}

#[test]
fn a_function_that_does_not_listen_is_not_ready() {
    run(async {
        let mut rig = Rig::start("echo $PORT > port; sleep 60", HTTP).await;
        let port = rig.written("port").await;
        rig.renew().await;
        assert_eq!(rig.receive().await, FromHandler::Renewed);
        let _function = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
        rig.ready().await;
    });
}

#[test]
fn a_silent_gateway_is_dialled_before_ready_and_does_not_prevent_it() {
    run(async {
        let gateway = UdpSocket::bind("127.0.0.1:0").unwrap();
        gateway.set_nonblocking(true).unwrap();
        let _fallback = TcpListener::bind(gateway.local_addr().unwrap());
        let silent = gateway.local_addr().ok();
        // Only a server's readiness waits for the handshake.
        let mut server = Rig::start_with_gateway(silent, "echo $PORT > port; sleep 60", HTTP).await;
        let _function = TcpListener::bind(format!("127.0.0.1:{}", server.written("port").await)).unwrap();
        server.ready().await;
        assert!(gateway.recv(&mut [0; 2048]).unwrap() >= 1200);

        let mut rig = Rig::start_with_gateway(silent, "echo served", &[]).await;
        assert_eq!(call(&rig.ready().await).await.unwrap().unwrap(), "served\n");
    });
}

#[test]
fn the_handlers_memory_is_closed_to_its_function() {
    run(async {
        let script =
            "for pid in $$ $PPID; do (: < /proc/$pid/mem) 2> /dev/null && echo open || echo closed; done";
        let mut rig = Rig::start(script, &[]).await;
        assert_eq!(call(&rig.ready().await).await.unwrap().unwrap(), "open\nclosed\n");
    });
}

#[test]
fn a_start_that_fails_says_why() {
    run(async {
        let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
        let taken = format!("http://{}", stranger.local_addr().unwrap());
        for (script, variable, reason) in [
            ("exit 3", ("a", "b"), "the function exited with status 3"),
            ("exit 0", ("a", "b"), "the function exited with status 0"),
            ("kill -9 $$", ("a", "b"), "killed by signal 9"),
            ("", ("fprocess", "no-such-program"), "\"no-such-program\": it is not found on PATH"),
            ("", ("fprocess", "./run"), "not an executable file"),
            ("", ("jwt_auth", "true"), "jwt_auth"),
            ("", ("upstream_url", &taken), "another process listens there"),
        ] {
            let failure = Rig::start(script, &[HTTP[0], variable]).await.failure().await;
            assert!(failure.contains(reason), "{failure}");
        }
    });
}

#[test]
fn a_full_handler_rejects_and_runs_nothing() {
    run(async {
        let mut rig = Rig::start(WAITS_FOR_GO, &[("max_inflight", "1")]).await;
        let link = rig.ready().await;
        let first = call(&link);
        rig.written("begun").await;
        assert!(!call(&link).await.unwrap().unwrap_err().may_have_run());
        std::fs::write(rig.path("go"), "").unwrap();
        assert_eq!(first.await.unwrap().unwrap(), "done\n");
        assert_eq!(call(&link).await.unwrap().unwrap(), "done\n");
    });
}

#[test]
fn sigterm_lets_open_calls_finish() {
    run(async {
        let mut rig = Rig::start(WAITS_FOR_GO, &[]).await;
        let open = call(&rig.ready().await);
        rig.written("begun").await;
        rig.signal(Signal::TERM);
        assert!(matches!(rig.receive().await, FromHandler::Stopping { .. }));
        rig.renew().await;
        assert_eq!(rig.receive().await, FromHandler::Renewed);
        std::fs::write(rig.path("go"), "").unwrap();
        assert_eq!(open.await.unwrap().unwrap(), "done\n");
        assert!(rig.handler.wait().await.unwrap().success());
        assert_eq!(std::fs::read_dir(rig.path("run")).unwrap().count(), 0);
    });
}

#[test]
fn a_server_is_signalled_only_after_its_last_answer() {
    run(async {
        let mut rig = Rig::start("echo $$ > pid; echo $PORT > port; exec sleep 90", HTTP).await;
        let (port, pid) = (rig.written("port").await, rig.written("pid").await);
        let server = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await.unwrap();
        let open = call(&rig.ready().await);
        let mut stream = loop {
            let (mut stream, _) = server.accept().await.unwrap();
            // The readiness probe sends nothing.
            if stream.read(&mut [0; 4096]).await.unwrap() > 0 {
                break stream;
            }
        };
        rig.signal(Signal::TERM);
        assert!(matches!(rig.receive().await, FromHandler::Stopping { .. }));
        rig.renew().await;
        assert_eq!(rig.receive().await, FromHandler::Renewed);
        assert!(is_alive(&pid));
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone").await.unwrap();
        assert_eq!(open.await.unwrap().unwrap(), "done");
        assert!(rig.handler.wait().await.unwrap().success() && !is_alive(&pid));
    });
}

#[test]
fn sigterm_reaches_the_function_and_one_that_ignores_it_is_killed() {
    run(async {
        let script = "trap 'echo yes > told' TERM; echo $$ > pid; while :; do sleep 0.1; done";
        let mut rig = Rig::start(script, HTTP).await;
        let pid = rig.written("pid").await;
        rig.signal(Signal::TERM);
        assert!(rig.handler.wait().await.unwrap().success());
        assert!(rig.path("told").exists() && !is_alive(&pid));
    });
}

#[test]
fn nothing_outlives_the_provider_not_even_a_daemon() {
    run(async {
        let mut rig = Rig::start("setsid sh -c 'sleep 90 & echo $! > daemon; wait' & sleep 90", HTTP).await;
        let daemon = rig.written("daemon").await;
        rig.control = None;
        rig.handler.wait().await.unwrap();
        assert!(!is_alive(&daemon) && !rig.path("run").exists());
    });
}

#[test]
fn the_functions_group_dies_with_a_killed_handler() {
    run(async {
        let mut rig = Rig::start("sleep 90 & echo $$ $! > pids; wait", HTTP).await;
        let pids = rig.written("pids").await;
        rig.renew().await;
        assert_eq!(rig.receive().await, FromHandler::Renewed);
        rig.signal(Signal::KILL);
        until(|| (!pids.split(' ').any(is_alive)).then_some(())).await;
    });
}

#[test]
fn calls_leave_no_process_or_zombie() {
    run(async {
        let mut rig = Rig::start("sleep 90 > /dev/null & echo $$ $!", &[]).await;
        let link = rig.ready().await;
        for _ in 0..20 {
            let pids = call(&link).await.unwrap().unwrap();
            let exists = |pid| std::path::Path::new("/proc").join(pid).exists();
            until(|| (!pids.split_whitespace().any(exists)).then_some(())).await;
        }
    });
}

#[test]
fn on_its_own_it_says_how_to_run_it() {
    for (arguments, advice) in
        [(&[][..], "fprocess is not set"), (&["--control-fd", "99"], "--control-fd 99")]
    {
        let output =
            std::process::Command::new(env!("CARGO_BIN_EXE_qfaas-handler")).args(arguments).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(advice));
    }
}
