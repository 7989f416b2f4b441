//! The scheduler's interface: the events that go in, and the actions that come out.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::devices::{Available, Claim, Ram, RamClaim};
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, PoolId, ProcessKey, RequestId};
use crate::base::units::Size;

/// Something that has happened, which the gateway tells the scheduler.
#[derive(Clone, Debug)]
pub enum Event {
    /// A request wants a model. It is answered by [`Action::Grant`], [`Action::Accept`] or
    /// [`Action::Refuse`].
    Request { request: RequestId, model: ProcessKey, demand: Demand, client: Option<ClientId> },
    /// The request has ended, whether it still waited or held a lease.
    Left { request: RequestId, ending: RequestEnding },
    /// The answer to [`Action::Inspect`].
    Inspected { model: ProcessKey, outcome: Result<ModelProfile, Error> },
    /// The answer to [`Action::Sample`].
    Sampled(Sample),
    /// A reading of the host's RAM. `resident` is what each instance holds, apart from mapped
    /// files.
    RamSampled { ram: Ram, resident: BTreeMap<InstanceId, Size> },
    /// An instance has loaded, and takes requests.
    Ready(InstanceId),
    /// An instance's process has ended. `error` is `None` if it was told to.
    Exited { instance: InstanceId, error: Option<Error>, is_out_of_memory: bool },
    /// An instance's process lives, but takes no connections.
    Unreachable(InstanceId),
    /// Somebody has asked for the model to be unloaded.
    Unload(ProcessKey),
    /// A client has said how long the model's instance may be idle. That lasts until it stops.
    KeepAlive(ProcessKey, KeepAlive),
    /// The model's section has been edited or removed.
    Changed {
        model: ProcessKey,
        needs_restart: bool,
        pin: bool,
        ttl: Option<Duration>,
        turns: TurnPolicy,
    },
    /// A measurement wants the machine: every instance is to go, and none may start, until
    /// [`Event::Unreserve`].
    Reserve,
    /// The measurement has ended.
    Unreserve,
    /// The gateway is to end. Open answers have `grace` to finish.
    Shutdown { grace: Duration },
    /// Nothing but time has passed. See
    /// [`Scheduler::next_deadline`](super::Scheduler::next_deadline).
    Tick,
}

/// What a request wants of its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// A lease, after a load if need be.
    Use,
    /// A lease, or a refusal at once.
    UseIfLoaded,
    /// A load, and no lease.
    Load,
    /// A load, but only if nothing has to make room for it.
    Preload,
}

impl Demand {
    /// Whether the request is to be answered by the model, and not only to load it.
    pub fn wants_lease(self) -> bool {
        matches!(self, Self::Use | Self::UseIfLoaded)
    }
}

/// How a request has ended, which decides how long its model is held for the client's next turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestEnding {
    /// It got no complete answer. There is no hold.
    Abandoned,
    /// It got a complete answer.
    Answered,
    /// The answer calls a tool, so the client will be back with the result.
    CalledTool,
}

/// A client's wish in place of a model's `ttl`. It has no say in evictions, and none over a pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepAlive {
    /// Stop once it has been idle for this long.
    For(Duration),
    /// Never stop for being idle.
    Forever,
}

/// How long a model may keep its place while another waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct TurnPolicy {
    /// `gateway.hold`: how long the model is kept after a reply, for its client's next turn.
    pub hold: Duration,
    /// `gateway.patience`: how long it may keep its place in all. `None` to go by the cost of a
    /// swap.
    pub patience: Option<Duration>,
}

/// All that the scheduler knows of a model: the result of an inspection.
#[derive(Clone, Debug, Default)]
pub struct ModelProfile {
    /// What it needs of each GPU. Empty for a model that runs on the CPU.
    pub claim: Claim,
    /// What it needs of the host's RAM.
    pub ram: RamClaim,
    /// The most that earlier loads have held of each pool.
    pub known_peaks: Available,
    /// Whether it may take any amount of memory long after its load, when a request calls for it.
    /// All of `known_peaks` is then kept for it, and its requests are watched.
    pub allocates_on_demand: bool,
    /// What was free when it last ran out of memory, if that was recent.
    pub free_at_last_oom: Option<Available>,
    /// Whether it is exempt from eviction and from `ttl`.
    pub pin: bool,
    /// How long it may be idle before it is stopped.
    pub ttl: Option<Duration>,
    pub turns: TurnPolicy,
    /// A hash of its files and options. When that changes, earlier failures no longer count.
    pub revision: u64,
    /// Whether the instance only fetches the model's files. It then takes no room, and is stopped
    /// when ready.
    pub only_downloads: bool,
}

/// One reading of all pools. A pool that is missing has unknown memory.
pub type Sample = BTreeMap<PoolId, PoolReading>;

/// The memory of one pool at one moment.
#[derive(Clone, Debug, Default)]
pub struct PoolReading {
    pub capacity: Size,
    pub free: Size,
    /// What each instance holds. Empty where the driver does not tell, as in containers and under
    /// WSL.
    pub held: BTreeMap<InstanceId, Size>,
}

/// Something that the scheduler wants the gateway to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Check the model's files and flags, and size it. Answered by [`Event::Inspected`].
    ///
    /// `available` and `ram` are what it could have of the GPUs and of RAM after evictions.
    Inspect { model: ProcessKey, available: Available, ram: Option<Size> },
    /// Read the cards. Answered by [`Event::Sampled`].
    Sample(Urgency),
    /// Start the model's process. Answered by [`Event::Ready`], and in the end by
    /// [`Event::Exited`].
    Spawn { instance: InstanceId, model: ProcessKey },
    /// For the log only: the instance goes on serving although `waiter` wants its place.
    Defer { instance: InstanceId, waiter: ProcessKey },
    /// For the log only: the instance gets no new requests, and still has open ones.
    Drain { instance: InstanceId, waiter: ProcessKey },
    /// Stop the instance's process. Answered by [`Event::Exited`].
    Stop { instance: InstanceId, reason: StopReason },
    /// Let the request through to the instance. Its lease lasts until [`Event::Left`].
    Grant { request: RequestId, instance: InstanceId },
    /// Confirm [`Event::Reserve`]: the instances have gone, and their memory is back.
    Cleared,
    /// Tell a request that wants no lease that its load will be tried. If that fails, a refusal
    /// follows.
    Accept(RequestId),
    /// Answer the request with an error.
    Refuse { request: RequestId, model: ProcessKey, refusal: Refusal },
}

/// Why a sample is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// To keep the books up to date while a model is loaded.
    Routine,
    /// Somebody waits for a load.
    Deciding,
    /// A load has finished, or memory is on its way back.
    Changed,
}

/// Why an instance is stopped.
#[derive(Clone, Debug, PartialEq)]
pub enum StopReason {
    /// It is evicted for this model.
    RoomFor(ProcessKey),
    /// Its `ttl` has run out.
    Idle,
    /// Somebody has asked for it.
    Unloaded,
    /// Its section has been edited or removed.
    Changed,
    /// It only downloads, and has finished.
    Downloaded,
    /// It takes no connections.
    Unreachable,
    /// A measurement wants the machine.
    Reserved,
    /// The gateway is ending.
    Shutdown,
    /// The shutdown's deadline has passed. The only reason that cuts an answer.
    OutOfTime,
}

/// Why a request does not get its model.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// The inspection or the load has failed.
    Failed(Error),
    /// It failed lately, with `error`, and is not started again for `wait`.
    BackingOff { error: Error, wait: Duration },
    /// Other programs and the `pinned` models leave only `available` of the pool.
    MemoryHeld { pool: PoolId, need: Size, available: Size, pinned: Vec<ProcessKey> },
    /// Other programs and the `pinned` models leave only `available` of the host's RAM.
    RamHeld { need: Size, available: Size, pinned: Vec<ProcessKey> },
    /// It has run out of memory with this much free, and evictions would give it no more.
    OutOfMemory(Size),
    /// Pinned models fill `--models-max`, hold a GPU whose memory is unknown, or hold most of a GPU
    /// that the model would be squeezed into.
    Pinned(Vec<ProcessKey>),
    /// A preload would have had to evict.
    NoRoom,
    /// The request may not cause a load, and the model is not loaded.
    NotLoaded,
    /// The request may not wait for a load, and the model is on its way.
    Loading,
    /// A load was asked for, and the model is loading or loaded already.
    AlreadyRunning,
    /// The load that it waited for has been called off.
    Unloaded,
    /// A measurement has the machine.
    Reserved,
    /// The gateway is ending.
    ShuttingDown,
}

/// How far a model has come, as clients are shown it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Downloading,
    /// It is loading, or waits to.
    Loading,
    Loaded(InstanceId),
}
