//! `warmbunk plan` for a repository, and for sections that are not downloaded yet.

use serde_json::{Value, json};

use crate::support::hub::{REPO, StandInHub};
use crate::support::*;

const MIB: u64 = 1 << 20;

/// A hub with quants of 5,000, 10,000 and 20,000 MiB, the last in two files.
fn repository(preset: &str) -> (Home, StandInHub) {
    let hub = StandInHub::start();
    let home = Home::new(preset).with_hub(&hub);
    for (name, blocks, mib) in [
        ("Toy-Q2_K.gguf", 0..10, 500),
        ("Toy-UD-Q4_K_XL.gguf", 0..10, 1000),
        ("Q8_0/Toy-Q8_0-00001-of-00002.gguf", 0..5, 2000),
        ("Q8_0/Toy-Q8_0-00002-of-00002.gguf", 5..10, 2000),
    ] {
        let path = home.new_path(&format!("source/{name}"));
        write_model(&path, blocks, mib);
        hub.add(name, &path);
    }
    (home, hub)
}

fn column(report: &Value, field: &str) -> Value {
    report["models"].as_array().unwrap().iter().map(|model| model[field].clone()).collect()
}

#[test]
fn each_quant_is_planned_from_its_headers_and_the_largest_that_fits_is_recommended() {
    let (home, hub) = repository("");
    let plan = |machine: &str| home.json(&format!("plan {REPO} --vram 8GiB {machine}"));
    let report = plan("--ram 8GiB");
    let ids = ["Q2_K", "Q4_K_XL", "Q8_0"].map(|tag| format!("{REPO}:{tag}"));
    assert_eq!(column(&report, "id"), json!(ids));
    assert_eq!(column(&report, "fits"), json!([true, true, false]));
    assert_eq!(column(&report, "n_cpu_moe"), json!([0, 4, 8]));
    assert_eq!(report["models"][2]["file_size"].as_u64().unwrap() / MIB, 20_000);
    assert_eq!(report["recommended"], ids[1]);
    assert_says(&report["reason"].to_string(), &["the next larger, Q8_0, does not fit"]);

    let sent = hub.state().sent;
    assert!(sent < 2 * MIB, "{sent}");
    // Q4_K_XL fits, but would leave nothing for the system.
    assert_eq!(plan("--ram 4.5GiB")["recommended"], ids[0]);
    assert_eq!(hub.state().sent, sent);

    let (code, text) =
        home.run(&format!("plan https://huggingface.co/{REPO} --vram 8GiB --ram 8GiB"));
    assert_eq!(code, 0);
    assert_says(
        &text,
        &["*  Q4_K_XL", &format!("warmbunk pull {}", ids[1]), "9.8 GiB to download"],
    );
    let (code, text) = home.run(&format!("plan {REPO} --vram 2GiB --ram 1GiB"));
    assert_eq!(code, 1);
    assert_says(&text, &["No quant fits", "even Q2_K needs"]);
}

#[test]
fn a_quant_gets_the_plan_of_the_same_file_on_disk_and_its_projector_counts() {
    let (home, hub) = repository("");
    let machine = "--vram 8GiB --ram 8GiB";
    let local = home.plan(&format!("source/Toy-UD-Q4_K_XL.gguf {machine}"));
    let remote = home.plan(&format!("{REPO}:q4_k_xl {machine}"));
    for field in ["chosen", "devices", "host", "file_size", "n_cpu_moe", "largest_ctx_size"] {
        assert_eq!(remote[field], local[field], "{field}");
    }
    // With its layers placed by hand, it is sized as a section with those options is.
    home.write("models-preset.ini", "[local]\nmodel = source/Toy-UD-Q4_K_XL.gguf");
    let by_hand = |source: &str| home.plan(&format!("{source} {machine} -ngl 99 -c 65536"));
    let lowest = [by_hand("local"), by_hand(&format!("{REPO}:Q4_K_XL"))];
    assert_eq!(lowest.map(|plan| plan["lowest_n_cpu_moe"].clone()), [7, 7]);

    let vram = |flags: &str| {
        home.plan(&format!("{REPO}:Q2_K {machine} {flags}"))["devices"][0]["total"].as_u64()
    };
    let alone = vram("");
    write_projector(&home.path("mmproj.gguf"), "vision");
    hub.add("mmproj-F16.gguf", &home.path("mmproj.gguf"));
    assert!(vram("") > alone);
    assert_eq!(vram("--no-mmproj"), alone);
    assert_says(&home.run(&format!("plan {REPO}:F32")).1, &["choose one of Q2_K, Q4_K_XL, Q8_0"]);
}

#[test]
fn one_damaged_quant_does_not_hide_the_others() {
    let (home, hub) = repository("");
    home.write("broken.gguf", "GGUF");
    hub.add("Toy-IQ1_S.gguf", &home.path("broken.gguf"));
    let report = home.json(&format!("plan {REPO} --vram 8GiB --ram 8GiB"));
    assert_says(&report["models"][0]["error"].to_string(), &["Toy-IQ1_S.gguf"]);
    assert_eq!(report["recommended"], format!("{REPO}:Q4_K_XL"));
}

#[test]
fn a_section_is_planned_before_its_download_unless_it_is_offline() {
    let preset = format!("[far]\nhf = {REPO}:Q4_K_XL\nngl = 99\nc = 4096\n[near]\nm = small.gguf");
    let (home, hub) = repository(&preset);
    assert_eq!(home.plan("near")["fits"], true);
    let offline = home.plan("far --offline --engine llama-server");
    assert_says(&offline["error"].to_string(), &["not downloaded", "`offline`"]);
    assert_eq!(hub.state().requests, []);

    let far = home.plan("far --vram 8GiB --ram 64GiB");
    assert_eq!([&far["lowest_n_cpu_moe"], &far["error"]], [&json!(4), &Value::Null]);
    assert_eq!(far["download_size"], far["file_size"]);

    let unreachable = Home::new(&preset).json("plan");
    assert_says(&unreachable["models"][0]["error"].to_string(), &["not downloaded", "cannot list"]);
    assert_eq!(unreachable["models"][1]["fits"], true);
}

#[test]
fn a_quant_that_is_too_slow_to_read_along_is_passed_over() {
    let (home, _hub) = repository("");
    let advice = |bandwidths: &str| {
        let report = home.json(&format!("plan {REPO} --vram 32GiB --ram 64GiB {bandwidths}"));
        format!("{} {}", report["recommended"], report["reason"])
    };
    // The toy model reads all of its weights for each token.
    assert_says(&advice("--gpu-bandwidth 1000"), &[":Q8_0", "fast enough to read along"]);
    assert_says(&advice("--gpu-bandwidth 180"), &[":Q4_K_XL", "Q8_0, would give only about"]);
    assert_says(&advice("--gpu-bandwidth 10"), &[":Q4_K_XL", "No quant is fast enough"]);
}
