//! Noticing a loop of peers, by the mark that each leaves in the header `Via`.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use axum::http::header::VIA;
use axum::http::{HeaderMap, HeaderValue};

use crate::base::error::Error;
use crate::base::ids::ModelName;

/// How each mark starts, after the version of HTTP.
const MARK_PREFIX: &str = "warmbunk-";
/// The most times that gateways may pass one request on.
const MOST_HOPS: usize = 8;

/// Makes this run's marks differ from those of any other gateway, and hides the sections' names.
static RUN: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Adds the mark of `section`, or fails if the request has passed that before. Each section has its
/// own, so a request may come back to a gateway for another model.
pub fn mark(headers: &mut HeaderMap, section: &ModelName) -> Result<(), Error> {
    let own = format!("{MARK_PREFIX}{:016x}", RUN.hash_one(section));
    let values = headers.get_all(VIA).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let mut hops: Vec<String> = values.map(String::from).collect();
    let earlier = hops.join(", ");
    let cause = if earlier.contains(&own) {
        "is in a loop of peers: its request has come back to it".to_owned()
    } else if earlier.matches(MARK_PREFIX).count() >= MOST_HOPS {
        format!("is in a loop of peers, or a chain of more than {MOST_HOPS}")
    } else {
        // As one value, since some proxies pass on only the first of several.
        hops.push(format!("1.1 {own}"));
        if let Ok(value) = HeaderValue::try_from(hops.join(", ")) {
            headers.insert(VIA, value);
        }
        return Ok(());
    };
    let next_step = "point `gateway.url` at the machine that runs the model";
    Err(Error::permanent(cause, next_step).about_model(section))
}

#[test]
fn a_request_passes_each_section_once_and_only_so_many() {
    let mut headers = HeaderMap::new();
    headers.insert(VIA, HeaderValue::from_static("1.1 nginx"));
    let name = |number: usize| ModelName::from(number.to_string().as_str());
    for number in 0..MOST_HOPS {
        assert_eq!(mark(&mut headers, &name(number)), Ok(()));
        assert!(mark(&mut headers, &name(0)).unwrap_err().cause.contains("come back"));
    }
    assert!(mark(&mut headers, &name(MOST_HOPS)).unwrap_err().cause.contains("more than"));
    assert!(headers[VIA].to_str().unwrap().starts_with("1.1 nginx, 1.1 warmbunk-"));
}
