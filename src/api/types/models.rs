//! The JSON of the orders to load, unload and download a model, which is that of llama-server's router.

use serde::{Deserialize, Serialize};

/// The request to load or to unload a model.
#[derive(Serialize)]
pub struct ModelOrder<'a> {
    /// A section's name or alias.
    pub model: &'a str,
}

/// The request to download a model.
#[derive(Deserialize)]
pub struct DownloadOrder {
    /// `USER/REPO[:QUANT]`.
    pub model: Option<String>,
    /// The kinds of companion file to fetch with it. `None` for the projector.
    pub sidecars: Option<Vec<String>>,
}

/// The reply to an order that has been accepted.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Accepted {
    pub success: bool,
}
