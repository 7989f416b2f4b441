//! What the dashboard asks of the gateway beside its overview.

use super::handle::Handle;
use crate::base::ids::ProcessKey;

impl Handle {
    /// Whether the latest load of `process` was refused for its files.
    pub fn was_refused_for_files(&self, process: &ProcessKey) -> bool {
        self.preflight.forecasts.was_refused_for_files(process)
    }

    /// Waits until a shutdown begins.
    pub fn until_shutdown(&self) -> impl Future<Output = ()> + use<> {
        self.status.shutdown.clone().cancelled_owned()
    }
}
