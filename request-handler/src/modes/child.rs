//! The process that serves one call, in the modes that fork.

use std::ffi::OsString;
use std::io;
use std::pin::pin;

use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use qfaas_transport::{Body, BoxError};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use crate::errors::{function_failed, handler_error};
use crate::log::{Relay, STDERR};
use crate::process::{Exit, Group, Launcher};
use crate::settings::BUFFER_LIMIT_VARIABLE;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("can't run {program:?}: {cause}. The call did not run")]
    Spawn { program: String, cause: io::Error },
    #[error("the function {exit}{}{last_lines}", if last_lines.is_empty() { "" } else { ". Its last log lines:\n" })]
    Exited { exit: Exit, last_lines: String },
    #[error("the request's body was cut short, so the function was stopped: {0}")]
    Input(BoxError),
    #[error("can't read the function's output: {0}")]
    Output(#[from] io::Error),
    #[error(
        "the function's output passes {BUFFER_LIMIT_VARIABLE} ({0} bytes), so it was stopped: \
         raise that in the function's environment, or use mode streaming"
    )]
    OutputTooLarge(usize),
    #[error("the function was stopped")]
    Stopped,
}

impl RunError {
    pub fn into_response(self) -> Response<Body> {
        match self {
            Self::Spawn { .. } => handler_error(StatusCode::INTERNAL_SERVER_ERROR, "cannot-start", self),
            Self::Input(_) => handler_error(StatusCode::BAD_REQUEST, "request-body", self),
            Self::OutputTooLarge(_) => {
                handler_error(StatusCode::INTERNAL_SERVER_ERROR, "output-too-large", self)
            }
            _ => function_failed(self),
        }
    }
}

/// Where a process's standard error goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Stderr {
    ToLog,
    ToOutput,
}

pub struct Child {
    group: Group,
    stdin: pipe::Sender,
    stdout: pipe::Receiver,
    stderr: Option<Relay>,
    quote_stderr: bool,
}

impl Child {
    pub fn spawn(
        launcher: &Launcher,
        variables: Vec<(String, OsString)>,
        stderr: Stderr,
    ) -> Result<Self, RunError> {
        let spawn = || {
            let ((its_stdin, stdin), (stdout, its_stdout)) = (io::pipe()?, io::pipe()?);
            let (stderr, its_stderr) = match stderr {
                Stderr::ToLog => {
                    Relay::start(&STDERR, launcher.logs).map(|(relay, end)| (Some(relay), end))?
                }
                Stderr::ToOutput => (None, its_stdout.try_clone()?),
            };
            let stdin = pipe::Sender::from_owned_fd(stdin.into())?;
            let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
            let group = launcher.spawn(|command| {
                command.envs(variables).stdin(its_stdin).stdout(its_stdout).stderr(its_stderr);
            })?;
            Ok(Self { group, stdin, stdout, stderr, quote_stderr: launcher.logs.quoted_in_errors })
        };
        spawn().map_err(|cause| RunError::Spawn { program: launcher.program().to_owned(), cause })
    }

    /// As in a shell's `$(...)`, the call is over when the process has exited and its output has ended.
    pub async fn run(
        self,
        input: Body,
        read_output: impl AsyncFnOnce(pipe::Receiver) -> Result<(), RunError>,
    ) -> Result<(), RunError> {
        let Self { stdin, stdout, stderr, quote_stderr, .. } = self;
        let mut stdin = Some(stdin);
        // Declared later, so dropped sooner: a process that is stopped must die before its input
        // closes, or it would take a part of the body for the whole.
        let group = self.group;
        let finishing = pin!(async {
            read_output(stdout).await?;
            Ok::<_, RunError>(group.exited().await)
        });
        let exit = tokio::select! {
            error = feed(input, &mut stdin) => return Err(RunError::Input(error)),
            exit = finishing => exit?,
        };
        if exit.is_success() {
            return Ok(());
        }
        group.signal(Signal::KILL);
        let mut last_lines = String::new();
        if let Some(stderr) = stderr.filter(|_| quote_stderr) {
            stderr.finished().await;
            last_lines = stderr.last_lines();
        }
        Err(RunError::Exited { exit, last_lines })
    }

    /// Runs it with all of its output kept in `output`, whatever the outcome.
    pub async fn run_buffered(
        self,
        input: Vec<u8>,
        output: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), RunError> {
        let keep = async |stdout: pipe::Receiver| {
            let length = stdout.take((limit as u64).saturating_add(1)).read_to_end(output).await?;
            if length > limit { Err(RunError::OutputTooLarge(limit)) } else { Ok(()) }
        };
        self.run(bytes::Bytes::from(input).into(), keep).await
    }
}

/// Returns only if the body is cut. What the process doesn't want is read and dropped.
async fn feed(mut input: Body, stdin: &mut Option<pipe::Sender>) -> BoxError {
    while let Some(frame) = input.frame().await {
        match (frame.map(Frame::into_data), stdin.as_mut()) {
            (Err(error), _) => return error,
            (Ok(Ok(data)), Some(pipe)) => {
                if pipe.write_all(&data).await.is_err() {
                    *stdin = None;
                }
            }
            (Ok(_), _) => {}
        }
    }
    *stdin = None;
    std::future::pending().await
}
