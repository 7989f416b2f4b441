//! The speed of each section, for the status.

use super::handle::Handle;
use super::status::Status;
use crate::estimate::speed::forecast::SpeedForecast;
use crate::planner::forecast::Forecast;

impl Handle {
    /// Reads what other processes, such as `tune`, have learnt of this machine's speed.
    pub async fn refresh_speeds(&self) {
        let records = self.preflight.planner().records.speeds.clone();
        records.refresh().await;
    }

    /// A section's speed with an empty context: as it is loaded, or else as it would usually be.
    pub fn speed_of(&self, status: &Status, forecast: &Forecast) -> Option<SpeedForecast> {
        let work = match status {
            Status::Loaded(loaded) => loaded.health().work,
            _ => forecast.work.clone(),
        };
        work?.forecast(&self.preflight.planner().records.speeds, 0).ok()
    }
}
