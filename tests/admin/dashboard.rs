//! The checks that need other people's programs: promtool, and Chromium.

use std::process::Stdio;

use axum::Router;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tower_tiered_cache::{Cache, CacheLayer};

use crate::shop::*;
use crate::support::*;

/// Some of everything: hits, a pass, a split, and names that need escaping.
async fn visit(app: &Router) {
    for path in ["/products/1", "/products/1", "/cart", r#"/odd/"\/1"#, "/lost"] {
        get(path).to(app).await;
    }
    get("/products/1").header("x-a'b&amp`c`", "1").to(app).await;
}

#[tokio::test]
#[ignore = "needs promtool; `tests/run dashboard` runs it"]
async fn promtool_accepts_the_metrics_of_a_new_node_and_of_a_used_one() {
    let app = shop(&cache());
    for _ in 0..2 {
        let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        let text = get("/_cache/metrics").to(&app).await.body;
        promtool.stdin.take().unwrap().write_all(&text).await.unwrap();
        assert!(promtool.wait().await.unwrap().success());
        visit(&app).await;
    }
}

#[tokio::test]
#[ignore = "needs Chromium and Node.js; `tests/run dashboard` runs it"]
async fn the_page_works_in_chromium() {
    let cache = Fleet::embedded().builder().token("s3crét").ttl(std::time::Duration::from_secs(600)).build().unwrap();
    let without_token = Cache::builder("open").build().unwrap();
    let without_redis =
        Cache::builder("cut").redis(format!("redis://127.0.0.1:{}", free_port())).token(TOKEN).build().unwrap();
    let app = routes()
        .nest("/_cache", cache.admin_router())
        .nest_service("/deep/down", cache.admin_router())
        .merge(cache.admin_router())
        .layer(CacheLayer::new(cache))
        .nest("/open", without_token.admin_router())
        .nest("/cut", without_redis.admin_router());
    visit(&app).await;
    let server = serve(app, Protocol::Http1).await;
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/admin/browser/page.test.mjs")).kill_on_drop(true);
    node.env("SITE", format!("http://{}", server.address)).env("MARKUP", MARKUP).env("ODD_ROUTE", ODD_ROUTE);
    assert!(node.status().await.unwrap().success());
}
