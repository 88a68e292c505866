//! Server CPU for each request under wrk, over HTTP/1.1 on loopback. Needs Linux, wrk, nginx and
//! varnishd. Each Rust server and nginx has one worker thread.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use axum::routing::{get, get_service};
use axum::serve::ListenerExt;
use axum::{Router, ServiceExt};
use http::Request;
use tempfile::TempDir;
use tower::ServiceBuilder;
use tower_http::compression::CompressionLayer;
use tower_tiered_cache::CacheLayer;

use crate::contenders::*;
use crate::hits::with_thc;
use crate::redis_server::{free_port, signal};
use crate::report::{Report, Sampler};

/// Makes this program one of the servers.
pub const SERVE: &str = "serve";

const AROUND: &str = "tower-tiered-cache, around the router";
const BARE: &str = "floor: bare axum";
const ARC_INSIDE: &str = "axum-response-cache, compression inside";
const UPSTREAM: &str = "upstream";
const SIZES: [(&str, usize); 2] = [("/small", 1 << 10), ("/large", 64 << 10)];

pub fn serve(kind: &str, port: u16) {
    let sites = SIZES.map(|(_, size)| Site::new(size, &[]));
    let mut app = Router::new().route("/small", get_service(sites[0].origin::<Body>()));
    let large = Router::new().route("/large", get_service(sites[1].origin::<Body>()));
    let by_encoding =
        |request: &Request<Body>| (request.uri().clone(), request.headers().get("accept-encoding").cloned());
    let arc = || axum_response_cache::CacheLayer::with_lifespan(HOUR);
    let ours = CacheLayer::new(ours().build().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _runtime = runtime.enter();
    let packed = gzip(sites[1].body(""));
    app = match kind {
        OURS => app.merge(large).layer(ours.clone()),
        THC => with_thc(app).merge(with_thc(large).layer(CompressionLayer::new())),
        ARC => app.layer(arc()).merge(large.layer(arc()).layer(CompressionLayer::new())),
        ARC_INSIDE => app
            .merge(large)
            .layer(CompressionLayer::new())
            .layer(axum_response_cache::CacheLayer::with_lifespan_and_keyer(HOUR, by_encoding)),
        BARE => app.route(
            "/large",
            get(async move || ([("content-type", "application/json"), ("content-encoding", "gzip")], packed.clone())),
        ),
        UPSTREAM => app.merge(large).layer(CompressionLayer::new()),
        _ => app.merge(large),
    };
    let app = app.route(
        "/calls",
        get(async move || ([("cache-control", "no-store")], (sites[0].calls() + sites[1].calls()).to_string())),
    );
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port))
            .await
            .unwrap()
            .tap_io(|stream| stream.set_nodelay(true).unwrap());
        if kind == AROUND {
            let wrapped = ServiceBuilder::new().map_response(IntoResponse::into_response).layer(ours).service(app);
            axum::serve(listener, ServiceExt::<Request<Body>>::into_make_service(wrapped)).await
        } else {
            axum::serve(listener, app.into_make_service()).await
        }
        .unwrap();
    });
}

fn gzip(plain: &[u8]) -> bytes::Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap().into()
}

struct Server {
    port: u16,
    child: Child,
    _files: Option<TempDir>,
}

impl Server {
    fn start(port: u16, command: &mut Command, files: Option<TempDir>) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let server = Self {
            port,
            child: child.unwrap_or_else(|_| panic!("cannot run {command:?}; benches/run installs it")),
            _files: files,
        };
        let is_up = |_| {
            TcpStream::connect(("127.0.0.1", port))
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(20)))
                .is_ok()
        };
        assert!((0..1500).any(is_up), "{command:?} does not listen");
        server
    }

    fn rust(kind: &str) -> Self {
        let port = free_port();
        Self::start(port, Command::new(std::env::current_exe().unwrap()).args([SERVE, kind, &port.to_string()]), None)
    }

    fn nginx(upstream: u16) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{ access_log off; keepalive_requests 100000000; open_file_cache max=100; {temporary}
               proxy_cache_path cache keys_zone=zone:1m;
               server {{ listen 127.0.0.1:{port};
                 location / {{ proxy_pass http://127.0.0.1:{upstream}; proxy_cache zone; proxy_cache_valid 200 1h; }} }} }}"
        );
        std::fs::write(dir.path().join("nginx.conf"), config).unwrap();
        Self::start(
            port,
            Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path()),
            Some(dir),
        )
    }

    fn varnish(upstream: u16) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let (listen, backend) = (format!("127.0.0.1:{port}"), format!("127.0.0.1:{upstream}"));
        let args =
            ["-F", "-j", "none", "-T", "none", "-t", "3600", "-s", "malloc,64m", "-a", &listen, "-b", &backend, "-n"];
        Self::start(port, Command::new("varnishd").args(args).arg(dir.path()), Some(dir))
    }

    /// The body of a response, without transfer or content coding.
    fn fetch(&self, path: &str, encoding: &str) -> Vec<u8> {
        let url = format!("http://127.0.0.1:{}{path}", self.port);
        let args = ["-sf", "--noproxy", "*", "-H", "Accept:", "-H", &format!("Accept-Encoding: {encoding}"), &url];
        let body = Command::new("curl").args(args).output().unwrap().stdout;
        let mut plain = Vec::new();
        if flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut plain).is_ok() { plain } else { body }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        signal(&self.child, "TERM");
        self.child.wait().unwrap();
    }
}

/// The CPU time of a process's threads and children, in nanoseconds.
fn cpu(pid: &str) -> f64 {
    let of_thread = |thread: std::fs::DirEntry| {
        let read = |file| std::fs::read_to_string(thread.path().join(file)).unwrap_or_default();
        let own = read("schedstat").split(' ').next().and_then(|time| time.parse().ok()).unwrap_or(0.0);
        own + read("children").split_whitespace().map(cpu).sum::<f64>()
    };
    std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().map(of_thread).sum()
}

/// `origin` counts the calls that are not hits.
fn under_wrk(
    server: Rc<Server>,
    origin: Option<Rc<Server>>,
    (path, size): (&'static str, usize),
    encoding: &'static str,
) -> Sampler {
    for _ in 0..2 {
        assert!(server.fetch(path, encoding) == Site::new(size, &[]).body("")[..], "a wrong body");
    }
    Box::new(move || {
        let calls = || origin.as_ref().map(|origin| origin.fetch("/calls", "identity"));
        let (pid, url) = (server.child.id().to_string(), format!("http://127.0.0.1:{}{path}", server.port));
        let (calls_before, cpu_before) = (calls(), cpu(&pid));
        let args = ["-t1", "-c32", "-d1s", "-H", &format!("Accept-Encoding: {encoding}"), &url];
        let output =
            String::from_utf8(Command::new("wrk").args(args).output().expect("benches/run installs wrk").stdout)
                .unwrap();
        let spent = cpu(&pid) - cpu_before;
        assert!(!output.contains("Non-2xx") && calls() == calls_before, "not every request was a hit:\n{output}");
        let requests: f64 =
            output.lines().find_map(|line| line.split_once(" requests in")?.0.trim().parse().ok()).unwrap();
        spent / requests / 1e3
    })
}

pub fn run(report: &Report) {
    for (case, name, encoding) in [(SIZES[0], "1 KiB", "identity"), (SIZES[1], "64 KiB, gzip client", "gzip")] {
        report.compare(&format!("Server CPU for each request, {name}: µs"), || {
            let upstream = Rc::new(Server::rust(UPSTREAM));
            let rust = [OURS, AROUND, BARE, THC, ARC]
                .into_iter()
                .chain((encoding == "gzip").then_some(ARC_INSIDE))
                .map(|kind| {
                    let server = Rc::new(Server::rust(kind));
                    (kind, under_wrk(server.clone(), (kind != BARE).then_some(server), case, encoding))
                });
            let proxies = [("nginx", Server::nginx(upstream.port)), ("Varnish", Server::varnish(upstream.port))];
            rust.chain(
                proxies.map(|(name, proxy)| (name, under_wrk(proxy.into(), Some(upstream.clone()), case, encoding))),
            )
            .collect()
        });
    }
}
