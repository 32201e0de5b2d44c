//! Holds a tenant's processes to their memory, their number and their scratch space, with no need
//! for cgroups. One thread looks at `/proc` for as long as any tenant has a process.
//!
//! Each child is given a tag, as its value of a limit that Linux no longer uses. All that it starts
//! inherits the tag and cannot change it, so leaving the process group hides nothing.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    hash::{BuildHasher, RandomState},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit, setpriority_process};

use crate::installation::entries;

const LOOK_EVERY: Duration = Duration::from_millis(200);
const LOOKS_PER_SCRATCH_CHECK: u64 = 25;
const PROCESSES_MAX: usize = 256;
const SCRATCH_BYTES_MAX: u64 = 1024 * 1024 * 1024;
const SCRATCH_FILES_MAX: u64 = 100_000;
/// Reserved memory counts against `RLIMIT_DATA` too, so that is only the guard between two looks.
const RESERVED_BYTES: u64 = 1024 * 1024 * 1024;
/// The host comes before every tenant, and a tenant that keeps a core busy after the others.
const NICE: i32 = 2;
const NICE_WHILE_BUSY: i32 = 19;
/// Half a core in one look, in the kernel's ticks of 10 ms.
const BUSY_TICKS: u64 = 10;
const BUSY_LOOKS: u32 = 5;
/// A process that has been put last gets little time, and so looks idle. The next may start at once.
const STAYS_BUSY_FOR: Duration = Duration::from_secs(5);

static MONITOR: Mutex<Monitor> =
    Mutex::new(Monitor { children: BTreeMap::new(), is_running: false });

struct Monitor {
    /// By tag.
    children: BTreeMap<u64, Child>,
    is_running: bool,
}

#[derive(Clone)]
struct Child {
    pid: Pid,
    budget: Arc<ProcessBudget>,
}

/// What one tenant's processes may use between them.
pub struct ProcessBudget {
    pub(crate) scratch: PathBuf,
    memory_bytes: AtomicU64,
    report: Box<dyn Fn(&str) + Send + Sync>,
    seen: Mutex<Seen>,
}

/// What they used at the last look.
#[derive(Clone, Copy, Default)]
pub struct ProcessUsage {
    /// The children that the host has started, and that still run.
    pub workers: usize,
    /// Their resident memory, with that of all that they have started.
    pub memory_bytes: u64,
}

#[derive(Default)]
struct Seen {
    usage: ProcessUsage,
    ticks: HashMap<Pid, u64>,
    busy_looks: u32,
    /// When the tenant last kept a core busy, or took too much memory.
    busy_at: Option<Instant>,
}

/// A line of `/proc/PID/stat`.
struct Process {
    pid: Pid,
    has_ended: bool,
    ticks: u64,
    nice: i32,
    memory_bytes: u64,
    tag: u64,
}

/// A child, and all that it has started.
struct Family(Vec<Process>);

impl ProcessBudget {
    /// `scratch` is to hold the children's scratch folders. `report` is told what they print, and why
    /// one was ended.
    pub fn new(scratch: PathBuf, report: impl Fn(&str) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            scratch,
            memory_bytes: AtomicU64::new(u64::MAX),
            report: Box::new(report),
            seen: Mutex::default(),
        })
    }

    /// Sets the most resident memory that they may have.
    pub fn set_memory_bytes(&self, bytes: u64) {
        self.memory_bytes.store(bytes, Relaxed);
    }

    /// The most resident memory that they may have.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes.load(Relaxed)
    }

    /// What they used a moment ago.
    pub fn usage(&self) -> ProcessUsage {
        self.seen.lock().usage
    }

    /// Adds a line to the tenant's log.
    pub fn report(&self, line: &str) {
        (self.report)(line);
    }

    /// Ends every process of the tenant.
    pub fn end_all(self: &Arc<Self>) {
        let mut children = MONITOR.lock().children.clone();
        children.retain(|_, child| Arc::ptr_eq(&child.budget, self));
        if !children.is_empty() {
            families(&children).values().for_each(Family::kill);
        }
    }

    /// Takes on a child that has run none of its own code yet.
    pub(crate) fn adopt(self: &Arc<Self>, pid: Pid) -> io::Result<()> {
        let tag = RandomState::new().hash_one(pid) >> 2;
        let data_bytes = self.memory_bytes.load(Relaxed).saturating_add(RESERVED_BYTES);
        for (resource, most) in [
            (Resource::Rss, tag),
            (Resource::Data, data_bytes),
            (Resource::Fsize, SCRATCH_BYTES_MAX),
            (Resource::Core, 0),
        ] {
            prlimit(Some(pid), resource, Rlimit { current: Some(most), maximum: Some(most) })?;
        }
        // Neither is needed for the bounds. The first fails if the host itself is nicer.
        let _ = setpriority_process(Some(pid), self.seen.lock().nice());
        let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "500");

        let mut monitor = MONITOR.lock();
        if !monitor.is_running {
            thread::Builder::new().name("tenant-monitor".to_owned()).spawn(watch)?;
            monitor.is_running = true;
        }
        monitor.children.insert(tag, Child { pid, budget: Arc::clone(self) });
        self.seen.lock().usage.workers += 1;
        Ok(())
    }

    fn enforce(&self, mut families: Vec<Family>, checks_scratch: bool) {
        families.sort_by_key(Family::memory_bytes);
        let most = self.memory_bytes.load(Relaxed);
        let in_all = |families: &[Family]| families.iter().map(Family::memory_bytes).sum::<u64>();
        while in_all(&families) > most
            && let Some(largest) = families.pop()
        {
            largest.kill();
            self.seen.lock().busy_at = Some(Instant::now());
            self.report(&format!(
                "a worker with {} MiB was ended, since the tenant's workers may have {} MiB in all; use less, or ask for a larger memory_mib",
                largest.memory_bytes() >> 20,
                most >> 20
            ));
        }
        if families.iter().map(|family| family.0.len()).sum::<usize>() > PROCESSES_MAX {
            families.drain(..).for_each(|family| family.kill());
            self.report(&format!(
                "the workers were ended, since the tenant may have {PROCESSES_MAX} processes; start fewer"
            ));
        }
        if checks_scratch && is_too_full(&self.scratch) {
            families.drain(..).for_each(|family| family.kill());
            // What cannot be removed now is found again at the next check.
            let _ = fs::remove_dir_all(&self.scratch);
            self.report("the workers were ended and their scratch folders emptied, since those may hold 1 GiB in 100,000 files; keep less there");
        }
        let mut seen = self.seen.lock();
        seen.usage = ProcessUsage { workers: families.len(), memory_bytes: in_all(&families) };
        seen.share_the_cores(Vec::from_iter(families.iter().flat_map(|family| &family.0)));
    }
}

impl Seen {
    fn nice(&self) -> i32 {
        let is_busy = self.busy_at.is_some_and(|at| at.elapsed() < STAYS_BUSY_FOR);
        if is_busy { NICE_WHILE_BUSY } else { NICE }
    }

    fn share_the_cores(&mut self, processes: Vec<&Process>) {
        let before = std::mem::take(&mut self.ticks);
        let used = |process: &Process| {
            process.ticks.saturating_sub(before.get(&process.pid).copied().unwrap_or(0))
        };
        let is_busy = processes.iter().map(|process| used(process)).sum::<u64>() >= BUSY_TICKS;
        self.busy_looks = if is_busy { self.busy_looks.saturating_add(1) } else { 0 };
        if self.busy_looks >= BUSY_LOOKS {
            self.busy_at = Some(Instant::now());
        }
        let nice = self.nice();
        for process in processes {
            self.ticks.insert(process.pid, process.ticks);
            if nice == NICE_WHILE_BUSY && used(process) > 0 {
                process.set_nice(NICE_WHILE_BUSY);
            } else if nice == NICE && process.nice == NICE_WHILE_BUSY {
                process.set_nice(NICE);
            }
        }
    }
}

fn watch() {
    for look in 1_u64.. {
        let began = Instant::now();
        let children = {
            let mut monitor = MONITOR.lock();
            monitor.is_running = !monitor.children.is_empty();
            monitor.children.clone()
        };
        if children.is_empty() {
            return;
        }
        let mut families = families(&children);
        let mut by_tenant = HashMap::<_, (_, Vec<_>)>::new();
        for (tag, Child { pid, budget }) in &children {
            let family = families.remove(tag).unwrap_or(Family(Vec::new()));
            let (_, living) = by_tenant.entry(Arc::as_ptr(budget)).or_insert((budget, Vec::new()));
            if family.0.iter().any(|process| process.pid == *pid && !process.has_ended) {
                living.push(family);
                continue;
            }
            family.kill();
            if family.0.iter().all(|process| process.has_ended) {
                MONITOR.lock().children.remove(tag);
            }
        }
        for (budget, living) in by_tenant.into_values() {
            budget.enforce(living, look.is_multiple_of(LOOKS_PER_SCRATCH_CHECK));
        }
        // On a machine with very many processes, looking takes a tenth of a core at most.
        thread::sleep(LOOK_EVERY.max(began.elapsed() * 10));
    }
}

fn families(children: &BTreeMap<u64, Child>) -> HashMap<u64, Family> {
    let mut families = HashMap::new();
    let processes = entries(Path::new("/proc")).filter_map(|folder| Process::read(&folder));
    for process in processes.filter(|process| children.contains_key(&process.tag)) {
        families.entry(process.tag).or_insert(Family(Vec::new())).0.push(process);
    }
    families
}

impl Family {
    fn memory_bytes(&self) -> u64 {
        self.0.iter().map(|process| process.memory_bytes).sum()
    }

    fn kill(&self) {
        // One may have ended by itself.
        self.0.iter().for_each(|process| _ = kill_process(process.pid, Signal::KILL));
    }
}

impl Process {
    fn read(folder: &Path) -> Option<Self> {
        let pid = pid_of(folder)?;
        // A process chooses its name, which may be any bytes.
        let line = fs::read(folder.join("stat")).ok()?;
        let line = String::from_utf8_lossy(&line);
        let fields = Vec::from_iter(line.rsplit_once(") ")?.1.split(' '));
        // By their numbers in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3).copied();
        let count = |number| field(number)?.parse::<u64>().ok();
        Some(Self {
            pid,
            has_ended: field(3)? == "Z",
            ticks: count(14)? + count(15)?,
            nice: field(19)?.parse().ok()?,
            memory_bytes: count(24)? * rustix::param::page_size() as u64,
            tag: count(25)?,
        })
    }

    /// Only a privileged host can make a process less nice again.
    fn set_nice(&self, nice: i32) {
        if self.nice != nice {
            let threads = entries(Path::new(&format!("/proc/{}/task", self.pid)));
            for thread in threads.filter_map(|thread| pid_of(&thread)) {
                let _ = setpriority_process(Some(thread), nice);
            }
        }
    }
}

fn pid_of(folder: &Path) -> Option<Pid> {
    Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?)
}

fn is_too_full(scratch: &Path) -> bool {
    is_larger_than(scratch, SCRATCH_BYTES_MAX, SCRATCH_FILES_MAX)
}

/// Whether a folder holds more than so many bytes on disk, or so many files. No link is followed.
pub fn is_larger_than(folder: &Path, bytes_max: u64, files_max: u64) -> bool {
    let mut folders = vec![folder.to_owned()];
    let mut bytes = 0;
    let mut files = 0;
    while let Some(folder) = folders.pop() {
        for path in entries(&folder) {
            let Ok(file) = path.symlink_metadata() else { continue };
            bytes += file.blocks() * 512;
            files += 1;
            if bytes > bytes_max || files > files_max {
                return true;
            }
            folders.extend(file.is_dir().then_some(path));
        }
    }
    false
}
