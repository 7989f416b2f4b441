//! Names and numbers that identify things. Each has its own type, so that none can stand for another.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Defines a type that holds a name. It is cheap to clone, and prints and serialises as its text.
macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

name_type! {
    /// A section's name, which is what clients ask for.
    ModelName
}

name_type! {
    /// A server process that the scheduler can start. Sections that differ only in their defaults
    /// for requests share one, which has the name of the plainest, or of the first with a `+`.
    ProcessKey
}

name_type! {
    /// One pool of memory: a card's UUID or PCI address, or else the engine's description of a GPU.
    PoolId
}

impl ModelName {
    /// The process that runs this section when it shares none.
    pub fn own_process(&self) -> ProcessKey {
        ProcessKey(self.0.clone())
    }
}

/// One run of a process. It is never reused, so a late event cannot be taken for a newer run's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(pub u64);

/// One request, from its arrival to the end of its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// One client's session. All of its requests have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId(pub u64);
