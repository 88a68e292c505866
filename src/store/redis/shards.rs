//! Sends each entry's calls to the server that has its hash slot. Without a cluster, that is always
//! the one that has the log.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use fred::types::Value;
use fred::util::redis_keyslot;
use parking_lot::RwLock;
use tokio::runtime::Handle;

use super::address::Endpoint;
use super::connection::Dialer;
use super::line::{Line, Reporter};
use super::request::{Failure, Request, Route};
use crate::store::StoreError;

/// The most times that a cluster may send one call elsewhere, or tell it to try again.
const MAX_TRIES: usize = 8;
/// A slot that is on the move refuses a call for several keys until they are on one server.
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// Writes of this size have a connection of their own, so that reads do not queue behind them.
const BULK_BYTES: usize = 256 << 10;
/// A write gets one more timeout for each of these.
const BYTES_PER_TIMEOUT: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lane {
    Quick,
    Bulk,
}

/// The first and last slot of a range, and its server.
type Range = (u16, u16, Arc<Endpoint>);

type Lines = HashMap<(Arc<Endpoint>, Lane), Arc<Line>>;

pub(super) struct Shards {
    dialer: Arc<Dialer>,
    /// Lines run with the heartbeat, not on the runtime of whichever request first needs one.
    runtime: Handle,
    /// The server that has the log.
    home: Arc<Endpoint>,
    /// In order of slots. Empty without a cluster.
    map: RwLock<Vec<Range>>,
    map_is_doubted: AtomicBool,
    lines: RwLock<Lines>,
}

impl Shards {
    pub(super) fn new(dialer: Arc<Dialer>, home: Endpoint, is_cluster: bool) -> Self {
        let (map, lines) = Default::default();
        let shards = Self {
            dialer,
            runtime: Handle::current(),
            home: home.into(),
            map,
            map_is_doubted: is_cluster.into(),
            lines,
        };
        shards.home_line();
        shards
    }

    pub(super) fn home_line(&self) -> Arc<Line> {
        self.line(&self.home, Lane::Quick)
    }

    fn line(&self, server: &Arc<Endpoint>, lane: Lane) -> Arc<Line> {
        let key = (server.clone(), lane);
        if let Some(line) = self.lines.read().get(&key) {
            return line.clone();
        }
        let reporter = if *server == self.home || lane == Lane::Bulk { Reporter::Other } else { Reporter::Line };
        let new = || Arc::new(Line::new(&self.runtime, self.dialer.clone(), Endpoint::clone(server), reporter));
        self.lines.write().entry(key).or_insert_with(new).clone()
    }

    pub(super) fn is_cluster(&self) -> bool {
        !self.map.read().is_empty()
    }

    fn owner(&self, key: &[u8]) -> Arc<Endpoint> {
        let map = self.map.read();
        if map.is_empty() {
            return self.home.clone();
        }
        let slot = redis_keyslot(key);
        map.get(map.partition_point(|(_, last, _)| *last < slot)).map_or(&self.home, |(.., server)| server).clone()
    }

    pub(super) async fn call(&self, key: &[u8], request: &Request) -> Result<Value, StoreError> {
        let bytes = request.bytes();
        let lane = if bytes < BULK_BYTES { Lane::Quick } else { Lane::Bulk };
        let limit = self.dialer.timeout * u32::try_from(1 + bytes / BYTES_PER_TIMEOUT).unwrap_or(1);
        let (mut route, mut server) = (Route::Owner, self.owner(key));
        for _ in 0..MAX_TRIES {
            match self.send(&server, lane, route, request, limit).await {
                Err(Failure::Redirect(how, next)) => {
                    self.map_is_doubted.fetch_or(how == Route::Owner, Relaxed);
                    (route, server) = (how, next.into());
                }
                Err(Failure::Refused(cause)) if cause.starts_with("TRYAGAIN") => {
                    tokio::time::sleep(TRY_AGAIN_AFTER).await;
                    (route, server) = (Route::Owner, self.owner(key));
                }
                Err(Failure::Down(cause)) if server != self.home || lane == Lane::Bulk => {
                    return Err(StoreError::Partial(cause));
                }
                reply => return Ok(reply?),
            }
        }
        Err(StoreError::Refused("the key's hash slot is still moving between shards".into()))
    }

    async fn send(
        &self,
        server: &Arc<Endpoint>,
        lane: Lane,
        route: Route,
        request: &Request,
        limit: Duration,
    ) -> Result<Value, Failure> {
        let line = self.line(server, lane);
        // A large write's time starts when the one before it is through.
        let _turn = if lane == Lane::Bulk { Some(line.turn.lock().await) } else { None };
        line.connection(limit).await?.send_by(route, request, limit).await
    }

    /// Whether the cluster may have changed: a slot has moved, or a replica may have taken over.
    pub(super) fn take_doubt(&self) -> bool {
        let is_shard_down = || !self.map.read().is_empty() && self.lines.read().values().any(|line| line.is_down());
        self.map_is_doubted.swap(false, Relaxed) || is_shard_down()
    }

    /// Takes in a reply to `CLUSTER SLOTS`, and returns the servers in it.
    pub(super) fn remap(&self, reply: Value) -> Vec<Endpoint> {
        let mut map: Vec<_> = reply.into_array().into_iter().filter_map(|range| self.range(range)).collect();
        map.sort_unstable_by_key(|(first, ..)| *first);
        let servers: HashSet<_> = map.iter().map(|(.., server)| server.clone()).collect();
        *self.map.write() = map;
        self.lines.write().retain(|(server, _), _| *server == self.home || servers.contains(server));
        for server in &servers {
            self.line(server, Lane::Quick);
        }
        servers.into_iter().map(Arc::unwrap_or_clone).collect()
    }

    fn range(&self, range: Value) -> Option<Range> {
        let number = |value: &Value| u16::try_from(value.as_u64()?).ok();
        let [first, last, Value::Array(primary), ..] = &range.into_array()[..] else { return None };
        let [host, port, ..] = &primary[..] else { return None };
        let host = if host.is_null() { "".into() } else { host.as_str()? };
        Some((number(first)?, number(last)?, self.home.peer(&host, number(port)?).into()))
    }
}
