//! Answers in bulk, for the benchmark and the soak.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::value;

/// Reads a prompt without looking at it, so that only its way here takes time.
pub async fn swallow(body: Body) -> Json<Value> {
    let lengths = body.into_data_stream().map(|chunk| chunk.map_or(0, |bytes| bytes.len()));
    let tokens = lengths.fold(0, |sum, length| async move { sum + length }).await / 4;
    Json(
        json!({"timings": {"cache_n": tokens, "prompt_n": 1, "prompt_ms": 1, "predicted_n": 8, "predicted_ms": 80}}),
    )
}

/// A stream of so many `chunks`, `pause_ms` apart, each in a write of its own unless it is a
/// `burst`. With `cut`, a reply that ends before its length.
pub fn answer(request: &Value) -> Option<Response> {
    if request["cut"] == true {
        let half = stream::iter([Ok::<_, Infallible>("{\"half\":")]).chain(stream::once(async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            crate::fail("the stand-in was told to die")
        }));
        return Some(([("content-length", "100")], Body::from_stream(half)).into_response());
    }
    let count = request["chunks"].as_u64()?;
    let pause = request["pause_ms"].as_u64();
    let is_burst = request["burst"] == true;
    let head = format!("data: {{\"model\":{},\"tag\":{}", json!(value("--alias")), request["tag"]);
    let events = stream::iter(0..count).then(move |number| async move {
        match pause {
            Some(ms) => tokio::time::sleep(Duration::from_millis(ms)).await,
            None if is_burst => {}
            None => tokio::task::yield_now().await,
        }
        number
    });
    let events = events.map(move |number| {
        let sent = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        format!("{head},\"number\":{number},\"sent\":{sent},\"choices\":[{{\"index\":0,\"delta\":{{\"content\":\" token\"}}}}]}}\n\n")
    });
    let events =
        events.chain(stream::iter(["data: [DONE]\n\n".to_owned()])).map(Ok::<_, Infallible>);
    Some(([("content-type", "text/event-stream")], Body::from_stream(events)).into_response())
}
