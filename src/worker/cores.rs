//! What Linux tells of the cores on which this process may run, and how it schedules the process's threads there.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use uuid::Uuid;

use crate::model::numa::CpuSet;

/// The unit of `/proc/stat`.
const TICK: Duration = Duration::from_millis(10);

/// A container's CPU quota is left out of account, since nobody else competes for it.
pub struct Cores {
    /// The same for all processes that have these cores, in any container.
    pub id: Uuid,
    numbers: CpuSet,
}

/// Both only grow.
#[derive(Clone, Copy)]
pub struct Times {
    /// By this process.
    pub used: Duration,
    /// Summed over the cores.
    pub idle: Duration,
}

impl Cores {
    /// `None` without Linux's `/proc`.
    pub fn own() -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().parse().ok()?;
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?.trim();
        let allowed: CpuSet = list.parse().ok()?;
        // A virtual machine's list can hold cores that might be plugged in later.
        let online: CpuSet = idle_ticks(&fs::read_to_string("/proc/stat").ok()?).map(|(core, _)| core).collect();
        let numbers = Some(allowed.intersection(&online)).filter(|numbers| !numbers.is_empty())?;
        Some(Self { id: Uuid::new_v5(&boot, list.as_bytes()), numbers })
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    pub fn times(&self) -> Option<Times> {
        let stat = fs::read_to_string("/proc/stat").ok()?;
        let idle: u64 = idle_ticks(&stat).filter(|(core, _)| self.numbers.contains(*core)).map(|(_, idle)| idle).sum();
        Some(Times { used: clock_gettime(ClockId::ProcessCPUTime).try_into().ok()?, idle: TICK.mul_f64(idle as f64) })
    }
}

/// By core. One that waits for a disk is idle too.
fn idle_ticks(stat: &str) -> impl Iterator<Item = (u16, u64)> {
    stat.lines().filter_map(|line| {
        let (core, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        Some((core.parse().ok()?, times.split(' ').skip(3).take(2).filter_map(|it| it.parse::<u64>().ok()).sum()))
    })
}

/// Under `SCHED_BATCH` a thread that is woken does not interrupt the one that runs, so a batch stays together on its
/// way from thread to thread. A sandbox may forbid the change, which costs only CPU.
#[cfg(target_os = "linux")]
pub fn use_batch_policy(is_on: bool) {
    use std::sync::LazyLock;

    use os_scheduler::{Policy, set_policy};

    // A policy that the operator has chosen stays. It is the 41st field, and the second is a name in brackets.
    static BEGAN_AS_USUAL: LazyLock<bool> = LazyLock::new(|| {
        fs::read_to_string("/proc/self/stat")
            .is_ok_and(|stat| stat.rsplit(") ").next().and_then(|rest| rest.split(' ').nth(41 - 3)) == Some("0"))
    });
    if *BEGAN_AS_USUAL {
        let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        for thread in threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            let _ = set_policy(thread, if is_on { Policy::Batch } else { Policy::Other }, 0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn use_batch_policy(_: bool) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_is_read_for_each_core_and_not_from_their_sum() {
        let stat = "cpu  30 0 7 300 30 0 2 0 0 0\ncpu0 10 0 3 100 10 0 1 0 0 0\ncpu12 20 0 4 200 20 0 1 0 0 0\nintr 9 8 7 6 5\n";
        assert_eq!(idle_ticks(stat).collect::<Vec<_>>(), [(0, 110), (12, 220)]);
    }
}
