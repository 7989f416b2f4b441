//! The memory that `plan` and `list` judge a section's fit by: what a load would find now.

use crate::api::types::ROOM_PATH;
use crate::base::devices::CardReading;
use crate::cli::args::SourceArgs;
use crate::cli::sources::running_gateway;
use crate::planner::machine::Machine;
use crate::schedule::room::Room;

/// The room as the running gateway sees it, since only that knows which models it would evict.
/// Without one, it is the room that a new gateway would have once all engines were stopped.
pub async fn room_now(source: &SourceArgs, machine: &Machine, readings: &[CardReading]) -> Room {
    if let Some(gateway) = running_gateway(source)
        && let Ok(room) = gateway.control.client().get(ROOM_PATH).await
    {
        return room;
    }
    machine.room_without_engines(readings)
}
