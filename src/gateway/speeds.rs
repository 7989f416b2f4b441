//! The speed of each section, for the status.

use super::handle::Handle;
use super::overview::Overview;
use super::status::Status;
use crate::blocking::{self, STATE_TIMEOUT};
use crate::estimate::speed::forecast::SpeedForecast;
use crate::planner::forecast::Forecast;
use crate::planner::speed::{ImaginedBandwidths, SpeedPlanner};

impl Handle {
    /// Reads what other processes, such as `tune`, have learnt of this machine's speed.
    pub async fn refresh_speeds(&self) {
        let records = self.preflight.planner().records.speeds.clone();
        records.refresh().await;
    }

    /// A planner of speeds that never blocks. RAM is first measured if it has not been yet, but only
    /// while nothing runs that this could slow.
    pub(super) async fn speed_planner(&self, overview: &Overview) -> SpeedPlanner {
        let planner = self.preflight.planner();
        if overview.open_requests.is_empty() && overview.waiting.is_empty() && !overview.is_reserved
        {
            let planner = planner.clone();
            let measure =
                move || SpeedPlanner::new(&planner, ImaginedBandwidths::default()).measured_ram();
            blocking::run("ram speed", STATE_TIMEOUT, measure).await;
        }
        SpeedPlanner::from_memory(&planner.machine.cards, &planner.records.speeds)
    }

    /// A section's speed with an empty context: as it is loaded, or else as it would load now.
    pub fn speed_of(&self, status: &Status, forecast: &Forecast) -> Option<SpeedForecast> {
        let work = match status {
            Status::Loaded(loaded) => loaded.health().work,
            _ => forecast.work.clone(),
        };
        work?.forecast(&self.preflight.planner().records.speeds, 0).ok()
    }
}
