//! `POST /api/reservation`: the caller has the cards to itself for as long as it stays connected.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::stream;

use crate::api::app::AppState;
use crate::base::error::Error;

/// Reserves the cards. The body owns the reservation, and sends one line when every engine has gone.
pub async fn reserve(State(app): AppState) -> Result<Response, Error> {
    let reservation = app.gateway.reserve().await?;
    let lines = stream::unfold(reservation, |mut reservation| async {
        let is_clear = reservation.until_clear().await;
        is_clear.then_some((Ok::<_, Infallible>("reserved\n"), reservation))
    });
    Ok(Response::new(Body::from_stream(lines)))
}
