//! Downloads from a stand-in hub.
