//! The buffer sizes that an engine prints while it loads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::units::Size;

/// What an engine has allocated on one device. It is part of the format of `loads/`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Buffers {
    pub weights: Size,
    pub context: Size,
    pub compute: Size,
}

impl Buffers {
    /// What a card holds in full, unless its driver has spilled.
    pub fn weights_and_context(self) -> Size {
        self.weights + self.context
    }

    pub fn total(self) -> Size {
        self.weights_and_context() + self.compute
    }
}

/// The buffers on each device, by the engine's name for it.
pub type DeviceBuffers = BTreeMap<String, Buffers>;

/// Bounds the memory that odd output can take.
const MAX_BUFFER_TYPES: usize = 64;

/// Adds up the buffer sizes in an engine's output.
#[derive(Debug, Default)]
pub struct BufferCounter {
    /// The sums so far. They stay empty during `--fit`'s dry passes, whose models have no size.
    totals: DeviceBuffers,
    /// The largest compute buffer so far, since a context may reserve its own several times. The
    /// key is the reporting function and the buffer type, because the projector has a buffer of its
    /// own.
    reserved: BTreeMap<(String, String), Size>,
}

/// A line such as `load_tensors:   CUDA0 model buffer size =  94.16 MiB`.
struct BufferLine<'a> {
    function: &'a str,
    device: &'a str,
    /// The first word of what the buffer is for.
    kind: &'a str,
    size: Size,
}

impl<'a> BufferLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (subject, figure) = line.split_once(" size = ")?;
        let (function, description) = subject.rsplit_once(": ")?;
        let mut words = description.split_whitespace();
        Some(Self {
            function,
            device: device_of(words.next()?),
            kind: words.next()?,
            size: Size::mib(1).times(figure.split_once(" MiB")?.0.trim().parse().ok()?),
        })
    }
}

/// The device that a type of buffer is on. A device may have several types, and Metal's mapped
/// weights count against the GPU's limit, unlike `CPU_Mapped`.
fn device_of(buffer_type: &str) -> &str {
    match buffer_type.rsplit_once('_') {
        Some((device, "Split" | "Mapped" | "Private")) if device != "CPU" => device,
        _ => buffer_type,
    }
}

impl BufferCounter {
    /// Takes one line of output, and ignores it unless it is about a buffer.
    pub fn push(&mut self, line: &str) {
        if line.contains("constructing llama_context") {
            self.reserved.clear();
        }
        let Some(BufferLine { function, device, kind, size }) = BufferLine::parse(line) else {
            return;
        };
        let is_real = !self.totals.is_empty() || (kind == "model" && size > Size::ZERO);
        if !is_real || self.totals.len().max(self.reserved.len()) >= MAX_BUFFER_TYPES {
            return;
        }
        match kind {
            "model" | "LoRA" | "MoE" => self.buffers_of(device).weights += size,
            "KV" | "RS" | "rotation" | "DSV4" => self.buffers_of(device).context += size,
            // `layer input` and `h_nextn` hand the main model's states to a drafter.
            "layer" | "h_nextn" => self.buffers_of(device).compute += size,
            "compute" => {
                let key = (function.to_owned(), device.to_owned());
                let largest = self.reserved.entry(key).or_default();
                let growth = size - *largest;
                *largest += growth;
                self.buffers_of(device).compute += growth;
            }
            _ => {}
        }
    }

    fn buffers_of(&mut self, device: &str) -> &mut Buffers {
        self.totals.entry(device.to_owned()).or_default()
    }

    /// The sums by buffer type: a device's name, `CPU_Mapped`, `RPC0[host:port]`. Empty if none was
    /// printed.
    pub fn totals(&self) -> DeviceBuffers {
        self.totals.clone()
    }
}

/// Reads the output of `llama-fit-params --fit-print on`: a name and three figures in MiB on each
/// line.
pub fn from_table(text: &str) -> DeviceBuffers {
    let row = |line: &str| {
        let (name, figures) = line.split_once(' ')?;
        let figures = figures.split_whitespace().map(|mib| mib.parse().ok().map(Size::mib));
        let [weights, context, compute] = figures.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some((name.to_owned(), Buffers { weights, context, compute }))
    };
    text.lines().filter_map(row).take(MAX_BUFFER_TYPES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_mib(buffers: &Buffers) -> [u64; 3] {
        [buffers.weights, buffers.context, buffers.compute].map(|size| size.0 >> 20)
    }

    #[test]
    fn a_dry_pass_and_a_second_reservation_are_not_counted_but_a_draft_is() {
        let load = |model, cache, compute| {
            format!(
                "load_tensors:   CUDA0 model buffer size = {model:8.2} MiB\n\
                 llama_context: constructing llama_context\n\
                 llama_kv_cache:  CUDA0 KV buffer size = {cache:8.2} MiB\n\
                 llama_kv_cache: size =  192.00 MiB (  4096 cells)\n\
                 sched_reserve:  CUDA0 compute buffer size = {compute:8.2} MiB\n\
                 sched_reserve:  CUDA0 compute buffer size = {compute:8.2} MiB\n"
            )
        };
        let mut lines = BufferCounter::default();
        for line in [load(0., 0., 98.), load(700., 190., 98.), load(50., 10., 2.)].concat().lines()
        {
            lines.push(line);
        }
        let totals = lines.totals();
        assert_eq!((totals.len(), in_mib(&totals["CUDA0"])), (1, [750, 200, 100]));
    }

    #[test]
    fn every_kind_of_buffer_counts_and_a_projector_has_its_own() {
        let mut lines = BufferCounter::default();
        for line in [
            "load_tensors:        CUDA0 model buffer size =   700.00 MiB",
            "llama_kv_cache:      CUDA0 KV buffer size =   100.00 MiB",
            "init_rotation:      CUDA0 rotation buffer size =     4.00 MiB",
            "llama_dsv4_comp_state:      CUDA0 DSV4 csa state buffer size =    20.00 MiB",
            "sched_reserve:      CUDA0 compute buffer size =   100.00 MiB",
            "layer_inp_dev_alloc:      CUDA0 layer input buffer size =   200.00 MiB (5 layers)",
            "h_nextn_dev_alloc:      CUDA0 h_nextn buffer size =    40.00 MiB",
            "mtmd_context:      CUDA0 compute buffer size =    60.00 MiB",
        ] {
            lines.push(line);
        }
        assert_eq!(in_mib(&lines.totals()["CUDA0"]), [700, 124, 400]);
    }

    #[test]
    fn metals_mapped_weights_are_the_gpus() {
        let types = ["MTL0_Mapped", "MTL0_Private", "CPU_Mapped", "CUDA_Host", "CUDA0_Split"];
        assert_eq!(types.map(device_of), ["MTL0", "MTL0", "CPU_Mapped", "CUDA_Host", "CUDA0"]);
    }

    #[test]
    fn a_table_is_read_strictly() {
        let table = from_table("Vulkan0 706 104 52 \n#1 0x7f in abort ()\nHost 51 0 12 \nx 1 2\n");
        assert_eq!((table.len(), in_mib(&table["Vulkan0"])), (2, [706, 104, 52]));
    }
}
