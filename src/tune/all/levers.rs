//! The values that are worth a load, as far as an engine and a model have them.
//!
//! Each function gives one lever's values, the section's own first. None of them alters answers.

use crate::estimate::settings::Split;
use crate::gguf::Role;
use crate::hardware;
use crate::llama::flags::Flag;
use crate::llama::options::Options;
use crate::tune::joint::space::Meaning;
use crate::tune::trial_runner::{Changes, PreparedTrial};

const UBATCH_SIZES: [u64; 5] = [256, 512, 1024, 2048, 4096];
const DEFAULT_BATCH: u64 = 2048;
const DRAFT_LENGTHS: [u64; 6] = [1, 2, 3, 4, 6, 8];
/// The kinds of drafter that a repository may have a file for.
const SIDECAR_KINDS: [&str; 3] = ["dflash", "dspark", "eagle3"];
/// The kinds of `spec-type` that look up earlier text. The first that an engine has is tried.
const LOOKUP_TYPES: [&str; 2] = ["ngram-mod", "ngram-simple"];
/// The options that name a draft model. The engine loads it whatever `spec-type` says.
const DRAFT_FILE_KEYS: [&str; 2] = ["model-draft", "hf-repo-draft"];
/// The sizes of the expert cache, as shares of what it could have with all experts in RAM.
const CACHE_SHARES: [f64; 6] = [0.25, 0.5, 0.625, 0.75, 0.875, 1.0];
const CACHE_STEP_MIB: u64 = 128;
const CPU_SHARES: [f64; 3] = [0.0, 0.5, 0.95];

/// A value of a lever, before it is sized.
pub struct Value {
    pub meaning: Meaning,
    pub changes: Changes,
}

/// A section, as far as its levers depend on it.
pub struct Levers<'a> {
    own: &'a PreparedTrial,
    options: Options,
}

fn line(key: &str, value: impl ToString) -> (String, String) {
    (key.to_owned(), value.to_string())
}

/// A lever that has only the section's own value yet.
fn own_value(meaning: Meaning) -> Vec<Value> {
    vec![Value { meaning, changes: Changes::new() }]
}

impl<'a> Levers<'a> {
    pub fn of(own: &'a PreparedTrial) -> Self {
        Self { own, options: own.invocation.effective_options() }
    }

    fn has_option(&self, key: &str) -> bool {
        let found = self.own.invocation.engine.flags.find(key);
        found.is_some_and(|found| found.flag.replacement().is_none())
    }

    fn has_spec_type(&self, name: &str) -> bool {
        let found = self.own.invocation.engine.flags.find("spec-type");
        found.is_some_and(|found| {
            found.flag.placeholder.split([',', '|', '[', ']']).any(|listed| listed == name)
        })
    }

    fn positive(&self, key: &str) -> Option<u64> {
        self.options.integer(key).filter(|value| *value > 0).map(i64::unsigned_abs)
    }

    /// `ubatch-size`, up to what a prompt of `prompt_tokens` fills. `batch-size` grows with it.
    pub fn ubatch(&self, prompt_tokens: u64) -> Vec<Value> {
        let own = self.own.sizing.settings.ubatch;
        // Some projectors need a whole image in one micro-batch.
        let sees = self.own.sizing.model.as_ref().is_some_and(|model| model.projector.is_some());
        let smallest = if sees { own } else { 0 };
        let mut values = own_value(Meaning::Ubatch(own));
        for tokens in UBATCH_SIZES {
            if tokens == own || tokens < smallest || tokens > prompt_tokens {
                continue;
            }
            let mut changes = vec![line("ubatch-size", tokens)];
            if tokens > self.positive("batch-size").unwrap_or(DEFAULT_BATCH) {
                changes.push(line("batch-size", tokens));
            }
            values.push(Value { meaning: Meaning::Ubatch(tokens), changes });
        }
        values
    }

    /// The threads that the section runs with.
    pub fn own_threads(&self) -> u64 {
        let (cores, hardware_threads) = hardware::processors();
        // Unset, the engine takes the cores. Set to 0 or less, it takes all hardware threads.
        let otherwise =
            if self.options.get("threads").is_some() { hardware_threads } else { cores };
        self.positive("threads").unwrap_or(otherwise)
    }

    pub fn threads(&self) -> Vec<Value> {
        let (cores, hardware_threads) = hardware::processors();
        let meaning = |count: u64| Meaning::Threads(count as f64 / cores as f64);
        let own = self.own_threads();
        let mut counts = vec![cores / 2, cores * 3 / 4, cores - 1, cores, hardware_threads];
        counts.dedup();
        let mut values = own_value(meaning(own));
        for count in counts.into_iter().filter(|count| *count > 0 && *count != own) {
            values.push(Value { meaning: meaning(count), changes: vec![line("threads", count)] });
        }
        values
    }

    /// Whether the section drafts with a network, be it by `spec-type` or by its draft's header.
    fn has_drafter(&self) -> bool {
        let settings = &self.own.sizing.settings;
        let is_inferred =
            settings.reads_draft_type && self.draft_kind().is_some_and(|kind| kind != "simple");
        !settings.drafters.is_empty() || is_inferred
    }

    /// The kind of drafter that the section's draft file is. `None` without one.
    fn draft_kind(&self) -> Option<&'static str> {
        let draft = self.own.sizing.model.as_ref()?.draft.as_ref()?;
        Some(match draft.architecture() {
            _ if draft.has_mtp_head() => "mtp",
            "dflash" => "dflash",
            "eagle3" => "eagle3",
            _ => "simple",
        })
    }

    fn has_lookup(&self) -> bool {
        self.options.text("spec-type").is_some_and(|types| types.contains("ngram"))
            || self.options.switch("spec-default") == Some(true)
    }

    /// `spec-draft-n-max`, for the section's own drafter.
    pub fn draft_lengths(&self) -> Vec<Value> {
        if !self.has_drafter() {
            return own_value(if self.has_lookup() { Meaning::Lookup } else { Meaning::Plain });
        }
        let length = self.own.sizing.settings.longest_draft;
        let mut values = own_value(Meaning::Draft { drafter: 0, length });
        let others = self.with_each_length(0, &Changes::new()).into_iter();
        values.extend(others.filter(|value| !value.changes.is_empty()));
        values
    }

    fn with_each_length(&self, drafter: u8, changes: &Changes) -> Vec<Value> {
        let with_length = |length| {
            let mut changes = changes.clone();
            if length != self.own.sizing.settings.longest_draft {
                changes.push(line("spec-draft-n-max", length));
            }
            Value { meaning: Meaning::Draft { drafter, length }, changes }
        };
        DRAFT_LENGTHS.map(with_length).into()
    }

    /// No speculation, looked-up drafts, and each drafter that needs no download at each length.
    pub fn speculation(&self) -> Vec<Value> {
        let mut values = self.draft_lengths();
        let mut resets = Changes::new();
        if self.options.switch("spec-default") == Some(true) {
            resets.push(line("spec-default", false));
        }
        let with_type = |name: &str, keeps_file: bool| {
            let mut changes = [vec![line("spec-type", name)], resets.clone()].concat();
            for key in DRAFT_FILE_KEYS {
                if !keeps_file && self.options.text(key).is_some_and(|name| !name.is_empty()) {
                    changes.push(line(key, ""));
                }
            }
            changes
        };
        if values[0].meaning != Meaning::Plain && self.has_spec_type("none") {
            values.push(Value { meaning: Meaning::Plain, changes: with_type("none", false) });
        }
        if values[0].meaning != Meaning::Lookup
            && let Some(name) = LOOKUP_TYPES.into_iter().find(|name| self.has_spec_type(name))
        {
            values.push(Value { meaning: Meaning::Lookup, changes: with_type(name, false) });
        }
        for (drafter, (kind, keeps_file)) in (1..).zip(self.other_drafters()) {
            let name = format!("draft-{kind}");
            if self.has_spec_type(&name) {
                values.extend(self.with_each_length(drafter, &with_type(&name, keeps_file)));
            }
        }
        values
    }

    /// The kinds of drafter that are at hand and not in use, each with whether it drafts with the
    /// section's own draft file.
    fn other_drafters(&self) -> Vec<(&'static str, bool)> {
        let PreparedTrial { sizing, sidecars, .. } = self.own;
        let mut kinds = Vec::new();
        if !self.has_drafter() {
            kinds.extend(self.draft_kind().map(|kind| (kind, true)));
        }
        let header = sizing.model.as_ref().map(|model| &model.header);
        if header.is_some_and(|header| header.main_blocks() < header.blocks())
            || sidecars.contains(&"mtp")
        {
            kinds.push(("mtp", false));
        }
        let cached = SIDECAR_KINDS.into_iter().filter(|kind| sidecars.contains(kind));
        kinds.extend(cached.map(|kind| (kind, false)));
        kinds.retain(|(kind, keeps_file)| {
            *keeps_file || !(sizing.settings.drafts_with(kind) || self.draft_kind() == Some(kind))
        });
        kinds
    }

    /// `moe-cache-mib` with `moe-cache-cpu-share`. `spare_mib` is what the section leaves of the
    /// card with all experts in RAM.
    pub fn expert_cache(&self, spare_mib: f64) -> Vec<Value> {
        let settings = &self.own.sizing.settings;
        let own_mib = settings.expert_cache.in_mib() as u64;
        let own_share = self.options.text("moe-cache-cpu-share").and_then(|text| text.parse().ok());
        let own_share = own_share.filter(|share| (0.0..=1.0).contains(share)).unwrap_or(0.0);
        let tensors = self.own.sizing.model.iter().flat_map(|model| &model.header.tensors);
        let experts = tensors.filter(|tensor| tensor.role == Role::Experts);
        let experts_mib: f64 = experts.map(|tensor| tensor.size.in_mib()).sum();
        let room = (spare_mib + own_mib as f64).min(experts_mib).max(own_mib as f64).max(1.0);
        let meaning = |mib: u64, cpu_share| match mib {
            0 => Meaning::Plain,
            _ => Meaning::Cache { size: mib as f64 / room, cpu_share },
        };
        let mut values = own_value(meaning(own_mib, own_share));
        if !self.has_option("moe-cache-mib") || settings.split == Split::Tensor {
            return values;
        }
        if own_mib > 0 {
            values.push(Value { meaning: Meaning::Plain, changes: vec![line("moe-cache-mib", 0)] });
        }
        let size_of = |share: f64| (share * room) as u64 / CACHE_STEP_MIB * CACHE_STEP_MIB;
        let mut sizes = [&CACHE_SHARES.map(size_of)[..], &[own_mib]].concat();
        sizes.sort_unstable();
        sizes.dedup();
        let mut cpu_shares = vec![own_share];
        if self.has_option("moe-cache-cpu-share") {
            cpu_shares.extend(CPU_SHARES.into_iter().filter(|share| *share != own_share));
        }
        for mib in sizes.into_iter().filter(|mib| *mib > 0) {
            for &cpu_share in &cpu_shares {
                let size = (mib != own_mib).then(|| line("moe-cache-mib", mib));
                let share =
                    (cpu_share != own_share).then(|| line("moe-cache-cpu-share", cpu_share));
                let changes: Changes = size.into_iter().chain(share).collect();
                if !changes.is_empty() {
                    values.push(Value { meaning: meaning(mib, cpu_share), changes });
                }
            }
        }
        values
    }

    /// Whether weights in RAM are mapped. A section that locks them, or reads them directly, has
    /// other reasons than speed, and keeps its mode.
    pub fn load_mode(&self) -> Vec<Value> {
        let is_mapped = self.own.sizing.settings.is_mapped;
        let meaning = |is_mapped| if is_mapped { Meaning::Plain } else { Meaning::Unmapped };
        let mut values = own_value(meaning(is_mapped));
        let mode = self.options.text("load-mode").unwrap_or("auto");
        let is_on = |key| self.options.switch(key) == Some(true);
        if !matches!(mode, "auto" | "mmap" | "none") || is_on("mlock") || is_on("direct-io") {
            return values;
        }
        let change = if self.has_option("load-mode") {
            line("load-mode", if is_mapped { "none" } else { "auto" })
        } else {
            line("mmap", !is_mapped)
        };
        values.push(Value { meaning: meaning(!is_mapped), changes: vec![change] });
        values
    }
}

/// The values of `--try KEY=VALUES`.
pub fn asked(key: &str, values: &[String]) -> Vec<Value> {
    let value = |text| Value { meaning: Meaning::Asked, changes: vec![line(key, text)] };
    own_value(Meaning::Plain).into_iter().chain(values.iter().map(value)).collect()
}

/// Whether the search sets this option itself, or plain `--fit` does without it.
pub fn is_for_speed(flag: &Flag) -> bool {
    const KEYS: [&str; 15] = [
        "n-gpu-layers",
        "n-cpu-moe",
        "cpu-moe",
        "n-cpu-ffn",
        "override-tensor",
        "fit",
        "fit-target",
        "ubatch-size",
        "batch-size",
        "threads",
        "threads-batch",
        "load-mode",
        "mmap",
        "model-draft",
        "hf-repo-draft",
    ];
    flag.is_any(&KEYS) || ["spec-", "moe-cache-"].iter().any(|start| flag.key().starts_with(start))
}
