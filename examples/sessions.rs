//! `set`, `replace`, `touch` and `delete`. Reads skip L1, so a logout holds everywhere at once.
//!
//! Settings: those in `common`.

mod common;

use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::routing::{any, get};
use common::reply::{Reply, Text, now};
use common::{Example, Node};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower_tiered_cache::Lifetime;

const EXAMPLE: Example = Example {
    name: "sessions",
    port: 3002,
    hints: &[
        "curl '$URL/login?sid=s1&user=ada'",
        "curl '$URL/session?sid=s1'",
        "curl '$URL/touch?sid=s1&cart=teapot'    # without cart, only the lifetime starts anew",
        "curl '$URL/ttl?sid=s1'",
        "curl '$URL/logout?sid=s1'",
    ],
};

const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    user: String,
    cart: Option<String>,
    updated_at: u64,
    updated_by_pid: u32,
    updated_by_worker: usize,
}

impl Session {
    fn new(node: &Node, user: String, cart: Option<String>) -> Self {
        Self { user, cart, updated_at: now(), updated_by_pid: std::process::id(), updated_by_worker: node.worker }
    }
}

#[derive(Deserialize)]
struct Visit {
    sid: Text,
    cart: Option<String>,
}

#[derive(Deserialize)]
struct Login {
    sid: Text,
    user: Text,
}

#[tokio::main]
async fn main() {
    let app = |node: Node| {
        Router::new()
            .route("/login", any(login))
            .route("/session", get(session))
            .route("/touch", any(touch))
            .route("/ttl", get(ttl))
            .route("/logout", any(logout))
            .with_state(node.clone())
            .merge(common::stats(&node.cache))
    };
    EXAMPLE.run(|cache| cache.ttl(IDLE_LIMIT), app).await;
}

async fn login(State(node): State<Node>, Query(Login { sid, user }): Query<Login>) -> Reply {
    let session = Session::new(&node, user.0, None);
    node.cache.set(sid.0, &session).await?;
    node.ok(json!({ "session": session }))
}

async fn session(State(node): State<Node>, Query(Visit { sid, .. }): Query<Visit>) -> Reply {
    match node.cache.without_local().get::<Session>(sid.0).await? {
        Some(session) => node.ok(json!({ "session": *session })),
        None => node.not_found("session"),
    }
}

async fn touch(State(node): State<Node>, Query(Visit { sid, cart }): Query<Visit>) -> Reply {
    let Some(old) = node.cache.without_local().get::<Session>(&sid.0).await? else { return node.not_found("session") };
    // Neither call brings back a session that was logged out a moment ago.
    let (is_live, session) = if cart.is_some() {
        let session = Session::new(&node, old.user.clone(), cart);
        (node.cache.replace(&sid.0, &session).await?, session.into())
    } else {
        (node.cache.touch(&sid.0, IDLE_LIMIT).await?, old)
    };
    if is_live { node.ok(json!({ "session": *session })) } else { node.not_found("session") }
}

async fn ttl(State(node): State<Node>, Query(Visit { sid, .. }): Query<Visit>) -> Reply {
    match node.cache.ttl(sid.0).await?.and_then(Lifetime::duration) {
        Some(left) => node.ok(json!({ "ttlMs": left.as_millis() })),
        None => node.not_found("session"),
    }
}

async fn logout(State(node): State<Node>, Query(Visit { sid, .. }): Query<Visit>) -> Reply {
    node.cache.delete(sid.0).await?;
    node.ok(json!({ "loggedOut": true }))
}
