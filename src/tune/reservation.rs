//! Having the cards to oneself: no other measurement runs, and no gateway has a model loaded.

use std::fs::File;

use http_body_util::BodyExt;
use serde_json::Value;
use tracing::info;

use crate::backend::exchange::UpstreamBody;
use crate::base::error::Error;
use crate::state::running_gateways::{self, GatewayAddress};
use crate::state::store::Store;

/// The kernel closes these however the process ends, and that ends the reservations.
pub struct Exclusive {
    _lock: Option<File>,
    _reservations: Vec<UpstreamBody>,
}

impl Exclusive {
    /// `elsewhere` is where a gateway with another state folder would listen.
    pub async fn take(store: &Store, elsewhere: Option<GatewayAddress>) -> Result<Self, Error> {
        let lock = running_gateways::measuring_file(store).ok();
        if lock.as_ref().is_some_and(|lock| lock.try_lock().is_err()) {
            return Err(Error::retryable(
                "another `warmbunk tune` or `bench` is running",
                "wait for it to finish",
            ));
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

/// Its first line comes when every engine has gone. A gateway that has shut down is out of the way too.
async fn reserve(gateway: &GatewayAddress) -> Result<UpstreamBody, Error> {
    let opened = gateway.open("/api/reservation", Some(Value::Null)).await;
    let mut answer = opened.map_err(|error| Error {
        cause: format!("the card cannot be reserved: {}", error.summary()),
        ..error
    })?;
    answer.frame().await;
    Ok(answer)
}
