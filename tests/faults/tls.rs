//! TLS with a private certificate authority.

use std::process::Command;

use fred::rustls::crypto::{CryptoProvider, ring};
use tempfile::TempDir;

use crate::support::*;
use crate::tools::*;

/// An authority, and a certificate from it for `localhost`, which serves for clients too.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join("ext"), "subjectAltName=DNS:localhost").unwrap();
        for args in [
            "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=authority",
            "req -newkey rsa:2048 -nodes -keyout key.pem -out request -subj /CN=localhost",
            "x509 -req -in request -CA ca.pem -CAkey ca.key -set_serial 1 -extfile ext -out cert.pem",
        ] {
            let output = Command::new("openssl").args(args.split(' ')).current_dir(dir.path()).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        Self(dir)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }

    /// The server, which asks clients for a certificate, and its TLS port.
    fn serve(&self) -> (RedisServer, u16) {
        let (port, [ca, cert, key]) = (free_port(), ["ca", "cert", "key"].map(|name| self.path(name)));
        let files = ["--tls-ca-cert-file", &ca, "--tls-cert-file", &cert, "--tls-key-file", &key];
        (RedisServer::with(&[&files[..], &["--tls-port", &port.to_string()]].concat()), port)
    }
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
#[allow(deprecated, reason = "it is the provider that the crate uses")]
async fn tls_works_and_trusts_only_the_right_certificate() {
    // With this as the default, as with two providers enabled, `ClientConfig::builder` panics.
    CryptoProvider { cipher_suites: Vec::new(), ..ring::default_provider() }.install_default().unwrap();
    let (pki, stranger, log) = (Pki::new(), Pki::new(), Log::start());
    let (server, port) = pki.serve();
    let url = |host, authority: &Pki| format!("rediss://{host}:{port}?cacert={}", authority.path("ca"));
    let client = format!("&cert={}&key={}", pki.path("cert"), pki.path("key"));
    assert_works(&(url("localhost", &pki) + &client)).await;
    server.ok(&["CONFIG", "SET", "tls-auth-clients", "no"]);
    assert_works(&url("localhost", &pki)).await;
    assert_eq!(log.warnings(), [""; 0]);

    for url in [url("127.0.0.1", &pki), url("localhost", &stranger)] {
        let log = Log::start();
        down(&patient(&url).build().unwrap()).await;
        log.says("InvalidCertificate").await;
    }
}
