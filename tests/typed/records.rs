//! Records and their lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tower_tiered_cache::{Cache, List, Record};

use crate::common::*;
use crate::support::*;

contract!(
    a_batch_loads_only_what_is_missing,
    equal_batches_on_two_nodes_make_one_load,
    each_change_clears_the_record_and_its_lists,
    a_change_defeats_a_batch_that_is_loading,
    schema_versions_share_changes_and_not_records,
);

on_cluster!(a_batch_loads_only_what_is_missing);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Comment<const VERSION: u32 = 1> {
    id: u32,
    post: u32,
}

impl<const VERSION: u32> Record for Comment<VERSION> {
    const NAME: &'static str = "comment";
    const VERSION: u32 = VERSION;
    type Id = u32;

    fn id(&self) -> u32 {
        self.id
    }

    fn lists(&self) -> Vec<List> {
        vec![List::by("post", self.post)]
    }
}

/// The post of each comment, and the queries since the last look.
#[derive(Default)]
struct Table {
    rows: Mutex<BTreeMap<u32, u32>>,
    queries: Mutex<Vec<String>>,
}

impl Table {
    fn with(rows: impl Into<BTreeMap<u32, u32>>) -> Self {
        Self { rows: rows.into().into(), ..Self::default() }
    }

    fn queries(&self) -> Vec<String> {
        std::mem::take(&mut self.queries.lock())
    }

    async fn select(&self, ids: Vec<u32>) -> Result<Vec<Comment>, ()> {
        self.queries.lock().push(format!("{ids:?}"));
        let rows = self.rows.lock().clone();
        tokio::time::sleep(MOMENT / 5).await;
        Ok(ids.into_iter().rev().filter_map(|id| Some(Comment { id, post: *rows.get(&id)? })).collect())
    }

    /// The post of each of `ids`.
    async fn many(&self, cache: &Cache, ids: &[u32]) -> Vec<Option<u32>> {
        let comments = cache.records::<Comment>().absent_ttl(HOUR).fetch_many(ids, |ids| self.select(ids)).await;
        comments.unwrap().into_iter().map(|comment| Some(comment?.post)).collect()
    }

    async fn list(&self, cache: &Cache, post: u32) -> Vec<u32> {
        let ids = async || {
            self.queries.lock().push(format!("post {post}"));
            Ok(self.rows.lock().iter().filter(|row| *row.1 == post).map(|row| *row.0).collect())
        };
        let list = cache.records::<Comment>().fetch_list(List::by("post", post), ids, |ids| self.select(ids)).await;
        list.unwrap().iter().map(|comment| comment.id).collect()
    }
}

async fn a_batch_loads_only_what_is_missing(fleet: Fleet) {
    let ((a, b), table) = (pair(&fleet).await, Table::with([(1, 10), (2, 20), (3, 30)]));
    assert_eq!(a.records::<Comment>().fetch_many(&[1, 2], async |_| Err("down")).await, Err("down"));
    assert_eq!(table.many(&a, &[2, 9, 2]).await, [Some(20), None, Some(20)]);
    for cache in [&b, &a] {
        assert_eq!(table.many(cache, &[3, 2, 9, 1]).await, [Some(30), Some(20), None, Some(10)]);
    }
    assert_eq!((table.many(&a, &[]).await, table.queries()), (vec![], vec!["[2, 9]".into(), "[3, 1]".into()]));
    let one = b.records::<Comment>().fetch(&2, async || Err("not called")).await;
    assert_eq!(one, Ok(Some(Comment { id: 2, post: 20 }.into())));
}

async fn equal_batches_on_two_nodes_make_one_load(fleet: Fleet) {
    let ((a, b), table) = (pair(&fleet).await, Table::with([(1, 7), (2, 7), (3, 7), (4, 8), (5, 8)]));
    let lists = join_all((0..40).map(|n| table.list([&a, &b][n % 2], 7))).await;
    assert_eq!((lists, table.queries()), (vec![vec![1, 2, 3]; 40], vec!["post 7".into(), "[1, 2, 3]".into()]));
    let crossed = tokio::join!(table.many(&a, &[4, 5]), table.many(&b, &[5, 4]));
    assert_eq!(crossed, (vec![Some(8); 2], vec![Some(8); 2]));
}

async fn each_change_clears_the_record_and_its_lists(fleet: Fleet) {
    let ((a, b), table) = (pair(&fleet).await, Table::with([(1, 7), (2, 8)]));
    let (comments, old, new) = (a.records::<Comment>(), Comment { id: 3, post: 7 }, Comment { id: 3, post: 8 });
    let seen = async || {
        level(&b, &a).await;
        (table.list(&b, 7).await, table.list(&b, 8).await, table.many(&b, &[3]).await[0], table.queries().join(" "))
    };
    assert_eq!(seen().await, (vec![1], vec![2], None, "post 7 [1] post 8 [2] [3]".into()));
    table.rows.lock().insert(3, 7);
    comments.created(&old).await;
    assert_eq!(seen().await, (vec![1, 3], vec![2], Some(7), "post 7 [3]".into()));
    table.rows.lock().insert(3, 8);
    comments.changed(&old, &new).await;
    assert_eq!(seen().await, (vec![1], vec![2, 3], Some(8), "post 7 post 8 [3]".into()));
    table.rows.lock().remove(&3);
    comments.deleted(&new).await;
    assert_eq!(seen().await, (vec![1], vec![2], None, "post 8 [3]".into()));
    a.clear_local();
    assert_eq!((table.many(&a, &[1, 2, 3]).await, table.queries()), (vec![Some(7), Some(8), None], vec![]));
}

async fn a_change_defeats_a_batch_that_is_loading(fleet: Fleet) {
    let ((a, b), table) = (pair(&fleet).await, Table::with([(1, 7), (2, 7)]));
    let overtaken = async |ids| {
        let old = table.select(ids).await?;
        table.rows.lock().clear();
        join_all(old.iter().map(async |comment| b.records().deleted(comment).await)).await;
        Ok::<_, ()>(old)
    };
    a.records::<Comment>().fetch_many(&[1, 2], overtaken).await.unwrap();
    level(&a, &b).await;
    assert_eq!((table.many(&b, &[1, 2]).await, table.many(&a, &[1, 2]).await), (vec![None; 2], vec![None; 2]));
}

async fn schema_versions_share_changes_and_not_records(fleet: Fleet) {
    let (cache, table) = (node(fleet.builder()).await, Table::with([(1, 7)]));
    table.many(&cache, &[1]).await;
    let (newer, comment) = (cache.records::<Comment<2>>(), Comment { id: 1, post: 9 });
    assert_eq!(newer.fetch(&1, async || Ok::<_, ()>(Some(comment))).await, Ok(Some(comment.into())));
    assert_eq!((table.many(&cache, &[1]).await, table.queries().len()), (vec![Some(7)], 1));
    newer.deleted(&comment).await;
    assert_eq!((table.many(&cache, &[1]).await, table.queries().len()), (vec![Some(7)], 1));
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn every_read_write_and_delete_is_a_debug_event() {
    let (log, cache, table) = (Log::default(), cache(), Table::with([(1, 7)]));
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_ansi(false);
    // With a single subscriber, tracing would ask whichever thread first reaches an event.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard = tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish());
    table.many(&cache, &[1]).await;
    table.many(&cache, &[1]).await;
    cache.records::<Comment>().deleted(&Comment { id: 1, post: 7 }).await;
    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    for event in [
        r#"cache read kind=Record key="comment 1" outcome="loader""#,
        r#"cache write kind=Record key="comment 1" outcome="loaded""#,
        r#"cache read kind=Record key="comment 1" outcome="L1""#,
        r#"cache delete kind=Record key="comment 1""#,
        r#"cache delete kind=List key="comment post=7""#,
    ] {
        assert!(log.lines().any(|line| line.contains("DEBUG") && line.contains(event)), "{event} is not in {log}");
    }
}
