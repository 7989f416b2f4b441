//! The host's RAM, within the limits of this process's cgroup and of those above it.

use std::path::{Path, PathBuf};

use super::procfs::{field, kib_field, number_in};
use crate::base::devices::Ram;
use crate::base::units::Size;

pub fn read(root: &Path) -> Option<Ram> {
    let text = |path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let (meminfo, zfs) = (text("proc/meminfo"), text("proc/spl/kstat/zfs/arcstats"));
    let kib = |name| kib_field(&meminfo, name);
    // ZFS gives its cache back on demand, but the kernel does not count it as available.
    let [cache, least_cache] = ["size", "c_min"].map(|name| Size(field(&zfs, name).unwrap_or(0)));
    let mut ram = Ram {
        total: kib("MemTotal:")?,
        available: kib("MemAvailable:")? + (cache - least_cache),
        free_swap: kib("SwapFree:").unwrap_or_default(),
    };
    for group in groups(root, &text("proc/self/cgroup")) {
        confine(&mut ram, &group);
    }
    Some(ram)
}

/// In a container the path may be the host's, and then only the top of the tree exists.
fn groups(root: &Path, memberships: &str) -> Vec<PathBuf> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let tree = match controllers {
            "" => root.join("sys/fs/cgroup"),
            "memory" => root.join("sys/fs/cgroup/memory"),
            _ => return None,
        };
        let upwards = Path::new(path.trim_start_matches('/')).ancestors();
        Some(upwards.map(|group| tree.join(group)).collect::<Vec<_>>())
    };
    memberships.lines().filter_map(of_line).flatten().collect()
}

/// Each figure under its name in cgroup v2, and in v1.
fn confine(ram: &mut Ram, group: &Path) {
    let sizes = |names: &[&str]| {
        names.iter().filter_map(|name| number_in(&group.join(name))).map(Size).min()
    };
    if let Some(most) = sizes(&["memory.swap.max"]) {
        ram.free_swap =
            ram.free_swap.min(most - sizes(&["memory.swap.current"]).unwrap_or_default());
    }
    let limit = sizes(&["memory.max", "memory.limit_in_bytes"]);
    let Some(limit) = limit.filter(|limit| *limit < Size::mib(1 << 30)) else {
        return;
    };
    let used = sizes(&["memory.current", "memory.usage_in_bytes"]).unwrap_or_default();
    let stat = std::fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
    let cached = ["active_file", "inactive_file"]
        .map(|name| field(&stat, &format!("total_{name}")).or(field(&stat, name)).unwrap_or(0));
    ram.total = ram.total.min(limit);
    ram.available = ram.available.min(limit - (used - cached.into_iter().map(Size).sum()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_mib(more: &[(&str, &str)]) -> [u64; 3] {
        let meminfo = "MemTotal: 32768000 kB\nMemAvailable: 20480000 kB\nSwapFree: 1024000 kB\n";
        let root = crate::platform::procfs::files(&[&[("proc/meminfo", meminfo)], more].concat());
        let Ram { total, available, free_swap } = read(root.path()).unwrap();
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
    fn the_cache_of_zfs_is_available() {
        assert_eq!(in_mib(&[]), [32000, 20000, 1000]);
        let stats = "name type data\nc_min 4 1073741824\nsize 4 3221225472\n";
        assert_eq!(in_mib(&[("proc/spl/kstat/zfs/arcstats", stats)]), [32000, 22048, 1000]);
    }
}
