//! `pull` and `search`, against a stand-in hub.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use gguf_rs_lib::format::{GGUFValueType, Metadata, MetadataArray, MetadataValue};

use crate::support::hub::{REPO, StandInHub};
use crate::support::{
    Home, assert_says, eventually, write_model, write_model_with, write_projector,
};

const PRESET: &str = "; mine\r\n";
const FILE: &str = "Toy-Q8_0.gguf";
const FOLDER: &str = "hub/models--maker--Toy-GGUF";

/// Writes a model of 10 MiB whose weights differ everywhere, so that a misplaced piece shows.
fn write_noisy_model(home: &Home, name: &str) -> PathBuf {
    let path = home.path(name);
    write_model(&path, 0..10, 1);
    let mut bytes = fs::read(&path).unwrap();
    fastrand::fill(&mut bytes[4096..]);
    fs::write(&path, bytes).unwrap();
    path
}

/// A home, and a hub with one quant.
fn one_quant() -> (Home, StandInHub) {
    let hub = StandInHub::start();
    let home = Home::new(PRESET).with_hub(&hub);
    hub.add(FILE, &write_noisy_model(&home, "original"));
    (home, hub)
}

fn pull(home: &Home) -> (i32, String) {
    home.run(&format!("pull {REPO}:Q8_0"))
}

fn cached(home: &Home, hub: &StandInHub, path: &str) -> Option<Vec<u8>> {
    fs::read(home.path(&format!("{FOLDER}/snapshots/{}/{path}", hub.state().commit))).ok()
}

fn partial(home: &Home, hub: &StandInHub) -> PathBuf {
    home.new_path(&format!("{FOLDER}/blobs/{}.downloadInProgress", hub.state().files[FILE].1))
}

#[track_caller]
fn assert_pulls(home: &Home, hub: &StandInHub) {
    let (code, output) = pull(home);
    assert_eq!(code, 0, "{output}");
    assert!(cached(home, hub, FILE) == Some(fs::read(home.path("original")).unwrap()));
}

#[track_caller]
fn assert_refused(home: &Home, hub: &StandInHub, phrases: &[&str]) {
    let (code, output) = pull(home);
    assert_eq!(code, 1, "{output}");
    assert_says(&output, phrases);
    assert!(cached(home, hub, FILE).is_none());
    assert_eq!(home.read("models-preset.ini"), PRESET);
}

#[test]
fn shards_and_the_projector_arrive_and_get_one_section() {
    let hub = StandInHub::start();
    let home = Home::new(PRESET).with_hub(&hub);
    let shards = ["Q4 K/Toy-Q4_K_M-00001-of-00002.gguf", "Q4 K/Toy-Q4_K_M-00002-of-00002.gguf"];
    for (shard, blocks) in shards.into_iter().zip([0..5, 5..10]) {
        write_model(&home.new_path(shard), blocks, 1);
        hub.add(shard, &home.path(shard));
    }
    write_projector(&home.path("mmproj-F16.gguf"), "vision");
    hub.add("mmproj-F16.gguf", &home.path("mmproj-F16.gguf"));
    hub.add(FILE, &home.path("small.gguf"));

    let report = home.json(&format!("pull https://huggingface.co/{REPO}:q4_k_m --name toy"));
    assert_eq!((&report["id"], &report["new"]), (&"toy".into(), &true.into()), "{report}");
    for path in [shards[0], shards[1], "mmproj-F16.gguf"] {
        assert!(cached(&home, &hub, path) == fs::read(home.path(path)).ok(), "{path}");
    }
    assert!(cached(&home, &hub, FILE).is_none());
    assert_eq!(home.read(&format!("{FOLDER}/refs/main")), hub.state().commit);
    assert!(home.read("models-preset.ini").starts_with(PRESET));
    let models = &home.check("")["models"];
    assert_eq!((&models[0]["id"], &models[0]["usable"]), (&"toy".into(), &true.into()));

    let (preset, sent) = (home.read("models-preset.ini"), hub.state().sent);
    assert_says(&home.run(&format!("pull {REPO}:Q4_K_M")).1, &["already, as [toy]"]);
    assert_says(&home.run(&format!("pull {REPO}:Q8_0 --name toy")).1, &["another model is called"]);
    assert_eq!(home.read("models-preset.ini"), preset);
    assert!(hub.state().sent < sent + (1 << 20));
}

#[test]
fn a_broken_connection_and_a_server_without_ranges_still_give_the_file() {
    for ignores_ranges in [false, true] {
        let (home, hub) = one_quant();
        hub.state().ignores_ranges = ignores_ranges;
        hub.state().break_after = Some(if ignores_ranges { 14 << 20 } else { 6 << 20 });
        assert_pulls(&home, &hub);
        assert!(ignores_ranges || hub.state().sent < 11 << 20);
    }
}

#[test]
fn a_killed_download_leaves_the_preset_and_is_resumed() {
    let (home, hub) = one_quant();
    hub.state().stall_after = Some(8 << 20);
    let mut child =
        home.command(&format!("pull {REPO}:Q8_0")).stderr(Stdio::null()).spawn().unwrap();
    let partial = partial(&home, &hub);
    eventually("half is written", || partial.metadata().is_ok_and(|file| file.len() > 5 << 20));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(home.read("models-preset.ini"), PRESET);

    let earlier = std::mem::take(&mut hub.state().requests).len();
    hub.state().stall_after = None;
    assert_pulls(&home, &hub);
    assert!(hub.state().requests.len() < earlier);
    assert!(!partial.exists());
}

#[test]
fn links_that_expire_are_resolved_again_and_no_sooner() {
    let (home, hub) = one_quant();
    hub.state().stall_after = Some(4 << 20);
    std::thread::scope(|scope| {
        scope.spawn(|| assert_pulls(&home, &hub));
        eventually("it stalls", || hub.state().sent >= 4 << 20);
        let mut state = hub.state();
        let resolved = state.requests.iter().filter(|(path, _)| path.contains("/resolve/")).count();
        state.signature += 1;
        state.stall_after = None;
        assert_eq!(resolved, 2, "once for the header, and once for the file");
    });
}

#[test]
fn a_damaged_file_is_refused_and_a_damaged_partial_one_is_replaced() {
    let (home, hub) = one_quant();
    let right = std::mem::replace(&mut hub.state().files.get_mut(FILE).unwrap().1, "0".repeat(64));
    assert_refused(&home, &hub, &[FILE, "published digest", "try again"]);
    assert!(!partial(&home, &hub).exists());

    hub.state().files.get_mut(FILE).unwrap().1 = right;
    File::create(partial(&home, &hub)).unwrap().write_all(&[7; 5000]).unwrap();
    assert_pulls(&home, &hub);
}

#[test]
fn a_gated_repository_needs_the_token_which_the_cdn_never_sees() {
    let (home, hub) = one_quant();
    hub.state().gate = Some("hf_right".to_owned());
    assert_refused(
        &home,
        &hub,
        &["gated", "https://huggingface.co/maker/Toy-GGUF", "set HF_TOKEN"],
    );
    home.write(".cache/huggingface/token", "hf_wrong\n");
    assert_refused(&home, &hub, &["gated", "the account of the token"]);

    assert_pulls(&home.with_variable("HF_TOKEN", "hf_right\r\n"), &hub);
    let state = hub.state();
    let at_cdn: Vec<_> =
        state.requests.iter().filter(|(path, _)| path.starts_with("/cdn/")).collect();
    assert!(!at_cdn.is_empty() && at_cdn.iter().all(|(_, token)| token.is_none()));
}

#[test]
fn a_short_rate_limit_is_waited_out_and_a_long_one_is_explained() {
    let (home, hub) = one_quant();
    hub.state().rate_limit = (1, 240);
    assert_refused(&home, &hub, &["limits the rate", "4m", "HF_TOKEN"]);
    hub.state().rate_limit = (1, 1);
    assert_pulls(&home, &hub);
}

#[test]
fn it_waits_for_whoever_holds_the_blobs_lock() {
    let (home, hub) = one_quant();
    let digest = hub.state().files[FILE].1.clone();
    let lock = home.new_path(&format!("hub/.locks/models--maker--Toy-GGUF/{digest}.lock"));
    let lock = File::create(lock).unwrap();
    lock.lock().unwrap();
    let log = File::create(home.path("log")).unwrap();
    let mut child = home
        .command(&format!("pull {REPO}:Q8_0"))
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .unwrap();
    eventually("it waits", || home.read("log").contains("another program is downloading it"));
    fs::copy(home.path("original"), home.new_path(&format!("{FOLDER}/blobs/{digest}"))).unwrap();
    // Wine fails at `unlock`.
    if cfg!(windows) {
        drop(lock)
    } else {
        lock.unlock().unwrap()
    }
    assert!(child.wait().unwrap().success());
    assert!(cached(&home, &hub, FILE).is_some() && hub.state().sent < 1 << 20);
}

#[test]
#[cfg(unix)]
fn a_file_larger_than_the_disk_is_refused_before_it_is_fetched() {
    let (home, hub) = one_quant();
    let free =
        rustix::fs::statvfs(home.path("")).map(|disk| disk.f_blocks * disk.f_frsize).unwrap();
    File::options().write(true).open(home.path("original")).unwrap().set_len(2 * free).unwrap();
    assert_refused(&home, &hub, &["of disk space", "LLAMA_CACHE"]);
    assert!(hub.state().sent < 1 << 20);
}

#[test]
fn a_new_commit_keeps_the_quants_that_it_still_lists() {
    let (home, hub) = one_quant();
    assert_pulls(&home, &hub);
    hub.state().commit = "b".repeat(40);
    hub.add("Toy-Q4_0.gguf", &write_noisy_model(&home, "other"));
    assert_eq!(home.run(&format!("pull {REPO}:Q4_0")).0, 0);
    assert!(cached(&home, &hub, FILE).is_some());

    hub.state().commit = "c".repeat(40);
    hub.add(FILE, &write_noisy_model(&home, "original"));
    assert_says(&home.run(&format!("pull {REPO}:Q4_0")).1, &["replaced or dropped Toy-Q8_0.gguf"]);
}

#[test]
fn a_file_that_outlasts_a_commit_is_fetched_once_and_freed_once() {
    let (home, hub) = one_quant();
    assert_pulls(&home, &hub);
    let sent = hub.state().sent;
    hub.state().commit = "b".repeat(40);
    assert_pulls(&home, &hub);
    assert!(hub.state().sent < sent + (1 << 20));
    assert_says(&home.run("remove Toy-Q8_0 --delete").1, &["frees 10"]);
    assert!(!home.path(FOLDER).exists());
}

#[test]
fn what_a_repository_lists_cannot_leave_the_cache() {
    for is_absolute in [false, true] {
        let (home, hub) = one_quant();
        let folder = if is_absolute { home.path("") } else { "../../../..".into() };
        hub.add(folder.join(FILE).to_str().unwrap(), &home.path("original"));
        assert_refused(&home, &hub, &["no safe path"]);
        assert!(!home.path("hub").exists());
    }
    let (home, hub) = one_quant();
    hub.state().files.get_mut(FILE).unwrap().1 = "../../../escaped".to_owned();
    assert_refused(&home, &hub, &["no digest"]);
    hub.state().commit = "..".to_owned();
    assert_says(&pull(&home).1, &["is not a commit"]);
}

#[test]
fn a_wrong_name_or_a_hub_that_is_down_says_what_to_do() {
    let (home, _hub) = one_quant();
    assert_says(&home.run("pull maker/Typo").1, &["cannot list maker/Typo", "warmbunk search"]);
    assert_says(&home.run(&format!("pull {REPO}:Q5")).1, &["no `Q5`", "one of Q8_0"]);
    assert_says(&home.run("pull toy").1, &["USER/REPO"]);
    assert_says(&pull(&Home::new("")).1, &["cannot be reached", "proxy"]);
    assert_eq!(home.read("models-preset.ini"), PRESET);
}

#[test]
fn the_quants_of_one_model_share_one_reading_of_its_vocabulary() {
    let hub = StandInHub::start();
    let home = Home::new("").with_hub(&hub);
    // Their headers differ in length before the vocabulary, and the last has another vocabulary.
    for (tag, word_length) in [("Q4_0", 20), ("Q4_K_M", 20), ("IQ4_XS", 20), ("Q8_0", 21)] {
        let words =
            (0..100_000).map(|number| MetadataValue::String(format!("{number:word_length$}")));
        let words = MetadataArray::new(GGUFValueType::String, words.collect()).unwrap();
        let mut metadata = Metadata::new();
        metadata.insert("tokenizer.ggml.tokens".into(), MetadataValue::Array(Box::new(words)));
        metadata.insert("general.name".into(), MetadataValue::String(tag.repeat(9)));
        write_model_with(&home.path(tag), metadata);
        hub.add(&format!("Toy-{tag}.gguf"), &home.path(tag));
    }
    let plan = home.json(&format!("plan {REPO}"));
    let local = home.plan("Q8_0");
    for model in plan["models"].as_array().unwrap() {
        assert_eq!(model["host"]["weights"], local["host"]["weights"], "{model}");
    }
    assert_eq!(plan["models"].as_array().unwrap().len(), 4);
    let sent = hub.state().sent;
    assert!(sent < 11 << 20, "two vocabularies take 8 MiB, and four 15: {sent}");
    assert_eq!(home.json(&format!("plan {REPO}"))["recommended"], plan["recommended"]);
    assert_eq!(hub.state().sent, sent);
}

#[test]
fn search_lists_repositories() {
    let (home, hub) = one_quant();
    assert_says(&home.run("search toy 8b&x").1, &[REPO, "1234", &format!("warmbunk plan {REPO}")]);
    assert_says(&hub.state().requests[0].0, &["search=toy+8b%26x&filter=gguf"]);
    assert_eq!(home.json("search toy")["repositories"][0]["id"], REPO);
    assert_says(&home.run("search other").1, &["No repository"]);
}
