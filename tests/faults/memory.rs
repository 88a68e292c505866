//! Memory and bookkeeping level off.
//!
//! `FAULTS_FULL=1` gives L1 its default budget, and leaves the allocator as it is.

use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rstest::rstest;
use tower_tiered_cache::{Cache, CacheTags, Invalidation, Purge};

use crate::support::*;
use crate::tools::*;

const MIB: u64 = 1 << 20;
const HOUR: Duration = Duration::from_secs(3600);

/// Runs `test` in a process of its own, whose resident memory is that test's alone.
fn alone(test: impl Future<Output = ()>) {
    if part().is_some() {
        return tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .unwrap()
            .block_on(test);
    }
    // What glibc's arenas keep of freed blocks varies by more than a small budget leaves room for.
    let allocator = [("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "65536")];
    let output = again("alone").envs(allocator.into_iter().filter(|_| !is_full())).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{text}");
    assert!(output.status.success() && text.contains("1 passed"));
}

fn is_full() -> bool {
    std::env::var("FAULTS_FULL").is_ok()
}

fn resident() -> u64 {
    let output = Command::new("ps").args(["-o", "rss=", "-p", &std::process::id().to_string()]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().parse::<u64>().unwrap() << 10
}

fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / MIB as f64)
}

/// Asks for the numbered paths, a few at a time, and counts the hits.
async fn visit(app: &axum::Router, paths: Range<u64>) -> usize {
    let replies = stream::iter(paths).map(|path| get(&format!("/{path}")).spawn(app)).buffer_unordered(8);
    replies.filter(|reply| std::future::ready(reply.as_ref().unwrap().label().starts_with("HIT"))).count().await
}

/// Invalidates the numbered tags, a hundred in each record.
async fn invalidate(cache: &Cache, tags: Range<u64>) {
    for first in tags.step_by(100) {
        let purge = (first..first + 100).fold(Purge::new(), |purge, tag| purge.tag(tag.to_string()));
        assert_eq!(cache.invalidate(purge).await, Invalidation::Applied);
    }
}

#[rstest]
#[case::tiny_with_redis_down(300, |len| noise(len).to_vec(), false)]
#[case::json(16 << 10, |len| json(len, 1).into(), true)]
#[case::large_noise(128 << 10, |len| noise(len).to_vec(), true)]
#[ignore = "needs redis-server; tests/run runs it"]
fn ten_times_the_budget_passes_through_l1(
    #[case] len: usize,
    #[case] body: fn(usize) -> Vec<u8>,
    #[case] has_redis: bool,
) {
    alone(async {
        let budget = if is_full() { 64 * MIB } else { (len as u64 * 1024).clamp(4 * MIB, 16 * MIB) };
        let mut server = RedisServer::with(&["--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru"]);
        let (cache, body) = (up(patient(&server.url()).l1_max_bytes(budget).ttl(HOUR)).await, body(len));
        if !has_redis {
            server.kill();
            down(&cache).await;
        }
        let app = Origin::new().app_with(&cache, move |_| ([("content-type", "application/json")], body.clone()));
        visit(&app, 0..8).await;
        let (before, round) = (resident(), budget / (cache.stats().l1.bytes / 8));
        let mut growth = Vec::new();
        for first in (0..10).map(|lap| lap * round) {
            visit(&app, first..first + round).await;
            // Popular entries displace those that are there, and come from L2.
            visit(&app, first..first + round / 4).await;
            growth.push(resident().saturating_sub(before));
        }
        println!("budget {}, growth {:?}", mib(budget), growth.iter().map(|bytes| mib(*bytes)).collect::<Vec<_>>());
        assert!((budget / 2..=budget).contains(&cache.stats().l1.bytes));
        assert!(growth.iter().all(|growth| *growth <= budget * 3 / 2));
    });
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn small_values_in_l1_hold_on_to_no_read_buffer() {
    alone(async {
        let (server, origin, body) = (RedisServer::start(), Origin::new(), noise(MIB as usize));
        let (a, b) = (up(patient(&server.url())).await, up(patient(&server.url()).l1_max_bytes(MIB)).await);
        let respond = move |call: Call| body.slice(..if call.request.uri() == "/large" { body.len() } else { 100 });
        let (on_a, on_b) = (origin.app_with(&a, respond.clone()), origin.app_with(&b, respond));
        get("/large").to(&on_a).await;
        visit(&on_a, 0..100).await;
        let before = resident();
        for path in 0..100 {
            assert_eq!(get("/large").to(&on_b).await.label(), "HIT-L2");
            assert_eq!(visit(&on_b, path..path + 1).await, 1);
        }
        let growth = resident().saturating_sub(before);
        assert!(growth < 40 * MIB, "{}", mib(growth));
    });
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_million_distinct_invalidations_level_off() {
    alone(async {
        let server = RedisServer::start();
        let (writer, _reader) = pair(&server.url()).await;
        let start = (resident(), server.info("used_memory"));
        let growth = || (resident().saturating_sub(start.0), server.info("used_memory") - start.1);
        invalidate(&writer, 0..500_000).await;
        let half = growth();
        invalidate(&writer, 500_000..1_000_000).await;
        let end = growth();
        println!("two nodes {} then {}; Redis {} then {}", mib(half.0), mib(end.0), mib(half.1), mib(end.1));
        assert!(end.0 < half.0 + 2 * MIB && end.0 < 16 * MIB);
        assert!(end.1 < half.1 + 3 * MIB && end.1 < 48 * MIB);
    });
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn unrelated_invalidations_cost_warm_entries_no_hits() {
    let (server, origin) = (RedisServer::start(), Origin::new());
    let node = async || up(patient(&server.url()).ttl(HOUR)).await;
    let (writer, running) = (node().await, node().await);
    let app = |cache| origin.app_with(cache, |call| (CacheTags::new(["warm"]), call.version));
    visit(&app(&running), 0..1000).await;
    println!("an entry takes {} bytes", server.cli(&["MEMORY", "USAGE", &server.entry_keys()[0]]));
    invalidate(&writer, 0..200_000).await;
    eventually("the log is read", async || share(&writer, &running).await).await;
    let new = node().await;
    assert_eq!((visit(&app(&running), 0..1000).await, visit(&app(&new), 0..1000).await), (1000, 1000));
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn short_lived_tagged_entries_leave_nothing_in_redis() {
    let (server, origin) = (RedisServer::with(&["--hz", "100"]), Origin::new());
    let cache = up(patient(&server.url()).ttl(Duration::from_secs(1))).await;
    let app = origin.app_with(&cache, |call| (CacheTags::new(["shared"]), call.version));
    visit(&app, 0..100).await;
    let before = server.info("used_memory");
    visit(&app, 100..10_100).await;
    let mut trickle = 20_000;
    eventually("Redis is back at its first size", async || {
        trickle += 1;
        visit(&app, trickle..trickle + 1).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        server.entry_keys().len() < 20 && server.info("used_memory") < before + MIB / 4
    })
    .await;
}
