//! `warmbunk engine`, against a stand-in for llama.cpp's releases.

use std::fs;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::support::hub::{StandInHub, sha256};
use crate::support::{CARD, Home, assert_says, stand_in_engine};

const BUILDS: &str = ".local/share/warmbunk/builds";
const DEFAULT_ENGINE: &str = "--engine llama-server";

/// An entry of an archive: its kind, its path, and its content or the link's target.
type Entry<'a> = (EntryType, &'a str, &'a str);

/// A home without an engine, and a server of releases, the newest first.
pub struct Releases {
    pub home: Home,
    pub server: StandInHub,
    listed: Vec<Value>,
}

impl Releases {
    pub fn new() -> Self {
        let server = StandInHub::start();
        let home = Home::new("[a]\nmodel = small.gguf\n").with_hub(&server);
        let home = home.with_variable("WARMBUNK_RELEASES", &server.url);
        Self { home, server, listed: Vec::new() }
    }

    /// Publishes an archive whose `llama-server` is a shell script.
    pub fn publish(&mut self, tag: &str, variant: &str, script: &str) {
        let (program, library) =
            (format!("llama-{tag}/llama-server"), format!("llama-{tag}/lib.so"));
        let entries = [
            (EntryType::Regular, &*program, &*format!("#!/bin/sh\n{script}\n")),
            (EntryType::Symlink, &library, "lib.so.0"),
        ];
        self.publish_archive(tag, &format!("llama-{tag}-bin-ubuntu-{variant}"), &entries);
    }

    fn publish_archive(&mut self, tag: &str, start_of_name: &str, entries: &[Entry]) {
        let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let name = format!("{start_of_name}{processor}.tar.gz");
        let bytes = archive(entries);
        fs::write(self.home.path(&name), &bytes).unwrap();
        if self.listed.first().is_none_or(|release| release["tag_name"] != tag) {
            self.listed.insert(0, json!({"tag_name": tag, "assets": []}));
        }
        self.listed[0]["assets"].as_array_mut().unwrap().push(json!({
            "name": name,
            "size": bytes.len(),
            "digest": format!("sha256:{}", sha256(&bytes)),
            "browser_download_url": format!("{}/{name}", self.server.cdn_url),
        }));
        self.server.state().extra.insert(format!("/{name}"), self.home.path(&name));
        self.update();
    }

    fn update(&self) {
        self.home.write("releases.json", &json!(self.listed).to_string());
        self.server.state().extra.insert("/releases".to_owned(), self.home.path("releases.json"));
    }

    fn installed(&self) -> String {
        let list = self.home.json("engine list");
        let describe = |engine: &Value| {
            format!(
                "{}{}",
                engine["name"].as_str().unwrap(),
                if engine["in_use"] == true { "*" } else { "" }
            )
        };
        list["engines"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn assert_refused(&self, phrases: &[&str]) {
        let (code, output) = self.home.run("engine install --backend cpu");
        assert_eq!(code, 1, "{output}");
        assert_says(&output, phrases);
        let left = fs::read_dir(self.home.path(BUILDS)).into_iter().flatten().flatten();
        assert!(left.map(|entry| entry.file_name()).all(|name| name == ".lock"));
    }
}

fn archive(entries: &[Entry]) -> Vec<u8> {
    let mut builder = Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (kind, path, text) in entries {
        let mut header = Header::new_old();
        let content = if kind.is_file() { text.as_bytes() } else { b"" };
        // Written directly, since the library would refuse to make a bad archive.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        if !kind.is_file() {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_mode(0o755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

fn stand_in() -> String {
    format!("exec '{}' \"$@\"", stand_in_engine().display())
}

#[test]
fn builds_stand_side_by_side_and_the_one_in_use_is_the_default_engine() {
    let mut releases = Releases::new();
    assert_says(
        &releases.home.run(&format!("check {DEFAULT_ENGINE}")).1,
        &["warmbunk engine install"],
    );
    releases.publish("b9999", "vulkan-", &stand_in());
    assert_says(&releases.home.run("engine install").1, &["b9999-vulkan is in use", "sees no GPU"]);
    releases.publish("b10000", "vulkan-", &stand_in());
    releases.publish_archive("v0.2.0", "nightly-tag", &[]);
    assert_says(&releases.home.run("engine install").1, &["warmbunk engine use b9999-vulkan"]);
    assert_eq!(releases.installed(), "b9999-vulkan b10000-vulkan*");
    assert!(releases.home.path(&format!("{BUILDS}/b10000-vulkan/lib.so")).is_symlink());

    let home = &releases.home;
    assert_says(&home.run("engine remove b10000").1, &["is in use"]);
    assert_says(&home.run("engine use ../..").1, &["no engine", "b9999-vulkan, b10000-vulkan"]);
    assert_eq!(home.run("engine use b9999").0, 0);
    assert_eq!(home.run("engine remove b10000").0, 0);
    assert_eq!(releases.installed(), "b9999-vulkan*");
    assert_says(&home.run(&format!("doctor {DEFAULT_ENGINE}")).1, &["b9999-vulkan/llama-server"]);
    assert_eq!(home.check(DEFAULT_ENGINE)["models"][0]["usable"], true);
}

#[test]
fn an_nvidia_card_gets_cuda_with_its_runtime_or_else_the_next_build_that_starts() {
    let mut releases = Releases::new();
    releases.home.set_card(CARD);
    let runtime = [(EntryType::Regular, "cudart/libcudart.so.12", "")];
    releases.publish("b1", "cuda-12.8-", &stand_in());
    releases.publish_archive("b1", "cudart-llama-b1-bin-ubuntu-cuda-12.8-", &runtime);
    let output = releases.home.run("engine install").1;
    assert_says(&output, &["b1-cuda is in use", "It sees", "15.6 GiB"]);
    assert!(releases.home.path(&format!("{BUILDS}/b1-cuda/libcudart.so.12")).is_file());

    releases.publish("b2", "cuda-12.8-", "echo 'GLIBC_2.38 not found' >&2; exit 127");
    releases.publish_archive("b2", "cudart-llama-b2-bin-ubuntu-cuda-12.8-", &runtime);
    releases.publish("b2", "vulkan-", &stand_in());
    let output = releases.home.run("engine install").1;
    assert_says(&output, &["b2-cuda does not start: GLIBC_2.38 not found; trying vulkan"]);
    assert_eq!(releases.installed(), "b1-cuda b2-vulkan*");
}

#[test]
fn nothing_is_installed_unverified() {
    let mut releases = Releases::new();
    releases.publish("b1", "", &stand_in());
    for (digest, phrase) in [
        (json!(format!("sha256:{}", sha256(b"other"))), "does not have the published digest"),
        (Value::Null, "has no published digest"),
    ] {
        releases.listed[0]["assets"][0]["digest"] = digest;
        releases.update();
        releases.assert_refused(&[phrase]);
    }
}

#[test]
fn nothing_in_an_archive_reaches_outside_its_folder() {
    let mut releases = Releases::new();
    let outside = releases.home.path("outside").display().to_string();
    for (tag, entry) in [
        ("b1", (EntryType::Regular, "../../../../../../outside", "")),
        ("b2", (EntryType::Regular, &outside, "")),
        ("b3", (EntryType::Symlink, "link", "../..")),
        ("b4", (EntryType::Link, "link", &outside)),
        ("b5", (EntryType::Fifo, "pipe", "x")),
    ] {
        releases.publish_archive(tag, &format!("llama-{tag}-bin-ubuntu-"), &[entry]);
        releases.assert_refused(&["not a plain file within its folder"]);
    }
    assert!(!releases.home.path("outside").exists());
}

#[test]
fn without_the_releases_it_names_the_package_managers() {
    let (code, output) = Home::new("").run("engine install");
    assert_eq!(code, 1);
    assert_says(
        &output,
        &["cannot be reached", "conda install -c conda-forge llama.cpp", "brew install"],
    );
}
