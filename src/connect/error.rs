//! The error of an edit to a client's config.

/// Why a file is left as it is.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MergeError {
    #[error("is not valid {0}: {1}")]
    Syntax(&'static str, String),
    #[error("has something other than {expected} {place}")]
    Shape { expected: &'static str, place: String },
    #[error("is laid out in a way that warmbunk cannot edit safely")]
    Layout,
    #[error("has no way to hold the name '{0}'")]
    Unwritable(String),
}

impl MergeError {
    /// The error for a value of another type than `expected`, under `key` or at the top.
    pub fn shape(expected: &'static str, key: Option<&str>) -> Self {
        let place = key.map_or("at its top".to_owned(), |key| format!("as `{key}`"));
        Self::Shape { expected, place }
    }
}
