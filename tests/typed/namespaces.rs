//! Namespaces.

use tower_tiered_cache::{Lifetime, Namespace};

use crate::common::*;
use crate::support::*;

contract!(no_spelling_reaches_another_namespace, clearing_drops_every_kind_of_key_on_every_node);

on_cluster!(clearing_drops_every_kind_of_key_on_every_node);

async fn no_spelling_reaches_another_namespace(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    let words = ["", "a", "A", "a:", ":a", "a:a", "{a}", "*", "\0", "\u{1}a", "é"];
    let views: Vec<_> = words.iter().map(|id| (*cache.namespace(id)).clone()).chain([root(&cache)]).collect();
    for (n, view) in views.iter().enumerate() {
        view.set_many(words.map(|key| (key, (n, key)))).await.unwrap();
    }
    cache.namespace("").clear().await.unwrap();
    for (n, view) in views.iter().enumerate() {
        let expected = words.map(|key| (n > 0).then(|| (n, key.to_owned()).into()));
        assert_eq!(view.get_many::<(usize, String)>(words).await.unwrap(), expected);
    }
}

async fn clearing_drops_every_kind_of_key_on_every_node(fleet: Fleet) {
    let (a, b) = pair(&fleet).await;
    let (on_a, on_b, keys) = (a.namespace(7), b.namespace("7"), ["set", "counter", "loaded", "loading"]);
    on_a.set("set", &1).ttl(Lifetime::Forever).await.unwrap();
    on_a.incr("counter", 1).await.unwrap();
    Numbers::default().fetch(&on_a, "loaded").await;
    level(&b, &a).await;
    assert_eq!(on_b.get_many::<u32>(keys).await.unwrap().iter().flatten().count(), 3);
    let load = SlowLoad::begin(&on_b, "loading").await;
    on_a.clear().await.unwrap();
    load.finish().await;
    level(&b, &a).await;
    for view in [&on_a, &on_b] {
        assert_eq!(view.get_many::<u32>(keys).await, Ok(vec![None; 4]));
    }
    assert_eq!(on_b.incr("counter", 1).await, Ok(1));
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn a_namespace_survives_a_move_to_another_shard() {
    let cluster = Cluster::start();
    let builder = tower_tiered_cache::Cache::builder("test").redis(cluster.url()).redis_timeout(HOUR);
    let namespace = node(builder).await.namespace("ada");
    namespace.incr("k", 1).ttl(HOUR).await.unwrap();
    let migration = cluster.migrate(&cluster.shards.iter().flat_map(namespace_keys).next().unwrap());
    migration.move_keys(1);
    assert_eq!(kind(namespace.incr("k", 1).await), tower_tiered_cache::ErrorKind::Unavailable);
    migration.finish();
    assert_eq!(namespace.incr("k", 1).await, Ok(2));
}

fn namespace_keys(server: &RedisServer) -> Vec<String> {
    let mut keys: Vec<_> = server.cli(&["KEYS", "ttc:test:{???????*"]).lines().map(String::from).collect();
    keys.retain(|key| !key.contains("{test}"));
    keys.sort();
    keys
}

async fn fill(namespace: &Namespace, count: u32, lifetime: impl Into<Lifetime>) {
    namespace.set_many((0..count).map(|n| (n.to_string(), n))).ttl(lifetime).await.unwrap();
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn clearing_100_000_keys_is_one_unlink_that_leaves_nothing() {
    let fleet = Fleet::redis();
    let (server, namespace) = (fleet.server(), node(fleet.builder()).await.namespace("ada"));
    // Copies of a real field, since writing so many through an unoptimised build takes long.
    let copy = "local bytes = redis.call('HVALS', KEYS[2])[1]
        for n = 11, ARGV[1] + 0 do redis.call('HSET', KEYS[2], n, bytes) redis.call('ZADD', KEYS[1], 2 ^ 52, n) end";
    for count in ["10", "100000"] {
        fill(&namespace, 10, Lifetime::Forever).await;
        let keys = namespace_keys(server);
        server.cli(&["EVAL", copy, "2", &keys[0], &keys[1], count]);
        assert_eq!((server.cli(&["HLEN", &keys[1]]), plain(namespace.get("9").await)), (count.to_owned(), Some(9)));
        server.ok(&["CONFIG", "RESETSTAT"]);
        namespace.clear().await.unwrap();
        let commands = server.cli(&["INFO", "commandstats"]);
        assert!(commands.contains("cmdstat_unlink:calls=1,"), "{commands}");
        assert!(!["scan", "keys", "del"].iter().any(|name| commands.contains(name)), "{commands}");
        assert_eq!((namespace_keys(server), namespace.has("9").await), (vec![], Ok(false)));
    }
    eventually("the memory is free", async || server.info("used_memory") < 5 << 20).await;
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn expired_keys_leave_redis_without_a_clear() {
    let fleet = Fleet::redis();
    let (server, namespace) = (fleet.server(), node(fleet.builder()).await.namespace("ada"));
    namespace.set("lasting", &1).ttl(Lifetime::Forever).await.unwrap();
    fill(&namespace, 200, MOMENT).await;
    let fields = namespace_keys(server).remove(1);
    eventually("writes sweep them out", async || {
        namespace.set("lasting", &1).ttl(Lifetime::Forever).await.unwrap();
        server.cli(&["HLEN", &fields]) == "1"
    })
    .await;
    fill(&namespace, 200, MOMENT).await;
    namespace.delete("lasting").await.unwrap();
    eventually("the namespace expires", async || namespace_keys(server).is_empty()).await;
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn losing_either_key_of_a_namespace_only_causes_misses() {
    let fleet = Fleet::redis();
    let (server, namespace) = (fleet.server(), node(fleet.builder()).await.namespace("ada").without_local());
    for (key, damage) in [(0, &["DEL"][..]), (1, &["DEL"]), (0, &["SET", "junk"]), (1, &["SET", "junk"])] {
        fill(&namespace, 3, HOUR).await;
        server.cli(&[&[damage[0], &namespace_keys(server)[key]], &damage[1..]].concat());
        assert_eq!((namespace.has("0").await, namespace_keys(server)), (Ok(false), vec![]));
    }
}
