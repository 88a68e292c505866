//! The blog's SQLite database, in memory, which counts its queries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rusqlite::{Connection, Params, Row};

use crate::common::reply::Failure;

const SCHEMA: &str = "
    CREATE TABLE posts (id INTEGER PRIMARY KEY, title TEXT NOT NULL, body TEXT NOT NULL);
    CREATE TABLE comments (id INTEGER PRIMARY KEY, post INTEGER NOT NULL REFERENCES posts, body TEXT NOT NULL);
    CREATE INDEX comments_by_post ON comments (post);
    INSERT INTO posts VALUES (1, 'Hello', 'The first post.');
    INSERT INTO comments VALUES (1, 1, 'The first comment.');";

pub(crate) trait FromRow: Sized + Send + 'static {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self>;
}

impl FromRow for i64 {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        row.get(0)
    }
}

#[derive(Clone)]
pub(crate) struct Db {
    connection: Arc<Mutex<Connection>>,
    queries: Arc<AtomicU64>,
}

impl Db {
    pub(crate) fn open() -> rusqlite::Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self { connection: Arc::new(connection.into()), queries: Arc::default() })
    }

    pub(crate) fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }

    pub(crate) async fn rows<T: FromRow>(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Vec<T>, Failure> {
        self.queries.fetch_add(1, Relaxed);
        let connection = self.connection.clone();
        let query = move || -> rusqlite::Result<_> {
            connection.lock().prepare(sql)?.query_map(params, T::from_row)?.collect()
        };
        tokio::task::spawn_blocking(query).await.map_err(Failure::internal)?.map_err(Failure::internal)
    }
}
