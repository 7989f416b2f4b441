//! Pretend NVIDIA cards, kept in files so that a test and both stand-ins see the same ones.
//!
//! `cards/N/card.json` describes card N. A process takes some of its memory by giving
//! `cards/N/held/PID` a byte for each MiB, and locking that file until the process ends.

// Each of the three programs that share this file uses a part of it.
#![allow(dead_code)]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const NAME: &str = "Pretend GPU";

/// The program that holds [`Card::other_mib`]. No process has so high an id, so nothing that runs
/// on this machine is taken for it.
pub const OTHER_PID: u32 = 5_000_000;

/// One card, and how its driver behaves.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Card {
    /// Its place among the cards, from 0.
    pub index: u32,
    pub total_mib: u64,
    /// The memory held by a program that is not the gateway's.
    pub other_mib: u64,
    /// How long an ended process's memory stays in use after its end is first noticed.
    pub release_ms: u64,
    /// Whether the driver lists no processes, as in a container or under WSL.
    pub hides_processes: bool,
    /// Whether the driver fails to read its memory.
    pub is_lost: bool,
}

/// The running test's folder.
pub fn folder() -> PathBuf {
    std::env::var_os("STAND_IN_DIR").unwrap_or_default().into()
}

fn card_folder(test_folder: &Path, index: u32) -> PathBuf {
    test_folder.join(format!("cards/{index}"))
}

impl Card {
    /// The running test's card with this index, if it has one.
    pub fn read(index: u32) -> Option<Self> {
        let text = fs::read(card_folder(&folder(), index).join("card.json")).ok()?;
        serde_json::from_slice(&text).ok()
    }

    /// All of the running test's cards.
    pub fn all() -> Vec<Self> {
        (0..).map_while(Self::read).collect()
    }

    /// Adds the card to a test, or replaces the one with its index.
    pub fn write(&self, test_folder: &Path) -> std::io::Result<()> {
        let own = card_folder(test_folder, self.index);
        fs::create_dir_all(own.join("held"))?;
        fs::write(own.join("card.new"), serde_json::to_vec(self)?)?;
        fs::rename(own.join("card.new"), own.join("card.json"))
    }

    fn path(&self, name: &str) -> PathBuf {
        card_folder(&folder(), self.index).join(name)
    }

    /// Takes memory for this process, for as long as the returned file is open.
    pub fn take(&self, mib: u64) -> std::io::Result<File> {
        let pid = std::process::id().to_string();
        let draft = self.path(&pid);
        let file = File::create(&draft)?;
        file.set_len(mib)?;
        file.lock()?;
        fs::rename(draft, self.path("held").join(pid))?;
        Ok(file)
    }

    pub fn free_mib(&self) -> u64 {
        self.usage().0
    }

    /// The free MiB, and each live process with its MiB.
    pub fn usage(&self) -> (u64, Vec<(u32, u64)>) {
        let mut used = self.other_mib;
        let mut live = Vec::new();
        for entry in fs::read_dir(self.path("held")).into_iter().flatten().flatten() {
            let path = entry.path();
            let mib = fs::metadata(&path).map_or(0, |file| file.len());
            let pid = entry.file_name().to_string_lossy().parse().unwrap_or(0);
            if File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err()) {
                live.push((pid, mib));
            } else if !self.lingers(pid) {
                let _ = fs::remove_file(&path);
                let _ = fs::remove_file(self.path(&format!("{pid}.ended")));
                continue;
            }
            used += mib;
        }
        (self.total_mib.saturating_sub(used), live)
    }

    /// Whether the memory of a process that has ended is still in use.
    fn lingers(&self, pid: u32) -> bool {
        let noticed = self.path(&format!("{pid}.ended"));
        let _ = File::create_new(&noticed);
        let age = fs::metadata(noticed).and_then(|about| about.modified()).map(|at| at.elapsed());
        age.is_ok_and(|age| age.unwrap_or_default() < Duration::from_millis(self.release_ms))
    }
}
