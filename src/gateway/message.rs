//! The messages to the gateway's task, and the channel that carries them.

use std::sync::{Arc, Weak};

use tokio::sync::{mpsc, oneshot};

use super::downloads::removal::FilesInUse;
use super::instances::Grant;
use super::memory_monitor::MemorySample;
use super::overview::{DeviceSnapshot, Overview};
use super::reservation::Reservation;
use super::sections::CatalogSwitch;
use crate::backend::llama::warm::signature::Prompt;
use crate::backend::report::Report;
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, ModelName, ProcessKey, RequestId};
use crate::base::usage::TokenUsage;
use crate::catalog::entry::Entry;
use crate::planner::plan::Plan;
use crate::schedule::messages::{Demand, Event};

/// The answer to a [`Message::Request`]. It has a grant if a lease was asked for.
pub type Reply = oneshot::Sender<Result<Option<Grant>, Error>>;

/// An order to the reloader's task to read the preset again. It carries the outcome back.
pub type ReloadOrder = oneshot::Sender<Result<(), Error>>;

/// Who sends a request, and what it says.
pub struct Caller {
    pub client: Option<ClientId>,
    /// For reading its conversation ahead. It is weak so that its memory goes with the request.
    pub prompt: Weak<Prompt>,
}

/// Something that the gateway's task is told, by a handle, a child or its own background work.
pub enum Message {
    /// An event that goes to the scheduler as it is.
    Event(Event),
    /// A request for a lease or a load.
    Request {
        request: RequestId,
        process: ProcessKey,
        demand: Demand,
        caller: Option<Caller>,
        reply: Reply,
    },
    /// A request has had its whole answer.
    Answered(RequestId, InstanceId, TokenUsage),
    /// A report from an instance's supervisor.
    Child(InstanceId, Report),
    /// A stopping instance's conversations are saved.
    Saved(InstanceId),
    Sampled(MemorySample),
    /// The outcome of a preflight, with the version of the section that it was for.
    Inspected(Arc<Entry>, Result<Box<Plan>, Error>),
    /// The preset has been reloaded.
    Catalog(CatalogSwitch),
    Reserve(oneshot::Sender<Result<Reservation, Error>>),
    Unreserve,
    /// A section has had a chat request.
    Chatted(ModelName),
    /// Asks which section the name `current` stands for.
    Current(oneshot::Sender<Option<ModelName>>),
    /// Asks for an overview. Reading the cards for it may wake them from power saving.
    Overview {
        may_wake_cards: bool,
        reply: oneshot::Sender<Overview>,
    },
    /// The devices have been read for an overview.
    DevicesRead(DeviceSnapshot, oneshot::Sender<Overview>),
    /// Asks which files may not be deleted.
    FilesInUse(oneshot::Sender<FilesInUse>),
    Ping(oneshot::Sender<()>),
}

/// The sending end of the gateway's channel.
#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Message>);

impl Mailbox {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// Sends a message. Once the gateway has ended it is dropped, which closes any reply in it.
    pub fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }

    /// Runs `work` in a task of its own, and sends its result.
    pub fn send_later(&self, work: impl Future<Output = Message> + Send + 'static) {
        let mailbox = self.clone();
        tokio::spawn(async move { mailbox.send(work.await) });
    }
}
