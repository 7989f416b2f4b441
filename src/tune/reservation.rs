//! Having the cards to oneself: no other measurement runs, and no gateway has a model loaded.

use std::fs::File;

use tracing::info;

use crate::api::client::HeldReservation;
use crate::base::error::Error;
use crate::state::running_gateways::{self, GatewayAddress};
use crate::state::store::Store;

/// A guard that keeps other measurements and all gateways off the cards. It holds only a file and
/// connections, which the kernel closes however the process ends.
pub struct Exclusive {
    _lock: Option<File>,
    _reservations: Vec<HeldReservation>,
}

impl Exclusive {
    /// Waits until every gateway has unloaded its models. `elsewhere` is where a gateway with
    /// another state folder would listen.
    pub async fn take(store: &Store, elsewhere: Option<GatewayAddress>) -> Result<Self, Error> {
        let lock = running_gateways::measuring_file(store).ok();
        if let Some(file) = &lock {
            file.try_lock().map_err(|_| {
                let cause = "another `warmbunk tune` or `bench` is running";
                Error::retryable(cause, "wait for it to finish")
            })?;
        }
        let mut gateways = running_gateways::running(store);
        if let Some(other) = elsewhere
            && gateways.iter().all(|known| known.address.port() != other.address.port())
            && other.is_warmbunk().await
        {
            gateways.push(other);
        }
        let mut reservations = Vec::new();
        for gateway in &gateways {
            info!(
                "waiting for the gateway at {} to finish its answers and unload",
                gateway.address
            );
            reservations.push(reserve(gateway).await?);
        }
        Ok(Self { _lock: lock, _reservations: reservations })
    }
}

async fn reserve(gateway: &GatewayAddress) -> Result<HeldReservation, Error> {
    gateway.client().reserve().await.map_err(|error| Error {
        cause: format!("the card cannot be reserved: {}", error.summary()),
        ..error
    })
}
