use super::*;
use crate::devices::Device;
use crate::gguf::{Meta, Tensor};
use crate::preset::tests::options;

/// Four blocks of 10 MiB attention and 100 MiB experts. A block caches 1 MiB for 256 tokens.
fn toy(parameters: &[(&str, Meta)]) -> Model {
    let mut header = Header::default();
    let common = [
        ("block_count", 4),
        ("context_length", 8192),
        ("embedding_length", 2048),
        ("attention.head_count", 16),
        ("attention.head_count_kv", 8),
    ];
    let common = common.map(|(key, number)| (key, Meta::Number(number)));
    for (key, value) in common.iter().chain(parameters) {
        header.metadata.insert(format!("toy.{key}"), value.clone());
    }
    header.metadata.insert("general.architecture".into(), Meta::Text("toy".into()));
    let mut add =
        |name: String, mib| header.tensors.push(Tensor { name, size: Size::mib(mib), rows: 1 });
    add("token_embd.weight".into(), 7);
    add("output.weight".into(), 5);
    for block in 0..4 {
        add(format!("blk.{block}.attn_output.weight"), 10);
        add(format!("blk.{block}.ffn_up_exps.weight"), 100);
    }
    Model { header: header.into(), companions: Size::ZERO }
}

fn settings(lines: &str) -> Settings {
    Settings::new(&options(&lines.replace(", ", "\n")), false)
}

fn in_mib(need: Need) -> (u64, u64) {
    (need.least.0 >> 20, need.full.0 >> 20)
}

fn context_of(model: &Model, lines: &str) -> (u64, u64) {
    in_mib(context::on_gpu(&model.header, &settings(lines)))
}

#[test]
fn weights_follow_the_placement_options() {
    for (lines, mib) in [
        ("ngl = 99", 445),
        ("ngl = all", 445),
        ("ngl = 4", 335),
        ("ngl = 1", 5),
        ("ngl = 0", 0),
        ("ncmoe = 3", 145),
        ("cmoe = true", 45),
        ("ngl = 3, ncmoe = 3", 125),
        ("ot = blk\\.[01]\\.ffn=CPU,^output=CPU", 240),
        ("ngl = 0, ot = blk\\.0\\.=CUDA0", 110),
    ] {
        let found = weights::on_gpu(&toy(&[]).header, &settings(lines));
        assert_eq!(in_mib(found), (mib, mib), "{lines}");
    }
}

#[test]
fn tied_embeddings_are_copied_to_the_output() {
    let mut model = toy(&[]);
    Arc::make_mut(&mut model.header).tensors.retain(|t| t.name != "output.weight");
    assert_eq!(in_mib(weights::on_gpu(&model.header, &settings("ngl = 1"))), (7, 7));
}

#[test]
fn the_cache_follows_context_types_and_layers() {
    for (lines, mib) in [
        ("c = 4096", (64, 64)),
        ("c = 4000", (64, 64)),
        ("c = 1000, np = 3", (24, 24)),
        ("c = 0", (128, 128)),
        ("fit = off", (128, 128)),
        ("", (64, 128)),
        ("c = 4096, ctk = q8_0, ctv = q4_0", (26, 26)),
        ("c = 4096, ctv = turbo3", (32, 64)),
        ("c = 4096, ngl = 3", (32, 32)),
        ("c = 4096, nkvo = 1", (0, 0)),
    ] {
        assert_eq!(context_of(&toy(&[]), lines), mib, "{lines}");
    }
}

#[test]
fn sliding_layers_keep_only_their_window() {
    let window = ("attention.sliding_window", Meta::Number(512));
    let pattern = ("attention.sliding_window_pattern", Meta::Numbers(vec![1, 1, 1, 0]));
    let described = toy(&[window.clone(), pattern]);
    assert_eq!(context_of(&described, "c = 8192, np = 1"), (44, 44));
    assert_eq!(context_of(&described, "c = 8192"), (62, 62));
    assert_eq!(context_of(&described, "c = 8192, swa-full = on"), (128, 128));
    assert_eq!(context_of(&toy(&[window]), "c = 8192, np = 1"), (16, 128));
}

#[test]
fn latent_recurrent_and_encoder_models_cache_less() {
    let latent = toy(&[("attention.key_length_mla", Meta::Number(64))]);
    assert_eq!(context_of(&latent, "c = 4096"), (32, 32));
    let encoder = toy(&[("attention.causal", Meta::Number(0))]);
    assert_eq!(context_of(&encoder, "c = 4096"), (0, 0));

    let mut hybrid =
        toy(&[("ssm.inner_size", Meta::Number(2048)), ("ssm.state_size", Meta::Number(128))]);
    Arc::make_mut(&mut hybrid.header).tensors[2].name = "blk.0.ssm_out.weight".into();
    assert_eq!(context_of(&hybrid, "c = 4096, np = 2"), (50, 50));
}

#[test]
fn nothing_is_certain_where_the_engine_decides_or_the_header_is_strange() {
    for lines in ["c = 4096", "ngl = auto", "ngl = 99, rpc = a:1"] {
        let found = need(&toy(&[]), &settings(lines));
        assert!(found.least == Size::ZERO && found.full > Size::mib(509), "{lines}");
    }
    for lines in ["c = 4096, fit = 0", "c = 4096, ngl = 99"] {
        assert_eq!(need(&toy(&[]), &settings(lines)).least, Size::mib(509), "{lines}");
    }
    let lookahead = settings("c = 4096, ot = (?!attn)ffn=CPU");
    assert_eq!(need(&toy(&[]), &lookahead).least, Size::mib(64));
    let strange = toy(&[("attention.indexer.top_k", Meta::Number(8))]);
    assert_eq!(context_of(&strange, "c = 4096"), (0, 64));
}

fn cards(mibs: &[u64]) -> Vec<Device> {
    let device = |(index, mib): (usize, &u64)| Device {
        name: format!("CUDA{index}"),
        description: "Toy".into(),
        capacity: Size::mib(*mib),
        card: Some(format!("GPU-{index}").into()),
    };
    mibs.iter().enumerate().map(device).collect()
}

#[test]
fn a_need_is_spread_over_the_cards_in_use() {
    for (lines, expected) in [
        ("", vec![("GPU-0", (200, 300)), ("GPU-1", (0, 100))]),
        ("ts = 1,1", vec![("GPU-0", (200, 200)), ("GPU-1", (0, 200))]),
        ("ts = 0,1", vec![("GPU-1", (400, 400))]),
        ("dev = CUDA1", vec![("GPU-1", (400, 400))]),
        ("sm = none", vec![("GPU-0", (400, 400))]),
        ("dev = none", vec![]),
    ] {
        let claim =
            Spread::new(&options(lines), &cards(&[600, 200])).claim(Need::exact(Size::mib(400)));
        let found: Vec<_> = claim.iter().map(|(pool, need)| (&**pool, in_mib(*need))).collect();
        assert_eq!(found, expected, "{lines}");
    }
}

#[test]
fn an_integrated_gpu_counts_only_if_it_is_alone_or_named() {
    let mut listed = cards(&[16_000, 8000]);
    (listed[0].description, listed[0].card) = ("Intel(R) Iris(R) Xe Graphics".into(), None);
    let pools = |lines, listed| {
        Spread::new(&options(lines), listed)
            .claim(Need::default())
            .into_keys()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(pools("", &listed), "GPU-1");
    assert_eq!([pools("", &listed[..1]), pools("dev = CUDA0", &listed)], ["CUDA0", "CUDA0"]);
}

#[test]
fn advice_names_the_smallest_change() {
    let advise = |lines, mib| {
        let spread = Spread::new(&options(""), &cards(&[mib]));
        let (model, room) = (&toy(&[]), Size::mib(mib));
        Fitting { model, settings: &settings(lines), spread: &spread, room }.single_changes()
    };
    assert_eq!(advise("ngl = 99, c = 4096", 1110), ["n-cpu-moe = 2"]);
    assert_eq!(advise("ngl = 99, c = 262144", 1600), ["ctx-size = 16384", "n-gpu-layers = 1"]);
}
