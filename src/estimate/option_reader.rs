//! Reading a section's options as the engine does, with its defaults.

use regex_lite::Regex;

use super::rules::EngineRules;
use super::settings::{Context, Offload, Override, Settings, Split};
use crate::base::units::Size;
use crate::llama::flags::FlagTable;
use crate::llama::options::Options;

/// Under `lazy-mode = auto`, only a table larger than this stays on disk.
const LARGE_TABLE: Size = Size::mib(4096);

impl Settings {
    /// `may_overflow`: whether `GGML_CUDA_ENABLE_UNIFIED_MEMORY` is on for the engine.
    pub fn new(options: &Options, flags: &FlagTable, may_overflow: bool) -> Self {
        let rules = EngineRules::new(flags);
        let read = Reader { options, flags, rules };
        let parallel = read.count_or_default("parallel").filter(|slots| *slots > 0);
        let slots = parallel.unwrap_or(4);
        let unified_cache = parallel.is_none() || read.is_on("kv-unified", false);
        let batch = read.positive("batch-size").unwrap_or(2048);
        let ubatch = read.positive("ubatch-size").unwrap_or(512).min(batch);
        let arena = ["shared-device-memory-mib", "kv-stream-arena-mib"];
        let drafters = read.list("spec-type").filter_map(|kind| kind.strip_prefix("draft-"));
        Self {
            rules,
            main: read.offload(""),
            draft: read.offload("-draft"),
            split: read.split(),
            shares: read.list("tensor-split").map(|share| share.parse().unwrap_or(0.0)).collect(),
            projector_device: read.projector_device(),
            context: read.context(slots, if unified_cache { 1 } else { slots }),
            slot_limit: read.positive("kv-unified-per-slot"),
            stretch: read.stretch(),
            slots,
            unified_cache,
            cache_on_gpu: read.is_on("kv-offload", true),
            swa_full: read.is_on("swa-full", false),
            flash_attention: read.is_on("flash-attn", true),
            ubatch,
            draft_ubatch: read.positive("spec-draft-n-ubatch").unwrap_or(ubatch).min(batch),
            embeds: read.embeds(),
            drafters: drafters.map(str::to_owned).collect(),
            reads_draft_type: rules.reads_draft_type && options.get("spec-type").is_none(),
            longest_draft: read.count_or_default("spec-draft-n-max").unwrap_or(3),
            longest_lookup: read.longest_lookup(),
            expert_cache: Size::mib(read.count("moe-cache-mib").unwrap_or(0)),
            arena: arena.iter().find_map(|key| read.positive(key)).map(Size::mib),
            borrows_weights: read.is_on("op-offload", true),
            is_mapped: read.is_mapped(),
            largest_resident_table: read.largest_resident_table(),
            prompt_cache: u64::try_from(read.or_default("cache-ram").unwrap_or(0))
                .map_or(Size::MAX, Size::mib),
            checkpoints: read.count_or_default("ctx-checkpoints").unwrap_or(0),
            fit_margins: read.fit_margins(),
            may_overflow,
            installed_ram: None,
        }
    }
}

pub struct Reader<'a> {
    pub options: &'a Options,
    pub flags: &'a FlagTable,
    pub rules: EngineRules,
}

impl Reader<'_> {
    pub fn count(&self, key: &str) -> Option<u64> {
        self.options.integer(key).and_then(|number| u64::try_from(number).ok())
    }

    pub fn positive(&self, key: &str) -> Option<u64> {
        self.count(key).filter(|number| *number > 0)
    }

    /// For an option whose default differs between builds.
    pub fn or_default(&self, key: &str) -> Option<i64> {
        self.options.integer(key).or_else(|| self.flags.find(key)?.flag.default()?.parse().ok())
    }

    /// As `or_default`, with 0 in place of a negative number.
    pub fn count_or_default(&self, key: &str) -> Option<u64> {
        self.or_default(key).map(|number| number.max(0).unsigned_abs())
    }

    pub fn is_on(&self, key: &str, default: bool) -> bool {
        self.options.switch(key).unwrap_or(default)
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.options.text(key).into_iter().flat_map(|list| list.split([',', '/']).map(str::trim))
    }

    /// `suffix` is `-draft` for the draft model's options.
    pub fn offload(&self, suffix: &str) -> Offload {
        let key = |name: &str| format!("{name}{suffix}");
        let text = |name: &str| self.options.text(&key(name));
        let overrides = text("override-tensor").unwrap_or_default().split(',');
        let overrides = overrides.filter_map(|item| item.split_once('='));
        let cache_type = |name| text(name).unwrap_or("f16").to_owned();
        Offload {
            devices: text("device").or(self.options.text("device")).map(str::to_owned),
            gpu_layers: match text("n-gpu-layers") {
                Some("all" | "-2") => Some(u64::MAX),
                _ => self.count(&key("n-gpu-layers")),
            },
            cpu_moe: if self.is_on(&key("cpu-moe"), false) {
                u64::MAX
            } else {
                self.count(&key("n-cpu-moe")).unwrap_or(0)
            },
            cpu_ffn: self.count(&key("n-cpu-ffn")).unwrap_or(0),
            overrides: overrides
                .map(|(pattern, buffer)| Override {
                    pattern: Regex::new(pattern).ok(),
                    buffer: buffer.to_owned(),
                })
                .collect(),
            spills: Default::default(),
            cache_types: [cache_type("cache-type-k"), cache_type("cache-type-v")],
        }
    }

    pub fn split(&self) -> Split {
        match self.options.text("split-mode") {
            Some("none") => Split::Single(self.options.integer("main-gpu").unwrap_or(0) as usize),
            Some("row") => Split::Row,
            Some("tensor") => Split::Tensor,
            _ => Split::Layer,
        }
    }

    /// `--fit` is on by default, and does nothing to a model that is split by tensor.
    fn has_fit(&self) -> bool {
        self.is_on("fit", true) && self.split() != Split::Tensor
    }

    pub fn fit_margins(&self) -> Vec<Size> {
        if !self.has_fit() {
            return Vec::new();
        }
        let written = self.list("fit-target").filter_map(|mib| mib.parse().ok());
        let margins: Vec<Size> = written.map(Size::mib).collect();
        if margins.is_empty() { vec![Size::mib(1024)] } else { margins }
    }

    /// `streams` is the number of separate caches.
    pub fn context(&self, slots: u64, streams: u64) -> Context {
        let copies = if self.has_fit() && self.rules.fits_whole_section { streams } else { 1 };
        match (self.count("ctx-size"), self.positive("kv-unified-per-slot")) {
            (None, Some(limit)) => Context::Tokens(limit.saturating_mul(slots)),
            (None, _) if self.has_fit() => {
                Context::Fitted { copies, floor: self.count("fit-ctx").unwrap_or(4096) }
            }
            (None | Some(0), _) => Context::Trained { copies },
            (Some(tokens), _) => Context::Tokens(tokens),
        }
    }

    /// YaRN's factor and original context.
    pub fn stretch(&self) -> Option<(f64, Option<u64>)> {
        if !self.rules.stretches_context || self.options.text("rope-scaling") != Some("yarn") {
            return None;
        }
        let number = |key| self.options.text(key)?.parse::<f64>().ok();
        let factor = number("rope-scale").or_else(|| Some(1.0 / number("rope-freq-scale")?))?;
        Some((factor, self.positive("yarn-orig-ctx")))
    }

    pub fn projector_device(&self) -> Option<String> {
        if !self.is_on("mmproj-offload", true) {
            return Some("none".to_owned());
        }
        let mut name = self.options.text("mmproj-device");
        if self.rules.projector_follows_device {
            name = name.or(self.list("device").next());
        }
        name.map(str::to_owned)
    }

    /// Whether every token of a batch is an output, as it is for embeddings and ranking.
    pub fn embeds(&self) -> bool {
        self.is_on("embedding", false)
            || self.is_on("rerank", false)
            || self.options.text("pooling").is_some_and(|pooling| pooling != "none")
    }

    /// The longest draft of the kinds of `spec-type` that look up earlier text.
    pub fn longest_lookup(&self) -> u64 {
        let length = |kind: &str| match kind {
            "ngram-cache" => Some(8),
            "ngram-mod" => self.count_or_default("spec-ngram-mod-n-max"),
            _ => self.count_or_default(&format!("spec-{kind}-size-m")),
        };
        self.list("spec-type").filter_map(length).max().unwrap_or(0)
    }

    pub fn is_mapped(&self) -> bool {
        match self.options.text("load-mode") {
            Some(mode) => matches!(mode, "auto" | "mmap"),
            None => {
                self.is_on("mmap", true) && !self.is_on("mlock", false) && !self.is_on("dio", false)
            }
        }
    }

    /// The largest table of per-layer embeddings that is kept in memory.
    pub fn largest_resident_table(&self) -> Size {
        match self.options.text("lazy-mode") {
            _ if !self.rules.reads_lazily => Size::MAX,
            Some("off") => Size::MAX,
            Some("on") => Size::ZERO,
            _ => LARGE_TABLE,
        }
    }
}
