//! What a write invalidates.

use tower_tiered_cache::{Cache, CacheLayer};

use crate::rig::*;
use crate::support::*;

const URIS: [&str; 7] = ["/", "/todos", "/todos/1", "/todos/1?full", "/todos/1/notes", "/todos/2", "/new"];

/// Which of `URIS` a write clears, given its response.
pub(crate) async fn cleared(
    layer: fn(Cache) -> CacheLayer,
    write: Ask,
    status: u16,
    fields: Fields<'_>,
) -> Vec<&'static str> {
    let (on_read, on_write) = (numbered(200, &[("cache-control", "max-age=60")]), numbered(status, fields));
    let rig = Rig::with(layer, move |call| if call.request.method() == "GET" { on_read(call) } else { on_write(call) });
    let read = async |uri| get(uri).header("host", "shop.test").to(&rig).await.label() == "MISS";
    for uri in URIS {
        read(uri).await;
    }
    write.header("host", "shop.test").to(&rig).await;
    let mut cleared = Vec::new();
    for uri in URIS {
        cleared.extend(read(uri).await.then_some(uri));
    }
    cleared
}

#[tokio::test(start_paused = true)]
async fn a_write_clears_its_path_and_the_parent_unless_it_is_refused() {
    let item = ["/todos", "/todos/1", "/todos/1?full"];
    let table: [(&str, &str, u16, &[&str]); 11] = [
        ("PUT", "/todos/1", 200, &item),
        ("DELETE", "/todos/1?force", 204, &item),
        ("PATCH", "/todos/%31/", 303, &item),
        ("FROBNICATE", "/todos/1", 200, &item),
        ("PUT", "/todos/1", 408, &item),
        ("PUT", "/todos/1", 500, &item),
        ("POST", "/todos", 201, &["/todos"]),
        ("PUT", "/todos/1", 403, &[]),
        ("PUT", "/todos/1", 422, &[]),
        ("OPTIONS", "/todos/1", 200, &[]),
        ("QUERY", "/todos/1", 200, &[]),
    ];
    for (method, uri, status, expected) in table {
        assert_eq!(cleared(CacheLayer::new, ask(method, uri), status, &[]).await, expected, "{method} {uri} {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_clears_the_locations_that_it_names_on_its_own_site() {
    let table: [(&str, &[&str]); 6] = [
        ("/new", &["/new"]),
        ("../new?x#y", &["/new"]),
        ("https://Shop.Test/new", &["/new"]),
        ("http://other.test/new", &[]),
        ("//shop.test:81/new", &[]),
        ("http://[", &[]),
    ];
    for name in ["location", "content-location"] {
        for (location, expected) in table {
            let write = ask("POST", "/forms/a");
            assert_eq!(cleared(CacheLayer::new, write, 201, &[(name, location)]).await, expected, "{location}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_clears_every_variant_host_and_user() {
    let user = |request: &http::request::Parts| Some(request.headers.get("cookie")?.to_str().ok()?.to_owned());
    let rig = Rig::with(|cache| CacheLayer::new(cache).partition(user), numbered(200, &[]));
    let asks = [("host", "a"), ("host", "b"), ("accept", "a"), ("accept", "b"), ("cookie", "ada")];
    for _ in 0..2 {
        for field in asks {
            assert_eq!(get("/p").headers(&[field]).to(&rig).await.label(), "MISS");
        }
        rig.see(ask("PUT", "/p")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_of_unknown_outcome_clears_again_a_second_later() {
    for is_dropped in [false, true] {
        let rig = Rig::new(|call| response(if call.request.method() == "GET" { 200 } else { 504 }, &[], call.version));
        rig.get("/p").await;
        rig.origin.hold_next();
        let write = ask("PUT", "/p").spawn(&rig);
        rig.origin.called(2).await;
        if is_dropped {
            write.abort()
        } else {
            rig.origin.release()
        }
        drop(write.await);
        assert_eq!([rig.get("/p").await, rig.get("/p").await], ["MISS v1", "HIT-L1 v1"]);
        rig.origin.change();
        wait(1).await;
        idle().await;
        assert_eq!(rig.get("/p").await, "MISS v2");
    }
}
