//! Lending the cards to a measurement.

use tokio::sync::{mpsc, oneshot};
use tracing::info;

use super::{Gateway, Message, errors};
use crate::base::error::Error;
use crate::base::ids::ModelName;
use crate::schedule::messages::Event;

/// Ends when it is dropped.
pub struct Reservation {
    clear: mpsc::UnboundedReceiver<()>,
    outbox: mpsc::UnboundedSender<Message>,
}

impl Reservation {
    /// True once every engine has gone. After that, or in its place, false when the gateway ends.
    pub async fn until_clear(&mut self) -> bool {
        self.clear.recv().await.is_some()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = self.outbox.send(Message::Unreserve);
    }
}

pub struct ActiveReservation {
    pub clear: mpsc::UnboundedSender<()>,
    /// The models that are meant to be there without being asked for.
    to_bring_back: Vec<ModelName>,
}

impl Gateway {
    pub(super) fn reserve(&mut self, reply: oneshot::Sender<Result<Reservation, Error>>) {
        if self.loan.is_some() {
            return drop(reply.send(Err(errors::reserved())));
        }
        info!("reserved for a measurement: open answers finish, and new requests get 503");
        let catalog = self.handle.catalog();
        let standing = catalog.entries().iter().map(|entry| &entry.section).filter(|section| {
            let is_loaded =
                catalog.processes_of(&section.id).iter().any(|it| self.scheduler.is_serving(it));
            is_loaded && (section.policy.pin || section.policy.load_on_startup)
        });
        let (clear, waiting) = mpsc::unbounded_channel();
        self.loan = Some(ActiveReservation {
            clear,
            to_bring_back: standing.map(|it| it.id.clone()).collect(),
        });
        let _ = reply.send(Ok(Reservation { clear: waiting, outbox: self.outbox.clone() }));
        self.apply(Event::Reserve);
    }

    pub(super) fn unreserve(&mut self) {
        info!("the reservation has ended");
        self.apply(Event::Unreserve);
        let sections = self.loan.take().map(|loan| loan.to_bring_back).unwrap_or_default();
        let gateway = self.handle.clone();
        tokio::spawn(async move {
            // `tune --write` has only just changed the file.
            let _ = gateway.reload().await;
            sections.iter().for_each(|section| gateway.preload(section));
        });
    }
}
