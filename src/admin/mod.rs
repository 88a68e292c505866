//! Routes for operators.

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::header::CACHE_CONTROL;

use crate::cache::Cache;

impl Cache {
    /// A router with `GET /stats`: [`Cache::stats`] as JSON.
    ///
    /// ```
    /// use axum::Router;
    /// use tower_tiered_cache::Cache;
    ///
    /// let cache = Cache::builder("shop").build()?;
    /// let app: Router = Router::new().nest("/_cache", cache.admin_router());
    /// # Ok::<(), tower_tiered_cache::BuildError>(())
    /// ```
    pub fn admin_router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        Router::new().route("/stats", get(stats)).with_state(self.clone())
    }
}

async fn stats(State(cache): State<Cache>) -> impl IntoResponse {
    ([(CACHE_CONTROL, "no-store")], Json(cache.stats()))
}
