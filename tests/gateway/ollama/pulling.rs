//! `/api/pull`, from the stand-in hub.

use super::*;
use crate::gateway_downloads::{WEIGHTS, stall_halfway, with_toy_hub};
use crate::support::hub::REPO;

#[test]
fn a_pull_shows_its_progress_and_a_second_one_joins_it() {
    let (home, hub) = with_toy_hub(TWO_MODELS);
    stall_halfway(&hub);
    let gateway = home.serve("");
    let name = format!("hf.co/{REPO}:Q4_K_M");
    let mut first = lines(&gateway, "/api/pull", json!({"model": name}));
    assert_eq!(first.next().unwrap()["status"], "pulling manifest");
    let progress = first.find(|line| line["completed"].as_u64() > Some(0)).unwrap();
    assert!(progress["total"].as_u64() > Some(WEIGHTS));
    assert_eq!(progress["digest"].as_str().unwrap().len(), "sha256:".len() + 64);

    let second = lines(&gateway, "/api/pull", json!({"model": name}));
    drop(first);
    hub.state().stall_after = None;
    assert_eq!(second.last().unwrap(), json!({"status": "success"}));
    assert!(hub.state().sent < WEIGHTS * 3 / 2);
    assert_eq!(
        gateway.post("/api/chat", json!({"model": name})).assert_ok()["done_reason"],
        "load"
    );
}

#[test]
fn a_pull_fetches_only_repositories_and_only_for_those_who_may() {
    let (home, hub) = with_toy_hub(TWO_MODELS);
    let gateway = home.serve("");
    let request = |name: &str| {
        gateway.request(Method::POST, "/api/pull").json(&json!({"model": name, "stream": false}))
    };
    assert_eq!(Reply::to(request("a:latest")).assert_ok()["status"], "success");
    assert_fails(&Reply::to(request("llama3:8b")), 404, &["hf.co/USER/REPO", "warmbunk add"]);
    assert_fails(
        &Reply::to(request(REPO).header("origin", "http://localhost:1")),
        403,
        &["--api-key"],
    );
    assert!(hub.state().requests.is_empty());
    assert_fails(&Reply::to(request(&format!("{REPO}:Q2_K"))), 400, &["Q4_K_M"]);
    assert_eq!(Reply::to(request(&format!("{REPO}:latest"))).assert_ok()["status"], "success");
    assert!(names(&gateway, "/api/tags").contains(&format!("{REPO}:Q4_K_M")));
}
