//! Redis stays up, and loses state or has no room for more.

use std::time::Duration;

use rstest::rstest;
use tower_tiered_cache::Invalidation;

use crate::drill::Drill;
use crate::support::*;
use crate::tools::*;

const WHILE: Duration = Duration::from_millis(700);

/// Leaves the server less room than it already uses.
fn fill(server: &RedisServer, policy: &str) {
    server.ok(&["CONFIG", "SET", "maxmemory-policy", policy]);
    server.ok(&["CONFIG", "SET", "maxmemory", "1"]);
}

#[rstest]
#[case::flushed(&["FLUSHALL"])]
#[case::marks_lost(&["DEL", "ttc:test:{test}:marks"])]
#[case::stream_lost(&["DEL", "ttc:test:{test}:log"])]
#[case::stream_overwritten(&["SET", "ttc:test:{test}:log", "foreign"])]
#[case::scripts_lost(&["SCRIPT", "FLUSH"])]
#[case::clients_killed(&["CLIENT", "KILL", "TYPE", "normal"])]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs redis-server; tests/run runs it"]
async fn redis_loses_state_under_load(#[case] command: &[&str]) {
    let server = RedisServer::start();
    let drill = Drill::start(&server.url()).await;
    server.cli(command);
    drill.finish().await;
}

#[rstest]
#[case::full("noeviction")]
#[case::evicting_everything("allkeys-lru")]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs redis-server; tests/run runs it"]
async fn redis_has_no_room_under_load(#[case] policy: &str) {
    let server = RedisServer::start();
    let drill = Drill::start(&server.url()).await;
    fill(&server, policy);
    drill.run(WHILE).await;
    assert_eq!(server.info("evicted_keys") > 0, policy != "noeviction");
    server.ok(&["CONFIG", "SET", "maxmemory", "0"]);
    drill.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs redis-server; tests/run runs it"]
async fn redis_restarts_from_an_old_snapshot_under_load() {
    let mut server = RedisServer::start();
    let drill = Drill::start(&server.url()).await;
    server.ok(&["SAVE"]);
    drill.run(WHILE).await;
    server.restart();
    drill.finish().await;
}

/// No node is left that knew of the invalidation.
#[rstest]
#[case::with_info(&[])]
#[case::without_info(&["--user", "default", "on", "nopass", "~*", "+@all", "-info"])]
#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn an_old_snapshot_revives_nothing(#[case] args: &[&str]) {
    let (mut server, origin) = (RedisServer::with(args), Origin::new());
    let (a, b) = pair(&server.url()).await;
    get("/p").to(&origin.app(&a)).await;
    assert_eq!(get("/p").to(&origin.app(&b)).await.label(), "HIT-L2");
    server.ok(&["SAVE"]);
    origin.change();
    assert_eq!(a.invalidate_path("/p").await, Invalidation::Applied);
    tokio::join!(a.shutdown(), b.shutdown());
    server.restart();
    assert_eq!(server.entry_keys().len(), 1);
    assert_eq!(get("/p").to(&origin.app(&up(patient(&server.url())).await)).await.seen(), ("MISS", "v2"));
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_full_redis_takes_invalidations_and_serves_what_it_has() {
    let (server, origin, log) = (RedisServer::start(), Origin::new(), Log::start());
    let (a, b) = pair(&server.url()).await;
    let (on_a, on_b) = (origin.app(&a), origin.app(&b));
    get("/p").to(&on_a).await;
    get("/kept").to(&on_a).await;
    eventually("both are stored", async || server.entry_keys().len() == 2).await;
    fill(&server, "noeviction");
    assert_eq!(get("/p").to(&on_b).await.seen(), ("HIT-L2", "v1"));
    origin.change();
    assert_eq!(a.invalidate_path("/p").await, Invalidation::Applied);
    received(&b, 1).await;
    for app in [&on_a, &on_b] {
        assert_eq!(get("/p").to(app).await.seen(), ("MISS", "v2"));
    }
    assert_eq!(get("/kept").to(&on_b).await.seen(), ("HIT-L2", "v1"));
    let warnings = log.warnings();
    assert!(warnings.iter().all(|line| line.contains("OOM")) && warnings.len() == 2, "one a node: {warnings:?}");
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_node_that_falls_behind_the_stream_misses_no_invalidation() {
    let (server, origin) = (RedisServer::start(), Origin::new());
    let link = Link::to(server.port);
    let (a, b) = (up(patient(&server.url())).await, up(patient(&link.url())).await);
    let on_b = origin.app(&b);
    get("/p").to(&on_b).await;
    link.cut();
    origin.change();
    a.invalidate_path("/p").await;
    server.cli(&["XTRIM", "ttc:test:{test}:log", "MAXLEN", "0"]);
    a.invalidate_tag("other").await;
    link.heal();
    received(&b, 1).await;
    assert_eq!(get("/p").to(&on_b).await.text(), "v2");
}
