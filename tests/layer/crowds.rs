//! Lookups that come together, and so go to Redis as one command.

use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn each_of_many_concurrent_lookups_gets_its_own_entry() {
    let (fleet, origin) = (Fleet::redis(), Origin::new());
    let app = |cache| origin.app_with(cache, |call| call.request.uri().to_string());
    let (writer, reader) = (fleet.node(), fleet.builder().l1_max_bytes(0).build().unwrap());
    let paths: Vec<_> = (0..100).map(|id| format!("/{id}")).collect();
    for path in paths.iter().step_by(2) {
        get(path).to(&app(&writer)).await;
    }
    writer.shutdown().await;
    connected(&reader).await;
    let app = app(&reader);
    let replies = replies(paths.iter().map(|path| get(path).spawn(&app))).await;
    for ((reply, path), label) in replies.iter().zip(&paths).zip(["HIT-L2", "MISS"].into_iter().cycle()) {
        assert_eq!(reply.seen(), (label, &**path));
    }
    assert!(fleet.server().cli(&["INFO", "commandstats"]).contains("cmdstat_mget"));

    // fred takes three strings that start with this word for a pub/sub message.
    for key in fleet.server().entry_keys() {
        fleet.server().cli(&["SET", &key, "message"]);
    }
    for crowd in [6, 7, 8] {
        let paths = &paths[10 * crowd..11 * crowd];
        let replies = crate::support::replies(paths.iter().map(|path| get(path).spawn(&app))).await;
        assert!(replies.iter().map(Reply::text).eq(paths));
    }
    assert_eq!(reader.stats().l2.errors, 0);
}
