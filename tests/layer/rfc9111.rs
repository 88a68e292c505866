//! Where the preset for plain RFC 9111 differs from the default.

use tower_tiered_cache::CacheLayer;

use crate::rig::*;
use crate::support::*;
use crate::writes::cleared;

fn origin(fields: Fields<'_>) -> Rig {
    Rig::with(CacheLayer::rfc9111, numbered(200, fields))
}

#[tokio::test(start_paused = true)]
async fn lifetimes_come_from_the_response_alone() {
    let aged = [("date", "Sat, 06 Nov 2060 08:01:30 GMT"), ("last-modified", "Sat, 06 Nov 2060 08:00:00 GMT")];
    let table: [(Fields<'_>, u64); 7] = [
        (&[], 0),
        (&aged, 9),
        (&[("cache-control", "no-store"), ("cdn-cache-control", "max-age=9")], 9),
        (&[("cache-control", "max-age=9"), ("cdn-cache-control", "no-store")], 0),
        (&[("cache-control", "private"), ("cdn-cache-control", "&&"), aged[0], aged[1]], 0),
        (&[("cache-control", "max-age=9, no-store, must-understand")], 9),
        (&[("cache-control", "public, max-age=9"), ("set-cookie", "id=1")], 0),
    ];
    for (fields, expected) in table {
        assert_eq!(lifetime(&origin(fields), 99).await, expected, "{fields:?}");
    }
    let default = Rig::sending(&[("cache-control", "no-store"), ("cdn-cache-control", "max-age=9")]);
    assert_eq!(default.get("/p").await, "PASS:no-store 1");
}

#[tokio::test(start_paused = true)]
async fn must_revalidate_admits_authorization_and_not_cookies() {
    let table = [
        ("max-age=9", "authorization", "PASS:credentials 2"),
        ("max-age=9, must-revalidate", "authorization", "HIT-L1 1"),
        ("max-age=9, must-revalidate", "cookie", "PASS:credentials 2"),
        ("max-age=9, public", "cookie", "HIT-L1 1"),
    ];
    for (directives, name, expected) in table {
        let rig = origin(&[("cache-control", directives)]);
        rig.see(get("/p").header(name, "ada")).await;
        assert_eq!(rig.see(get("/p").header(name, "bo")).await, expected, "{directives} {name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_clears_only_its_own_urls() {
    let put =
        async |status| cleared(CacheLayer::rfc9111, ask("PUT", "/todos/1"), status, &[("location", "/new")]).await;
    assert_eq!(put(200).await, ["/todos/1", "/new"]);
    assert_eq!(put(500).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn stale_stands_in_for_an_unreachable_origin_unless_the_response_forbids_it() {
    let table = [
        ("max-age=2", 502, 200),
        ("max-age=2", 504, 200),
        ("max-age=2", 500, 500),
        ("max-age=2, must-revalidate", 502, 502),
        ("max-age=2, proxy-revalidate", 502, 502),
        ("max-age=2, no-cache", 502, 502),
        ("s-maxage=2", 502, 502),
    ];
    for (directives, status, expected) in table {
        let rig = Rig::with(CacheLayer::rfc9111, failing(&[("cache-control", directives), ("etag", "\"a\"")], status));
        rig.get("/p").await;
        wait(3).await;
        assert_eq!(get("/p").to(&rig).await.status, expected, "{directives} {status}");
    }
}
