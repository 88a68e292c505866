//! `incr`. A fixed window for each client, shared by all workers and processes.
//!
//! Settings: `LIMIT` (5), `WINDOW_MS` (15000), and those in `common`.

mod common;

use std::num::NonZeroU64;
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::any;
use common::reply::{Reply, Text};
use common::{Example, Node, setting};
use serde::Deserialize;
use serde_json::json;
use tower_tiered_cache::Lifetime;

const EXAMPLE: Example = Example {
    name: "rate-limit",
    port: 3001,
    hints: &[
        "curl -i '$URL/check?client=ada'    # 200 up to the limit, then 429 until the window ends",
        "curl '$URL/reset?client=ada'",
    ],
};

#[derive(Deserialize)]
struct Client {
    client: Text,
}

#[tokio::main]
async fn main() {
    let limit = setting::<u32>("LIMIT").unwrap_or(5).into();
    let window = Duration::from_millis(setting("WINDOW_MS").map_or(15_000, NonZeroU64::get));
    let app = |node: Node| {
        Router::new()
            .route("/check", any(move |State(node), Query(client)| check(node, client, limit, window)))
            .route("/reset", any(reset))
            .with_state(node.clone())
            .merge(common::stats(&node.cache))
    };
    EXAMPLE.run(|cache| cache, app).await;
}

async fn check(node: Node, Client { client: Text(client) }: Client, limit: i64, window: Duration) -> Reply {
    // Only the call that creates the counter sets its lifetime.
    let count = node.cache.incr(&client, 1).ttl(window).await?;
    let left = node.cache.ttl(&client).await?.and_then(Lifetime::duration).unwrap_or_default();
    let (allowed, remaining) = (count <= limit, (limit - count).max(0));
    node.reply(
        if allowed { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS },
        json!({ "client": client, "count": count, "allowed": allowed, "remaining": remaining, "resetInMs": left.as_millis() }),
    )
}

async fn reset(State(node): State<Node>, Query(Client { client: Text(client) }): Query<Client>) -> Reply {
    node.cache.delete(&client).await?;
    node.ok(json!({ "client": client, "reset": true }))
}
