//! One reading of the GPUs, as Windows gives it.

use crate::base::units::Size;

/// A GPU, as DXGI describes it.
pub struct Adapter {
    /// The high and the low half of its id, which changes at each boot.
    pub luid: (u32, u32),
    /// Its maker's number on the PCI bus.
    pub vendor_id: u32,
    pub name: String,
    /// Its own memory.
    pub dedicated: Size,
}

/// A performance counter's value for each of its instances, by the instance's name.
pub type Instances = Vec<(String, Size)>;

/// The GPUs, and the counters of their memory.
pub struct Figures {
    pub adapters: Vec<Adapter>,
    /// What is in use of each GPU. A name is `luid_0xHIGH_0xLOW_phys_0`.
    pub in_use: Instances,
    /// What each process holds of each GPU. A name is `pid_PID_luid_0xHIGH_0xLOW_phys_0`.
    pub dedicated: Instances,
    /// The RAM that each GPU uses for each process, under the same names.
    pub shared: Instances,
}
