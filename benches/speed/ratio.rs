//! L1's hit ratio beside that of a plain moka cache of the same size, with entries of the same weights.

use axum::body::Body;
use tower::Layer;
use tower_tiered_cache::CacheLayer;

use crate::contenders::*;
use crate::load::{Load, zipf};
use crate::report::Report;

const KEYS: usize = 200_000;
const READS: usize = 1_000_000;

pub fn run(report: &Report) {
    for megabytes in [4, 32] {
        if !report
            .case(&format!("Hit ratio of a {megabytes} MiB L1, Zipf over 200,000 keys, after as many reads to warm up"))
        {
            continue;
        }
        let mut load = Load::new(KEYS, &[]);
        load.order = zipf(KEYS, 2 * READS, 7).into();
        let cache = ours().l1_max_bytes(megabytes << 20).build().unwrap();
        let site = Site::new(100, &[]);
        let mut app = CacheLayer::new(cache.clone()).layer(site.floor::<Body>());
        let [warm, done] = [0, READS].map(|first| {
            RUNTIME.block_on(async {
                for turn in first..first + READS {
                    load.step(&mut app, turn).await;
                }
            });
            cache.stats().l1
        });

        // moka admits differently when entries differ in weight, so these differ as ours do.
        let own = |key: usize| (load.paths[key].len() + site.body(&load.paths[key]).len()) as u64;
        let overhead = done.bytes / done.entries - (0..1000).map(own).sum::<u64>() / 1000;
        let weights: Vec<_> = (0..KEYS).map(|key| (overhead + own(key)) as u32).collect();
        let weigher = move |key: &u32, (): &()| weights[*key as usize];
        let moka = moka::sync::Cache::builder().max_capacity(megabytes << 20).weigher(weigher).build();
        let hit = |key: &&u32| {
            moka.get(*key)
                .or_else(|| {
                    moka.insert(**key, ());
                    None
                })
                .is_some()
        };
        let [_, moka_hits] = [0, READS].map(|first| load.order[first..first + READS].iter().filter(hit).count());
        let percent = |hits: f64| 100.0 * hits / READS as f64;
        println!(
            "  {OURS} {:.2}%, moka {:.2}%, with {} entries",
            percent((done.hits - warm.hits) as f64),
            percent(moka_hits as f64),
            done.entries
        );
    }
}
