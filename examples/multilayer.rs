//! The layer. A product is a `MISS`, then a `HIT-L1`, then a `HIT-L2` once L1 has let it go.
//!
//! Settings: `L1_TTL_MS` (5000), `L2_TTL_S` (60), `ORIGIN_LATENCY_MS` (250), and those in `common`.

mod common;

use std::time::{Duration, SystemTime};

use axum::extract::Path;
use axum::response::IntoResponse;
use axum::routing::{any, get};
use axum::{Json, Router};
use common::{Example, Node, millis, setting};
use serde_json::json;
use tower_tiered_cache::{CacheLayer, CacheTags, Purge};

const EXAMPLE: Example = Example {
    name: "multilayer",
    port: 3005,
    hints: &[
        "curl -i $URL/products/1    # MISS, then HIT-L1, then HIT-L2 once L1 has expired",
        "curl -i $URL/products/1 -H 'X-Cache-Bypass: l1'",
        "curl -i $URL/products/1 -H 'X-Cache-Invalidate: tag=products' -H 'X-Cache-Token: $TOKEN'",
        "curl $URL/products/1/invalidate",
        "curl $URL/stats",
        "$URL/_cache    # the dashboard, in a browser",
    ],
};

#[tokio::main]
async fn main() {
    let (l1_ttl, ttl) = (millis("L1_TTL_MS", 5000), Duration::from_secs(setting("L2_TTL_S").unwrap_or(60)));
    let latency = millis("ORIGIN_LATENCY_MS", 250);
    let app = |Node { cache, .. }| {
        Router::new()
            .route("/products/{id}", get(move |Path(id)| product(id, latency)))
            .route("/products/{id}/invalidate", any(invalidate))
            .layer(CacheLayer::new(cache.clone()))
            .merge(common::stats(&cache))
            .nest("/_cache", cache.admin_router())
    };
    EXAMPLE.run(|cache| cache.ttl(ttl).l1_ttl(l1_ttl), app).await;
}

async fn product(id: u64, latency: Duration) -> impl IntoResponse {
    tokio::time::sleep(latency).await;
    let loaded_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let product =
        json!({ "id": id, "name": format!("Product {id}"), "loadedAt": loaded_at, "loadedByPid": std::process::id() });
    (CacheTags::new(["products"]), Json(product))
}

async fn invalidate(Path(id): Path<u64>) -> impl IntoResponse {
    let path = format!("/products/{id}");
    (Purge::new().path(&path), Json(json!({ "invalidated": path })))
}
