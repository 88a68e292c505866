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

    /// Settings for a server that takes TLS on `port`, and asks clients for a certificate.
    fn settings(&self, port: u16) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.path(name));
        format!("tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n")
    }

    /// A server with `more` settings, and its TLS port.
    fn serve(&self, more: &str) -> (RedisServer, u16) {
        let port = free_port();
        let settings = (self.settings(port) + more).lines().map(|line| format!("--{line}\n")).collect::<String>();
        (RedisServer::with(&settings.lines().flat_map(|line| line.splitn(2, ' ')).collect::<Vec<_>>()), port)
    }

    fn client(&self) -> String {
        format!("&cert={}&key={}", self.path("cert"), self.path("key"))
    }
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
#[allow(deprecated, reason = "it is the provider that the crate uses")]
async fn tls_works_and_trusts_only_the_right_certificate() {
    // With this as the default, as with two providers enabled, `ClientConfig::builder` panics.
    CryptoProvider { cipher_suites: Vec::new(), ..ring::default_provider() }.install_default().unwrap();
    let (pki, stranger, log) = (Pki::new(), Pki::new(), Log::start());
    let (server, port) = pki.serve("");
    let url = |host, authority: &Pki| format!("rediss://{host}:{port}?cacert={}", authority.path("ca"));
    assert_works(&(url("localhost", &pki) + &pki.client())).await;
    server.ok(&["CONFIG", "SET", "tls-auth-clients", "no"]);
    assert_works(&url("localhost", &pki)).await;
    assert_eq!(log.warnings(), [""; 0]);

    for url in [url("127.0.0.1", &pki), url("localhost", &stranger)] {
        let log = Log::start();
        down(&patient(&url).build().unwrap()).await;
        log.says("InvalidCertificate").await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; tests/run runs it"]
async fn tls_works_with_the_names_that_a_cluster_and_a_sentinel_announce() {
    let pki = Pki::new();
    let files = format!("cacert={}{}", pki.path("ca"), pki.client());
    let (shard, port) = pki.serve(
        "cluster-enabled yes\ntls-cluster yes\n\
         cluster-announce-hostname localhost\ncluster-preferred-endpoint-type hostname",
    );
    shard.ok(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    until("the cluster serves", || shard.cli(&["CLUSTER", "INFO"]).contains("cluster_state:ok"));
    assert_works(&format!("rediss-cluster://localhost:{port}?{files}")).await;

    let ((_primary, primary), port) = (pki.serve(""), free_port());
    let _sentinel = RedisServer::sentinel(&format!(
        "{}tls-replication yes\nsentinel resolve-hostnames yes\nsentinel announce-hostnames yes\n\
         sentinel monitor main localhost {primary} 1\n",
        pki.settings(port)
    ));
    assert_works(&format!("rediss-sentinel://localhost:{port}?sentinelServiceName=main&{files}")).await;
}
