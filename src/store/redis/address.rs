//! Reads a Redis URL.

use fred::types::config::Config;
use url::Url;

use crate::error::BuildError;

/// No error repeats any part of the URL: in a mistyped one, the password can be anywhere.
pub(super) fn parse(url: &str) -> Result<Config, BuildError> {
    let refuse = |problem: &str| BuildError::new("redis", problem);
    let unknown_scheme = || {
        refuse(
            "the URL must start with redis://, redis-cluster://, redis-sentinel:// or redis-unix:// \
             (rediss in place of redis for TLS)",
        )
    };
    if !url.contains("://") {
        return Err(unknown_scheme());
    }
    let url = Url::parse(url.trim()).map_err(|cause| {
        refuse(&format!("the URL is malformed ({cause}); percent-encode any / ? # or @ in a password"))
    })?;
    let (family, topology) = url.scheme().split_once('-').unwrap_or((url.scheme(), ""));
    match (family, topology) {
        ("redis" | "valkey", "" | "cluster" | "sentinel" | "unix") => {}
        ("rediss" | "valkeys", "" | "cluster" | "sentinel") if cfg!(feature = "tls") => {}
        // fred would connect in plaintext.
        ("rediss" | "valkeys", "" | "cluster" | "sentinel") => {
            return Err(refuse("a TLS URL needs the `tls` feature of tower-tiered-cache"));
        }
        _ => return Err(unknown_scheme()),
    }
    if url.fragment().is_some() {
        return Err(refuse("the URL has a # in it; write one in a password as %23"));
    }
    Config::from_url(url.as_str()).map_err(|_| {
        refuse(match topology {
            "sentinel" => "expected redis-sentinel://[user:password@]host[:port][/database]?sentinelServiceName=name",
            "cluster" => "expected redis-cluster://[user:password@]host[:port][?node=host:port]",
            "unix" => "expected redis-unix:///path/to/socket",
            _ => "expected redis://[user:password@]host[:port][/database], with a database from 0 to 255",
        })
    })
}
