//! The RAM on Linux, within the limits of this process's cgroup and of those above it.

use std::path::{Path, PathBuf};

use crate::base::devices::Ram;
use crate::base::units::Size;
use crate::platform::procfs::{field, kib_field, number_in};

/// A limit of this size or more means none: cgroup v1 writes "unlimited" as a huge number.
const UNLIMITED: Size = Size::mib(1 << 30);

/// The files with a cgroup's hard limit, in v2 and v1.
const HARD_LIMITS: &[&str] = &["memory.max", "memory.limit_in_bytes"];
/// The files with the limits at which the kernel begins to drop a cgroup's cached files.
const CACHE_LIMITS: &[&str] = &["memory.max", "memory.high", "memory.limit_in_bytes"];

/// The RAM and swap that this process can have now.
pub fn current() -> Option<Ram> {
    read(Path::new("/"), HARD_LIMITS)
}

/// The RAM that cached files can fill, those that are cached now included.
pub fn for_page_cache() -> Option<Size> {
    read(Path::new("/"), CACHE_LIMITS).map(|ram| ram.available)
}

/// The machine's whole RAM, whatever a cgroup allows of it.
pub fn installed() -> Option<Size> {
    kib_field(&std::fs::read_to_string("/proc/meminfo").ok()?, "MemTotal:")
}

/// Reads the figures from the `proc` and `sys` folders in `root`. `limits` names the files of a
/// cgroup that count.
fn read(root: &Path, limits: &[&str]) -> Option<Ram> {
    let text_of = |path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let meminfo = text_of("proc/meminfo");
    let zfs_cache = reclaimable_zfs_cache(&text_of("proc/spl/kstat/zfs/arcstats"));
    let mut ram = Ram {
        total: kib_field(&meminfo, "MemTotal:")?,
        available: kib_field(&meminfo, "MemAvailable:")? + zfs_cache,
        free_swap: kib_field(&meminfo, "SwapFree:").unwrap_or_default(),
    };
    for cgroup in cgroup_folders(root, &text_of("proc/self/cgroup")) {
        apply_limits(&mut ram, &cgroup, limits);
    }
    Some(ram)
}

/// The cache that ZFS gives back on demand, which the kernel does not count as available.
fn reclaimable_zfs_cache(arcstats: &str) -> Size {
    let size_of = |name| Size(field(arcstats, name).unwrap_or(0));
    size_of("size") - size_of("c_min")
}

/// The folders of this process's memory cgroup and of all above it. In a container the path in
/// `memberships` may be the host's, and then only the topmost folder exists.
fn cgroup_folders(root: &Path, memberships: &str) -> Vec<PathBuf> {
    let folders_of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let tree = match controllers {
            "" => root.join("sys/fs/cgroup"),
            "memory" => root.join("sys/fs/cgroup/memory"),
            _ => return None,
        };
        let ancestors = Path::new(path.trim_start_matches('/')).ancestors();
        Some(ancestors.map(|cgroup| tree.join(cgroup)).collect::<Vec<_>>())
    };
    memberships.lines().filter_map(folders_of_line).flatten().collect()
}

/// Lowers `ram` to what one cgroup leaves. A figure is looked for under its names in v2 and v1.
fn apply_limits(ram: &mut Ram, cgroup: &Path, limits: &[&str]) {
    let size_in = |files: &[&str]| {
        files.iter().filter_map(|file| number_in(&cgroup.join(file))).map(Size).min()
    };
    if let Some(swap_limit) = size_in(&["memory.swap.max"]) {
        let swap_used = size_in(&["memory.swap.current"]).unwrap_or_default();
        ram.free_swap = ram.free_swap.min(swap_limit - swap_used);
    }
    let limit = size_in(limits).unwrap_or(UNLIMITED);
    if limit >= UNLIMITED {
        return;
    }
    let used = size_in(&["memory.current", "memory.usage_in_bytes"]).unwrap_or_default();
    ram.total = ram.total.min(limit);
    ram.available = ram.available.min(limit - (used - page_cache(cgroup)));
}

/// The cached files that count as a cgroup's use, but that the kernel drops on demand.
fn page_cache(cgroup: &Path) -> Size {
    let stat = std::fs::read_to_string(cgroup.join("memory.stat")).unwrap_or_default();
    let size_of = |name| field(&stat, &format!("total_{name}")).or(field(&stat, name));
    ["active_file", "inactive_file"].into_iter().filter_map(size_of).map(Size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_mib(more: &[(&str, &str)]) -> [u64; 3] {
        let meminfo = "MemTotal: 32768000 kB\nMemAvailable: 20480000 kB\nSwapFree: 1024000 kB\n";
        let root = crate::platform::procfs::files(&[&[("proc/meminfo", meminfo)], more].concat());
        let Ram { total, available, free_swap } = read(root.path(), HARD_LIMITS).unwrap();
        [total, available, free_swap].map(|size| size.0 >> 20)
    }

    #[test]
    fn the_tightest_group_above_the_process_counts() {
        let found = in_mib(&[
            ("proc/self/cgroup", "0::/system.slice/warmbunk.service\n"),
            ("sys/fs/cgroup/system.slice/warmbunk.service/memory.max", "max\n"),
            ("sys/fs/cgroup/system.slice/warmbunk.service/memory.swap.max", "0\n"),
            ("sys/fs/cgroup/system.slice/memory.max", "8589934592\n"),
            ("sys/fs/cgroup/system.slice/memory.current", "4294967296\n"),
            ("sys/fs/cgroup/system.slice/memory.stat", "anon 1\nactive_file 1073741824\n"),
        ]);
        assert_eq!(found, [8192, 5120, 0]);
    }

    #[test]
    fn a_container_on_cgroup_v1_sees_its_limit_at_the_top() {
        let found = in_mib(&[
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1073741824\n"),
        ]);
        assert_eq!(found, [2048, 1024, 1000]);
    }

    #[test]
    fn a_soft_limit_bounds_only_the_page_cache() {
        let root = crate::platform::procfs::files(&[
            ("proc/meminfo", "MemTotal: 32768000 kB\nMemAvailable: 20480000 kB\n"),
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/memory.high", "2147483648\n"),
        ]);
        let available = |limits| read(root.path(), limits).unwrap().available;
        assert_eq!([HARD_LIMITS, CACHE_LIMITS].map(available), [20000, 2048].map(Size::mib));
    }

    #[test]
    fn the_cache_of_zfs_is_available() {
        assert_eq!(in_mib(&[]), [32000, 20000, 1000]);
        let stats = "name type data\nc_min 4 1073741824\nsize 4 3221225472\n";
        assert_eq!(in_mib(&[("proc/spl/kstat/zfs/arcstats", stats)]), [32000, 22048, 1000]);
    }
}
