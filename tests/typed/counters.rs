//! Counters and claims.

use futures_util::future::join_all;
use tower_tiered_cache::ErrorKind;

use crate::common::*;
use crate::support::*;

contract!(
    concurrent_increments_count_once_each_within_one_window,
    concurrent_claims_have_one_winner,
    a_node_reads_its_own_increments,
    counters_are_exact_to_the_ends_of_i64,
    a_number_that_was_set_can_be_counted_on,
);

on_cluster!(concurrent_increments_count_once_each_within_one_window, concurrent_claims_have_one_winner);

async fn concurrent_increments_count_once_each_within_one_window(fleet: Fleet) {
    let (a, b) = pair(&fleet).await;
    for views in scopes(&a).into_iter().zip(scopes(&b)).map(<[_; 2]>::from) {
        // Each asks for another lifetime, so the one left shows whose was taken.
        let calls = (1..=200).map(|n| views[n as usize % 2].incr("k", 1).ttl(HOUR * n).into_future());
        let mut counts: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).zip(1..).collect();
        counts.sort_unstable();
        assert!(counts.iter().map(|(count, _)| *count).eq(1..=200));
        assert_left(&views[0], "k", HOUR * counts[0].1).await;
        assert_eq!(views[0].incr("brief", 5).ttl(MOMENT).await, Ok(5));
        eventually("the window ends", async || views[1].incr("brief", 1).ttl(HOUR).await == Ok(1)).await;
    }
}

async fn concurrent_claims_have_one_winner(fleet: Fleet) {
    let (a, b) = pair(&fleet).await;
    for views in scopes(&a).into_iter().zip(scopes(&b)).map(<[_; 2]>::from) {
        views[0].set("after an invalid value", &0).tags(["old"]).await.unwrap();
        a.invalidate_tag("old").await;
        for key in ["new", "after an invalid value"] {
            let claims = join_all((0..100).map(|n| views[n % 2].set_if_absent(key, &n).into_future())).await;
            let winners: Vec<_> = (0..100).filter(|n| claims[*n].clone().unwrap()).collect();
            assert_eq!(winners, [plain::<usize>(views[0].without_local().get(key).await).unwrap()]);
        }
    }
}

async fn a_node_reads_its_own_increments(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    let count_and_read = async || {
        for _ in 0..20 {
            let count = cache.incr("k", 1).await.unwrap();
            assert!(plain::<i64>(cache.get("k").await) >= Some(count));
        }
    };
    join_all((0..10).map(|_| count_and_read())).await;
    assert_eq!(cache.stats().invalidations.sent, 1, "only the first call uses the log");
}

async fn counters_are_exact_to_the_ends_of_i64(fleet: Fleet) {
    let (cache, mut rng) = (node(fleet.builder()).await, fastrand::Rng::with_seed(5));
    for view in scopes(&cache) {
        let edges = [i64::MAX - 1, 1, 1, -i64::MAX, -1, 1 << 32, -(1 << 32), -i64::MAX, -1, i64::MIN, i64::MAX];
        let mut count = 0i64;
        for amount in edges.into_iter().chain((0..200).map(|_| rng.i64(..) >> (rng.u8(..2) * 31))) {
            let expected = count.checked_add(amount);
            assert_eq!(view.incr("k", amount).await.map_err(|error| error.kind()), expected.ok_or(ErrorKind::Overflow));
            count = expected.unwrap_or(count);
        }
        assert_eq!(plain(view.get("k").await), Some(count));
        assert_eq!(view.decr("other", 3).await, Ok(-3));
        assert_eq!(kind(view.decr("other", i64::MIN).await), ErrorKind::Overflow);
    }
}

async fn a_number_that_was_set_can_be_counted_on(fleet: Fleet) {
    let cache = node(fleet.builder()).await;
    for view in scopes(&cache) {
        view.set("k", &(1i64 << 60)).ttl(HOUR).update_l1().await.unwrap();
        join_all((0..20).map(|_| view.incr("k", 1).into_future())).await;
        assert_eq!(plain(view.get("k").await), Some((1i64 << 60) + 20));
        assert_left(&view, "k", HOUR).await;
        assert_eq!(kind(view.get::<String>("k").await), ErrorKind::WrongType);

        for value in [serde_json::json!("7"), 1.5.into(), u64::MAX.into()] {
            view.set("k", &value).await.unwrap();
            assert_eq!(kind(view.incr("k", 1).await), ErrorKind::WrongType);
            assert_eq!(plain(view.get("k").await), Some(value));
        }
        view.set("k", &5).tags(["old"]).await.unwrap();
        cache.invalidate_tag("old").await;
        assert_eq!(view.incr("k", 1).ttl(HOUR * 2).await, Ok(1));
        assert_left(&view, "k", HOUR * 2).await;
    }
}
