//! What a llama-server tells of its own state: how far its load has come, and whether it sleeps.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Request;
use serde_json::Value;
use tokio::time::sleep;

use crate::backend::report::Report;
use crate::backend::upstream::Upstream;

/// In bytes. A stream with a longer event is given up.
const LONGEST_EVENT: usize = 64 << 10;

/// Reports the progress of a load from the child's `/models/sse`. Returns when that stream ends,
/// and at once for an engine that has no such route.
pub async fn follow_load(upstream: &Upstream, report: &impl Fn(Report)) {
    let response = loop {
        let mut request = Request::new(Vec::new());
        *request.uri_mut() = hyper::Uri::from_static("/models/sse");
        match upstream.send(request).await {
            Ok(response) => break response,
            // It does not listen yet.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    };
    if !response.status().is_success() {
        return;
    }
    let mut body = response.into_body();
    let mut unread = Vec::new();
    while let Some(Ok(frame)) = body.frame().await {
        unread.extend_from_slice(&frame.into_data().unwrap_or_default());
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let line: Vec<u8> = unread.drain(..=end).collect();
            if let Some(progress) = progress_in(&line) {
                report(Report::Progress(progress));
            }
        }
        if unread.len() > LONGEST_EVENT {
            return;
        }
    }
}

/// The progress in one line of the stream, if it is an event of a load.
fn progress_in(line: &[u8]) -> Option<Value> {
    let event: Value = serde_json::from_slice(line.strip_prefix(b"data:")?).ok()?;
    if event["data"]["status"] != "loading" {
        return None;
    }
    event["data"].get("progress").cloned()
}

/// Reports each time that the child falls asleep or wakes. Asking `/props` does not wake it.
pub async fn follow_sleep(upstream: &Upstream, report: &impl Fn(Report)) {
    let mut was_sleeping = false;
    loop {
        sleep(Duration::from_millis(250)).await;
        let props = upstream.get("/props").await;
        let is_sleeping = props.and_then(|props| props["is_sleeping"].as_bool());
        if is_sleeping == Some(!was_sleeping) {
            was_sleeping = !was_sleeping;
            report(Report::Sleeping(was_sleeping));
        }
    }
}
