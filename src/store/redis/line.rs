//! Keeps one connection to a server, in the background. While there is none, calls fail at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::address::Endpoint;
use super::connection::{Connection, Dialer};
use super::request::{Failure, Request};
use crate::store::StoreError;

const REDIAL: Duration = Duration::from_millis(100);

enum State {
    Dialing,
    Up(Arc<Connection>),
    Down(String),
}

/// Who reports it when a line fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reporter {
    Line,
    /// The breaker, or another line to the same server.
    Other,
}

pub(super) struct Line {
    /// For callers who go one at a time.
    pub(super) turn: Mutex<()>,
    state: watch::Receiver<State>,
    made: Instant,
    _task: AbortOnDropHandle<()>,
}

impl Line {
    pub(super) fn new(runtime: &Handle, dialer: Arc<Dialer>, server: Endpoint, reporter: Reporter) -> Self {
        let (sender, state) = watch::channel(State::Dialing);
        let task = runtime.spawn(async move { keep(&dialer, &server, reporter, &sender).await });
        Self { turn: Mutex::default(), state, made: Instant::now(), _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(*self.state.borrow(), State::Down(_))
    }

    /// Waits for it only while the line is younger than `limit`.
    pub(super) async fn connection(&self, limit: Duration) -> Result<Arc<Connection>, Failure> {
        if matches!(*self.state.borrow(), State::Dialing) && self.made.elapsed() < limit {
            let _ = timeout_at(self.made + limit, self.dialed()).await;
        }
        self.current()
    }

    /// Waits for the end of a first attempt to connect.
    pub(super) async fn dialed(&self) -> Result<(), Failure> {
        let _ = self.state.clone().wait_for(|state| !matches!(state, State::Dialing)).await;
        self.current().map(drop)
    }

    fn current(&self) -> Result<Arc<Connection>, Failure> {
        match &*self.state.borrow() {
            State::Up(connection) => Ok(connection.clone()),
            State::Dialing => Err(Failure::Down("still connecting to Redis".into())),
            State::Down(cause) => Err(Failure::Down(cause.clone())),
        }
    }
}

async fn keep(dialer: &Dialer, server: &Endpoint, reporter: Reporter, state: &watch::Sender<State>) {
    loop {
        let began = Instant::now();
        match connect(dialer, server).await {
            Ok(connection) => {
                let was = state.send_replace(State::Up(connection.clone()));
                if reporter == Reporter::Line && matches!(was, State::Down(_)) {
                    tracing::info!(%server, "the shard is back");
                }
                connection.closed().await;
                state.send_replace(State::Dialing);
                sleep_until(began + REDIAL).await;
            }
            Err(cause) => {
                if reporter == Reporter::Line && !matches!(*state.borrow(), State::Down(_)) {
                    tracing::warn!(%cause, "a shard is down; serving its keys without L2");
                }
                state.send_replace(State::Down(cause.to_string()));
                sleep(REDIAL).await;
            }
        }
    }
}

/// A server that is too slow for requests counts as down, so that no request finds that out.
async fn connect(dialer: &Dialer, server: &Endpoint) -> Result<Arc<Connection>, StoreError> {
    let connection = dialer.dial(server).await?;
    connection.send(&Request::new("PING", []), dialer.timeout).await?;
    Ok(Arc::new(connection))
}
