//! All resumable streams by their ids, and the task that runs each.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::HeaderValue;
use axum::response::Response;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::session::{ReaderGuard, Session};
use crate::api::proxy::delivery::Delivery;
use crate::api::proxy::relay::channel_body;
use crate::base::error::Error;

/// Beyond this number, the oldest streams that have ended are forgotten.
const MOST_SESSIONS: usize = 1024;

/// The resumable streams, by their ids.
#[derive(Clone, Default)]
pub struct Sessions(Arc<Mutex<HashMap<Vec<u8>, Arc<Session>>>>);

impl Sessions {
    pub fn get(&self, id: &str) -> Option<Arc<Session>> {
        self.0.lock().get(id.as_bytes()).cloned()
    }

    pub fn remove(&self, id: &str) -> Option<Arc<Session>> {
        self.0.lock().remove(id.as_bytes())
    }

    /// Adds a session, and returns the one that had its id before.
    fn insert(&self, session: Arc<Session>) -> Option<Arc<Session>> {
        let mut all = self.0.lock();
        if all.len() >= MOST_SESSIONS {
            let ended = all.values().filter(|other| other.ended.is_cancelled());
            if let Some(oldest) = ended.min_by_key(|other| other.started).cloned() {
                all.remove(oldest.id.as_bytes());
            }
        }
        all.insert(session.id.as_bytes().to_vec(), session)
    }

    /// Runs `delivery` in a task that outlives its client. It replaces any stream of the same id.
    pub async fn start(&self, id: HeaderValue, mut delivery: Delivery) -> Result<Response, Error> {
        let session = Arc::new(Session::new(id, delivery.dialect));
        let previous = self.insert(session.clone());
        let reader = ReaderGuard::new(session.clone());
        delivery.session = Some(session.clone());
        let (respond, response) = oneshot::channel();
        tokio::spawn(async move {
            if let Some(previous) = previous
                && !previous.ended.is_cancelled()
            {
                previous.stop().await;
            }
            tokio::select! {
                biased;
                () = session.ended.cancelled() => {}
                () = read_to_end(delivery, respond) => {}
                () = session.until_abandoned() => session.stop().await,
            }
            session.ended.cancel();
        });
        let Ok(outcome) = response.await else {
            let cause = "request cancelled by a stop while the model was loading";
            return Err(Error::permanent(cause, "send it again"));
        };
        Ok(outcome?.map(|body| reader.attach_to(body)))
    }
}

/// Reads the answer to its end, and passes it to the client for as long as that is there.
async fn read_to_end(delivery: Delivery, respond: oneshot::Sender<Result<Response, Error>>) {
    let (parts, body) = match delivery.run().await {
        Ok(response) => response.into_parts(),
        Err(error) => {
            let _ = respond.send(Err(error));
            return;
        }
    };
    let (client, chunks) = mpsc::channel(1);
    let _ = respond.send(Ok(Response::from_parts(parts, channel_body(chunks))));
    let mut answer = body.into_data_stream();
    while let Some(chunk) = answer.next().await {
        let _ = client.send(chunk).await;
    }
}
