//! Hits in Redis, with L1 off.

use std::sync::Arc;

use bytes::Bytes;
use fred::prelude::{Builder, Client, ClientLike, Config, KeysInterface};
use http_body_util::Full;
use tower::Layer;
use tower_tiered_cache::CacheLayer;

use crate::contenders::*;
use crate::load::{App, GZIP, Load, only_hits, throughput};
use crate::redis_server::RedisServer;
use crate::report::{Report, Sampler};

/// A multiple of the calls in flight, so that no two are for one key and share a lookup.
pub const KEYS: usize = 1024;

pub fn run(report: &Report) {
    let cases = [
        ("1 KiB", 1 << 10, "gzip", GZIP),
        ("1 KiB", 1 << 10, "identity", &[]),
        ("64 KiB", 64 << 10, "gzip", GZIP),
        ("64 KiB", 64 << 10, "identity", &[]),
    ];
    for (name, size, client, headers) in cases {
        let server = RedisServer::start();
        report.compare(&format!("L2 hits, {name}, {client} client, 64 in flight: thousands a second"), || {
            let (site, url) = (Site::new(size, &[]), server.url());
            let mut load = Load::new(KEYS, headers);
            load.order = (0..KEYS as u32).collect();
            let cache = ours().redis(&url).l1_max_bytes(0).build().unwrap();
            let ours = hits(&load, CacheLayer::new(cache).layer(site.origin::<Full<Bytes>>()), site);
            let stored = |key: &str| server.cli(&["STRLEN", key]).parse::<usize>().unwrap();
            let our_bytes = stored(&server.entry_keys()[0]);
            let layer = RUNTIME.block_on(async { thc(thc_redis(&url, "thc").await, HOUR) });
            let thc = hits(&load, layer.layer(site.origin::<Full<Bytes>>()), site);
            let their_bytes = stored(server.cli(&["KEYS", "thc*"]).lines().next().unwrap());
            println!("  bytes in Redis for each entry: {OURS} {our_bytes}, {THC} {their_bytes}");
            vec![(OURS, ours), (THC, thc), ("floor: a fred GET of as many bytes as ours", raw_gets(&url, our_bytes))]
        });
    }
}

fn hits(load: &Load, mut app: impl App, site: &'static Site) -> Sampler {
    RUNTIME.block_on(load.warm(&mut app, site));
    let load = Arc::new(load.clone());
    only_hits(
        site,
        throughput(move |turn| {
            let (load, mut app) = (load.clone(), app.clone());
            async move { load.step(&mut app, turn).await }
        }),
    )
}

pub fn fred(url: &str) -> Client {
    let mut builder = Builder::from_config(Config::from_url(url).unwrap());
    let client = builder.with_connection_config(|config| config.tcp.nodelay = Some(true)).build().unwrap();
    RUNTIME.block_on(client.init()).unwrap();
    client
}

pub fn raw_gets(url: &str, size: usize) -> Sampler {
    let client = fred(url);
    for key in 0..KEYS {
        RUNTIME
            .block_on(client.set::<(), _, _>(format!("raw:{key}"), Bytes::from(vec![7; size]), None, None, false))
            .unwrap();
    }
    throughput(move |turn| {
        let client = client.clone();
        async move { assert_eq!(client.get::<Bytes, _>(format!("raw:{}", turn % KEYS)).await.unwrap().len(), size) }
    })
}
