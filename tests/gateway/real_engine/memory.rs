//! `plan` against the engine itself, on a software device.

use std::process::Command;

use serde_json::{Value, json};

use super::{home, take_turn};
use crate::accuracy::server::{Worker, has_option, start_until};
use crate::shapes;
use crate::support::*;

const MODEL: &str = "smollm2-135m-instruct.gguf";

/// `rpc` workers on a build that can use them, and otherwise Mesa's software Vulkan device.
struct SoftwareDevices {
    workers: Vec<Worker>,
    /// The value of `GGML_VK_VISIBLE_DEVICES`.
    vulkan: String,
}

impl SoftwareDevices {
    fn start(count: usize) -> Self {
        if has_option("rpc") {
            let workers = (0..count).map(|_| Worker::start()).collect();
            return Self { workers, vulkan: String::new() };
        }
        let vulkan = vec!["0"; count].join(",");
        let mut command = Command::new(real_engine());
        command.arg("--list-devices").env("GGML_VK_VISIBLE_DEVICES", &vulkan);
        let listed = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(listed.contains("Vulkan0"), "no Vulkan device: install mesa-vulkan-drivers");
        Self { workers: Vec::new(), vulkan }
    }

    /// The flags with which an engine uses these devices.
    fn flags(&self) -> String {
        let addresses: Vec<&str> =
            self.workers.iter().map(|worker| worker.address.as_str()).collect();
        if addresses.is_empty() { String::new() } else { format!("--rpc {}", addresses.join(",")) }
    }

    /// A folder with one section, `a`, that uses these devices.
    fn home(&self, lines: &str) -> Home {
        home(&format!("[a]\n{}\n{lines}", self.flags()))
            .with_variable("GGML_VK_VISIBLE_DEVICES", &self.vulkan)
            .with_variable("WARMBUNK_LOG", "engine=debug")
    }

    /// A device's name in the engine's lines about buffers.
    fn buffer_name(&self, index: usize) -> String {
        match self.workers.get(index) {
            Some(worker) => format!("RPC0[{}]", worker.address),
            None => format!("Vulkan{index}"),
        }
    }
}

fn mib(bytes: &Value) -> f64 {
    bytes.as_f64().unwrap() / 1048576.0
}

/// The number after each `marker`.
fn numbers_after(log: &str, marker: &str) -> Vec<f64> {
    let rests = log.lines().filter_map(|line| Some(line.split_once(marker)?.1));
    rests.map(|rest| rest.split_whitespace().next().unwrap().parse().unwrap()).collect()
}

/// The sum of the engine's lines about these kinds of buffer.
fn reported_mib(log: &str, device: &str, kinds: &[&str]) -> f64 {
    let sizes = |kind| numbers_after(log, &format!(" {device} {kind} buffer size = "));
    kinds.iter().flat_map(sizes).sum()
}

/// Loads `a`, and unloads it again, so that its workers can answer `plan`.
fn load_once(gateway: &Gateway) {
    gateway.post("/tokenize", json!({"model": "a", "content": "Hi"})).assert_ok();
    gateway.post("/models/unload", json!({"model": "a"})).assert_ok();
    gateway.await_state("a", "unloaded");
}

#[test]
fn a_plan_with_a_draft_matches_the_engines_buffers_and_is_then_measured() {
    let _turn = take_turn();
    let devices = SoftwareDevices::start(2);
    let lines = format!(
        "model = {MODEL}\nmd = {MODEL}\nspec-type = draft-simple\nngl = 20\nngld = 9\nts = 3,1\n\
         c = 3000\nnp = 2\nctk = q8_0\nfa = on\nfit = off\nwarmup = off\nlv = 4"
    );
    let gateway = devices.home(&lines).serve("");
    let planned = gateway.plan("");
    load_once(&gateway);

    let assert_near = |bytes: &Value, device: &str, kinds: &[&str]| {
        let theirs = reported_mib(&gateway.log(), device, kinds);
        assert!(
            (mib(bytes) - theirs).abs() < 0.1,
            "{device} {kinds:?}: {} for {theirs}",
            mib(bytes)
        );
    };
    assert_near(&planned["host"]["context"], "CPU", &["KV", "rotation"]);
    for index in 0..2 {
        let name = devices.buffer_name(index);
        assert_near(&planned["devices"][index]["weights"], &name, &["model"]);
        assert_near(&planned["devices"][index]["context"], &name, &["KV", "rotation"]);
        eventually("it is recorded", || {
            gateway.plan("")["devices"][index]["basis"]["compute"] == "measured"
        });
    }
}

#[test]
fn buffer_sizes_are_learnt_from_json_as_from_plain_output() {
    let _turn = take_turn();
    let devices = SoftwareDevices::start(1);
    let json = if has_option("log-jsonl") { "log-jsonl = true" } else { "log-colors = on" };
    let learnt = ["", json, "verbose = true\nlog-prefix = false"].map(|format| {
        let lines = format!("model = {MODEL}\nngl = 99\nc = 2048\nwarmup = off\n{format}");
        let gateway = devices.home(&lines).serve("");
        load_once(&gateway);
        let device = || gateway.plan("")["devices"][0].take();
        eventually("it is recorded", || device()["basis"]["compute"] == "measured");
        device()
    });
    assert!(learnt.iter().all(|device| *device == learnt[0]), "{learnt:?}");
}

#[test]
fn a_projector_takes_what_its_tensors_do_on_the_device() {
    let _turn = take_turn();
    let devices = SoftwareDevices::start(1);
    let lines = format!("model = {MODEL}\nmmproj = projector\nngl = 99\nc = 2048\nfit = off");
    let home = devices.home(&lines);
    shapes::write("projector", 0, &home.path("projector"));
    let gateway = home.serve("");
    let planned = mib(&gateway.plan("")["devices"][0]["weights"]);
    load_once(&gateway);

    let log = gateway.log();
    let name = devices.buffer_name(0);
    assert_says(&log, &[&format!("using {name} backend")]);
    let theirs = reported_mib(&log, &name, &["model"]) + numbers_after(&log, "model size:")[0];
    assert!((planned - theirs).abs() < 0.1, "{planned} for {theirs}");
}

#[test]
fn a_requests_context_is_the_same_in_plan_and_before_and_after_the_load() {
    let _turn = take_turn();
    for lines in ["np = 2", "np = 2\nfit = off", "np = 2\nc = 0", "c = 20000", "c = 20000\nnp = 3"]
    {
        let gateway = home(&format!("[a]\nmodel = {MODEL}\nwarmup = off\n{lines}")).serve("");
        let before = [
            gateway.plan("")["context_length"].take(),
            gateway.entry("a")["context_length"].take(),
        ];
        gateway.post("/tokenize", json!({"model": "a", "content": "Hi"})).assert_ok();
        let real =
            gateway.get("/props?model=a").assert_ok()["default_generation_settings"]["n_ctx"]
                .take();
        assert_eq!(before, [real.clone(), real.clone()], "{lines}");
        assert_eq!(gateway.entry("a")["context_length"], real, "{lines}");
        assert_eq!(gateway.entry("a")["status"].get("degraded"), None, "{lines}");
    }
}

/// The context, the layers on the GPU, and how many of those have experts in RAM. 0 is unchanged.
fn fit_in_log(log: &[String], all_layers: f64) -> [f64; 3] {
    let last = |marker: &str| log.iter().rfind(|line| line.contains(marker)).map(String::as_str);
    let number_before = |line: Option<&str>, marker: &str| {
        let before =
            line.and_then(|line| line.split_once(marker)).map_or("0", |(before, _)| before);
        before.rsplit([' ', '(']).next().unwrap().parse::<f64>().unwrap()
    };
    let layers = number_before(last(" MiB used, "), " layers");
    [
        number_before(last("context size reduced"), " -> "),
        if layers == all_layers { 0.0 } else { layers },
        number_before(last(" MiB used, "), " overflowing"),
    ]
}

#[test]
fn plan_predicts_what_fit_does_with_a_device_that_is_too_small() {
    let _turn = take_turn();
    let devices = SoftwareDevices::start(1);
    // Each is a model, its number of layers, MiB for it, and flags.
    let mut cases = vec![(MODEL, 31.0, 340, "-ub 128"), (MODEL, 31.0, 150, "-ub 128")];
    // Mesa's device refuses the tensors of large models.
    if !devices.workers.is_empty() {
        cases.extend([
            ("qwen3-coder-30b-q4_k_xl", 49.0, 21_000, "-np 2"),
            ("qwen3-coder-30b-q4_k_xl", 49.0, 9000, ""),
            ("qwen35-35b-iq4_xs", 41.0, 1800, "-c 32768"),
            ("qwen35-27b-mtp-iq4_xs", 66.0, 20_000, "--spec-type draft-mtp"),
            ("qwen35-27b-mtp-iq4_xs", 65.0, 8000, "-c 16384"),
            ("gemma4-26b-iq4_xs", 31.0, 16_000, "-ngl 99"),
        ]);
    }
    let home = devices.home(&format!("model = {MODEL}"));
    shapes::write_all(&home.path(""));
    let free = mib(&home.plan("")["devices"][0]["available"]) as u64;
    for (model, all_layers, room, flags) in cases {
        let flags = format!("-m {model} --fit-target {} {flags}", free.saturating_sub(room));
        home.write("models-preset.ini", &format!("[a]\n{} {flags}", devices.flags()));
        let plan = home.plan("--ram 64GiB");
        let ours = ["ctx_size", "n_gpu_layers", "layers_with_experts_in_ram"]
            .map(|key| plan["fit"][key].as_f64().unwrap_or(0.0));
        let log = start_until(&home, &format!("{} {flags}", devices.flags()), "free memory took");
        let theirs = fit_in_log(&log, all_layers);
        // Where not even all dense weights fit, the log does not count the layers without experts.
        let counts_experts = theirs[1] == 0.0;
        let is_near = (ours[0] - theirs[0]).abs() <= (theirs[0] * 0.02).max(256.0)
            && (ours[1] - theirs[1]).abs() <= 1.0
            && (!counts_experts || (ours[2] - theirs[2]).abs() <= 1.0);
        assert!(is_near && theirs != [0.0; 3], "{flags}: {ours:?} for {theirs:?}");
        assert_eq!(plan["fits"], true, "{flags}");
    }
}
