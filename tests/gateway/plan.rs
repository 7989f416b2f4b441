//! `warmbunk plan`, and the context that `/v1/models` lists.

use serde_json::{Value, json};

use crate::support::*;

const MIB: u64 = 1 << 20;
const PRESET: &str = "[*]\nmodel = large.gguf\nngl = 99\nc = 4096\n\
    [a]\ndevice = CUDA1\n[light]\nn-cpu-moe = 7\n[auto]\nn-cpu-moe = auto\n[small]\nmodel = small.gguf\n";

#[test]
fn an_imagined_card_gets_figures_limits_and_neighbours() {
    let home = Home::new(PRESET);
    let a = home.plan("a --vram 8GiB --ram 64GiB");
    let card = &a["devices"][0];
    assert_eq!([&card["weights"], &card["context"]], [10_000 * MIB, 160 * MIB]);
    assert_eq!([&card["basis"]["weights"], &card["basis"]["compute"]], ["exact", "estimated"]);
    assert_eq!(
        [&a["fits"], &a["lowest_n_cpu_moe"], &a["largest_ctx_size"]],
        [&json!(false), &json!(4), &Value::Null]
    );

    let light = home.plan("light --vram 8GiB --ram 64GiB");
    assert_eq!([&light["fits"], &light["runs_beside"]], [&json!(true), &json!(["small"])]);
    assert_eq!(light["host"]["weights"], 7000 * MIB);
    assert_eq!(home.plan("light --vram 8GiB --ram 4GiB")["fits"], false);
    assert_eq!(home.plan("auto --vram 8GiB --ram 64GiB")["n_cpu_moe"], 4);
}

#[test]
fn the_text_has_bars_and_the_status_says_whether_all_fit() {
    let home = Home::new(&format!("{PRESET}[lost]\nmodel = lost.gguf"));
    let (code, text) = home.run("plan --vram 8GiB --ram 64GiB");
    assert_eq!(code, 1);
    let phrases =
        ["a: does not fit", "█|█", "2.7 GiB too much", "lowest n-cpu-moe: 4", "a q8_0 cache saves"];
    assert_says(&text, &phrases);
    assert_says(&text, &["auto comes to 4", "lost: cannot be sized", "lost.gguf"]);
    assert_eq!(home.run("plan light --vram 8GiB --ram 64GiB").0, 0);
    assert_says(&home.run("plan ligth").1, &["'light'"]);
    assert_eq!(home.run("plan --vram 8").0, 2);
}

#[test]
fn a_real_card_counts_without_what_other_programs_hold() {
    // Less than a desktop may take, so that it is the same whether or not engines run on this machine.
    let home = Home::new("[a]\nmodel = large.gguf\nngl = 99\nc = 4096")
        .with_card(Card { other_mib: 1000, ..CARD });
    assert_eq!(home.plan("")["devices"][0]["available"], 15_000 * MIB);
    assert_eq!(home.plan("-ngl 3")["devices"][0]["weights"], 2000 * MIB);
}

#[test]
fn llama_fit_params_is_asked_once_about_what_the_header_leaves_open() {
    let preset =
        "[a]\nmodel = large.gguf\nngl = 99\nc = 4096\noverride-kv = toy.attention.novel=int:1";
    let home = Home::new(preset).with_card(CARD).with_wrapper_script();
    assert_says(&home.plan("")["warnings"].to_string(), &["a guess"]);
    home.write_script(
        "llama-fit-params",
        "echo \"$@\" >> asked\necho 'CUDA0 9900 40 70 '\necho 'Host 0 0 9'",
    );
    for _ in 0..2 {
        let card = &home.plan("")["devices"][0];
        assert_eq!(
            [&card["weights"], &card["context"], &card["compute"]],
            [9900 * MIB, 40 * MIB, 70 * MIB]
        );
        assert_eq!(card["basis"]["context"], "estimated");
    }
    assert_eq!(home.read("asked").lines().count(), 1);
    assert_says(&home.read("asked"), &["--fit-print on", "--ctx-size 4096"]);
}

#[test]
fn the_context_of_one_request_is_listed_before_any_load() {
    let preset = "[*]\nmodel = small.gguf\n[shared]\nc = 2000\n[split]\nc = 4096\nnp = 2\n[trained]\nc = 0\n\
        [capped]\nc = 9000\n[fitted]\nmodel = large.gguf\noverride-kv = toy.context_length=int:1000000";
    let gateway = Home::new(preset).with_card(CARD).serve("");
    let length = |model| gateway.entry(model)["context_length"].as_u64().unwrap();
    assert_eq!(["shared", "split", "trained", "capped"].map(length), [2048, 2048, 4096, 4096]);
    assert!((90_000..110_000).contains(&length("fitted")), "{}", length("fitted"));
    assert_eq!(gateway.starts(), "");
}

#[test]
fn weights_context_and_compute_are_the_engines_on_six_architectures() {
    let is_current = crate::accuracy::is_current();
    let rows = crate::accuracy::compare();
    assert_eq!(rows.len(), if is_current { 141 } else { 81 });
    // May's table is from a Vulkan device, whose compute buffers follow no simple rule.
    let compute_error = if is_current { 64.0 } else { 750.0 };
    for row in rows {
        let is_right = row.worst_exact_part() <= 2.0 && row.on_gpu[2].abs() <= compute_error;
        assert!(is_right, "{}: {:?} {:?}", row.case, row.on_gpu, row.in_ram);
    }
    // May's figures need a device with a real card's limits, so only these can be measured again.
    if is_current {
        for (stored, measured) in crate::accuracy::measure_again(10) {
            assert_eq!(stored, measured);
        }
    }
}

#[test]
fn a_section_that_fit_would_cut_down_fits_and_says_what_goes() {
    let home = Home::new("[a]\nmodel = large.gguf\noverride-kv = toy.context_length=int:1000000");
    let roomy = home.plan("--vram 16GiB --ram 64GiB");
    assert_eq!(
        [&roomy["fits"], &roomy["context_length"]],
        [&json!(true), &roomy["fit"]["ctx_size"]]
    );
    assert_eq!(roomy["devices"][0]["weights"], 10_000 * MIB);

    let tight = home.plan("--vram 8GiB --ram 64GiB");
    let changes = json!({"ctx_size": 4096, "n_gpu_layers": null, "layers_with_experts_in_ram": 5});
    assert_eq!([&tight["fits"], &tight["fit"]], [&json!(true), &changes]);
    assert_eq!([&tight["devices"][0]["weights"], &tight["host"]["weights"]], [5000 * MIB; 2]);
    let (code, text) = home.run("plan --vram 8GiB --ram 64GiB");
    assert_eq!(code, 0);
    assert_says(&text, &["a: fits, once --fit", "context to 4096 tokens", "experts of 5 layers"]);

    // It neither looks at RAM, nor moves weights that the section has placed.
    assert_eq!(home.plan("--vram 8GiB --ram 4GiB")["fits"], false);
    assert_eq!(home.plan("a --vram 8GiB --ram 64GiB -ngl 99")["fits"], false);
    assert_eq!(home.plan("a --vram 16GiB --ram 64GiB -c 4096")["fit"], Value::Null);
}

#[test]
fn the_legend_has_one_unit_however_small_a_part_is() {
    let text =
        Home::new("[a]\nmodel = small.gguf\nngl = 99\n").run("plan --vram 8GiB --ram 64GiB").1;
    assert_says(&text, &["weights 0.01 exact"]);
}

#[test]
fn without_a_gpu_fit_is_predicted_for_sure_only_where_no_weights_are_repacked() {
    let preset =
        "[a]\nmodel = large.gguf\ndevice = none\noverride-kv = toy.context_length=int:10000000";
    let home = Home::new(preset).with_engine(real_engine());
    let rough = home.plan("--ram 16GiB");
    assert_eq!(rough["fits"], true);
    assert_says(&rough["warnings"].to_string(), &["repacks", "set ctx-size"]);
    let context =
        |ram: &str| home.plan(&format!("--ram {ram} --no-repack"))["fit"]["ctx_size"].take();
    let [tight, roomy] = ["16GiB", "20GiB"].map(|ram| context(ram).as_u64().unwrap());
    assert!(4096 < tight && tight < roomy && roomy < 10_000_000, "{tight} {roomy}");
}

#[test]
fn the_name_may_stand_anywhere_among_the_flags() {
    let home = Home::new(PRESET);
    for args in ["light -c 512 --jinja", "-c 512 light --jinja", "-c 512 --jinja light"] {
        let plan = home.plan(&format!("{args} --vram 8GiB"));
        assert_eq!(
            [&plan["id"], &plan["context_length"]],
            [&json!("light"), &json!(512)],
            "{args}"
        );
    }
    let (code, text) = home.run("plan light -c 512 small");
    assert_eq!(code, 2);
    assert_says(&text, &["unexpected word `small`"]);
}

#[test]
fn a_file_needs_no_preset_and_gets_the_settings_for_an_agent() {
    let home = Home::new("[small.gguf]\nmodel = large.gguf");
    assert!(home.plan("small.gguf")["file_size"].as_u64() > Some(10_000 * MIB));
    std::fs::remove_file(home.path("models-preset.ini")).unwrap();
    write_dense_model(&home.path("dense.gguf"));
    let long = "--override-kv toy.context_length=int:131072 --vram 8GiB --ram 64GiB";

    let experts = home.plan(&format!("large.gguf {long}"));
    assert_eq!([&experts["fits"], &experts["warnings"]], [&json!(true), &json!([])]);
    assert_eq!([&experts["chosen"]["n-cpu-moe"], &experts["chosen"]["parallel"]], ["auto", "1"]);
    assert_eq!(experts["context_length"], 32768);
    assert_eq!(experts["largest_ctx_size_with_auto"], 131072);

    // Layers go before the context does, and the cache shrinks to keep one more of them.
    let dense = home.plan(&format!("dense.gguf {long} -c 65536"));
    assert_eq!([&dense["fits"], &dense["context_length"]], [&json!(true), &json!(65536)]);
    assert_eq!(dense["chosen"]["cache-type-k"], "q8_0");
    let (code, text) = home.run(&format!("plan dense.gguf {long}"));
    assert_eq!(code, 0);
    assert_says(&text, &["ctx-size = 32768"]);
    assert!(!text.contains("n-cpu-moe"), "{text}");

    let whole = home.plan(&format!("small.gguf {long}"));
    assert_eq!(whole["chosen"]["cache-type-k"], Value::Null);
    for (source, says) in [("a/b.gguf", "cannot be read"), (".", "is a folder"), ("x", "no preset")]
    {
        let (code, text) = home.run(&format!("plan {source}"));
        assert_eq!(code, 1);
        assert_says(&text, &[says]);
    }
}

#[test]
fn the_warning_on_ram_names_values_that_end_it() {
    let home = Home::new("[a]\nmodel = small.gguf\nc = 512\ncache-ram = 8192");
    let warnings = home.plan("--ram 4GiB")["warnings"].to_string();
    assert_says(&warnings, &["set `cache-ram = 3072`"]);
    assert_eq!(home.plan("--ram 4GiB --cache-ram 3072")["warnings"], json!([]));
}

#[test]
fn set_makes_a_table_of_models_by_its_values() {
    let home = Home::new(PRESET);
    let machine = "--vram 8GiB --ram 64GiB";
    let rows =
        home.json(&format!("plan auto {machine} --set ctx-size=4096,65536"))["models"].take();
    assert_eq!(
        [&rows[0]["settings"]["ctx-size"], &rows[1]["settings"]["ctx-size"]],
        ["4096", "65536"]
    );
    assert_eq!([&rows[0]["n_cpu_moe"], &rows[1]["n_cpu_moe"]], [4, 7]);
    let text = home.run(&format!("plan {machine} --set c=4096,65536 --set ctk=f16,q8_0")).1;
    assert_says(&text, &["ctk f16", "ctk q8_0", "no: needs n-cpu-moe 4"]);
    assert_eq!(text.lines().filter(|line| line.starts_with("auto ")).count(), 2, "{text}");
    assert_eq!(home.plan(&format!("a {machine} --set n-cpu-moe=7"))["fits"], true);

    let many = "--set c=1,2,3,4,5,6,7,8,9 --set np=1,2,3,4,5,6,7,8";
    for (args, says) in [
        ("--set ctx-sise=1,2", "`ctx-size`"),
        ("--set c=4096,32k", "32768"),
        ("--set c=1 --set ctx-size=2", "second time"),
        (many, "72 combinations"),
    ] {
        let (code, text) = home.run(&format!("plan {args}"));
        assert_eq!(code, 2);
        assert_says(&text, &[says]);
    }
}

#[test]
fn without_an_engine_the_figures_are_those_of_a_current_one() {
    let preset = "[a]\nmodel = large.gguf\nngl = all\nncmoe = auto\nctk = q8_0\nc = 8192\nnp = 2\n\
        no-mmap = true\ntemp = 0.6";
    let home = Home::new(preset).with_card(CARD).with_engine(real_engine());
    let assumed = home.json("plan --engine llama-server --top-k 1");
    assert_says(&assumed["notes"].to_string(), &["no engine was asked", "not counted: --top-k"]);
    assert_eq!(assumed["models"][0]["devices"][0]["weights"], 10_000 * MIB);
    assert_eq!(home.json("plan")["notes"], json!([]));
    if crate::accuracy::is_current() {
        let machine = "--vram 8GiB --ram 12GiB";
        assert_eq!(home.plan(&format!("{machine} --engine llama-server")), home.plan(machine));
    }
}

#[test]
fn the_speed_follows_the_bandwidths_and_the_depth() {
    let home = Home::new("[a]\nmodel = dense.gguf\nngl = 99\nc = 4096");
    write_dense_model(&home.path("dense.gguf"));
    let machine = "--vram 16GiB --ram 64GiB --ram-bandwidth 50";
    let speed = |flags: &str| home.plan(&format!("{machine} {flags}"))["generation_tps"].take();
    let expected = |flags: &str| speed(flags)["expected"].as_f64().unwrap();
    // No card can read 10.5 GB more than 38 times a second at 400 GB/s.
    let on_gpu = expected("--gpu-bandwidth 400");
    assert!((19.0..38.2).contains(&on_gpu), "{on_gpu}");
    assert!(expected("--gpu-bandwidth 800") > 1.5 * on_gpu);
    assert!(expected("--gpu-bandwidth 400 --depth 4096") < on_gpu);
    assert_eq!(speed("--gpu-bandwidth 400")["limit"], "gpu");
    assert_eq!(speed("--gpu-bandwidth 400 -ngl 5")["limit"], "ram");
    let text = home.run(&format!("plan {machine} --gpu-bandwidth 400")).1;
    assert_says(&text, &["speed: about", "estimated), limited by the GPU"]);
    assert!(!text.contains("prompts at"), "{text}");

    assert_eq!(speed(""), Value::Null);
    assert_says(
        &home.run(&format!("plan {machine}")).1,
        &["no speed is forecast", "--gpu-bandwidth"],
    );
    for flags in ["--gpu-bandwidth 0", "--ram-bandwidth -5", "--gpu-bandwidth nan", "--depth -1"] {
        let (code, text) = home.run(&format!("plan {flags}"));
        assert_eq!(code, 2);
        assert_says(&text, &["expected a"]);
    }
}
