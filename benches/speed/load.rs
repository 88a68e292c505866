//! Drives a service in this process. Each request is built, and each body read to its end.

use std::fmt::Debug;
use std::hint::black_box;
use std::io::Read;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use tower::{Service, ServiceExt};

use crate::contenders::{RUNTIME, Site};
use crate::report::Sampler;

const SAMPLE: Duration = Duration::from_millis(100);

/// What a browser sends for a page.
pub const BROWSER: &[(&str, &str)] = &[
    ("host", "shop.example"),
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    ),
    ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8"),
    ("accept-language", "en-GB,en;q=0.9"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("referer", "https://shop.example/"),
    ("sec-fetch-dest", "document"),
    ("sec-fetch-mode", "navigate"),
    ("sec-fetch-site", "same-origin"),
    ("x-forwarded-for", "203.0.113.7"),
];
pub const GZIP: &[(&str, &str)] = &[("accept-encoding", "gzip")];

pub trait App:
    Service<Request<Body>, Response = Response<Self::Body>, Error: Debug, Future: Send> + Clone + Send + 'static
{
    type Body: http_body::Body<Data = Bytes, Error: Debug> + Send;
}

impl<S, B> App for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug, Future: Send> + Clone + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Debug> + Send,
{
    type Body = B;
}

/// `count` ranks below `keys`, Zipf-distributed with an exponent of 1.
pub fn zipf(keys: usize, count: usize, seed: u64) -> Vec<u32> {
    let mut total = 0.0;
    let cumulative: Vec<f64> = (1..=keys)
        .map(|rank| {
            total += 1.0 / rank as f64;
            total
        })
        .collect();
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count)
        .map(|_| rng.f64() * total)
        .map(|draw| cumulative.partition_point(|sum| *sum < draw).min(keys - 1) as u32)
        .collect()
}

#[derive(Clone)]
pub struct Load {
    pub method: Method,
    pub threads: usize,
    headers: Vec<(HeaderName, HeaderValue)>,
    pub paths: Arc<[String]>,
    pub order: Arc<[u32]>,
}

impl Load {
    pub fn new(keys: usize, headers: &[(&'static str, &'static str)]) -> Self {
        Self {
            method: Method::GET,
            threads: 1,
            headers: headers
                .iter()
                .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
                .collect(),
            paths: (0..keys).map(|id| format!("/products/{id}")).collect(),
            order: zipf(keys, (keys * 8).min(1 << 21), 1).into(),
        }
    }

    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    #[inline]
    pub async fn send<S: App>(&self, app: &mut S, path: &str) -> Response<S::Body> {
        let mut request = Request::new(Body::empty());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = path.parse().unwrap();
        request.headers_mut().extend(self.headers.iter().cloned());
        app.ready().await.unwrap().call(request).await.unwrap()
    }

    /// The path of request number `turn` of the sequence.
    #[inline]
    pub fn path(&self, turn: usize) -> &str {
        &self.paths[self.order[turn % self.order.len()] as usize]
    }

    /// Sends request number `turn` of the sequence.
    #[inline]
    pub async fn step<S: App>(&self, app: &mut S, turn: usize) {
        let mut body = std::pin::pin!(self.send(app, self.path(turn)).await.into_body());
        while let Some(frame) = body.frame().await {
            black_box(frame.unwrap());
        }
    }

    /// Fills the cache, and checks the bodies that come back from it.
    pub async fn warm<S: App>(&self, app: &mut S, site: &Site) {
        for path in self.paths.iter().chain(self.paths.iter().take(100)) {
            let (head, body) = self.send(app, path).await.into_parts();
            let mut body = body.collect().await.unwrap().to_bytes();
            if head.headers.contains_key("content-encoding") {
                let mut plain = Vec::new();
                flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).unwrap();
                body = plain.into();
            }
            assert!(head.status == 200 && body == site.body(path), "a wrong response for {path}");
        }
    }

    /// Nanoseconds for each request, on each thread.
    pub fn time<S: App>(&self, app: S) -> Sampler {
        let load = self.clone();
        per_call(
            self.threads,
            move || (load.clone(), app.clone()),
            async |(load, app), turn| load.step(app, turn).await,
        )
    }

    /// The same with a warm cache, checking that the origin is not called.
    pub fn time_hits<S: App>(&self, mut app: S, site: &'static Site) -> Sampler {
        RUNTIME.block_on(async {
            self.warm(&mut app, site).await;
            for turn in 0..self.order.len() {
                self.step(&mut app, turn).await;
            }
        });
        only_hits(site, self.time(app))
    }
}

pub fn only_hits(site: &'static Site, mut sample: Sampler) -> Sampler {
    Box::new(move || {
        let (before, figure) = (site.calls(), sample());
        assert_eq!(site.calls(), before, "a request that should have been a hit reached the origin");
        figure
    })
}

/// Nanoseconds for each `call`, on each of `threads` threads that have a `state` of their own.
pub fn per_call<T: Send>(
    threads: usize,
    state: impl Fn() -> T + 'static,
    call: impl AsyncFn(&mut T, usize) + Sync + 'static,
) -> Sampler {
    const BATCH: usize = 64;
    let mut first_turn = 0;
    Box::new(move || {
        let (barrier, call) = (Barrier::new(threads), &call);
        let run = async |mut state: T, first: usize| {
            barrier.wait();
            let (start, mut done) = (Instant::now(), 0);
            while start.elapsed() < SAMPLE {
                for turn in done..done + BATCH {
                    call(&mut state, first + turn).await;
                }
                done += BATCH;
            }
            start.elapsed().as_nanos() as f64 / done as f64
        };
        std::thread::scope(|scope| {
            let mut start = |state| {
                first_turn += 10_000_019;
                let first = first_turn;
                scope.spawn(move || RUNTIME.block_on(run(state, first)))
            };
            let running: Vec<_> = (0..threads).map(|_| start(state())).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>() / threads as f64
        })
    })
}

/// Thousands of calls a second, with 64 in flight.
pub fn throughput<F: Future<Output = ()> + Send + 'static>(
    call: impl Fn(usize) -> F + Clone + Send + 'static,
) -> Sampler {
    const IN_FLIGHT: usize = 64;
    Box::new(move || {
        let start = Instant::now();
        let lane = |lane: usize| {
            let call = call.clone();
            RUNTIME.spawn(async move {
                let mut done = 0;
                while start.elapsed() < 3 * SAMPLE {
                    call(lane + done * IN_FLIGHT).await;
                    done += 1;
                }
                done
            })
        };
        let lanes: Vec<_> = (0..IN_FLIGHT).map(lane).collect();
        let done: usize = lanes.into_iter().map(|lane| RUNTIME.block_on(lane).unwrap()).sum();
        done as f64 / start.elapsed().as_secs_f64() / 1e3
    })
}
