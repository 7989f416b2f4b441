//! Compares one load's replies with their forecast, and teaches the machine's record the sound ones.

use std::sync::Arc;

use crate::estimate::speed::forecast::{GenerationSpeed, Limit, SpeedForecast};
use crate::estimate::speed::record::Timing;
use crate::estimate::speed::work::Booster;
use crate::planner::speed::PlannedWork;
use crate::state::speed_records::SpeedRecords;

/// A reply is far below its forecast if its speed is under this share of the range's low end.
const SLOW_SHARE: f64 = 0.5;
/// How many such replies it takes. The first alone may have waited for weights from the disk.
const MIN_SLOW_REPLIES: usize = 3;

/// A reply that is far below its forecast.
#[derive(Clone, Debug)]
pub struct SlowStart {
    /// In tokens a second.
    pub speed: f64,
    pub forecast: GenerationSpeed,
}

/// Follows the speed of one load.
pub struct SpeedCheck {
    planned: Arc<PlannedWork>,
    records: SpeedRecords,
    /// Whether any reply has come near its forecast. A later fall is `SpeedMonitor`'s to notice.
    has_met_forecast: bool,
    /// Until then: the number of its replies, and the latest.
    slow: Option<(usize, SlowStart)>,
}

impl SpeedCheck {
    pub fn new(planned: Arc<PlannedWork>, records: SpeedRecords) -> Self {
        tokio::spawn(records.clone().refresh());
        Self { planned, records, has_met_forecast: false, slow: None }
    }

    /// Takes in a reply that had the machine to itself. It is learnt if the load `is_sound`, unless
    /// it is far below its forecast: that would make a fault the norm.
    pub fn answered(&mut self, timing: Timing, is_sound: bool) {
        if let Some(speed) = timing.generation_tps
            && !self.has_met_forecast
        {
            let earlier = self.slow.take().map_or(0, |(count, _)| count);
            match self.trusted_forecast(timing.depth) {
                Some(forecast) if speed < forecast.low * SLOW_SHARE => {
                    self.slow = Some((earlier + 1, SlowStart { speed, forecast }));
                }
                _ => self.has_met_forecast = true,
            }
        }
        if is_sound && !self.has_been_slow() {
            self.records.learn(self.planned.work.clone(), timing);
        }
    }

    /// The latest reply, if enough have come and all were far below their forecast.
    pub fn slow_start(&self) -> Option<&SlowStart> {
        let (count, latest) = self.slow.as_ref()?;
        (*count >= MIN_SLOW_REPLIES).then_some(latest)
    }

    /// Whether all replies so far have been far below their forecast.
    pub fn has_been_slow(&self) -> bool {
        self.slow.is_some()
    }

    /// The likeliest cause of a slow start by its settings, with the next step.
    pub fn likely_cause(&self) -> &'static str {
        let setup = &self.planned.work.setup;
        let limit = self.slow_start().map(|slow| slow.forecast.limit);
        let uses_gpu = !self.planned.work.at(0).gpus.is_empty();
        if setup.boosters.contains(&Booster::ExpertCache) {
            "the expert cache costs more than it saves over this PCIe link; try it without moe-cache-mib"
        } else if setup.speculates() {
            "drafting costs more than it saves; try it without speculation"
        } else if setup.boosters.contains(&Booster::ParallelGpus) {
            "the link between the GPUs is slow; try split-mode = layer"
        } else if limit == Some(Limit::Depth) && uses_gpu {
            "attention has no fast path for its cache types; try flash-attn = on with an f16 cache"
        } else if limit == Some(Limit::Gpu) {
            "the GPU is throttled or shared, or the engine's backend does not suit it; check its load, power limit and temperature"
        } else if setup.threads.is_some() {
            "its threads do not suit this processor, or other programs use it; try it without threads"
        } else {
            "other programs use the processor, or it is in a power-saving mode; check its load and its governor"
        }
    }

    /// The forecast that a reply is held to; `None` where it would be a guess. It counts on no gain
    /// from speculation, since that varies severalfold with the text.
    fn trusted_forecast(&self, depth: u64) -> Option<GenerationSpeed> {
        let plain = self.planned.without_boosters();
        let SpeedForecast { generation, is_guess, .. } =
            plain.forecast(&self.records, depth).ok()?;
        (!is_guess).then_some(generation)
    }
}
