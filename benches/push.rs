//! Times change feeds: the replay of a topic, and the way of one record to another node's reader.
//!
//! `cargo bench --bench push --features kafka`. The broker is librdkafka's mock cluster, in this
//! process, unless `KAFKA_BROKERS` names others.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/redis.rs"]
mod redis_server;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/push/topic.rs"]
mod topic;

use std::time::{Duration, Instant};

use redis_server::RedisServer;
use tokio::sync::mpsc::unbounded_channel;
use topic::Topic;
use tower_tiered_cache::push::{Change, Feed};
use tower_tiered_cache::{Cache, CacheBuilder, EmbeddedStore};

const RECORDS: usize = 300_000;
/// The mock cluster keeps 5 MiB of each.
const PARTITIONS: i32 = 16;
const ROUNDS: usize = 3;
const SAMPLES: usize = 500;

#[tokio::main]
async fn main() {
    let redis = RedisServer::start();
    let on_redis = || {
        redis.cli(&["FLUSHALL"]);
        Cache::builder("bench").redis(redis.url())
    };
    let embedded = || Cache::builder("bench").embedded(EmbeddedStore::new(1 << 30));

    println!("Replay of {RECORDS} records, from the start to ready(), in records a second (median of {ROUNDS})");
    println!("| Records per key | L2 | Empty L2 | Filled L2 |\n|---|---|---|---|");
    for per_key in [1, 10] {
        let topic = Topic::new(PARTITIONS).await;
        for first in (0..RECORDS).step_by(50_000) {
            topic.publish(
                (first..first + 50_000).map(|at| (format!("city:{}", at % (RECORDS / per_key)), Some(city(at)))),
            );
        }
        for (l2, fleet) in [("Redis", &on_redis as &dyn Fn() -> CacheBuilder), ("Embedded", &embedded)] {
            let (mut empty, mut filled) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                let fleet = fleet();
                empty.push(replay(&fleet, &topic, RECORDS / per_key).await);
                filled.push(replay(&fleet, &topic, RECORDS / per_key).await);
            }
            let rate = |times| RECORDS as f64 / percentile(times, 50).as_secs_f64();
            println!("| {per_key} | {l2} | {:.0} | {:.0} |", rate(empty), rate(filled));
        }
    }

    println!("\nFrom publishing to reading the value on another node, on Redis ({SAMPLES} samples)");
    println!("| Source | Median | p99 |\n|---|---|---|");
    let fleet = on_redis();
    let (cache, reader) = (fleet.clone().build().unwrap(), fleet.build().unwrap());
    let (changes, mut receiver) = unbounded_channel();
    let _feed = Feed::new(&cache, futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx)));
    latency("Stream", &reader, |value| changes.send(Change::put("Stream", &value)).unwrap()).await;

    // A real broker answers a waiting fetch when a record arrives. The mock lets it run out.
    let topic = Topic::new(1).await;
    let source = if topic.mock.is_some() { topic.source().set("fetch.wait.max.ms", "1") } else { topic.source() };
    let feed = Feed::kafka(&cache, source).unwrap();
    feed.ready().await.unwrap();
    latency("Kafka", &reader, |value| topic.send("Kafka", Some(value))).await;
}

/// About 100 bytes.
fn city(at: usize) -> String {
    format!(r#"{{"id":{at},"name":"City {at}","country":"NO","population":{},"lat":59.9139,"lon":10.7522}}"#, at * 7)
}

async fn replay(fleet: &CacheBuilder, topic: &Topic, keys: usize) -> Duration {
    let (cache, began) = (fleet.clone().build().unwrap(), Instant::now());
    let feed = topic.feed(&cache).await;
    let took = began.elapsed();
    assert_eq!(cache.stats().feeds.applied, keys as u64);
    feed.shutdown().await;
    cache.shutdown().await;
    took
}

async fn latency(key: &str, reader: &Cache, publish: impl Fn(usize)) {
    let mut times = Vec::new();
    for value in 0..SAMPLES {
        std::thread::sleep(Duration::from_micros(fastrand::u64(1000..3000)));
        let began = Instant::now();
        publish(value);
        while reader.get::<usize>(key).await.unwrap().as_deref() != Some(&value) {
            assert!(began.elapsed() < Duration::from_secs(10), "the value does not arrive");
            std::thread::sleep(Duration::from_micros(20));
        }
        times.push(began.elapsed());
    }
    println!("| {key} | {:.2?} | {:.2?} |", percentile(times.clone(), 50), percentile(times, 99));
}

fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort_unstable();
    times[times.len() * percent / 100]
}
