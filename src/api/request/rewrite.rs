//! Changing a request's body as its section asks: the model's name, and `gateway.strip`,
//! `gateway.default` and `gateway.force`.
//!
//! A JSON body is passed over once. The members that no rule names are copied as they are written.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, json};

use super::body::out_of_memory;
use super::budget::{Account, guarded};
use super::fields::invalid_json;
use super::form;
use super::object::{for_each_member, json_text};
use crate::base::error::Error;
use crate::config::rewrite::Rewrite;

/// One change to a field.
#[derive(Clone, Debug)]
pub struct Edit {
    /// The keys that lead to the field, outermost first.
    path: Vec<String>,
    action: Action,
}

#[derive(Clone, Debug)]
enum Action {
    Strip,
    /// Sets the field if it is missing or `null`.
    Default(Value),
    Force(Value),
}

impl Edit {
    /// The edits of a section's three filters, in the order in which they apply.
    pub fn filters(rewrite: &Rewrite) -> Vec<Self> {
        let edit = |path: &Vec<String>, action| Self { path: path.clone(), action };
        let strip = rewrite.strip.iter().map(|path| edit(path, Action::Strip));
        let default =
            rewrite.default.iter().map(|(path, value)| edit(path, Action::Default(value.clone())));
        let force =
            rewrite.force.iter().map(|(path, value)| edit(path, Action::Force(value.clone())));
        strip.chain(default).chain(force).collect()
    }

    /// The edit that sets the model's name.
    pub fn model(name: &str) -> Self {
        Self { path: vec!["model".to_owned()], action: Action::Force(json!(name)) }
    }

    /// The member of the body that it changes, or that it changes a part of.
    pub fn key(&self) -> &str {
        self.path.first().map_or("", String::as_str)
    }

    /// What becomes of a member's value. `None` stands for a member that is absent.
    fn apply(&self, value: Option<String>) -> Result<Option<String>, Error> {
        let is_unset = value.as_deref().is_none_or(|text| text == "null");
        let is_object = value.as_deref().is_some_and(|text| text.starts_with('{'));
        let sets = match &self.action {
            Action::Strip => false,
            Action::Default(_) => is_unset,
            Action::Force(_) => true,
        };
        if self.path.len() == 1 {
            return Ok(match &self.action {
                Action::Strip => None,
                Action::Default(new) | Action::Force(new) if sets => Some(new.to_string()),
                _ => value,
            });
        }
        let parent = match &value {
            Some(text) if is_object => text,
            _ if sets => "{}",
            _ => return Ok(value),
        };
        let inner = Self { path: self.path[1..].to_vec(), action: self.action.clone() };
        edit_object(parent, &[inner]).map(Some)
    }
}

/// A JSON body with `edits` made, charged to `account`. One that is no object stays as it is.
pub fn edit_json(body: &Bytes, edits: &[Edit], account: &Account) -> Result<Bytes, Error> {
    let Some(text) = json_text(body).filter(|text| text.trim_start().starts_with('{')) else {
        return Ok(body.clone());
    };
    let charge = account.reserve(text.len())?;
    Ok(guarded(edit_object(text, edits)?, charge))
}

/// The JSON object `text`, in which the edited members have moved to the end.
fn edit_object(text: &str, edits: &[Edit]) -> Result<String, Error> {
    let mut edited = String::new();
    edited.try_reserve_exact(text.len()).map_err(|_| out_of_memory())?;
    edited.push('{');
    let mut add = |quoted_key: &str, value: &str| {
        let comma = if edited.len() > 1 { "," } else { "" };
        // Exactly, since a string that grows by itself would double a large body.
        edited.reserve_exact(comma.len() + quoted_key.len() + value.len() + ":}".len());
        edited.extend([comma, quoted_key, ":", value]);
    };
    // Of two members with one key the last counts, and the others go.
    let mut named: BTreeMap<&str, Option<&str>> =
        edits.iter().map(|edit| (edit.key(), None)).collect();
    for_each_member(text, |member| match member.key().and_then(|key| named.get_mut(&*key)) {
        Some(value) => *value = Some(member.value),
        None => add(member.quoted_key, member.value),
    })
    .map_err(invalid_json)?;
    for (key, value) in named {
        let mut value = value.map(str::to_owned);
        for edit in edits.iter().filter(|edit| edit.key() == key) {
            value = edit.apply(value)?;
        }
        if let Some(value) = value {
            add(&json!(key).to_string(), &value);
        }
    }
    edited.push('}');
    Ok(edited)
}

/// A multipart form with `name` in its field `model`, and each other byte as it was.
pub fn rename_in_form(
    body: &Bytes,
    boundary: &str,
    name: &str,
    account: &Account,
) -> Result<Bytes, Error> {
    let Ok(Some(old_name)) = form::field(body, boundary, "model") else {
        return Ok(body.clone());
    };
    let start = old_name.as_ptr().addr() - body.as_ptr().addr();
    let pieces = [&body[..start], name.as_bytes(), &body[start + old_name.len()..]];
    let charge = account.reserve(body.len() + name.len())?;
    Ok(guarded(pieces.concat(), charge))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(text: &str, rules: &[(&str, Action)]) -> String {
        let edit = |(path, action): &(&str, Action)| Edit {
            path: path.split('.').map(str::to_owned).collect(),
            action: action.clone(),
        };
        edit_object(text, &rules.iter().map(edit).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn each_rule_changes_its_field_and_no_other() {
        use Action::{Default, Force, Strip};
        for (text, path, action, expected) in [
            (r#"{"a":1,"x":[1.50, 2],"\u0061":2}"#, "a", Strip, r#"{"x":[1.50, 2]}"#),
            (r#" { "a": 1 } "#, "a", Strip, "{}"),
            (r#"{"x":{"a":1}}"#, "a", Strip, r#"{"x":{"a":1}}"#),
            (r#"{"a":{"b":1,"c":2}}"#, "a.b", Strip, r#"{"a":{"c":2}}"#),
            (r#"{"a":3}"#, "a.b", Strip, r#"{"a":3}"#),
            ("{}", "a.b", Strip, "{}"),
            (r#"{"a":1,"a":2}"#, "a", Force(json!("\"")), r#"{"a":"\""}"#),
            (r#"{"a":{"c":2}}"#, "a.b", Force(json!(1)), r#"{"a":{"c":2,"b":1}}"#),
            (r#"{"a":3}"#, "a.b.c", Force(json!(1)), r#"{"a":{"b":{"c":1}}}"#),
            (r#"{"a":0}"#, "a", Default(json!(1)), r#"{"a":0}"#),
            (r#"{"a":null}"#, "a", Default(json!(1)), r#"{"a":1}"#),
            ("{}", "a.b", Default(json!(1)), r#"{"a":{"b":1}}"#),
            (r#"{"a":{"b":false}}"#, "a.b", Default(json!(1)), r#"{"a":{"b":false}}"#),
            (r#"{"a":3}"#, "a.b", Default(json!(1)), r#"{"a":3}"#),
        ] {
            assert_eq!(edited(text, &[(path, action)]), expected, "{path} in {text}");
        }
    }

    #[test]
    fn rules_for_one_member_apply_in_turn() {
        let rules = [
            ("a", Action::Strip),
            ("a.b", Action::Default(json!(1))),
            ("a.c", Action::Force(json!(2))),
        ];
        assert_eq!(edited(r#"{"a":{"b":0,"d":0}}"#, &rules), r#"{"a":{"b":1,"c":2}}"#);
    }
}
