//! Sends requests, in process or over real HTTP/1.1 and HTTP/2.

use std::io::Read;
use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Http1,
    Http2,
}

/// Where a request goes.
#[derive(Clone)]
pub enum Target {
    InProcess(Router),
    /// A new connection for each request.
    Socket(SocketAddr, Protocol),
}

impl From<&Router> for Target {
    fn from(app: &Router) -> Self {
        Self::InProcess(app.clone())
    }
}

impl From<&Server> for Target {
    fn from(server: &Server) -> Self {
        Self::Socket(server.address, server.protocol)
    }
}

/// An app on a loopback port. Stops when dropped.
pub struct Server {
    pub address: SocketAddr,
    protocol: Protocol,
    _task: AbortOnDropHandle<()>,
}

pub async fn serve(app: Router, protocol: Protocol) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let task = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
    Server { address, protocol, _task: AbortOnDropHandle::new(task) }
}

#[derive(Clone)]
pub struct Ask(Request<Bytes>);

pub fn get(uri: &str) -> Ask {
    ask("GET", uri)
}

pub fn ask(method: &str, uri: &str) -> Ask {
    Ask(Request::builder().method(method).uri(uri).body(Bytes::new()).unwrap())
}

impl Ask {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.0.headers_mut().append(http::HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        self
    }

    pub fn headers(self, headers: &[(&str, &str)]) -> Self {
        headers.iter().fold(self, |ask, (name, value)| ask.header(name, value))
    }

    /// Adds a control header and the token.
    pub fn order(self, name: &str, value: &str) -> Self {
        self.header(name, value).header("x-cache-token", super::TOKEN)
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        *self.0.body_mut() = body.into();
        self
    }

    /// Sends it and reads the whole response.
    pub async fn to(&self, target: impl Into<Target>) -> Reply {
        Reply::read(self.open(target).await).await
    }

    /// The same on a task of its own. Aborting the task disconnects.
    pub fn spawn(&self, target: impl Into<Target>) -> JoinHandle<Reply> {
        let (ask, target) = (self.clone(), target.into());
        tokio::spawn(async move { ask.to(target).await })
    }

    /// Sends it and leaves the body unread.
    pub async fn open(&self, target: impl Into<Target>) -> Response<Body> {
        let mut request = self.0.clone().map(Body::from);
        let (address, protocol) = match target.into() {
            Target::InProcess(app) => return app.oneshot(request).await.unwrap(),
            Target::Socket(address, protocol) => (address, protocol),
        };
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        // Every node answers for one site, as behind a load balancer.
        let host = request.headers_mut().remove("host").unwrap_or("shop.test".parse().unwrap());
        let response = match protocol {
            Protocol::Http1 => {
                let (mut sender, connection) =
                    hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
                tokio::spawn(connection);
                request.headers_mut().insert("host", host);
                sender.send_request(request).await
            }
            Protocol::Http2 => {
                let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
                let (mut sender, connection) = handshake.await.unwrap();
                tokio::spawn(connection);
                *request.uri_mut() = format!("http://{}{}", host.to_str().unwrap(), request.uri()).parse().unwrap();
                sender.send_request(request).await
            }
        };
        response.unwrap().map(Body::new)
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn read(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        Self { status: head.status.as_u16(), headers: head.headers, body: body.collect().await.unwrap().to_bytes() }
    }

    /// The last line of a header. Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get_all(name).iter().next_back().map_or("", |value| value.to_str().unwrap())
    }

    pub fn label(&self) -> &str {
        self.header("x-cache")
    }

    /// The `detail` of `Cache-Status`.
    pub fn detail(&self) -> &str {
        self.header("cache-status").split_once("detail=").map_or("", |(_, detail)| detail)
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The label and the body.
    pub fn seen(&self) -> (&str, &str) {
        (self.label(), self.text())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The body after undoing gzip, if the headers say so.
    pub fn decoded(&self) -> String {
        if self.header("content-encoding") != "gzip" {
            return self.text().to_owned();
        }
        let mut text = String::new();
        flate2::read::GzDecoder::new(&self.body[..]).read_to_string(&mut text).unwrap();
        text
    }
}

pub async fn replies(tasks: impl IntoIterator<Item = JoinHandle<Reply>>) -> Vec<Reply> {
    let tasks: Vec<_> = tasks.into_iter().collect();
    let mut replies = Vec::new();
    for task in tasks {
        replies.push(task.await.unwrap());
    }
    replies
}
