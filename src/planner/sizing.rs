//! A section against a machine, with all that has been learnt of it there.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tracing::debug;

use super::machine::Machine;
use super::too_large;
use crate::backend::llama::invocation::Invocation;
use crate::base::devices::{Available, Claim, Device, Need, RamClaim};
use crate::base::error::Error;
use crate::base::units::Size;
use crate::blocking::{self, lock};
use crate::catalog::files::Files;
use crate::estimate::estimator::Estimator;
use crate::estimate::load_history::LoadHistory;
use crate::estimate::settings::Settings;
use crate::estimate::{Model, context};
use crate::gguf::Header;
use crate::llama::flags::Flag;
use crate::llama::request_defaults;
use crate::state::load_records::LoadRecords;
use crate::state::store::{fingerprint, unix_seconds};

/// For so long after it has run out of memory, a model evicts nothing to try again with no more.
const SHORTAGE_IS_FRESH: u64 = 3600;

/// For so long after `llama-fit-params` has failed on some settings, it is not run for them again.
const OPINION_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub struct MemoryPlanner {
    pub machine: Machine,
    pub records: LoadRecords,
    /// When `llama-fit-params` last gave no answer, by the key of the record.
    failed_opinions: Mutex<HashMap<u64, Instant>>,
}

pub struct SizedModel {
    /// `None` if its weights are not on this machine.
    pub model: Option<Model>,
    pub settings: Settings,
    pub devices: Vec<Device>,
    pub experience: LoadHistory,
    /// Names the experience in the records.
    pub key: u64,
    pub weights_id: u64,
    pub is_auto: bool,
}

impl MemoryPlanner {
    pub fn new(machine: Machine, records: LoadRecords) -> Self {
        Self { machine, records, failed_opinions: Mutex::default() }
    }

    /// Against what is usually free, and without a call to any `rpc` worker.
    pub async fn size_for_a_list(
        &self,
        mut invocation: Invocation,
        files: &Files,
    ) -> Option<SizedModel> {
        invocation.options.remove("rpc");
        self.size(&mut invocation, files, &self.machine.usually_available).await.ok()
    }

    /// Also replaces `n-cpu-moe = auto` in `invocation`, by the lowest value that fits `available`.
    pub async fn size(
        &self,
        invocation: &mut Invocation,
        files: &Files,
        available: &Available,
    ) -> Result<SizedModel, Error> {
        let is_auto = invocation.options.text("n-cpu-moe") == Some("auto");
        let mut bare = invocation.clone();
        if is_auto {
            bare.options.remove("n-cpu-moe");
        }
        let devices = self.machine.devices(&bare, available).await?;
        let key = key(&bare, files, &devices);
        let mut sizing = SizedModel {
            model: files.model.clone(),
            settings: self.settings(&bare),
            experience: self.records.read(key).await,
            weights_id: files.weights_id,
            devices,
            key,
            is_auto,
        };
        self.ask_second_opinion(&bare, files, &mut sizing).await;
        if !is_auto {
            return Ok(sizing);
        }
        let (count, mut sizing) = blocking::compute(|| (sizing.auto_cpu_moe(), sizing)).await;
        match count {
            Some(count) => {
                sizing.settings.main.cpu_moe = sizing.settings.main.cpu_moe.max(count);
                invocation.options.replace("n-cpu-moe", count.to_string());
            }
            None => *invocation = bare,
        }
        Ok(sizing)
    }

    fn settings(&self, invocation: &Invocation) -> Settings {
        let may_overflow = invocation.uses_unified_memory();
        let options = invocation.effective_options();
        let mut settings = Settings::new(&options, &invocation.engine.flags, may_overflow);
        if self.machine.imagined_card.is_some() {
            settings.use_only_gpu();
        }
        settings
    }

    async fn ask_second_opinion(
        &self,
        invocation: &Invocation,
        files: &Files,
        sizing: &mut SizedModel,
    ) {
        let is_needed = sizing.experience.fit_params.is_none()
            && files.model.as_ref().is_some_and(|model| !context::is_understood(&model.header));
        let failed_at = lock(&self.failed_opinions).get(&sizing.key).copied();
        if !is_needed || failed_at.is_some_and(|at| at.elapsed() < OPINION_PAUSE) {
            return;
        }
        let Some(path) = &files.weights_path else {
            return;
        };
        let Some(table) = invocation.run_fit_params(path, sizing.settings.streams()).await else {
            lock(&self.failed_opinions).insert(sizing.key, Instant::now());
            return;
        };
        let opinion = Some((sizing.settings.main.cpu_moe, table));
        sizing.experience.fit_params = opinion.clone();
        self.records.update(sizing.key, |experience| experience.fit_params = opinion);
    }
}

/// Whether an option changes neither what a load takes of a GPU nor a slot's state.
pub fn is_incidental(flag: &Flag) -> bool {
    const FAMILIES: [&str; 8] =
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
    FAMILIES.iter().any(|it| flag.key().starts_with(it))
        || flag.is_any(&OTHERS)
        || request_defaults::field_of(flag).is_some()
}

fn key(invocation: &Invocation, files: &Files, devices: &[Device]) -> u64 {
    let mut options = invocation.effective_options();
    options.retain(|flag| !flag.is("n-cpu-moe") && !is_incidental(flag));
    // From the layer count up, every value loads the same.
    let layers = options.integer("n-gpu-layers").zip(files.model.as_ref());
    if layers.is_some_and(|(layers, model)| {
        layers == -2 || u64::try_from(layers).is_ok_and(|it| it > model.header.blocks())
    }) {
        options.replace("n-gpu-layers", "all".to_owned());
    }
    let pools: Vec<_> = devices.iter().map(|device| (&device.pool, device.capacity)).collect();
    fingerprint(&(invocation.engine.build, options.args(), &invocation.variables, files.id, pools))
}

impl SizedModel {
    pub fn estimator(&self) -> Option<Estimator<'_>> {
        let Self { model, settings, devices, experience, .. } = self;
        Some(Estimator { model: model.as_ref()?, settings, devices, experience, ram: None })
    }

    /// What one request may use. Without the weights, only `ctx-size` can tell.
    pub fn context_length(&self) -> Option<u64> {
        let unknown = Header::default();
        let written =
            || self.settings.context_per_request(self.settings.context.asked(&unknown), &unknown);
        Some(self.estimator().map_or_else(written, |it| it.context_length()))
            .filter(|tokens| *tokens > 0)
    }

    /// `None` where the option would do nothing.
    fn auto_cpu_moe(&self) -> Option<u64> {
        let estimator = self.estimator().filter(|it| it.model.header.has_experts())?;
        estimator.footprint().used().next()?;
        Some(estimator.auto_cpu_moe().unwrap_or(estimator.model.header.blocks()))
    }

    /// The most that these settings have been seen to hold of each card.
    pub fn known_peaks(&self) -> Available {
        let seen = self
            .experience
            .loads
            .get(&self.settings.main.cpu_moe)
            .into_iter()
            .flat_map(|it| &it.devices);
        seen.filter_map(|(pool, seen)| Some((pool.clone(), seen.process?))).collect()
    }

    /// What was free when these settings last ran out of memory, if that was lately.
    pub fn fresh_shortage(&self) -> Option<Available> {
        let shortage = self.experience.shortage_at(self.settings.main.cpu_moe)?;
        let is_fresh =
            (unix_seconds() as u64).saturating_sub(shortage.unix_time) < SHORTAGE_IS_FRESH;
        is_fresh.then(|| shortage.free.clone())
    }

    /// Fails if what is certain exceeds a card or all RAM. `declared` is `gateway.vram`.
    pub fn claims(
        &self,
        machine: &Machine,
        declared: Option<Size>,
    ) -> Result<(Claim, RamClaim), Error> {
        let unknown = Model::default();
        let Self { settings, devices, experience, .. } = self;
        let estimator = self.estimator().unwrap_or(Estimator {
            model: &unknown,
            settings,
            devices,
            experience,
            ram: None,
        });
        let footprint = estimator.footprint();
        let (mut claim, mut ram) =
            (estimator.claim(&footprint), estimator.ram_claim(&footprint, self.weights_id));
        let device_of = |pool: &str| devices.iter().find(|device| *device.pool == *pool);
        match (declared, &self.model) {
            (Some(size), _) => {
                let whole = claim.values().map(|need| need.estimate.0 as f64).sum::<f64>().max(1.0);
                let is_alone = claim.len() == 1;
                for (pool, need) in &mut claim {
                    let is_certain =
                        is_alone && device_of(pool).is_some_and(Device::has_hard_limit);
                    *need = Need::exact(size.times(need.estimate.0 as f64 / whole))
                        .certain_if(is_certain);
                }
                if size == Size::ZERO {
                    ram = RamClaim::default();
                }
            }
            // Nothing is known of it, so it gets its cards to itself.
            (None, None) => claim.values_mut().for_each(|need| *need = Need::estimated(Size::MAX)),
            (None, Some(_)) => {}
        }
        debug!("bytes of each GPU: {claim:?}; of RAM: {ram:?}");
        for (pool, need) in &claim {
            if let Some(device) = device_of(pool).filter(|it| need.certain > it.capacity) {
                return Err(match declared {
                    Some(size) => too_large::declared_too_large(size, device),
                    None => too_large::too_large(&estimator, &footprint, device),
                });
            }
        }
        match machine.ram.filter(|host| ram.private.certain > host.total + host.free_swap) {
            Some(host) => Err(too_large::too_large_for_ram(&estimator, ram.private.certain, host)),
            None => Ok((claim, ram)),
        }
    }
}
