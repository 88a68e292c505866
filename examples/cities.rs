//! A cache that is filled by push. `/cities/{id}` never loads.
//!
//! It reads `key,json` lines from standard input, where `key,` deletes. With `KAFKA_BROKERS` (needs
//! `--features kafka`) it follows `KAFKA_TOPIC` (`cities`) instead. Other settings are in `common`.

mod common;

use std::cell::RefCell;
use std::io::BufRead;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use common::reply::Reply;
use common::{Example, Node, fail, setting};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio_stream::wrappers::ReceiverStream;
use tower_tiered_cache::push::{Change, Feed};

const EXAMPLE: Example = Example {
    name: "cities",
    port: 3009,
    hints: &[
        r#"1,{"name":"Oslo"}    # type this here to put a city, and `1,` to delete it"#,
        "curl $URL/cities/1",
        "curl $URL/stats",
    ],
};

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let feeds = RefCell::new(Vec::new());
    let app = |node: Node| {
        feeds.borrow_mut().extend(feed(&node));
        let stats = common::stats(&node.cache);
        Router::new().route("/cities/{id}", get(city)).with_state(node).merge(stats)
    };
    let started = async || {
        let feeds = feeds.take();
        for feed in &feeds {
            feed.ready().await.unwrap_or_else(|cause| fail(cause));
        }
        feeds
    };
    let finish = async |feeds: Vec<Feed>| _ = join_all(feeds.into_iter().map(Feed::shutdown)).await;
    EXAMPLE.run_with(|cache| cache, app, started, finish).await;
}

/// Every node follows a topic. Standard input can be read only once, so one node does that for all.
fn feed(node: &Node) -> Option<Feed> {
    match setting::<String>("KAFKA_BROKERS") {
        None => (node.worker == 0).then(|| Feed::new(&node.cache, input())),
        #[cfg(feature = "kafka")]
        Some(brokers) => {
            let topic = setting("KAFKA_TOPIC").unwrap_or(String::from("cities"));
            let topic = tower_tiered_cache::push::Kafka::new(&brokers, &topic);
            Some(Feed::kafka(&node.cache, topic).unwrap_or_else(|cause| fail(cause)))
        }
        #[cfg(not(feature = "kafka"))]
        Some(_) => fail("KAFKA_BROKERS needs the feature `kafka`: cargo run --example cities --features kafka"),
    }
}

/// On a thread of its own, because a read of standard input cannot be cancelled.
fn input() -> ReceiverStream<Change> {
    let (changes, receiver) = tokio::sync::mpsc::channel(1024);
    std::thread::spawn(move || {
        let lines = std::io::stdin().lock().split(b'\n').map_while(Result::ok);
        lines.filter(|line| !line.trim_ascii().is_empty()).all(|line| changes.blocking_send(change(&line)).is_ok())
    });
    ReceiverStream::new(receiver)
}

fn change(line: &[u8]) -> Change {
    match str::from_utf8(line).ok().and_then(|line| line.split_once(',')) {
        Some((key, json)) if json.trim().is_empty() => Change::delete(key.trim()),
        Some((key, json)) => Change::json(key.trim(), json),
        None => Change::malformed("expected key,json"),
    }
}

async fn city(State(node): State<Node>, Path(id): Path<String>) -> Reply {
    match node.cache.get::<Value>(&id).await? {
        Some(city) => node.ok(json!({ "city": *city })),
        None => node.not_found("city"),
    }
}
