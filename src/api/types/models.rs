//! The JSON of `POST /models/load` and `POST /models/unload`, which is that of llama-server's router.

use serde::{Deserialize, Serialize};

/// The request to load or to unload a model.
#[derive(Serialize)]
pub struct ModelOrder<'a> {
    /// A section's name or alias.
    pub model: &'a str,
}

/// The reply to a [`ModelOrder`] that has been accepted.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Accepted {
    pub success: bool,
}
