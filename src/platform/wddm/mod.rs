//! GPU memory as Windows' display driver model, WDDM, accounts for it, whoever made the card.

pub mod figures;
#[cfg(not(windows))]
mod other;
#[cfg(windows)]
mod windows;

#[cfg(not(windows))]
pub use self::other::*;
#[cfg(windows)]
pub use self::windows::*;
