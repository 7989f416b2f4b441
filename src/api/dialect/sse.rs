//! Server-sent events: where each ends, and what kind it is.

use memchr::{memchr_iter, memmem};

/// The events in `chunk`, each with its blank line. The last may be unfinished.
pub fn split(mut chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if chunk.is_empty() {
            return None;
        }
        let mut line_ends = memchr_iter(b'\n', chunk).map(|at| at + 1);
        let end = line_ends.find(|end| ends_event(&chunk[..*end])).unwrap_or(chunk.len());
        let (event, rest) = chunk.split_at(end);
        chunk = rest;
        Some(event)
    })
}

pub fn ends_event(bytes: &[u8]) -> bool {
    bytes.ends_with(b"\n\n") || bytes.ends_with(b"\r\n\r\n")
}

fn lines(event: &[u8]) -> impl Iterator<Item = &[u8]> {
    event.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
}

/// Whether it has only comments, as the engine's ping has.
pub fn is_comment(event: &[u8]) -> bool {
    let event = event.trim_ascii_start();
    event.is_empty() || (event.starts_with(b":") && lines(event).all(|it| it.starts_with(b":")))
}

/// The value of its `event:` line, or nothing.
pub fn name(event: &[u8]) -> &[u8] {
    let first = lines(event).find(|line| !line.starts_with(b":")).unwrap_or_default();
    first.strip_prefix(b"event:").unwrap_or_default().trim_ascii()
}

/// The value of its `data:` line, or nothing.
pub fn data(event: &[u8]) -> &[u8] {
    lines(event).find_map(|line| line.strip_prefix(b"data:")).unwrap_or_default().trim_ascii()
}

/// Whether any event in `chunk` is part of the answer. Pings and reports of progress are not.
pub fn has_output(chunk: &[u8]) -> bool {
    split(chunk).any(|event| {
        let is_notice =
            matches!(name(event), b"ping" | b"response.created" | b"response.in_progress");
        // Inside a JSON string every quote is escaped, so a model's own text cannot match.
        !is_comment(event) && !is_notice && memmem::find(event, b"\"prompt_progress\":").is_none()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pings_and_progress_are_no_output_in_any_dialect() {
        let notices = [
            ":\n\n",
            ": keep-alive\r\n\r\n",
            "event: ping\ndata: {\"type\":\"ping\"}\n\n",
            "data: {\"content\":\"\",\"prompt_progress\":{\"total\":9}}\n\n",
            ":\nevent: response.created\ndata: {}\n\nevent:response.in_progress\ndata: {}\n\n",
        ];
        let outputs = [
            "data: {\"content\":\"\\\"prompt_progress\\\":\"}\n\n",
            ":\nevent: message_start\ndata: {}\n\n",
            "data: [DONE]",
        ];
        let all = notices.concat();
        assert!(!has_output(all.as_bytes()));
        for output in outputs {
            assert!(has_output(format!("{all}{output}").as_bytes()), "{output}");
        }
    }
}
