//! Control over L1, which only `fetch` uses here. Watch `localStats.hits`.
//!
//! Settings: `CACHE_TTL_MS` (30000), `L1_TTL_MS` (2000), and those in `common`.

mod common;

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::{any, get};
use common::reply::{Reply, now};
use common::{Example, Node, millis};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower_tiered_cache::{ReadMethod, View};

const EXAMPLE: Example = Example {
    name: "l1",
    port: 3006,
    hints: &[
        "curl $URL/products/1    # the source is the loader, then L1, then L2 once L1 has expired",
        "curl $URL/products/1/direct-get    # `get` skips L1",
        "curl $URL/products/1/fresh    # so does `without_local`",
        "curl $URL/products/1/seed    # the next fetch is from L1",
        "curl $URL/products/1/invalidate    # the next fetch is from L2",
    ],
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Product {
    id: u64,
    name: String,
    loaded_at: u64,
}

#[derive(Clone)]
struct Shop {
    node: Node,
    products: View,
}

impl Shop {
    fn reply(&self, mut body: Value) -> Reply {
        body["localStats"] = json!(self.products.local_stats());
        self.node.ok(body)
    }

    async fn fetch(&self, view: &View, id: u64) -> Reply {
        let select = async || {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Ok::<_, Infallible>(Product { id, name: format!("Product {id}"), loaded_at: now() })
        };
        let Ok((product, source)) = view.fetch(key(id), select).with_source().await;
        self.reply(json!({ "product": *product, "source": source }))
    }
}

fn key(id: u64) -> String {
    format!("product:{id}")
}

#[tokio::main]
async fn main() {
    let (ttl, l1_ttl) = (millis("CACHE_TTL_MS", 30_000), millis("L1_TTL_MS", 2000));
    let app = |node: Node| {
        Router::new()
            .route("/products/{id}", get(product))
            .route("/products/{id}/direct-get", get(direct_get))
            .route("/products/{id}/fresh", get(fresh))
            .route("/products/{id}/seed", any(seed))
            .route("/products/{id}/invalidate", any(invalidate))
            .with_state(Shop { products: node.cache.l1_methods([ReadMethod::Fetch]), node: node.clone() })
            .merge(common::stats(&node.cache))
    };
    EXAMPLE.run(|cache| cache.ttl(ttl).l1_ttl(l1_ttl), app).await;
}

async fn product(State(shop): State<Shop>, Path(id): Path<u64>) -> Reply {
    shop.fetch(&shop.products, id).await
}

async fn fresh(State(shop): State<Shop>, Path(id): Path<u64>) -> Reply {
    shop.fetch(&shop.products.without_local(), id).await
}

async fn direct_get(State(shop): State<Shop>, Path(id): Path<u64>) -> Reply {
    let product = shop.products.get::<Product>(key(id)).await?;
    shop.reply(json!({ "product": product.as_deref() }))
}

async fn seed(State(shop): State<Shop>, Path(id): Path<u64>) -> Reply {
    let product = Product { id, name: format!("Seeded product {id}"), loaded_at: now() };
    shop.products.set(key(id), &product).update_l1().await?;
    shop.reply(json!({ "product": product }))
}

async fn invalidate(State(shop): State<Shop>, Path(id): Path<u64>) -> Reply {
    shop.products.invalidate_local(key(id));
    shop.reply(json!({ "invalidated": "local" }))
}
