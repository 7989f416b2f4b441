//! Groups and the matrix. warmbunk decides by memory which models run together, so all that
//! remains of them is a pin for a model that must stay.

use std::collections::HashMap;

use super::node::{Field, Node};
use super::reader::Reader;
use super::source::Place;
use crate::base::diagnostic::shorten;

const BY_MEMORY: &str = "models that fit together run together, and the others take turns";

/// What groups and the matrix come to.
#[derive(Default)]
pub struct Routing {
    /// The models of persistent groups, each with where it is listed.
    pub pinned: HashMap<String, Place>,
    /// Whether the config lets any models run together.
    pub allows_several: bool,
}

impl Routing {
    pub fn read(reader: &mut Reader, root: &Node) -> Self {
        let find = |key| root.get(key).or(root.find(&["routing", "router", "settings", key]));
        let mut routing = Self::default();
        if let Some(groups) = find("groups") {
            let message = "of `groups`, only `persistent` counts".to_owned();
            reader.note(groups.place, message, BY_MEMORY);
            for group in reader.map(Some(groups)) {
                routing.add_group(reader, group);
            }
        }
        for field in [find("matrix"), root.get("capacity")].into_iter().flatten() {
            reader.note(field.place, format!("`{}` is left out", field.key), BY_MEMORY);
            routing.allows_several = true;
        }
        if let Some(field) = root.get("routing") {
            reader.note_other_keys(
                &field.node,
                &["router"],
                &[(&["scheduler"], "`gateway.patience` says how long a model may keep its turn")],
            );
        }
        routing
    }

    fn add_group(&mut self, reader: &mut Reader, group: &Field) {
        let node = &group.node;
        reader.note_other_keys(node, &["members", "swap", "exclusive", "persistent"], &[]);
        let members = reader.list(node.get("members"));
        let swaps = reader.switch(node.get("swap")).unwrap_or(true);
        let is_exclusive = reader.switch(node.get("exclusive")).unwrap_or(true);
        let is_persistent = reader.switch(node.get("persistent")).unwrap_or(false);
        self.allows_several |= !swaps || !is_exclusive || is_persistent;
        if is_persistent && swaps && members.len() > 1 {
            let name = shorten(&group.key);
            let message = format!("the group `{name}` gets no pins, since its models take turns");
            reader.warn(
                group.place,
                message,
                "keep one of them with `gateway.pin`, or `swap: false`",
            );
        } else if is_persistent {
            self.pinned.extend(members);
        }
    }
}
