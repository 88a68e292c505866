//! `set_if_absent`. Of many requests with one key, on any workers, one does the work.
//!
//! Settings: those in `common`.

mod common;

use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{any, get};
use common::reply::{Failure, Reply, Text, now};
use common::{Example, Node};
use serde::{Deserialize, Serialize};
use serde_json::json;

const EXAMPLE: Example = Example {
    name: "idempotency",
    port: 3003,
    hints: &[
        "curl -i '$URL/submit?key=order-1'    # 201 once, then 200 with duplicate: true",
        "curl '$URL/status?key=order-1'",
        "curl '$URL/reset?key=order-1'",
    ],
};

/// Longer than the work. If its worker dies, the key is free again after this.
const CLAIM: Duration = Duration::from_secs(30);
const MEMORY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Running,
    Finished,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    status: Status,
    started_at: u64,
    claimed_by_pid: u32,
    claimed_by_worker: usize,
}

#[derive(Deserialize)]
struct Request {
    key: Text,
}

#[tokio::main]
async fn main() {
    let app = |node: Node| {
        Router::new()
            .route("/submit", any(submit))
            .route("/status", get(status))
            .route("/reset", any(reset))
            .with_state(node.clone())
            .merge(common::stats(&node.cache))
    };
    EXAMPLE.run(|cache| cache, app).await;
}

async fn submit(State(node): State<Node>, Query(Request { key: Text(key) }): Query<Request>) -> Reply {
    let claim = Record {
        status: Status::Running,
        started_at: now(),
        claimed_by_pid: std::process::id(),
        claimed_by_worker: node.worker,
    };
    // On a task of its own, so that a claim is carried out even if the client hangs up.
    let attempt = async move {
        if !node.cache.set_if_absent(&key, &claim).ttl(CLAIM).await? {
            let record = node.cache.without_local().get::<Record>(&key).await?;
            return node.ok(json!({ "duplicate": true, "record": record.as_deref() }));
        }
        tokio::time::sleep(Duration::from_millis(200)).await; // The work.
        let record = Record { status: Status::Finished, ..claim };
        node.cache.replace(&key, &record).ttl(MEMORY).await?;
        node.reply(StatusCode::CREATED, json!({ "duplicate": false, "record": record }))
    };
    tokio::spawn(attempt).await.map_err(Failure::internal)?
}

async fn status(State(node): State<Node>, Query(Request { key }): Query<Request>) -> Reply {
    match node.cache.without_local().get::<Record>(key.0).await? {
        Some(record) => node.ok(json!({ "record": *record })),
        None => node.not_found("key"),
    }
}

async fn reset(State(node): State<Node>, Query(Request { key }): Query<Request>) -> Reply {
    node.cache.delete(key.0).await?;
    node.ok(json!({ "reset": true }))
}
