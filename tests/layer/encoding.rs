//! Which bytes each client receives.

use std::io::Read;

use axum::Router;
use tower_http::compression::CompressionLayer;
use tower_tiered_cache::{Cache, CacheLayer};

use crate::rig::*;
use crate::support::*;

fn gzip() -> Ask {
    get("/p").header("accept-encoding", "gzip")
}

fn decoded(reply: &Reply) -> String {
    if reply.header("content-encoding") != "br" {
        return reply.decoded();
    }
    let mut text = String::new();
    brotli::Decompressor::new(&reply.body[..], 4096).read_to_string(&mut text).unwrap();
    text
}

#[tokio::test]
async fn one_decode_gives_the_original_wherever_compression_is() {
    let placements: [fn(Router, CacheLayer) -> Router; 3] = [
        |app, cache| app.layer(cache),
        |app, cache| app.layer(CompressionLayer::new()).layer(cache),
        |app, cache| app.layer(cache).layer(CompressionLayer::new()),
    ];
    let clients = [("gzip", "gzip"), ("identity", ""), ("br", "br"), ("gzip;q=0", "")];
    for protocol in PROTOCOLS {
        for (placement, place) in placements.into_iter().enumerate() {
            let (fleet, origin) = (Fleet::embedded(), Origin::new());
            let node =
                |cache: Cache| serve(place(origin.router(|_| json(20_000, 1)), CacheLayer::new(cache)), protocol);
            let (a, b) = (node(fleet.node()).await, node(fleet.node()).await);
            for (server, is_filled) in [(&a, false), (&a, true), (&b, true), (&b, true)] {
                for (accepted, coding) in clients {
                    let reply = get("/p").header("accept-encoding", accepted).to(server).await;
                    let coding = if placement == 0 && coding == "br" { "" } else { coding };
                    assert_eq!(reply.header("content-encoding"), coding, "{accepted} in placement {placement}");
                    assert_eq!(decoded(&reply), json(20_000, 1));
                    assert!(["", &reply.body.len().to_string()].contains(&reply.header("content-length")));
                    assert!(!is_filled || reply.label().starts_with("HIT"), "{}", reply.label());
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_two_forms_have_different_validators_and_say_that_they_vary() {
    for fields in [&[][..], &[("etag", "\"a\"")], &[("etag", "W/\"a\"")]] {
        let rig = Rig::new(move |_| response(200, fields, json(2000, 1)));
        let (miss, packed, plain) = (gzip().to(&rig).await, gzip().to(&rig).await, get("/p").to(&rig).await);
        assert_eq!((&miss.body, miss.header("etag")), (&packed.body, packed.header("etag")));
        assert_ne!(packed.header("etag"), plain.header("etag"));
        assert_eq!([&miss, &packed, &plain].map(|reply| reply.header("vary")), ["accept-encoding"; 3]);
        assert_eq!(gzip().header("if-none-match", packed.header("etag")).to(&rig).await.status, 304);
        assert_eq!(rig.cache.stats().gzip.bytes_before, plain.body.len() as u64, "compressed once");
    }
}

#[tokio::test(start_paused = true)]
async fn the_handler_gets_its_own_entity_tag_back() {
    let rig = Rig::new(|call| match call.header("if-match") {
        condition if condition.is_empty() => response(200, &[("etag", "\"a\"")], json(2000, 1)),
        condition => response(200, &[], condition),
    });
    let packed = gzip().to(&rig).await;
    assert_eq!(ask("PUT", "/p").header("if-match", packed.header("etag")).to(&rig).await.text(), "\"a\"");
}

#[tokio::test(start_paused = true)]
async fn some_bodies_are_not_sent_compressed() {
    let mut noise = vec![0; 4096];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let table: [(Fields<'_>, Vec<u8>, &str); 6] = [
        (&[], vec![b'x'; 1024], "gzip"),
        (&[], vec![b'x'; 1023], ""),
        (&[], noise, ""),
        (&[("cache-control", "No-Transform")], vec![b'x'; 4096], ""),
        (&[("content-digest", "sha-256=:abc=:")], vec![b'x'; 4096], ""),
        (&[("content-encoding", "zstd")], vec![b'x'; 4096], "zstd"),
    ];
    for (fields, body, coding) in table {
        let sent = body.clone();
        let rig = Rig::new(move |_| response(200, fields, sent.clone()));
        for label in ["MISS", "HIT-L1"] {
            let reply = gzip().to(&rig).await;
            assert_eq!((reply.label(), reply.header("content-encoding")), (label, coding));
            assert_eq!(reply.body == body, coding != "gzip");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_arrives_encoded_varies_even_if_it_does_not_say_so() {
    let rig = Rig::sending(&[("cache-control", "max-age=60"), ("content-encoding", "gzip")]);
    assert_eq!([rig.see(gzip()).await, rig.get("/p").await], ["MISS 1", "MISS 2"]);
}

#[tokio::test(start_paused = true)]
async fn per_user_entries_are_not_sent_compressed() {
    let layer = |cache| CacheLayer::new(cache).partition(|_| Some("ada".into()));
    let rig = Rig::with(layer, |_| response(200, &[], json(4000, 1)));
    for label in ["MISS", "HIT-L1"] {
        assert_eq!(gzip().to(&rig).await.seen(), (label, &*json(4000, 1)));
    }
}
