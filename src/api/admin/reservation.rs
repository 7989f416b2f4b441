//! `POST /api/reservation`: the caller has the cards to itself for as long as it stays connected.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::Response;
use futures_util::stream;

use crate::api::App;
use crate::base::error::Error;

/// The body's one line comes when every engine has gone.
pub async fn reserve(app: &App) -> Result<Response, Error> {
    let reservation = app.gateway.reserve().await?;
    let lines = stream::unfold(reservation, |mut reservation| async {
        reservation.until_clear().await.then_some((Ok::<_, Infallible>("reserved\n"), reservation))
    });
    Ok(Response::new(Body::from_stream(lines)))
}
