//! The Lua scripts.

use std::sync::LazyLock;

use bytes::Bytes;

pub(super) struct Script {
    pub(super) name: &'static str,
    pub(super) source: &'static str,
    pub(super) sha: Bytes,
}

/// One script for each place where an entry can live.
pub(super) struct EntryScript {
    pub(super) on_keys: Script,
    pub(super) on_fields: Script,
}

macro_rules! script {
    ($name:ident: $($file:literal),+) => {{
        let source = concat!($(include_str!(concat!("lua/", $file, ".lua"))),+);
        Script { name: stringify!($name), source, sha: fred::util::sha1_hash(source).into() }
    }};
}

macro_rules! entry_script {
    ($name:ident: $file:literal) => {
        pub(super) static $name: LazyLock<EntryScript> = LazyLock::new(|| EntryScript {
    on_keys: script!($name: "keys", "entry", $file),
    on_fields: script!($name: "fields", "entry", $file),
        });
    };
}

pub(super) static APPEND: LazyLock<Script> = LazyLock::new(|| script!(APPEND: "append"));
pub(super) static MARKS: LazyLock<Script> = LazyLock::new(|| script!(MARKS: "marks"));
pub(super) static CLEAR: LazyLock<Script> = LazyLock::new(|| script!(CLEAR: "clear"));
pub(super) static FOLLOW: LazyLock<Script> = LazyLock::new(|| script!(FOLLOW: "keys", "follow"));
entry_script!(ACQUIRE: "acquire");
entry_script!(RENEW: "renew");
entry_script!(RELEASE: "release");
entry_script!(PUT: "put");
entry_script!(EDIT: "edit");
