//! Every other path through the layer, on the embedded L2.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::Method;
use http_body_util::Full;
use tower::Layer;
use tower_tiered_cache::{Cache, CacheLayer, CacheService};

use crate::contenders::*;
use crate::load::{GZIP, Load, only_hits, per_call};
use crate::report::{Report, Sampler};

type Headers = &'static [(&'static str, &'static str)];

fn cached(site: &'static Site) -> (Cache, CacheService<Origin<Full<Bytes>>>) {
    let _runtime = RUNTIME.enter();
    let cache = ours().build().unwrap();
    (cache.clone(), CacheLayer::new(cache).layer(site.origin()))
}

fn hits(size: usize, keys: usize, response: Headers, request: Headers) -> Sampler {
    let site = Site::new(size, response);
    Load::new(keys, request).time_hits(cached(site).1, site)
}

/// Warms with plain GETs, then times `load`.
fn derived(load: Load) -> Sampler {
    let site = Site::new(64 << 10, &[("etag", "\"v1\"")]);
    let mut app = cached(site).1;
    RUNTIME.block_on(Load::new(load.paths.len(), &[]).warm(&mut app, site));
    only_hits(site, load.time(app))
}

pub fn run(report: &Report) {
    report.compare("L1 hit by size of body, one key: ns", || {
        let sizes =
            [("100 B", 100), ("1 KiB", 1 << 10), ("64 KiB", 64 << 10), ("1 MiB", 1 << 20), ("8 MiB", (8 << 20) - 100)];
        let mut cases: Vec<_> = sizes.map(|(name, size)| (name, hits(size, 1, &[], &[]))).into();
        cases.push(("64 KiB, gzip client", hits(64 << 10, 1, &[], GZIP)));
        cases
    });
    report.compare("L1 hit by number of keys, 100 B, Zipf: ns", || {
        let counts = [("1", 1), ("100", 100), ("10,000", 10_000), ("1,000,000", 1_000_000)];
        counts.map(|(name, keys)| (name, hits(100, keys, &[], &[]))).into()
    });
    report.compare("L1 hit by kind, 100 keys: ns", || {
        const STATED: (&str, &str) = ("cache-control", "max-age=3600");
        const LANGUAGE: Headers = &[("accept-language", "fr")];
        vec![
            ("no stated freshness", hits(1024, 100, &[], &[])),
            ("no stated freshness, a header that counts", hits(1024, 100, &[], LANGUAGE)),
            ("max-age", hits(1024, 100, &[STATED], &[])),
            ("max-age, Vary", hits(1024, 100, &[STATED, ("vary", "accept-language")], LANGUAGE)),
            ("a second variant", derived_variant(LANGUAGE)),
            ("three tags, 1,000 invalidations a second", under_invalidations()),
            ("HEAD", derived(Load::new(100, &[]).method(Method::HEAD))),
            ("304", derived(Load::new(100, &[("if-none-match", "\"v1\"")]))),
            ("range", derived(Load::new(100, &[("range", "bytes=100-199")]))),
        ]
    });
    for threads in [1, 2] {
        report.compare(&format!("Not cached, {threads} thread(s): ns"), || {
            let (site, no_store) = (Site::new(1024, &[]), Site::new(1024, &[("cache-control", "no-store")]));
            let through = |site: &'static Site| CacheLayer::new(cached(site).0).layer(site.floor::<Full<Bytes>>());
            let load = |headers| Load::new(100, headers).threads(threads);
            vec![
                ("floor: no layer", load(&[]).time(no_store.floor::<Full<Bytes>>())),
                ("no-store", load(&[]).time(through(no_store))),
                ("floor: no layer, with a cookie", load(&[("cookie", "sid=1")]).time(site.floor::<Full<Bytes>>())),
                ("signed in", load(&[("cookie", "sid=1")]).time(through(site))),
                ("OPTIONS", load(&[]).method(Method::OPTIONS).time(through(site))),
                ("PUT, with its invalidation", load(&[]).method(Method::PUT).time(through(site))),
            ]
        });
    }
    report.compare("A miss that is stored: ns", || {
        let sizes = [("100 B", 100), ("1 KiB", 1 << 10), ("64 KiB", 64 << 10)];
        let mut cases: Vec<_> =
            sizes.map(|(name, size)| (name, misses(small_cache().layer(Site::new(size, &[]).floor::<Body>())))).into();
        let _runtime = RUNTIME.enter();
        cases.push((
            "1 KiB, tower-http-cache",
            misses(thc(thc_memory(), HOUR).layer(Site::new(1024, &[]).floor::<Full<Bytes>>())),
        ));
        cases
    });
    report.compare("cache.stats(): ns", || {
        let cache = cached(Site::new(100, &[])).0;
        vec![(OURS, per_call(1, move || cache.clone(), async |cache, _| drop(std::hint::black_box(cache.stats()))))]
    });
}

fn small_cache() -> CacheLayer {
    CacheLayer::new(Cache::builder("misses").build().unwrap())
}

fn misses(app: impl crate::load::App) -> Sampler {
    let state = move || (Load::new(1, &[]), app.clone());
    per_call(1, state, async |(load, app), turn| drop(load.send(app, &format!("/products/{turn}")).await))
}

fn derived_variant(request: Headers) -> Sampler {
    let site = Site::new(1024, &[]);
    let mut app = cached(site).1;
    RUNTIME.block_on(Load::new(100, &[]).warm(&mut app, site));
    Load::new(100, request).time_hits(app, site)
}

fn under_invalidations() -> Sampler {
    let site = Site::new(1024, &[("x-cache-tags", "products, prices, stock")]);
    let (cache, app) = cached(site);
    let mut sample = Load::new(100, &[]).time_hits(app, site);
    Box::new(move || {
        let cache = cache.clone();
        let stream = RUNTIME.spawn(async move {
            let mut ticks = tokio::time::interval(Duration::from_millis(1));
            loop {
                ticks.tick().await;
                cache.invalidate_tag(format!("order:{}", fastrand::u64(..))).await;
            }
        });
        let figure = sample();
        stream.abort();
        figure
    })
}
