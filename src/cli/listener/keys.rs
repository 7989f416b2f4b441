//! The API keys, from `--api-key` and `--api-key-file`.

use std::path::Path;

use crate::base::error::Error;

const FILE_HINT: &str = "point --api-key-file at a UTF-8 file with one key a line";

/// All keys from the flag (`given`) and from the file. Naming a file and ending up with no key is
/// an error.
pub fn api_keys(given: &[String], file: Option<&Path>) -> Result<Vec<String>, Error> {
    let mut keys = trimmed(given.iter().map(String::as_str));
    if let Some(path) = file {
        keys.extend(keys_in(path)?);
        // Serving everyone is not what the owner of an empty key file wants.
        if keys.is_empty() {
            return Err(empty_file_error(path));
        }
    }
    Ok(keys)
}

/// A warning for each source of keys that was named and gives none, as `--api-key "$UNSET"` does.
pub fn empty_key_warnings(given: &[String], file: Option<&Path>) -> Vec<Error> {
    let mut warnings = Vec::new();
    let has_flag_keys = !trimmed(given.iter().map(String::as_str)).is_empty();
    if !given.is_empty() && !has_flag_keys {
        let effect = if file.is_some() { "it adds no key" } else { "clients need NO API KEY" };
        warnings.push(Error::permanent(
            format!("--api-key or LLAMA_API_KEY is empty, so {effect}"),
            "give it a key, or leave it out",
        ));
    }
    if let Some(path) = file
        && has_flag_keys
        && path.is_file()
        && keys_in(path).is_ok_and(|keys| keys.is_empty())
    {
        warnings.push(empty_file_error(path));
    }
    warnings
}

/// Reads a file with one key a line. A line that starts with `#` is a comment.
fn keys_in(path: &Path) -> Result<Vec<String>, Error> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        Error::permanent(format!("cannot read {}: {error}", path.display()), FILE_HINT)
    })?;
    let mut keys = trimmed(text.trim_start_matches('\u{feff}').lines());
    keys.retain(|line| !line.starts_with('#'));
    Ok(keys)
}

/// The keys without the blanks around them, and without the empty ones.
fn trimmed<'a>(keys: impl Iterator<Item = &'a str>) -> Vec<String> {
    keys.map(str::trim).filter(|key| !key.is_empty()).map(str::to_owned).collect()
}

fn empty_file_error(path: &Path) -> Error {
    Error::permanent(format!("{} holds no key", path.display()), FILE_HINT)
}
