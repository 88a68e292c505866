//! The HTTP front of the engine. A request goes down this list until something answers it:
//!
//! | File | Job |
//! |---|---|
//! | `service` | Control headers and request bodies, where there are any |
//! | `route` | An L1 hit, or which way to go on |
//! | `exchange` | L2, waiting for others, stale entries |
//! | `origin` | The request for the handler, on this request's `turn` |
//! | `fill` | The handler's response: `collect` reads its body and `commit` stores it |
//! | `call` | Any call to the handler, and the invalidations that follow it |
//!
//! `policy` has the rules, and `stored` and `answer` turn entries into responses. `watch` keeps
//! the figures.

mod answer;
mod asked;
mod body;
mod call;
mod collect;
mod commit;
mod exchange;
mod failures;
mod fill;
mod front;
mod future;
#[cfg(test)]
mod golden;
#[cfg(feature = "axum")]
pub(crate) mod inspect;
mod label;
mod layer;
mod nesting;
mod orders;
mod origin;
pub(crate) mod own;
mod parts;
mod policy;
#[cfg(any(test, fuzzing))]
pub(crate) mod probes;
mod ready;
mod request_body;
mod route;
mod service;
mod stored;
mod turn;
mod watch;

pub use self::body::ResponseBody;
pub use self::future::ResponseFuture;
pub use self::layer::CacheLayer;
#[cfg(feature = "axum")]
pub(crate) use self::nesting::take_over;
pub use self::parts::{CacheFor, CacheTags, DoNotCache};
pub use self::request_body::{KeyedBodies, UnreadBodies};
pub use self::service::CacheService;
