//! The Lua scripts.

use std::sync::LazyLock;

use bytes::Bytes;

pub(super) struct Script {
    pub(super) name: &'static str,
    pub(super) source: &'static str,
    pub(super) sha: Bytes,
}

macro_rules! script {
    ($name:ident: $($file:literal),+) => {
        pub(super) static $name: LazyLock<Script> = LazyLock::new(|| {
            let source = concat!($(include_str!(concat!("lua/", $file, ".lua"))),+);
            Script { name: stringify!($name), source, sha: fred::util::sha1_hash(source).into() }
        });
    };
}

script!(APPEND: "append");
script!(MARKS: "marks");
script!(ACQUIRE: "entry", "acquire");
script!(RENEW: "entry", "renew");
script!(RELEASE: "entry", "release");
script!(PUT: "entry", "put");
