//! Bodies that are slow, endless, large or broken.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio_stream::StreamExt;
use tower::ServiceExt;
use tower_tiered_cache::CacheLayer;

use crate::rig::*;
use crate::support::*;

/// The first call gets a body that the test feeds, and later ones get `later`.
fn fed(fields: Fields<'_>) -> (Feed, Rig) {
    let (feed, body) = fed_body();
    let first = Arc::new(Mutex::new(Some(response(200, fields, body))));
    (feed, Rig::new(move |_| first.lock().unwrap().take().unwrap_or_else(|| response(200, &[], "later"))))
}

fn send(feed: &Feed, text: &'static str) {
    feed.send(Ok(Frame::data(text.into()))).unwrap();
}

async fn next(body: &mut Body) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

#[tokio::test]
async fn bytes_are_sent_as_soon_as_they_are_made() {
    for protocol in PROTOCOLS {
        for kind in ["text/event-stream", "text/plain"] {
            let (feed, rig) = fed(&[("content-type", kind)]);
            let server = serve(rig.app.clone(), protocol).await;
            let mut body = get("/p").open(&server).await.into_body();
            for text in ["one", "two", "three"] {
                send(&feed, text);
                assert_eq!(next(&mut body).await, text);
            }
            drop(feed);
            assert_eq!(body.collect().await.unwrap().to_bytes(), "");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_is_in_l1_before_its_last_byte_is_sent() {
    let (feed, rig) = fed(&[("content-length", "6")]);
    let mut body = get("/p").open(&rig).await.into_body();
    send(&feed, "one");
    assert_eq!(next(&mut body).await, "one");
    send(&feed, "two");
    drop(feed);
    assert_eq!(next(&mut body).await, "two");
    assert_eq!(rig.get("/p").await, "HIT-L1 onetwo");
}

#[tokio::test(start_paused = true)]
async fn waiters_do_not_depend_on_the_leaders_client() {
    for disconnects in [false, true] {
        let (feed, rig) = fed(&[]);
        connected(&rig.cache).await;
        let unread = get("/p").open(&rig).await;
        let waiter = get("/p").spawn(&rig);
        let _kept = (!disconnects).then_some(unread);
        idle().await;
        send(&feed, "whole");
        drop(feed);
        assert_eq!(summary(&waiter.await.unwrap()), "COLLAPSED whole");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_goes_on_releases_its_waiters_and_is_not_stored() {
    let (feed, rig) = fed(&[]);
    send(&feed, "one");
    let leader = get("/p").open(&rig).await;
    let start = tokio::time::Instant::now();
    assert_eq!((&*rig.get("/p").await, start.elapsed().as_secs()), ("MISS later", 1));
    send(&feed, "two");
    drop(feed);
    assert_eq!(Reply::read(leader).await.text(), "onetwo");
    assert_eq!((&*rig.get("/p").await, rig.cache.stats().passes["stream"]), ("HIT-L1 later", 1));
}

#[tokio::test]
async fn a_body_over_the_limit_arrives_whole() {
    const LIMIT: usize = 8 << 20;
    let chunked = |len| {
        Body::from_stream(tokio_stream::iter(vec![Bytes::from(vec![b'x'; 1 << 16]); len >> 16]).map(Ok::<_, io::Error>))
    };
    let rig = Rig::new(move |call| match call.request.uri().path() {
        "/at" => response(200, &[("content-type", "video/mp4")], vec![b'x'; LIMIT]),
        "/over" => response(200, &[], vec![b'x'; LIMIT + 1]),
        _ => response(200, &[], chunked(LIMIT + (1 << 16))),
    });
    for protocol in PROTOCOLS {
        let server = serve(rig.app.clone(), protocol).await;
        for (path, len) in [("/at", LIMIT), ("/over", LIMIT + 1), ("/chunked", LIMIT + (1 << 16))] {
            assert!(get(path).to(&server).await.body == vec![b'x'; len], "{path}");
        }
    }
    assert_eq!((rig.origin.calls(), rig.cache.stats().l1.entries), (5, 1));
}

#[tokio::test(start_paused = true)]
async fn an_endless_body_is_read_no_further_ahead_than_the_limit() {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    let rig = Rig::with(
        |cache| CacheLayer::new(cache).max_body_bytes(100_000),
        move |_| {
            let counter = counter.clone();
            let chunks =
                std::iter::repeat_with(move || Ok::<_, io::Error>(format!("{:1000}", counter.fetch_add(1, SeqCst))));
            response(200, &[], Body::from_stream(tokio_stream::iter(chunks)))
        },
    );
    let mut body = get("/p").open(&rig).await.into_body();
    wait(5).await;
    assert_eq!(made.load(SeqCst), 101);
    for number in 0..300 {
        assert_eq!(next(&mut body).await, format!("{number:1000}"));
    }
}

#[tokio::test(start_paused = true)]
async fn errors_and_trailers_reach_the_client_and_nothing_is_stored() {
    let trailers = HeaderMap::from_iter([(HeaderName::from_static("checksum"), HeaderValue::from(1))]);
    for is_late in [false, true] {
        for (last, reason) in
            [(Err(io::Error::other("cut")), "body-error"), (Ok(Frame::trailers(trailers.clone())), "trailers")]
        {
            let (feed, rig) = fed(&[]);
            send(&feed, "part");
            let early = if is_late { Some(get("/p").open(&rig).await) } else { None };
            feed.send(last).unwrap();
            let mut body = match early {
                Some(response) => response.into_body(),
                None => get("/p").open(&rig).await.into_body(),
            };
            assert_eq!(next(&mut body).await, "part");
            let end = body.frame().await.unwrap().ok().map(|frame| frame.into_trailers().unwrap());
            assert_eq!(end.as_ref(), (reason == "trailers").then_some(&trailers));
            assert_eq!((&*rig.get("/p").await, rig.cache.stats().passes[reason]), ("MISS later", 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_without_its_stated_length_is_not_stored() {
    for len in ["0", "5"] {
        assert_eq!(Rig::sending(&[("content-length", len)]).get("/p").await, "PASS:body-error 1");
    }
}

fn fill_up(headers: &mut HeaderMap) {
    let names = (0..).map(|number| HeaderName::try_from(format!("x-{number}")).unwrap());
    names.take_while(|name| headers.try_insert(name.clone(), 1.into()).is_ok()).for_each(drop);
}

#[tokio::test(start_paused = true)]
async fn full_header_maps_do_not_fail_a_request() {
    let respond = validating("no-cache");
    let rig = Rig::new(move |call| {
        let (number, mut response) = (call.number, respond(call));
        if number > 2 {
            fill_up(response.headers_mut());
        }
        response
    });
    rig.get("/p").await;
    let mut request = http::Request::get("/q").header("if-none-match", "\"v0+gzip\"").body(Body::empty()).unwrap();
    fill_up(request.headers_mut());
    *request.method_mut() = http::Method::PUT;
    assert_eq!(rig.app.clone().oneshot(request).await.unwrap().status(), 200);
    assert_eq!(rig.get("/p").await, "PASS:too-large v1");
}
