//! One fred client, used until it fails and then replaced whole.
//!
//! fred's own reconnection stays off. It replays commands, which would apply them twice, and it
//! can wedge after a redirect or a demotion. A new client also finds the current primary and slot
//! map, and cannot be used before the log's epoch has been checked on it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fred::clients::Client;
use fred::error::{Error, ErrorKind};
use fred::interfaces::ClientLike;
use fred::types::config::{Config, ConnectionConfig, Options, PerformanceConfig, TcpConfig};
use fred::types::{ClusterHash, CustomCommand, Value};
use parking_lot::RwLock;
use tokio_util::task::AbortOnDropHandle;

use super::script::Script;
use crate::store::StoreError;

/// The least time allowed for DNS, TLS, login and discovery. No request waits for it.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REDIRECTIONS: u32 = 3;
/// A call gets one more timeout for each of these that it sends.
const BYTES_PER_TIMEOUT: usize = 1 << 20;

pub(super) struct Connection {
    client: Client,
    timeout: Duration,
    /// Dropping a client would leave its task and sockets behind.
    _task: Option<AbortOnDropHandle<Result<(), Error>>>,
}

impl Connection {
    async fn open(config: &Config, timeout: Duration) -> Result<Self, StoreError> {
        let patience = CONNECT_TIMEOUT.max(timeout);
        let connection = ConnectionConfig {
            connection_timeout: patience,
            internal_command_timeout: patience,
            // With no reconnect policy, only a redirect uses up an attempt.
            max_redirections: MAX_REDIRECTIONS,
            max_command_attempts: MAX_REDIRECTIONS + 1,
            reconnect_errors: Vec::new(),
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let performance = PerformanceConfig { default_command_timeout: timeout, ..PerformanceConfig::default() };
        let client = Client::new(config.clone(), Some(performance), Some(connection), None);
        let mut task = None;
        // A silent seed or sentinel uses up its own patience before the next one is tried.
        let connected = tokio::time::timeout(patience * 4, client.wait_for_connect());
        // In this order, so that it is listening before the task can report.
        let (connected, ()) =
            tokio::join!(biased; connected, async { task = Some(AbortOnDropHandle::new(client.connect())) });
        match connected {
            Ok(Ok(())) => Ok(Self { client, timeout, _task: task }),
            Ok(Err(error)) => Err(StoreError::Unreachable(format!("cannot connect to Redis: {}", error.details()))),
            Err(_) => Err(StoreError::Unreachable("timed out connecting to Redis".into())),
        }
    }

    /// Sends a command whose argument at `key_at` picks the shard, allowing it `extra` time.
    pub(super) async fn send(
        &self,
        name: &'static str,
        key_at: usize,
        args: Vec<Value>,
        extra: Duration,
    ) -> Result<Value, Error> {
        let command = CustomCommand::new_static(name, ClusterHash::Offset(key_at), false);
        if extra.is_zero() {
            return self.client.custom(command, args).await;
        }
        let options = Options { timeout: Some(self.timeout + extra), ..Options::default() };
        self.client.with_options(&options).custom(command, args).await
    }

    pub(super) async fn eval(&self, script: &Script, keys: &[Bytes], args: &[Value]) -> Result<Value, Error> {
        let sent: usize = args.iter().filter_map(Value::as_bytes).map(<[u8]>::len).sum();
        let extra = self.timeout.saturating_mul(u32::try_from(sent / BYTES_PER_TIMEOUT).unwrap_or(u32::MAX));
        let with = |script: Bytes| {
            let head = [Value::Bytes(script), Value::Integer(keys.len() as i64)];
            head.into_iter().chain(keys.iter().cloned().map(Value::Bytes)).chain(args.iter().cloned()).collect()
        };
        match self.send("EVALSHA", 2, with(script.sha.clone()), extra).await {
            Err(error) if error.details().starts_with("NOSCRIPT") => {
                self.send("EVAL", 2, with(Bytes::from_static(script.source.as_bytes())), extra).await
            }
            reply => reply,
        }
    }
}

/// Holds a connection while it works.
#[derive(Default)]
pub(super) struct Line(RwLock<Option<Arc<Connection>>>);

impl Line {
    pub(super) fn current(&self) -> Result<Arc<Connection>, StoreError> {
        self.0.read().clone().ok_or_else(|| StoreError::Unreachable("not connected to Redis".into()))
    }

    pub(super) async fn connect(&self, config: &Config, timeout: Duration) -> Result<Arc<Connection>, StoreError> {
        if let Ok(connection) = self.current() {
            return Ok(connection);
        }
        let connection = Arc::new(Connection::open(config, timeout).await?);
        *self.0.write() = Some(connection.clone());
        Ok(connection)
    }

    pub(super) fn hang_up(&self) {
        self.0.write().take();
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        let details = error.details();
        match details.split(' ').next() {
            Some("OOM" | "WRONGTYPE") => Self::Refused(details.to_owned()),
            Some("MOVED" | "CROSSSLOT") => {
                Self::Unreachable(format!("{details}; a Redis Cluster needs a redis-cluster:// URL"))
            }
            _ if *error.kind() == ErrorKind::Timeout => Self::Unreachable("Redis did not answer in time".into()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}
