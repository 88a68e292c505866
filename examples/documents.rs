//! The gzip + base64 codec, and what it saves.
//!
//! Settings: those in `common`.

mod common;

use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::routing::{any, get};
use common::reply::{Failure, Reply, Text};
use common::{Example, Node};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower_tiered_cache::GzipBase64;

const EXAMPLE: Example = Example {
    name: "documents",
    port: 3004,
    hints: &[
        "curl '$URL/store?id=report&kb=256'    # compare jsonBytes with storedBytes",
        "curl '$URL/document?id=report'",
        "curl '$URL/delete?id=report'",
    ],
};

const MAX_KB: usize = 8192;

#[derive(Serialize, Deserialize)]
struct Document {
    id: String,
    lines: Vec<String>,
}

#[derive(Deserialize)]
struct Id {
    id: Text,
}

#[derive(Deserialize)]
struct Order {
    id: Text,
    kb: usize,
}

#[tokio::main]
async fn main() {
    let app = |node: Node| {
        Router::new()
            .route("/store", any(store))
            .route("/document", get(document))
            .route("/delete", any(delete))
            .with_state(node.clone())
            .merge(common::stats(&node.cache))
    };
    EXAMPLE.run(|cache| cache.ttl(Duration::from_secs(600)), app).await;
}

async fn store(State(node): State<Node>, Query(Order { id: Text(id), kb }): Query<Order>) -> Reply {
    if !(1..=MAX_KB).contains(&kb) {
        return Err(Failure::bad_request(format!("kb must be from 1 to {MAX_KB}")));
    }
    // Each line is 64 bytes of JSON.
    let lines = (0..kb * 16).map(|n| format!("{:.<61}", format!("Line {n}: {} teapots in stock", n * n % 977)));
    let document = Document { id, lines: lines.collect() };
    node.cache.codec(GzipBase64).set(&document.id, &document).await?;
    describe(&node, &document).await
}

async fn document(State(node): State<Node>, Query(Id { id }): Query<Id>) -> Reply {
    match node.cache.codec(GzipBase64).get::<Document>(id.0).await? {
        Some(document) => describe(&node, &document).await,
        None => node.not_found("document"),
    }
}

async fn delete(State(node): State<Node>, Query(Id { id }): Query<Id>) -> Reply {
    node.cache.delete(&id.0).await?;
    node.ok(json!({ "id": id.0, "deleted": true }))
}

async fn describe(node: &Node, document @ Document { id, lines }: &Document) -> Reply {
    let json = serde_json::to_vec(document).map_err(Failure::internal)?.len();
    let stored = node.cache.stored_size(id).await?;
    node.ok(
        json!({ "id": id, "lines": lines.len(), "firstLine": lines.first(), "jsonBytes": json, "storedBytes": stored }),
    )
}
