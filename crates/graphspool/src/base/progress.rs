//! What long work tells the thread that waits for it, and how that thread stops it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::base::sync::Mutex;
use crate::{Error, Result};

/// How long any wait lasts before it looks for a cancellation.
pub const TICK: Duration = Duration::from_millis(50);
/// How long one operation on a disk may take before it is reported.
const STALL: Duration = Duration::from_secs(5);
const MAX_NOTICES: usize = 64;

#[derive(Clone, Default)]
pub struct Monitor {
    board: Arc<Board>,
    cancelled: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

#[derive(Default)]
struct Board {
    tasks: Mutex<Vec<Arc<Counter>>>,
    notices: Mutex<Vec<String>>,
    /// Work in the background, which is shown to whoever waits.
    behind: Option<Monitor>,
}

struct Counter {
    label: String,
    unit: &'static str,
    total: u64,
    done: AtomicU64,
    started: Instant,
    /// It is shown only once it stalls, and then ahead of all others.
    is_watch: bool,
    has_warned: AtomicBool,
}

impl Counter {
    fn has_stalled(&self) -> bool {
        self.is_watch && self.started.elapsed() > STALL
    }
}

/// A moment of a running task.
pub struct Report {
    pub label: String,
    pub unit: &'static str,
    pub done: u64,
    pub total: u64,
    pub seconds: f64,
}

impl Monitor {
    /// A new monitor that also shows the tasks and passes on the warnings of `behind`.
    pub fn in_front_of(behind: &Self) -> Self {
        Self {
            board: Board { behind: Some(behind.clone()), ..Board::default() }.into(),
            ..Self::default()
        }
    }

    /// A monitor that reports to the same place and is cancelled separately.
    pub fn branch(&self) -> Self {
        Self { board: self.board.clone(), ..Self::default() }
    }

    /// A branch that cancels itself at `deadline`.
    pub fn until(&self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self.branch() }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() > deadline);
        if is_late || self.cancelled.load(Relaxed) { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Shows a task until the result is dropped. A `total` of zero means unknown.
    pub fn task(&self, label: impl Into<String>, total: u64, unit: &'static str) -> Task {
        self.post(label.into(), total, unit, false)
    }

    /// Names one operation on a disk. If it lasts, it is a warning and is shown until it ends.
    pub fn watch(&self, operation: String) -> Task {
        self.post(operation, 0, "", true)
    }

    fn post(&self, label: String, total: u64, unit: &'static str, is_watch: bool) -> Task {
        let (started, (done, has_warned)) = (Instant::now(), Default::default());
        let counter = Arc::new(Counter { label, unit, total, done, started, is_watch, has_warned });
        self.board.tasks.lock().push(counter.clone());
        Task { monitor: self.clone(), counter }
    }

    /// What has stalled, or else the task that has run longest.
    pub fn report(&self) -> Option<Report> {
        let tasks = self.board.tasks.lock();
        let stalled = tasks.iter().find(|task| task.has_stalled());
        let own = stalled.or(tasks.iter().find(|task| !task.is_watch)).map(|task| Report {
            label: format!("{}{}", if task.is_watch { "stalled: " } else { "" }, task.label),
            unit: task.unit,
            done: task.done.load(Relaxed),
            total: task.total,
            seconds: task.started.elapsed().as_secs_f64(),
        });
        own.or_else(|| self.board.behind.as_ref()?.report())
    }

    pub fn warn(&self, message: String) {
        let mut notices = self.board.notices.lock();
        if notices.len() < MAX_NOTICES && !notices.contains(&message) {
            notices.push(message);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        for task in self.board.tasks.lock().iter().filter(|task| task.has_stalled()) {
            if !task.has_warned.swap(true, Relaxed) {
                self.warn(format!("{} has stalled. Still waiting; check the disk.", task.label));
            }
        }
        let behind = self.board.behind.iter().flat_map(Self::take_warnings);
        behind.chain(std::mem::take(&mut *self.board.notices.lock())).collect()
    }
}

pub struct Task {
    monitor: Monitor,
    counter: Arc<Counter>,
}

impl Task {
    /// Records progress, and fails once the work is cancelled.
    pub fn advance(&self, amount: u64) -> Result<()> {
        self.counter.done.fetch_add(amount, Relaxed);
        self.monitor.check()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.monitor.board.tasks.lock().retain(|task| !Arc::ptr_eq(task, &self.counter));
    }
}
