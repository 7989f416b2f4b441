//! Chooses the settings with which a model suits a coding agent on this machine.
//!
//! An agent needs a long context more than it needs speed. So the context is fixed first, and then
//! as much of the model as fits goes to the GPU. `init`, `add`, `pull` and `plan` all choose here.

use super::sizing::{MemoryPlanner, SizedModel};
use super::too_large::ram_limits;
use crate::backend::llama::invocation::Invocation;
use crate::base::units::Size;
use crate::catalog::files::Files;
use crate::estimate::advice::AGENT_CONTEXT;
use crate::estimate::estimator::Estimator;
use crate::gguf::Header;
use crate::llama::options::Value;

/// The least that a context is cut to. A model that embeds or ranks gets no more than this.
const SHORT_CONTEXT: u64 = 8192;

/// The customary `n-gpu-layers` for "all of them".
const ALL_LAYERS: u64 = 99;

/// The `pooling_type` in the header of a model that ranks documents.
const RANK_POOLING: u64 = 4;

/// The options with which a user says where the experts go.
const EXPERT_OPTIONS: [&str; 3] = ["n-cpu-moe", "cpu-moe", "override-tensor"];

/// One chosen setting, as a line of a preset.
#[derive(Clone, Debug)]
pub struct Line {
    pub key: &'static str,
    pub value: String,
    /// Why it is set. It may be empty.
    pub remark: String,
}

/// The settings that were chosen for a model.
#[derive(Clone, Debug)]
pub struct AgentSettings {
    pub lines: Vec<Line>,
    /// The invocation that they were chosen for, with `lines` added.
    pub invocation: Invocation,
}

impl AgentSettings {
    /// Chooses the settings for the model in `files`, against what is usually free. The options
    /// that `invocation` has already stay as they are. Without the model's header it adds none.
    pub async fn choose(invocation: Invocation, files: &Files, planner: &MemoryPlanner) -> Self {
        let mut base = Self { lines: Vec::new(), invocation };
        let Some(model) = &files.model else {
            return base;
        };
        base.add_purpose(&model.header);
        let mut longest = None;
        for tokens in base.contexts_to_try(&model.header) {
            let Some(attempt) = best_with_context(&base, tokens, files, planner).await else {
                break;
            };
            if attempt.cost.is_too_large {
                longest.get_or_insert(attempt);
            } else {
                return attempt.finish(planner);
            }
        }
        // Where a shorter context does not help either, it is not worth giving up.
        longest.map_or(base, |attempt| attempt.finish(planner))
    }

    fn has(&self, key: &str) -> bool {
        self.invocation.options.get(key).is_some()
    }

    /// Whether the user has placed the layers, and so is trying a setup of their own. Its slots and
    /// its cache then stay at the engine's defaults, as they would in a section with those options.
    fn is_placed_by_hand(&self) -> bool {
        self.has("n-gpu-layers")
    }

    /// Adds a setting, unless it is set already or the engine lacks it.
    fn add(&mut self, key: &'static str, value: impl ToString, remark: &str) {
        let Some(found) = self.invocation.engine.flags.find(key).filter(|_| !self.has(key)) else {
            return;
        };
        let text = value.to_string();
        let is_switch = found.flag.value_count() == 0;
        let value = if is_switch { Value::Switch(true) } else { Value::Text(text.clone()) };
        self.invocation.options.set(&found.flag, value, None);
        self.lines.push(Line { key, value: text, remark: remark.to_owned() });
    }

    /// Changes a setting that was chosen here. One that the user gave stays.
    fn change(&mut self, key: &str, value: impl ToString, remark: String) {
        if let Some(line) = self.lines.iter_mut().find(|line| line.key == key) {
            line.value = value.to_string();
            line.remark = remark;
            self.invocation.options.replace(key, value.to_string());
        }
    }

    /// Adds what follows from whether the model chats, embeds or ranks.
    fn add_purpose(&mut self, header: &Header) {
        match header.number("pooling_type") {
            Some(RANK_POOLING) => {
                self.add("reranking", true, "It scores documents, and does not chat.")
            }
            Some(1..) => self.add("embeddings", true, "It embeds text, and does not chat."),
            _ if self.is_placed_by_hand() => {}
            _ => self.add("parallel", 1, "One conversation at a time, with the whole context."),
        }
    }

    /// The contexts to try, the longest first.
    fn contexts_to_try(&self, header: &Header) -> Vec<u64> {
        let is_for_chat = self.invocation.options.is_for_chat();
        let most = if is_for_chat { AGENT_CONTEXT } else { SHORT_CONTEXT };
        let mut tokens = agent_context(header).min(most);
        let mut contexts = vec![tokens];
        while tokens > SHORT_CONTEXT && !self.has("ctx-size") {
            tokens = (tokens / 2).max(SHORT_CONTEXT);
            contexts.push(tokens);
        }
        contexts
    }

    async fn size(&self, files: &Files, planner: &MemoryPlanner) -> Option<SizedModel> {
        planner.size_against_usual_room(self.invocation.clone(), files).await
    }
}

/// The context that an agent is given with this model: less only if it was trained for less.
pub fn agent_context(header: &Header) -> u64 {
    match header.trained_context() {
        0 => SHORT_CONTEXT,
        trained => trained.min(AGENT_CONTEXT),
    }
}

/// What is bad about an attempt. Of two, the lower is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    is_too_large: bool,
    /// Whether it leaves other programs too little RAM.
    crowds_ram: bool,
    weights_in_ram: Size,
}

/// One complete set of settings, and its size.
struct Attempt {
    settings: AgentSettings,
    sized: SizedModel,
    cost: Cost,
}

/// The better of a full and a quantised cache, for a context of `tokens`.
async fn best_with_context(
    base: &AgentSettings,
    tokens: u64,
    files: &Files,
    planner: &MemoryPlanner,
) -> Option<Attempt> {
    let mut settings = base.clone();
    let remark = match files.model.as_ref()?.header.trained_context() {
        0 => String::new(),
        trained => format!("Trained for {trained} tokens. More context takes more memory."),
    };
    settings.add("ctx-size", tokens, &remark);
    let full = Attempt::place(settings.clone(), files, planner).await?;
    let is_chosen = settings.has("cache-type-k") || settings.has("cache-type-v");
    if is_chosen || base.is_placed_by_hand() || !full.sized.estimator()?.can_quantise_cache() {
        return Some(full);
    }
    settings.add("cache-type-k", "q8_0", "Half the cache's size, which leaves room for weights.");
    settings.add("cache-type-v", "q8_0", "");
    let quantised = Attempt::place(settings, files, planner).await?;
    Some(if quantised.cost < full.cost { quantised } else { full })
}

impl Attempt {
    /// Puts as much of the model on the GPUs as fits. Experts leave first, and whole layers last.
    async fn place(
        mut settings: AgentSettings,
        files: &Files,
        planner: &MemoryPlanner,
    ) -> Option<Self> {
        let header = &files.model.as_ref()?.header;
        let mut sized = settings.size(files, planner).await?;
        if sized.estimator()?.footprint().used().next().is_some() {
            let all_layers = (header.blocks() + 1).max(ALL_LAYERS);
            settings.add("n-gpu-layers", all_layers, "");
            let can_move_experts =
                header.has_experts() && sized.estimator()?.highest_useful_cpu_moe() > 0;
            if can_move_experts && !EXPERT_OPTIONS.iter().any(|key| settings.has(key)) {
                let remark = "At each load, as few experts go to RAM as the free VRAM allows.";
                settings.add("n-cpu-moe", "auto", remark);
            }
            sized = settings.size(files, planner).await?;
            let (layers, remark) = layers_that_fit(&sized.estimator()?, all_layers);
            settings.change("n-gpu-layers", layers, remark);
            if layers < all_layers {
                sized = settings.size(files, planner).await?;
            }
        }
        let estimator = sized.estimator()?;
        let footprint = estimator.footprint();
        let has_room = |ram| Estimator { ram, ..estimator }.has_room_for(&footprint);
        let cost = Cost {
            is_too_large: !has_room(planner.machine.total_ram()),
            crowds_ram: !has_room(planner.machine.ram_for_a_model()),
            weights_in_ram: footprint.host.weights.estimate,
        };
        Some(Self { settings, sized, cost })
    }

    /// Adds limits for what the engine keeps in RAM, if its defaults could outgrow that.
    fn finish(self, planner: &MemoryPlanner) -> AgentSettings {
        let Self { mut settings, sized, .. } = self;
        let (Some(estimator), Some(ram)) = (sized.estimator(), planner.machine.total_ram()) else {
            return settings;
        };
        let footprint = estimator.footprint();
        let need = estimator.ram_need(&footprint);
        let mut remark = if need > ram {
            format!("It needs {need} of RAM, and there are {ram}, so it will crawl.")
        } else {
            format!("What it keeps of earlier prompts must fit the {} of RAM left.", ram - need)
        };
        for (key, value) in ram_limits(&estimator, &footprint, ram) {
            settings.add(key, value, &std::mem::take(&mut remark));
        }
        settings
    }
}

/// The `n-gpu-layers` with which the section fits its GPUs, and a remark on that.
fn layers_that_fit(estimator: &Estimator, all_layers: u64) -> (u64, String) {
    let footprint = estimator.footprint();
    let names: Vec<&str> =
        footprint.used().map(|(index, _)| estimator.devices[index].description.as_str()).collect();
    let space =
        format!("the {} to spare on {}", estimator.room_for(&footprint), names.join(" and "));
    if !estimator.has_room_for(&footprint) {
        let remark = format!(
            "Only these layers fit into {space}; a smaller quantisation would be much faster."
        );
        return (estimator.most_gpu_layers().unwrap_or(0), remark);
    }
    if estimator.settings.main.cpu_moe > 0 {
        return (all_layers, format!("With some experts in RAM it fits into {space}."));
    }
    (all_layers, format!("All of it fits into {space}."))
}
