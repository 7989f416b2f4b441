//! Codex's `config.toml`, which holds the limits of one model.

use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike, Value};

use super::error::MergeError;
use super::setup::{KEY_VARIABLE, NAME, Setup};

/// Points Codex at the gateway, and at one of its models.
pub fn merge(setup: &Setup, text: &str) -> Result<String, MergeError> {
    let mut document = text.parse::<DocumentMut>().map_err(|error| {
        // The error's own text quotes the line, which may hold a secret.
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        MergeError::Syntax("TOML", format!("{} on line {line}", error.message()))
    })?;
    let root = document.as_table_mut();
    let model = setup.only_model(root.get("model").and_then(Item::as_str));
    set(root, "model", model.id.as_str());
    set(root, "model_provider", NAME);
    let context = model.limits.map(|limits| limits.context);
    let input = model.limits.map(|limits| limits.input());
    for (key, tokens) in
        [("model_context_window", context), ("model_auto_compact_token_limit", input)]
    {
        match tokens.and_then(|tokens| i64::try_from(tokens).ok()) {
            Some(tokens) => set(root, key, tokens),
            None => {
                root.remove(key);
            }
        }
    }
    // It is a tool that the server would have to run.
    set(root, "web_search", "disabled");
    set(table(root, "features")?, "view_image", model.sees);

    let provider = table(table(root, "model_providers")?, NAME)?;
    set(provider, "name", NAME);
    set(provider, "base_url", setup.openai_url());
    set(provider, "wire_api", "responses");
    // Unlike `env_key`, this does without the variable.
    set(provider, "env_http_headers", InlineTable::from_iter([("x-api-key", KEY_VARIABLE)]));
    Ok(document.to_string())
}

/// Sets a value, and keeps the comments around the old one.
fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    let item = table.entry(key).or_insert(Item::None);
    let mut value = value.into();
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = Item::Value(value);
}

/// The table under `key`, which is made if it is absent.
fn table<'a>(
    parent: &'a mut dyn TableLike,
    key: &str,
) -> Result<&'a mut dyn TableLike, MergeError> {
    if !parent.contains_key(key) {
        let mut new = Table::new();
        new.set_implicit(true);
        parent.insert(key, Item::Table(new));
    }
    parent
        .get_mut(key)
        .and_then(Item::as_table_like_mut)
        .ok_or(MergeError::shape("a table", Some(key)))
}
