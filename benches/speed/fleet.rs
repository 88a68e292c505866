//! Three nodes on one Redis: Zipf reads, 1% writes, and an origin that takes 20 ms.

use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use tower::{Layer, service_fn};
use tower_http_cache::backend::CacheBackend;
use tower_http_cache::backend::multi_tier::MultiTierBackend;
use tower_tiered_cache::CacheLayer;

use crate::contenders::*;
use crate::load::{App, Load, zipf};
use crate::redis_server::RedisServer;
use crate::report::{Report, spread};

const KEYS: usize = 1000;
const PER_MILLISECOND: usize = 5;
const REQUESTS: usize = 30_000;
const ORIGIN_LATENCY: Duration = Duration::from_millis(20);
/// A read is stale if it began this long after a write had returned, and missed it.
const PROPAGATION: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Record {
    version: AtomicUsize,
    /// The version that each write made, and when it returned.
    writes: Mutex<Vec<(usize, Instant)>>,
}

struct Database {
    records: Vec<Record>,
    reads: AtomicUsize,
}

impl Database {
    fn new() -> Arc<Self> {
        Arc::new(Self { records: (0..KEYS).map(|_| Record::default()).collect(), reads: AtomicUsize::new(0) })
    }

    async fn handle(self: Arc<Self>, request: Request<Body>) -> Result<Response<Full<Bytes>>, Infallible> {
        let record = &self.records[request.uri().path().rsplit('/').next().unwrap().parse::<usize>().unwrap()];
        if request.method() == Method::PUT {
            return Ok(Response::new((record.version.fetch_add(1, SeqCst) + 1).to_string().into()));
        }
        self.reads.fetch_add(1, SeqCst);
        let version = record.version.load(SeqCst);
        tokio::time::sleep(ORIGIN_LATENCY).await;
        Ok(Response::new(version.to_string().into()))
    }
}

pub fn run(report: &Report) {
    if !report.case("Three nodes, 5,000 requests a second for 6 s from cold, Zipf over 1,000 keys") {
        return;
    }
    let server = RedisServer::start();
    RUNTIME.block_on(async {
        let (database, builder) = (Database::new(), ours().redis(server.url()).ttl(Duration::from_secs(60)));
        let node = |_| {
            let database = database.clone();
            CacheLayer::new(builder.clone().build().unwrap())
                .layer(service_fn(move |request| database.clone().handle(request)))
        };
        println!("  {OURS}, 60 s: {}", drive((0..3).map(node).collect(), &database).await);

        for ttl in [60_000, 1000, 20, 1].map(Duration::from_millis) {
            let (database, mut nodes) = (Database::new(), Vec::new());
            for _ in 0..3 {
                let backend = MultiTierBackend::new(thc_memory(), thc_redis(&server.url(), &format!("{ttl:?}")).await);
                let (database, tiers) = (database.clone(), backend.clone());
                // It has no invalidation on writes, so the handler clears both of its tiers.
                let handler = service_fn(move |request: Request<Body>| {
                    let written =
                        (request.method() == Method::PUT).then(|| (tiers.clone(), request.uri().path().to_owned()));
                    let response = database.clone().handle(request);
                    async move {
                        let response = response.await;
                        if let Some((tiers, path)) = written {
                            tiers.invalidate(&path).await.unwrap();
                        }
                        response
                    }
                });
                nodes.push(thc(backend, ttl).layer(handler));
            }
            println!("  {THC}, {ttl:?}: {}", drive(nodes, &database).await);
        }
    });
}

async fn drive<S: App>(nodes: Vec<S>, database: &Arc<Database>) -> String {
    let (read, mut ticks) = (Load::new(KEYS, &[]), tokio::time::interval(Duration::from_millis(1)));
    let mut tasks = Vec::new();
    for (turn, key) in zipf(KEYS, REQUESTS, 3).into_iter().enumerate() {
        if turn % PER_MILLISECOND == 0 {
            ticks.tick().await;
        }
        let load = if turn % 100 == 99 { read.clone().method(Method::PUT) } else { read.clone() };
        let (mut node, database) = (nodes[turn % nodes.len()].clone(), database.clone());
        tasks.push(tokio::spawn(async move {
            let start = Instant::now();
            let body = load.send(&mut node, &load.paths[key as usize]).await.into_body().collect().await.unwrap();
            let version: usize = str::from_utf8(&body.to_bytes()).unwrap().parse().unwrap();
            let mut writes = database.records[key as usize].writes.lock().unwrap();
            if load.method == Method::PUT {
                writes.push((version, Instant::now()));
                return None;
            }
            Some((start.elapsed(), writes.iter().any(|(made, at)| *made > version && *at + PROPAGATION < start)))
        }));
    }
    let reads: Vec<_> = futures_util::future::join_all(tasks).await.into_iter().filter_map(Result::unwrap).collect();
    let stale = reads.iter().filter(|(_, is_stale)| *is_stale).count();
    let (calls, share) = (database.reads.load(SeqCst), 100.0 * stale as f64 / reads.len() as f64);
    format!(
        "{calls} origin calls, {stale} stale reads ({share:.2}%), {}",
        spread(reads.into_iter().map(|(time, _)| time).collect())
    )
}
