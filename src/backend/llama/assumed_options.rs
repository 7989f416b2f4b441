//! The options of a current llama-server that sizing reads, for a machine that has no engine to ask.

use crate::llama::flags::FlagTable;

/// Each option's names and placeholder, the end of its `LLAMA_ARG_` variable, and what a value is
/// checked against or defaults to.
#[rustfmt::skip]
const OPTIONS: &[(&str, &str, &str)] = &[
    // The files.
    ("-m, --model FNAME", "MODEL", ""),
    ("--ple, --shard FNAME,...", "SHARD", ""),
    ("-mu, --model-url URL", "MODEL_URL", ""),
    ("-dr, --docker-repo REPO", "DOCKER_REPO", ""),
    ("-hf, -hfr, --hf-repo REPO", "HF_REPO", ""),
    ("-hff, --hf-file FILE", "HF_FILE", ""),
    ("-hft, --hf-token TOKEN", "", ""),
    ("--offline", "OFFLINE", ""),
    ("-mm, --mmproj FILE", "MMPROJ", ""),
    ("-mmu, --mmproj-url URL", "MMPROJ_URL", ""),
    ("--mmproj-auto, --no-mmproj, --no-mmproj-auto", "MMPROJ_AUTO", ""),
    ("--lora FNAME", "", ""),
    ("--lora-scaled FNAME:SCALE,...", "", ""),
    ("--control-vector FNAME", "", ""),
    ("--control-vector-scaled FNAME:SCALE,...", "", ""),
    ("--override-kv LIST", "", ""),
    ("-a, --alias NAMES", "ALIAS", ""),
    // The context.
    ("-c, --ctx-size N", "CTX_SIZE", "default: 0"),
    ("-np, --parallel N", "N_PARALLEL", "default: -1"),
    ("-b, --batch-size N", "BATCH", "default: 2048"),
    ("-ub, --ubatch-size N", "UBATCH", "default: 512"),
    ("-ctk, --cache-type-k TYPE", "CACHE_TYPE_K", CACHE_TYPES),
    ("-ctv, --cache-type-v TYPE", "CACHE_TYPE_V", CACHE_TYPES),
    ("-fa, --flash-attn [on|off|auto]", "FLASH_ATTN", ""),
    ("-kvu, --kv-unified, -no-kvu, --no-kv-unified", "KV_UNIFIED", ""),
    ("--kv-unified-per-slot N", "KV_UNIFIED_PER_SLOT", ""),
    ("--swa-full", "SWA_FULL", ""),
    ("--rope-scaling {none,linear,yarn}", "ROPE_SCALING_TYPE", ""),
    ("--rope-scale N", "ROPE_SCALE", ""),
    ("--rope-freq-scale N", "ROPE_FREQ_SCALE", ""),
    ("--yarn-orig-ctx N", "YARN_ORIG_CTX", ""),
    ("-cram, --cache-ram N", "CACHE_RAM", "default: 8192"),
    ("-ctxcp, --ctx-checkpoints, --swa-checkpoints N", "CTX_CHECKPOINTS", "default: 32"),
    ("--embedding, --embeddings", "EMBEDDINGS", ""),
    ("--rerank, --reranking", "RERANKING", ""),
    ("--pooling {none,mean,cls,last,rank}", "POOLING", ""),
    // Where things go.
    ("-ngl, --gpu-layers, --n-gpu-layers N", "N_GPU_LAYERS", "also 'auto' and 'all'"),
    ("-cmoe, --cpu-moe", "CPU_MOE", ""),
    ("-ncmoe, --n-cpu-moe N", "N_CPU_MOE", ""),
    ("-ncffn, --n-cpu-ffn N", "N_CPU_FFN", ""),
    ("--moe-cache-mib N", "MOE_CACHE_MIB", ""),
    ("-ot, --override-tensor LIST", "OVERRIDE_TENSOR", ""),
    ("-dev, --device LIST", "DEVICE", ""),
    ("--rpc SERVERS", "RPC", ""),
    ("-sm, --split-mode {none,layer,row,tensor}", "SPLIT_MODE", ""),
    ("-ts, --tensor-split N0,N1,...", "TENSOR_SPLIT", ""),
    ("-mg, --main-gpu INDEX", "MAIN_GPU", ""),
    ("-kvo, --kv-offload, -nkvo, --no-kv-offload", "KV_OFFLOAD", ""),
    ("--op-offload, --no-op-offload", "", ""),
    ("--mmproj-offload, --no-mmproj-offload", "MMPROJ_OFFLOAD", ""),
    ("-mmdev, --mmproj-device DEVICE", "", ""),
    ("--repack, -nr, --no-repack", "REPACK", ""),
    ("-lm, --load-mode {auto,none,mmap,mlock,mmap+mlock,dio}", "LOAD_MODE", ""),
    ("-lzm, --lazy-mode {auto,on,off}", "LAZY_MODE", ""),
    ("-fit, --fit [on|off]", "FIT", ""),
    ("-fitt, --fit-target MiB0,MiB1,...", "FIT_TARGET", ""),
    ("-fitc, --fit-ctx N", "FIT_CTX", ""),
    // Drafting.
    ("--spec-type KINDS", "SPEC_TYPE", ""),
    ("--spec-draft-model, -md, --model-draft FNAME", "SPEC_DRAFT_MODEL", ""),
    ("--spec-draft-hf, -hfd, -hfrd, --hf-repo-draft REPO", "SPEC_DRAFT_HF_REPO", ""),
    ("--spec-draft-ngl, -ngld, --gpu-layers-draft, --n-gpu-layers-draft N", "N_GPU_LAYERS_DRAFT", "also 'auto' and 'all'"),
    ("--spec-draft-device, -devd, --device-draft LIST", "", ""),
    ("--spec-draft-override-tensor, -otd, --override-tensor-draft LIST", "", ""),
    ("--spec-draft-cpu-moe, -cmoed, --cpu-moe-draft", "SPEC_DRAFT_CPU_MOE", ""),
    ("--spec-draft-n-cpu-moe, --spec-draft-ncmoe, -ncmoed, --n-cpu-moe-draft N", "SPEC_DRAFT_N_CPU_MOE", ""),
    ("--spec-draft-type-k, -ctkd, --cache-type-k-draft TYPE", "SPEC_DRAFT_CACHE_TYPE_K", CACHE_TYPES),
    ("--spec-draft-type-v, -ctvd, --cache-type-v-draft TYPE", "SPEC_DRAFT_CACHE_TYPE_V", CACHE_TYPES),
    ("--spec-draft-n-max N", "SPEC_DRAFT_N_MAX", "default: 3"),
    ("--spec-draft-n-ubatch N", "SPEC_DRAFT_N_UBATCH", ""),
    ("--spec-ngram-mod-n-max N", "", "default: 64"),
    ("--spec-ngram-simple-size-m N", "", "default: 48"),
    ("--spec-ngram-map-k-size-m N", "", "default: 48"),
    ("--spec-ngram-map-k4v-size-m N", "", "default: 48"),
    // It takes no memory, but tells a current build from an older one.
    ("--sse-ping-interval N", "SSE_PING_INTERVAL", ""),
    // Usual switches, so that the word after one is not taken for its value.
    ("--jinja, --no-jinja", "JINJA", ""),
    ("--warmup, --no-warmup", "", ""),
    ("--metrics", "ENDPOINT_METRICS", ""),
];

const CACHE_TYPES: &str =
    "allowed values: f32, f16, bf16, f8_e4m3, q8_0, q5_1, q5_0, q4_1, q4_0, iq4_nl";

/// The table of those options.
pub fn table() -> FlagTable {
    let mut help = String::new();
    for (names, variable, values) in OPTIONS {
        help += &format!("{names}  {values}\n");
        if !variable.is_empty() {
            help += &format!("  (env: LLAMA_ARG_{variable})\n");
        }
    }
    FlagTable::from_help(&help)
}
