//! What goes into the scheduler, and what comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::devices::{Available, Claim, Ram, RamClaim};
use crate::base::error::Error;
use crate::base::ids::{ClientId, InstanceId, PoolId, ProcessKey, RequestId};
use crate::base::units::Size;

#[derive(Clone, Debug)]
pub enum Event {
    Request {
        request: RequestId,
        model: ProcessKey,
        demand: Demand,
        client: Option<ClientId>,
    },
    /// The request has ended, whether it still waited or held a lease.
    Left {
        request: RequestId,
        ending: Ending,
    },
    Inspected {
        model: ProcessKey,
        outcome: Result<Profile, Error>,
    },
    Sampled(Sample),
    /// With what each instance holds of it, apart from mapped files.
    RamSampled {
        ram: Ram,
        resident: BTreeMap<InstanceId, Size>,
    },
    Ready(InstanceId),
    /// `error` is `None` for a process that ended because it was told to.
    Exited {
        instance: InstanceId,
        error: Option<Error>,
        is_out_of_memory: bool,
    },
    /// The process lives, but takes no connections.
    Unreachable(InstanceId),
    Unload(ProcessKey),
    /// The model's section has been edited or removed.
    Changed {
        model: ProcessKey,
        needs_restart: bool,
        pin: bool,
        ttl: Option<Duration>,
        turns: Turns,
    },
    /// Every instance is to go, and none to start, until [`Event::Unreserve`].
    Reserve,
    Unreserve,
    Shutdown {
        grace: Duration,
    },
    Tick,
}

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
    pub fn wants_lease(self) -> bool {
        matches!(self, Self::Use | Self::UseIfLoaded)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Abandoned,
    Answered,
    CalledTool,
}

/// How long a model may keep its place while another waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turns {
    /// After a reply, for its client's next turn.
    pub hold: Duration,
    /// In all; `None` to go by the cost of a swap.
    pub patience: Option<Duration>,
}

/// All that the scheduler knows of a model.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub claim: Claim,
    pub ram: RamClaim,
    /// What earlier loads have grown to.
    pub known_peaks: Available,
    /// It has lately run out of memory with this much free.
    pub free_at_last_oom: Option<Available>,
    pub pin: bool,
    pub ttl: Option<Duration>,
    pub turns: Turns,
    /// Changes with the files and options, so that a repaired model gets a fresh start.
    pub revision: u64,
    /// The process only fetches the model's files. It takes no room, and is stopped when ready.
    pub only_downloads: bool,
}

/// A pool that is missing from a sample has unknown memory.
pub type Sample = BTreeMap<PoolId, Reading>;

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub capacity: Size,
    pub free: Size,
    /// Where the driver tells: it does not in containers or under WSL.
    pub held: BTreeMap<InstanceId, Size>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Check the model's files and flags and size it. Answered by [`Event::Inspected`].
    Inspect {
        model: ProcessKey,
        available: Available,
        ram: Option<Size>,
    },
    /// Read the cards. Answered by [`Event::Sampled`].
    Sample(Urgency),
    /// Answered by [`Event::Ready`], and in the end by [`Event::Exited`].
    Spawn {
        instance: InstanceId,
        model: ProcessKey,
    },
    /// Only to be reported: the instance serves on, for its open answers or for its clients' next turns.
    Defer {
        instance: InstanceId,
        waiter: ProcessKey,
    },
    /// Only to be reported: the instance gets no new requests, and still has some.
    Drain {
        instance: InstanceId,
        waiter: ProcessKey,
    },
    Stop {
        instance: InstanceId,
        reason: Reason,
    },
    Grant {
        request: RequestId,
        instance: InstanceId,
    },
    /// Answers [`Event::Reserve`]: the instances have gone, and their memory is back.
    Cleared,
    /// A load that was asked for will be tried. If it fails, a refusal follows.
    Accept(RequestId),
    Refuse {
        request: RequestId,
        model: ProcessKey,
        refusal: Refusal,
    },
}

/// Why a sample is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Routine,
    /// Somebody waits for a load.
    Deciding,
    /// A load has finished, or memory is on its way back.
    Changed,
}

/// Why an instance leaves.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    RoomFor(ProcessKey),
    Idle,
    Unloaded,
    Changed,
    Downloaded,
    Unreachable,
    Reserved,
    Shutdown,
    /// The shutdown's deadline has passed. The only reason that cuts an answer.
    OutOfTime,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Failed(Error),
    /// It failed lately, with `error`, and is not started again for `wait`.
    BackingOff {
        error: Error,
        wait: Duration,
    },
    /// Other programs and the `pinned` models leave only `available` of the pool.
    MemoryHeld {
        pool: PoolId,
        need: Size,
        available: Size,
        pinned: Vec<ProcessKey>,
    },
    /// Likewise for the host's RAM.
    RamHeld {
        need: Size,
        available: Size,
        pinned: Vec<ProcessKey>,
    },
    /// It has run out of memory with this much free, and evictions would give it no more.
    RanOut(Size),
    /// Pinned models fill `--models-max`, or hold a GPU whose memory is unknown.
    Pinned(Vec<ProcessKey>),
    /// A preload would have had to evict.
    NoRoom,
    NotLoaded,
    Loading,
    AlreadyRunning,
    Unloaded,
    Reserved,
    ShuttingDown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Downloading,
    Loading,
    Loaded(InstanceId),
}
