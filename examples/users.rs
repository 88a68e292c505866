//! `memoize` and `fetch`. One worker loads a user, and every other serves it.
//!
//! Settings: `CACHE_TTL_MS` (30000), and those in `common`.

mod common;

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query};
use axum::routing::get;
use common::reply::{Failure, now};
use common::{Example, Node, millis};
use serde::{Deserialize, Serialize};
use serde_json::json;

const EXAMPLE: Example = Example {
    name: "users",
    port: 3000,
    hints: &[
        "curl $URL/users/1    # slow once; then fetchedAt stays the same, whichever worker answers",
        "curl '$URL/users/1?refresh=1'",
        "curl $URL/stats",
    ],
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct User {
    id: u64,
    name: String,
    fetched_at: u64,
    fetched_by_pid: u32,
    fetched_by_worker: usize,
}

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    refresh: String,
}

#[tokio::main]
async fn main() {
    let ttl = millis("CACHE_TTL_MS", 30_000);
    EXAMPLE.run(|cache| cache.ttl(ttl), app).await;
}

fn app(node: Node) -> Router {
    let (stats, worker) = (common::stats(&node.cache), node.worker);
    let users = node.cache.memoize("user", move |id| select_user(id, worker));
    let user = async move |Path(id): Path<u64>, Query(options): Query<Options>| {
        let refresh = match options.refresh.trim().to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" => true,
            "0" | "false" | "no" | "" => false,
            _ => return Err(Failure::bad_request("refresh must be 1 or 0")),
        };
        // A call of a memoized function is a fetch, with all its options.
        let Ok((user, source)) = users.call(id).refresh(refresh).with_source().await;
        // The same by hand, under a key of your choice.
        let greet = async || Ok::<_, Infallible>(format!("Hello, {}", user.name));
        let Ok(greeting) = node.cache.fetch(format!("greeting:{id}"), greet).refresh(refresh).await;
        node.ok(json!({ "user": *user, "source": source, "greeting": *greeting }))
    };
    Router::new().route("/users/{id}", get(user)).merge(stats)
}

/// Stands in for a slow query.
async fn select_user(id: u64, worker: usize) -> Result<User, Infallible> {
    tokio::time::sleep(Duration::from_millis(200)).await;
    let name = format!("User {id}");
    Ok(User { id, name, fetched_at: now(), fetched_by_pid: std::process::id(), fetched_by_worker: worker })
}
