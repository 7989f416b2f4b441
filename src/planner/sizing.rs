//! Sizes a section for this machine, with all that earlier loads have shown of it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::debug;

use super::machine::Machine;
use super::too_large;
use crate::backend::llama::invocation::Invocation;
use crate::base::devices::{Available, Claim, Device, Need, RamClaim};
use crate::base::error::Error;
use crate::base::ids::PoolId;
use crate::base::units::Size;
use crate::blocking;
use crate::catalog::files::Files;
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::LoadHistory;
use crate::estimate::settings::Settings;
use crate::estimate::{Model, context};
use crate::gguf::Header;
use crate::llama::flags::Flag;
use crate::llama::request_defaults;
use crate::platform::clock::unix_seconds;
use crate::state::load_records::LoadRecords;
use crate::state::stamp::fingerprint;

/// For this long after it has run out of memory, a model evicts nothing unless that would give it
/// more than it had.
const RECENT_OOM_SECONDS: u64 = 3600;

/// For so long after `llama-fit-params` has failed on some settings, it is not run for them again.
const FIT_PARAMS_RETRY_PAUSE: Duration = Duration::from_secs(3600);

/// Sizes sections for one machine.
#[derive(Debug)]
pub struct MemoryPlanner {
    pub machine: Machine,
    /// The stored histories of earlier loads.
    pub records: LoadRecords,
    /// When `llama-fit-params` last gave no answer, by the key of the record.
    fit_params_failures: Mutex<HashMap<u64, Instant>>,
}

/// A section with all inputs of its estimate.
pub struct SizedModel {
    /// Its files' headers; `None` if its weights are not on this machine.
    pub model: Option<Model>,
    /// Its settings, with `n-cpu-moe = auto` settled.
    pub settings: Settings,
    pub devices: Vec<Device>,
    pub history: LoadHistory,
    /// The key of `history` in the records.
    pub key: u64,
    /// Identifies the weights, which sections that map the same file share in RAM.
    pub weights_id: u64,
    /// Whether the section says `n-cpu-moe = auto`.
    pub is_auto: bool,
}

impl MemoryPlanner {
    pub fn new(machine: Machine, records: LoadRecords) -> Self {
        Self { machine, records, fit_params_failures: Mutex::default() }
    }

    /// Sizes a section for a list of models: against what is usually free, and without a call to
    /// any `rpc` worker.
    pub async fn size_against_usual_room(
        &self,
        mut invocation: Invocation,
        files: &Files,
    ) -> Option<SizedModel> {
        invocation.options.remove("rpc");
        self.size(&mut invocation, files, &self.machine.usually_available).await.ok()
    }

    /// Sizes a section against what is `available` of each card.
    ///
    /// It also replaces `n-cpu-moe = auto` in `invocation` by the value that it comes to, or
    /// removes the option where it would do nothing.
    pub async fn size(
        &self,
        invocation: &mut Invocation,
        files: &Files,
        available: &Available,
    ) -> Result<SizedModel, Error> {
        let is_auto = invocation.options.text("n-cpu-moe") == Some("auto");
        let mut without_auto = invocation.clone();
        if is_auto {
            without_auto.options.remove("n-cpu-moe");
        }
        let devices = self.machine.devices(&without_auto, available).await?;
        let key = history_key(&without_auto, files, &devices);
        let mut sized = SizedModel {
            model: files.model.clone(),
            settings: self.settings(&without_auto),
            history: self.records.read(key).await,
            weights_id: files.weights_id,
            devices,
            key,
            is_auto,
        };
        self.run_fit_params_if_needed(&without_auto, files, &mut sized).await;
        if !is_auto {
            return Ok(sized);
        }
        let (count, mut sized) = blocking::compute(|| (sized.auto_cpu_moe(), sized)).await;
        match count {
            Some(count) => {
                sized.settings.main.cpu_moe = sized.settings.main.cpu_moe.max(count);
                invocation.options.replace("n-cpu-moe", count.to_string());
            }
            None => *invocation = without_auto,
        }
        Ok(sized)
    }

    /// The settings that the engine would run with.
    fn settings(&self, invocation: &Invocation) -> Settings {
        let may_overflow = invocation.uses_unified_memory();
        let options = invocation.effective_options();
        let mut settings = Settings::new(&options, &invocation.engine.flags, may_overflow);
        // Without a GPU, `--fit` overlooks the weights that the engine repacks for this processor.
        // Which those are cannot be told from the header, so it is predicted only if none are.
        if options.switch("repack") == Some(false) {
            settings.installed_ram = self.machine.installed_ram;
        }
        if self.machine.imagined_card.is_some() {
            settings.use_only_gpu();
        }
        settings
    }

    /// Runs `llama-fit-params` for a model whose header does not describe its cache, and stores the
    /// result in its history. It is not run again once it has answered.
    async fn run_fit_params_if_needed(
        &self,
        invocation: &Invocation,
        files: &Files,
        sized: &mut SizedModel,
    ) {
        let is_needed = sized.history.fit_params.is_none()
            && files
                .model
                .as_ref()
                .is_some_and(|model| !context::is_cache_described(&model.header));
        let failed_at = self.fit_params_failures.lock().get(&sized.key).copied();
        if !is_needed || failed_at.is_some_and(|at| at.elapsed() < FIT_PARAMS_RETRY_PAUSE) {
            return;
        }
        let Some(path) = &files.weights_path else {
            return;
        };
        let Some(table) = invocation.run_fit_params(path, sized.settings.streams()).await else {
            self.fit_params_failures.lock().insert(sized.key, Instant::now());
            return;
        };
        let fit_params = Some((sized.settings.main.cpu_moe, table));
        sized.history.fit_params = fit_params.clone();
        self.records.update(sized.key, |history| history.fit_params = fit_params);
    }
}

/// Whether an option changes neither what a load takes of a GPU nor a slot's state, such as one for
/// threads, logging or sampling.
pub fn is_incidental(flag: &Flag) -> bool {
    const PREFIXES: [&str; 8] =
        ["threads", "cpu-mask", "cpu-range", "cpu-strict", "prio", "poll", "log-", "reasoning-"];
    const OTHERS: [&str; 8] = [
        "cache-ram",
        "hf-token",
        "metrics",
        "slot-save-path",
        "slots",
        "tags",
        "timeout",
        "warmup",
    ];
    PREFIXES.iter().any(|prefix| flag.key().starts_with(prefix))
        || flag.is_any(&OTHERS)
        || request_defaults::field_of(flag).is_some()
}

/// The key of a section's history: a hash of all that bears on its memory, apart from `n-cpu-moe`.
/// It is stored, so what goes into it must not change.
fn history_key(invocation: &Invocation, files: &Files, devices: &[Device]) -> u64 {
    let mut options = invocation.effective_options();
    options.retain(|flag| !flag.is("n-cpu-moe") && !is_incidental(flag));
    // From the layer count up, every value loads the same.
    let layers = options.integer("n-gpu-layers").zip(files.model.as_ref());
    if layers.is_some_and(|(layers, model)| {
        layers == -2 || u64::try_from(layers).is_ok_and(|layers| layers > model.header.blocks())
    }) {
        options.replace("n-gpu-layers", "all".to_owned());
    }
    let pools: Vec<_> = devices.iter().map(|device| (&device.pool, device.capacity)).collect();
    fingerprint(&(invocation.engine.build, options.args(), &invocation.variables, files.id, pools))
}

impl SizedModel {
    /// The estimator for this section; `None` without its weights.
    pub fn estimator(&self) -> Option<Estimator<'_>> {
        let Self { model, settings, devices, history, .. } = self;
        Some(Estimator { model: model.as_ref()?, settings, devices, history, ram: None })
    }

    /// The tokens that one request may use. Without the weights, only `ctx-size` can tell.
    pub fn context_length(&self) -> Option<u64> {
        let tokens = if let Some(estimator) = self.estimator() {
            estimator.context_length()
        } else {
            let unknown = Header::default();
            self.settings.context_per_request(self.settings.context.asked(&unknown), &unknown)
        };
        (tokens > 0).then_some(tokens)
    }

    /// What `n-cpu-moe = auto` comes to. If no value is enough, all experts go to RAM. `None` where
    /// the option would do nothing: without experts, without a GPU, or on an Apple chip.
    fn auto_cpu_moe(&self) -> Option<u64> {
        let estimator = self.estimator()?;
        let highest = estimator.highest_useful_cpu_moe();
        if !estimator.model.header.has_experts()
            || highest == 0
            || estimator.footprint().used().next().is_none()
        {
            return None;
        }
        Some(estimator.auto_cpu_moe().unwrap_or(highest))
    }

    /// The most that these settings have been seen to hold of each card.
    pub fn known_peaks(&self) -> Available {
        let Some(load) = self.history.loads.get(&self.settings.main.cpu_moe) else {
            return Available::new();
        };
        load.devices
            .iter()
            .filter_map(|(pool, usage)| Some((pool.clone(), usage.process?)))
            .collect()
    }

    /// What was free when these settings last ran out of memory, if that was lately.
    pub fn free_at_recent_oom(&self) -> Option<Available> {
        let oom = self.history.oom_at(self.settings.main.cpu_moe)?;
        let is_recent = (unix_seconds() as u64).saturating_sub(oom.unix_time) < RECENT_OOM_SECONDS;
        is_recent.then(|| oom.free.clone())
    }

    /// What the section claims of each GPU and of RAM. `declared` is `gateway.vram`, which replaces
    /// the estimate for the GPUs.
    ///
    /// Fails if it can never load here: if the certain part exceeds a card, or RAM and swap.
    pub fn claims(
        &self,
        machine: &Machine,
        declared: Option<Size>,
    ) -> Result<(Claim, RamClaim), Error> {
        let unknown = Model::default();
        let Self { settings, devices, history, .. } = self;
        let model = self.model.as_ref().unwrap_or(&unknown);
        let estimator = Estimator { model, settings, devices, history, ram: None };
        let footprint = estimator.footprint();
        let mut claim = estimator.claim(&footprint);
        let mut ram = estimator.ram_claim(&footprint, self.weights_id);
        if let Some(size) = declared {
            self.apply_declared(size, &mut claim);
            // `gateway.vram = 0` skips every check.
            if size == Size::ZERO {
                ram = RamClaim::default();
            }
        } else if self.model.is_none() {
            // Nothing is known of it, so it gets its cards to itself.
            for need in claim.values_mut() {
                *need = Need::estimated(Size::MAX);
            }
        }
        debug!("bytes of each GPU: {claim:?}; of RAM: {ram:?}");
        for (pool, need) in &claim {
            if let Some(device) = self.device_of(pool)
                && need.certain > device.capacity
            {
                return Err(match declared {
                    Some(size) => too_large::declared_too_large(size, device),
                    None => too_large::too_large_for_gpu(&estimator, &footprint, device),
                });
            }
        }
        if let Some(host) = machine.ram
            && ram.private.certain > host.total + host.free_swap
        {
            return Err(too_large::too_large_for_ram(&estimator, ram.private.certain, host));
        }
        Ok((claim, ram))
    }

    /// Divides a declared size among the GPUs in proportion to the estimate. It is certain only on
    /// a single GPU, where no division can be wrong.
    fn apply_declared(&self, declared: Size, claim: &mut Claim) {
        let whole = claim.values().map(|need| need.estimate.0 as f64).sum::<f64>().max(1.0);
        let has_one_gpu = claim.len() == 1;
        for (pool, need) in claim {
            let is_certain =
                has_one_gpu && self.device_of(pool).is_some_and(Device::has_hard_limit);
            *need =
                Need::exact(declared.times(need.estimate.0 as f64 / whole)).certain_if(is_certain);
        }
    }

    fn device_of(&self, pool: &PoolId) -> Option<&Device> {
        self.devices.iter().find(|device| device.pool == *pool)
    }
}
