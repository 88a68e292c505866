//! Parameters, replies and errors of the examples that cache typed values.

use std::time::SystemTime;

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tower_tiered_cache::ErrorKind;

use super::Node;

pub(crate) type Reply = Result<(StatusCode, Json<Value>), Failure>;

impl Node {
    /// `body`, with the process and worker that answer.
    pub(crate) fn reply(&self, status: StatusCode, mut body: Value) -> Reply {
        body["servedBy"] = json!({ "pid": std::process::id(), "worker": self.worker });
        Ok((status, Json(body)))
    }

    pub(crate) fn ok(&self, body: Value) -> Reply {
        self.reply(StatusCode::OK, body)
    }

    pub(crate) fn not_found(&self, what: &str) -> Reply {
        self.reply(StatusCode::NOT_FOUND, json!({ "error": format!("no such {what}") }))
    }
}

pub(crate) struct Failure(pub(crate) StatusCode, pub(crate) String);

impl Failure {
    pub(crate) fn bad_request(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }
}

impl From<tower_tiered_cache::Error> for Failure {
    fn from(error: tower_tiered_cache::Error) -> Self {
        match error.kind() {
            ErrorKind::Unavailable => Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
            ErrorKind::TooLarge => Self::bad_request(error),
            _ => Self::internal(error),
        }
    }
}

impl axum::response::IntoResponse for Failure {
    fn into_response(self) -> axum::response::Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

/// A parameter that is not blank, without the space around it.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Text(pub(crate) String);

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("it must not be blank") } else { Ok(Self(text.trim().to_owned())) }
    }
}

/// Milliseconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
