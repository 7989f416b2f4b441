//! Reads a section's options into [`Settings`] as the engine does, with its defaults.

use regex_lite::Regex;

use super::rules::EngineRules;
use super::settings::{Context, Offload, Override, Settings, Split};
use crate::base::units::Size;
use crate::llama::flags::FlagTable;
use crate::llama::options::Options;

/// Under `lazy-mode = auto`, only a table larger than this stays on disk.
const LARGE_TABLE: Size = Size::mib(4096);

// llama-server's defaults, where an option is not set.
const DEFAULT_SLOTS: u64 = 4;
const DEFAULT_BATCH: u64 = 2048;
const DEFAULT_UBATCH: u64 = 512;
const DEFAULT_LONGEST_DRAFT: u64 = 3;
const DEFAULT_FIT_TARGET: Size = Size::mib(1024);
const DEFAULT_FIT_CONTEXT: u64 = 4096;
/// The length of an `ngram-cache` draft, which no option sets.
const NGRAM_CACHE_DRAFT: u64 = 8;

impl Settings {
    /// Reads `options` for an engine with these `flags`. `may_overflow` says whether
    /// `GGML_CUDA_ENABLE_UNIFIED_MEMORY` is on for it.
    pub fn new(options: &Options, flags: &FlagTable, may_overflow: bool) -> Self {
        let rules = EngineRules::new(flags);
        let read = OptionReader { options, flags, rules };
        let parallel = read.count_or_default("parallel").filter(|slots| *slots > 0);
        let slots = parallel.unwrap_or(DEFAULT_SLOTS);
        let unified_cache = parallel.is_none() || read.is_on("kv-unified", false);
        let batch = read.positive("batch-size").unwrap_or(DEFAULT_BATCH);
        let ubatch = read.positive("ubatch-size").unwrap_or(DEFAULT_UBATCH).min(batch);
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
            threads: read.positive("threads"),
            ubatch,
            draft_ubatch: read.positive("spec-draft-n-ubatch").unwrap_or(ubatch).min(batch),
            embeds: read.embeds(),
            drafters: drafters.map(str::to_owned).collect(),
            reads_draft_type: rules.reads_draft_type && options.get("spec-type").is_none(),
            longest_draft: read
                .count_or_default("spec-draft-n-max")
                .unwrap_or(DEFAULT_LONGEST_DRAFT),
            longest_lookup: read.longest_lookup(),
            expert_cache: Size::mib(read.count("moe-cache-mib").unwrap_or(0)),
            arena: arena.iter().find_map(|key| read.positive(key)).map(Size::mib),
            borrows_weights: read.is_on("op-offload", true),
            is_mapped: read.is_mapped(),
            largest_resident_table: read.largest_resident_table(),
            prompt_cache: u64::try_from(read.integer_or_default("cache-ram").unwrap_or(0))
                .map_or(Size::MAX, Size::mib),
            checkpoints: read.count_or_default("ctx-checkpoints").unwrap_or(0),
            fit_margins: read.fit_margins(),
            may_overflow,
            installed_ram: None,
        }
    }
}

/// A section's options, with what is known of the engine that will get them.
struct OptionReader<'a> {
    options: &'a Options,
    flags: &'a FlagTable,
    rules: EngineRules,
}

impl OptionReader<'_> {
    /// An option's number, unless it is negative.
    fn count(&self, key: &str) -> Option<u64> {
        self.options.integer(key).and_then(|number| u64::try_from(number).ok())
    }

    /// An option's number, if it is above zero.
    fn positive(&self, key: &str) -> Option<u64> {
        self.count(key).filter(|number| *number > 0)
    }

    /// An option's number, or else the default in the engine's `--help`. This is for defaults that
    /// differ between builds.
    fn integer_or_default(&self, key: &str) -> Option<i64> {
        self.options.integer(key).or_else(|| self.flags.find(key)?.flag.default()?.parse().ok())
    }

    /// As `integer_or_default`, with 0 in place of a negative number.
    fn count_or_default(&self, key: &str) -> Option<u64> {
        self.integer_or_default(key).map(|number| number.max(0).unsigned_abs())
    }

    fn is_on(&self, key: &str, default: bool) -> bool {
        self.options.switch(key).unwrap_or(default)
    }

    /// The items of an option that is a list.
    fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.options.text(key).into_iter().flat_map(|list| list.split([',', '/']).map(str::trim))
    }

    /// Where one model's tensors go. `suffix` is `-draft` for the draft model, and otherwise empty.
    fn offload(&self, suffix: &str) -> Offload {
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
            kept_in_ram: Default::default(),
            cache_types: [cache_type("cache-type-k"), cache_type("cache-type-v")],
        }
    }

    fn split(&self) -> Split {
        match self.options.text("split-mode") {
            Some("none") => Split::Single(self.options.integer("main-gpu").unwrap_or(0) as usize),
            Some("row") => Split::Row,
            Some("tensor") => Split::Tensor,
            _ => Split::Layer,
        }
    }

    /// Whether `--fit` runs. It is on by default, but does nothing to a model that is split by
    /// tensor.
    fn has_fit(&self) -> bool {
        self.is_on("fit", true) && self.split() != Split::Tensor
    }

    fn fit_margins(&self) -> Vec<Size> {
        if !self.has_fit() {
            return Vec::new();
        }
        let written = self.list("fit-target").filter_map(|mib| mib.parse().ok());
        let margins: Vec<Size> = written.map(Size::mib).collect();
        if margins.is_empty() { vec![DEFAULT_FIT_TARGET] } else { margins }
    }

    /// The size of the context. `streams` is the number of separate caches.
    fn context(&self, slots: u64, streams: u64) -> Context {
        let copies = if self.has_fit() && self.rules.fits_whole_section { streams } else { 1 };
        match (self.count("ctx-size"), self.positive("kv-unified-per-slot")) {
            (None, Some(limit)) => Context::Tokens(limit.saturating_mul(slots)),
            (None, _) if self.has_fit() => Context::Fitted {
                copies,
                floor: self.count("fit-ctx").unwrap_or(DEFAULT_FIT_CONTEXT),
            },
            (None | Some(0), _) => Context::Trained { copies },
            (Some(tokens), _) => Context::Tokens(tokens),
        }
    }

    /// YaRN's factor and original context.
    fn stretch(&self) -> Option<(f64, Option<u64>)> {
        if !self.rules.stretches_context || self.options.text("rope-scaling") != Some("yarn") {
            return None;
        }
        let number = |key| self.options.text(key)?.parse::<f64>().ok();
        let factor = number("rope-scale").or_else(|| Some(1.0 / number("rope-freq-scale")?))?;
        Some((factor, self.positive("yarn-orig-ctx")))
    }

    /// The name of the projector's device, or `none` for RAM. `None` for the engine's own choice.
    fn projector_device(&self) -> Option<String> {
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
    fn embeds(&self) -> bool {
        self.is_on("embedding", false)
            || self.is_on("rerank", false)
            || self.options.text("pooling").is_some_and(|pooling| pooling != "none")
    }

    /// The longest draft of the kinds of `spec-type` that look up earlier text.
    fn longest_lookup(&self) -> u64 {
        let length = |kind: &str| match kind {
            "ngram-cache" => Some(NGRAM_CACHE_DRAFT),
            "ngram-mod" => self.count_or_default("spec-ngram-mod-n-max"),
            _ => self.count_or_default(&format!("spec-{kind}-size-m")),
        };
        self.list("spec-type").filter_map(length).max().unwrap_or(0)
    }

    /// Whether weights in RAM are mapped from their file. Newer builds have one option for it,
    /// older ones three.
    fn is_mapped(&self) -> bool {
        match self.options.text("load-mode") {
            Some(mode) => matches!(mode, "auto" | "mmap"),
            None => {
                self.is_on("mmap", true) && !self.is_on("mlock", false) && !self.is_on("dio", false)
            }
        }
    }

    /// The largest table of per-layer embeddings that is kept in memory.
    fn largest_resident_table(&self) -> Size {
        if !self.rules.reads_lazily {
            return Size::MAX;
        }
        match self.options.text("lazy-mode") {
            Some("off") => Size::MAX,
            Some("on") => Size::ZERO,
            _ => LARGE_TABLE,
        }
    }
}
