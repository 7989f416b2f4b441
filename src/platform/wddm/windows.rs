//! The calls to DXGI and to the performance counters, PDH. Neither needs an administrator's rights.
#![allow(unsafe_code)]

use windows::Win32::Graphics::Dxgi::{CreateDXGIFactory1, DXGI_ADAPTER_DESC1, IDXGIFactory1};
use windows::Win32::System::Performance::{
    PDH_CSTATUS_NEW_DATA, PDH_CSTATUS_VALID_DATA, PDH_FMT_COUNTERVALUE_ITEM_W, PDH_FMT_LARGE,
    PDH_HCOUNTER, PDH_HQUERY, PDH_MORE_DATA, PdhAddEnglishCounterW, PdhCloseQuery,
    PdhCollectQueryData, PdhGetFormattedCounterArrayW, PdhOpenQueryW,
};
use windows::core::{HSTRING, PCWSTR};

use super::figures::{Adapter, Figures, Instances};
use crate::base::units::Size;

const SUCCESS: u32 = 0;

/// The counters, in the order of [`Figures`]' fields. Windows translates their names, so they are
/// added by the English ones.
const PATHS: [&str; 3] = [
    r"\GPU Adapter Memory(*)\Dedicated Usage",
    r"\GPU Process Memory(*)\Dedicated Usage",
    r"\GPU Process Memory(*)\Shared Usage",
];

/// An open query for the counters of GPU memory. Every call may block.
pub struct Counters {
    query: PDH_HQUERY,
    handles: [PDH_HCOUNTER; 3],
}

impl Counters {
    /// `None` where Windows has no such counters, or they are turned off.
    pub fn open() -> Option<Self> {
        let mut query = PDH_HQUERY::default();
        // SAFETY: a null source means live data, and `query` is a local.
        if unsafe { PdhOpenQueryW(PCWSTR::null(), 0, &mut query) } != SUCCESS {
            return None;
        }
        let mut counters = Self { query, handles: Default::default() };
        for (path, handle) in PATHS.into_iter().zip(&mut counters.handles) {
            // SAFETY: the query is open, and both pointers outlive the call.
            if unsafe { PdhAddEnglishCounterW(query, &HSTRING::from(path), 0, handle) } != SUCCESS {
                return None;
            }
        }
        Some(counters)
    }

    /// Reads all GPUs, and the processes that use them now.
    pub fn read(&self) -> Option<Figures> {
        // SAFETY: the query is open.
        if unsafe { PdhCollectQueryData(self.query) } != SUCCESS {
            return None;
        }
        let [in_use, dedicated, shared] =
            self.handles.map(|handle| instances(handle).unwrap_or_default());
        Some(Figures { adapters: adapters()?, in_use, dedicated, shared })
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        // SAFETY: the query is open, and its counters go with it.
        unsafe { PdhCloseQuery(self.query) };
    }
}

/// The values that were last collected for a counter of an open query.
fn instances(counter: PDH_HCOUNTER) -> Option<Instances> {
    let (mut bytes, mut count) = (0, 0);
    // SAFETY: without a buffer, it only tells the size.
    let status = unsafe {
        PdhGetFormattedCounterArrayW(counter, PDH_FMT_LARGE, &mut bytes, &mut count, None)
    };
    if status != PDH_MORE_DATA {
        return None;
    }
    // The names are put behind the items, in the same buffer.
    let length = (bytes as usize).div_ceil(size_of::<PDH_FMT_COUNTERVALUE_ITEM_W>());
    let mut items = vec![PDH_FMT_COUNTERVALUE_ITEM_W::default(); length];
    let buffer = Some(items.as_mut_ptr());
    // SAFETY: the buffer has at least `bytes` bytes.
    let status = unsafe {
        PdhGetFormattedCounterArrayW(counter, PDH_FMT_LARGE, &mut bytes, &mut count, buffer)
    };
    if status != SUCCESS {
        return None;
    }
    let read = |item: &PDH_FMT_COUNTERVALUE_ITEM_W| {
        if ![PDH_CSTATUS_VALID_DATA, PDH_CSTATUS_NEW_DATA].contains(&item.FmtValue.CStatus) {
            return None;
        }
        // SAFETY: the name lies in `items`, and the value is of the format that was asked for.
        let (name, value) =
            unsafe { (item.szName.to_string(), item.FmtValue.Anonymous.largeValue) };
        Some((name.ok()?, Size(value.try_into().ok()?)))
    };
    Some(items.iter().take(count as usize).filter_map(read).collect())
}

/// The GPUs. The factory is new each time, since it knows only those that it started with.
fn adapters() -> Option<Vec<Adapter>> {
    // SAFETY: these calls take no pointers, and the crate counts the references.
    unsafe {
        let factory: IDXGIFactory1 = CreateDXGIFactory1().ok()?;
        let all = (0..u32::MAX).map_while(|index| factory.EnumAdapters1(index).ok());
        Some(all.filter_map(|adapter| adapter.GetDesc1().ok()).map(describe).collect())
    }
}

fn describe(description: DXGI_ADAPTER_DESC1) -> Adapter {
    let name = String::from_utf16_lossy(&description.Description);
    let luid = description.AdapterLuid;
    Adapter {
        luid: (luid.HighPart.cast_unsigned(), luid.LowPart),
        vendor_id: description.VendorId,
        name: name.split('\0').next().unwrap_or_default().trim().to_owned(),
        dedicated: Size(description.DedicatedVideoMemory as u64),
    }
}
