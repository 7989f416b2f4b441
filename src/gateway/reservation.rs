//! Reserving the GPUs for `warmbunk tune` or `warmbunk bench`.

use tokio::sync::mpsc;
use tracing::info;

use super::errors;
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::catalog::Catalog;
use crate::schedule::Scheduler;

/// The holder's end of a reservation, which lasts until this is dropped.
pub struct Reservation {
    clear: mpsc::UnboundedReceiver<()>,
    on_drop: Box<dyn Fn() + Send + Sync>,
}

impl Reservation {
    /// Returns true once every engine has gone. After that, or in its place, it returns false when
    /// the gateway ends.
    pub async fn until_clear(&mut self) -> bool {
        self.clear.recv().await.is_some()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        (self.on_drop)();
    }
}

/// The gateway's end of a reservation.
struct ActiveReservation {
    clear: mpsc::UnboundedSender<()>,
    /// The loaded sections that are meant to be there without being asked for.
    to_restore: Vec<ModelName>,
}

/// The owner of the one reservation that there can be at a time.
#[derive(Default)]
pub struct Reservations {
    active: Option<ActiveReservation>,
}

impl Reservations {
    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    /// Begins a reservation, unless there is one. `on_drop` is called when its holder lets it go.
    pub fn begin(
        &mut self,
        catalog: &Catalog,
        scheduler: &Scheduler,
        on_drop: impl Fn() + Send + Sync + 'static,
    ) -> Result<Reservation, Error> {
        if self.is_active() {
            return Err(errors::reserved());
        }
        info!("reserved for a measurement: open answers finish, and new requests get 503");
        let mut to_restore = Vec::new();
        for section in catalog.entries().iter().map(|entry| &entry.section) {
            let processes = catalog.processes_of(&section.id);
            let is_loaded = processes.iter().any(|process| scheduler.is_serving(process));
            if is_loaded && (section.policy.pin || section.policy.load_on_startup) {
                to_restore.push(section.id.clone());
            }
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        self.active = Some(ActiveReservation { clear: sender, to_restore });
        Ok(Reservation { clear: receiver, on_drop: Box::new(on_drop) })
    }

    /// Tells the holder that every engine has gone, and its memory is back.
    pub fn announce_clear(&self) {
        if let Some(active) = &self.active {
            let _ = active.clear.send(());
        }
    }

    /// Ends the reservation, and returns the sections to load again.
    pub fn end(&mut self) -> Vec<ModelName> {
        info!("the reservation has ended");
        self.active.take().map(|active| active.to_restore).unwrap_or_default()
    }
}
