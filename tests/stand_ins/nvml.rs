//! An NVML library for the pretend cards, so that the gateway's real NVML code runs.
//!
//! Like NVML, each function trusts its caller's pointers.
#![allow(unsafe_code, non_snake_case)]

mod card;

use std::ffi::{c_char, c_void};
use std::io::Write;

use card::Card;

const SUCCESS: u32 = 0;
const NOT_SUPPORTED: u32 = 3;
const INSUFFICIENT_SIZE: u32 = 7;
const DRIVER_NOT_LOADED: u32 = 9;
const GPU_IS_LOST: u32 = 15;

/// The driver's own memory, which is counted in the total and never free, as on a real card.
const RESERVED: u64 = 300 << 20;

/// A card's handle, whose address is the card's index plus one.
type Device = *mut c_void;

fn index_of(device: Device) -> u32 {
    device.addr() as u32 - 1
}

#[repr(C)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct Process {
    pid: u32,
    used: u64,
    instances: [u32; 2],
}

unsafe fn copy_text(text: &str, out: *mut c_char) -> u32 {
    let text = format!("{text}\0");
    unsafe { out.copy_from(text.as_ptr().cast(), text.len()) };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    Card::read(0).map_or(DRIVER_NOT_LOADED, |_| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 {
    *count = Card::all().len() as u32;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: &mut Device) -> u32 {
    *device = std::ptr::without_provenance_mut(index as usize + 1);
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetName(_: Device, out: *mut c_char, _length: u32) -> u32 {
    unsafe { copy_text(card::NAME, out) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetUUID(device: Device, out: *mut c_char, _length: u32) -> u32 {
    unsafe { copy_text(&format!("GPU-pretend-{}", index_of(device)), out) }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(device: Device, memory: &mut Memory) -> u32 {
    // For whoever wants to count the readings, and has made the file.
    let readings = std::fs::File::options().append(true).open(card::folder().join("readings"));
    let _ = readings.and_then(|mut file| file.write_all(b"."));
    let Some(card) = Card::read(index_of(device)).filter(|card| !card.is_lost) else {
        return GPU_IS_LOST;
    };
    memory.total = (card.total_mib << 20) + RESERVED;
    memory.reserved = RESERVED;
    memory.free = card.free_mib() << 20;
    memory.used = memory.total - RESERVED - memory.free;
    SUCCESS
}

/// The width in bits is in the test's file `bus-width`. Without it the driver does not tell.
#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryBusWidth(_: Device, width: &mut u32) -> u32 {
    let text = std::fs::read_to_string(card::folder().join("bus-width")).unwrap_or_default();
    let Ok(bits) = text.parse() else {
        return NOT_SUPPORTED;
    };
    *width = bits;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMaxClockInfo(_: Device, clock: u32, megahertz: &mut u32) -> u32 {
    const MEMORY_CLOCK: u32 = 2;
    *megahertz = if clock == MEMORY_CLOCK { 7000 } else { 2100 };
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: Device,
    count: &mut u32,
    out: *mut Process,
) -> u32 {
    let Some(card) = Card::read(index_of(device)).filter(|card| !card.hides_processes) else {
        return NOT_SUPPORTED;
    };
    let (_, mut processes) = card.usage();
    if card.other_mib > 0 {
        processes.push((card::OTHER_PID, card.other_mib));
    }
    let room = *count;
    *count = processes.len() as u32;
    if room < *count {
        return INSUFFICIENT_SIZE;
    }
    for (index, (pid, mib)) in processes.into_iter().enumerate() {
        unsafe { out.add(index).write(Process { pid, used: mib << 20, instances: [u32::MAX; 2] }) };
    }
    SUCCESS
}
