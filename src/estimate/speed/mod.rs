//! How fast a section will generate, from its header, its placement and the machine.
//!
//! Generating a token reads every weight that it uses once, so its time is mostly bytes over
//! bandwidth.
//!
//! 1. [`work`] counts what one token reads of each GPU and of RAM.
//! 2. [`cost`] turns that into seconds, by the machine's [`bandwidth`]s and a few constants that
//!    are fitted to published measurements.
//! 3. [`correction`] bends those seconds to the replies that this machine has given, which
//!    [`record`] keeps. It also says how sure the result is.
//! 4. [`forecast`] joins the three.

pub mod bandwidth;
pub mod correction;
pub mod cost;
pub mod forecast;
pub mod record;
pub mod work;
