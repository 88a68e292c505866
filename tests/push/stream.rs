//! A feed from a `Stream`.

use futures_util::stream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tower_tiered_cache::push::{Change, Feed, PushError};
use tower_tiered_cache::{Cache, Purge};

use crate::support::{Fleet, Origin, contract, eventually, get};

contract!(changes_reach_every_node, a_malformed_change_is_counted_and_skipped);

pub(crate) async fn number(cache: &Cache, key: &str) -> Option<u64> {
    cache.get(key).await.unwrap().as_deref().copied()
}

pub(crate) async fn becomes(cache: &Cache, key: &str, expected: Option<u64>) {
    eventually(&format!("{key} is {expected:?}"), async || {
        cache.get(key).await.is_ok_and(|found| found.as_deref().copied() == expected)
    })
    .await;
}

fn fed(cache: &Cache) -> (mpsc::UnboundedSender<Change>, Feed) {
    let (sender, changes) = mpsc::unbounded_channel();
    (sender, Feed::new(cache, UnboundedReceiverStream::new(changes)))
}

async fn changes_reach_every_node(fleet: Fleet) {
    let (cache, other, origin) = (fleet.node(), fleet.node(), Origin::new());
    let (changes, feed) = fed(&cache);
    (0..3000).for_each(|value| changes.send(Change::put("a", &value)).unwrap());
    feed.ready().await.unwrap();
    assert_eq!(number(&other, "a").await, Some(2999));
    changes.send(Change::json("a", " 7 ")).unwrap();
    becomes(&other, "a", Some(7)).await;

    let app = origin.app(&other);
    get("/page").to(&app).await;
    origin.change();
    changes.send(Change::invalidate(Purge::new().path("/page").all())).unwrap();
    eventually("the page is new", async || get("/page").to(&app).await.text() == "v2").await;
    assert_eq!(number(&other, "a").await, Some(7));

    changes.send(Change::delete("a")).unwrap();
    becomes(&other, "a", None).await;
    feed.shutdown().await;
    assert_eq!(cache.stats().feeds.lag, 0);
}

async fn a_malformed_change_is_counted_and_skipped(fleet: Fleet) {
    let cache = fleet.node();
    let bad = [Change::json("a", "{"), Change::json("a", b"\"\xff\""), Change::put("k".repeat(1 << 20), &1)];
    let changes = [Change::put("a", &1)].into_iter().chain(bad).chain([Change::put("b", &2)]);
    Feed::new(&cache, stream::iter(changes)).ready().await.unwrap();
    assert_eq!((number(&cache, "a").await, number(&cache, "b").await), (Some(1), Some(2)));
    assert_eq!((cache.stats().feeds.applied, cache.stats().feeds.malformed), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_l2_has_no_room_for_does_not_leave_the_old_one() {
    let cache = Fleet::Embedded(tower_tiered_cache::EmbeddedStore::new(4096)).node();
    let large: Vec<u64> = std::iter::repeat_with(|| fastrand::u64(..)).take(2000).collect();
    for change in [Change::put("a", &1), Change::put("a", &large)] {
        Feed::new(&cache, stream::iter([change])).ready().await.unwrap();
    }
    assert_eq!((number(&cache, "a").await, cache.stats().feeds.refused), (None, 1));
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn changes_wait_for_redis() {
    let mut fleet = Fleet::redis();
    let cache = fleet.node();
    let Fleet::Redis(server) = &mut fleet else { unreachable!() };
    server.kill();
    let feed = Feed::new(&cache, stream::iter([Change::put("a", &1)]));
    assert!(matches!(feed.ready().await, Err(PushError::Unreachable(_))));
    assert_eq!(cache.stats().feeds.lag, 1);
    server.restart();
    becomes(&cache, "a", Some(1)).await;
}
