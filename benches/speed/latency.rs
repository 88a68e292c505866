//! How long invalidations take, and what outages and large bodies cost other requests.

use std::time::{Duration, Instant};

use axum::body::Body;
use http::Method;
use tokio::time::sleep;
use tower::Layer;
use tower_tiered_cache::{Cache, CacheLayer, Consistency, Invalidation, L2State};

use crate::contenders::*;
use crate::load::{App, Load};
use crate::redis_server::RedisServer;
use crate::report::{Report, spread};

const SAMPLES: usize = 1000;

pub fn run(report: &Report) {
    let server = &RedisServer::start();
    if report.case("From the start of an invalidation until another node has applied it") {
        println!("  {}", spread(RUNTIME.block_on(propagation(server))));
    }
    if report.case("An invalidation's own duration") {
        for (consistency, count) in [(Consistency::Prompt, 2), (Consistency::Confirmed, 2), (Consistency::Confirmed, 8)]
        {
            println!(
                "  {consistency:?}, {count} nodes: {}",
                spread(RUNTIME.block_on(invalidations(server, consistency, count)))
            );
        }
    }
    if report.case("Requests one at a time on Redis, with an origin that answers at once") {
        RUNTIME.block_on(outage(server));
    }
    if report.case("L1 hits on the same two threads, from when each was due") {
        for (name, size) in [("beside stores of 1 KiB", 1 << 10), ("beside stores of 8 MiB", (8 << 20) - 100)] {
            println!("  {name}: {}", spread(beside_stores(server, size)));
        }
    }
}

async fn nodes(server: &RedisServer, consistency: Consistency, count: usize) -> Vec<Cache> {
    let builder = ours().redis(server.url()).consistency(consistency);
    let nodes: Vec<_> = (0..count).map(|_| builder.clone().build().unwrap()).collect();
    // Long enough for the list of members to count as complete.
    sleep(Duration::from_millis(1200)).await;
    nodes
}

async fn timed(work: impl Future) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}

async fn propagation(server: &RedisServer) -> Vec<Duration> {
    let nodes = nodes(server, Consistency::Prompt, 2).await;
    let mut times = Vec::new();
    for count in 1..=SAMPLES as u64 {
        let arrival = async {
            while nodes[1].stats().invalidations.received < count {
                std::thread::yield_now();
                tokio::task::yield_now().await;
            }
        };
        times.push(tokio::join!(biased; timed(arrival), nodes[0].invalidate_tag("products")).0);
    }
    times
}

async fn invalidations(server: &RedisServer, consistency: Consistency, count: usize) -> Vec<Duration> {
    let nodes = nodes(server, consistency, count).await;
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        times.push(timed(async { assert_eq!(nodes[0].invalidate_tag("products").await, Invalidation::Applied) }).await);
    }
    times
}

async fn requests(app: &mut impl App, method: Method) -> String {
    let (load, mut times) = (Load::new(1, &[]).method(method), Vec::new());
    for _ in 0..SAMPLES {
        times.push(timed(load.send(app, &format!("/products/{}", fastrand::u32(..)))).await);
    }
    spread(times)
}

async fn outage(server: &RedisServer) {
    let cache = nodes(server, Consistency::Prompt, 1).await.remove(0);
    let mut app = CacheLayer::new(cache.clone()).layer(Site::new(1024, &[]).floor::<Body>());
    println!("  misses: {}", requests(&mut app, Method::GET).await);
    println!("  writes: {}", requests(&mut app, Method::PUT).await);
    server.pause();
    println!("  misses from the moment that Redis freezes: {}", requests(&mut app, Method::GET).await);
    println!("  writes while it is frozen: {}", requests(&mut app, Method::PUT).await);
    sleep(Duration::from_secs(2)).await;
    server.resume();
    let recovery = timed(async {
        while cache.stats().l2.state != L2State::Up {
            sleep(Duration::from_millis(1)).await;
        }
    });
    println!("  back in use {} ms after Redis", recovery.await.as_millis());
}

fn beside_stores(server: &RedisServer, size: usize) -> Vec<Duration> {
    let layer = CacheLayer::new(RUNTIME.block_on(nodes(server, Consistency::Prompt, 1)).remove(0));
    let mut large = layer.layer(Site::new(size, &[]).floor::<Body>());
    let (small, load) = (layer.layer(Site::new(1024, &[]).floor::<Body>()), Load::new(1, &[]));
    let stores = RUNTIME.spawn(async move {
        for id in 1.. {
            Load::new(1, &[]).send(&mut large, &format!("/large/{id}")).await;
            sleep(Duration::from_millis(200)).await;
        }
    });
    let hit = |_| {
        std::thread::sleep(Duration::from_micros(500));
        let (due, load, mut small) = (Instant::now(), load.clone(), small.clone());
        RUNTIME.spawn(async move {
            load.step(&mut small, 0).await;
            due.elapsed()
        })
    };
    let hits: Vec<_> = (0..4 * SAMPLES).map(hit).collect();
    stores.abort();
    hits.into_iter().map(|hit| RUNTIME.block_on(hit).unwrap()).collect()
}
