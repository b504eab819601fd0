//! Long calls: the GIL released, progress shown, warnings passed on, and Ctrl-C answered.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use graphspool::base::error::Kind;
use graphspool::base::progress::{Monitor, TICK};
use graphspool::base::sync::{Mutex, caller, work_for};
use graphspool::io::Io;
use graphspool::{Error, Result};
use pyo3::prelude::*;

use crate::convert::raise;

const INLINE_TIME: Duration = Duration::from_millis(250);

/// A wait shorter than this shows nothing.
const QUIET_S: f64 = 2.0;

/// The display of one wait, in `graphspool._base.progress`.
pub struct Waiting<'py> {
    py: Python<'py>,
    started: Instant,
    display: Option<Bound<'py, PyAny>>,
}

impl<'py> Waiting<'py> {
    pub fn new(py: Python<'py>) -> Self {
        Self { py, started: Instant::now(), display: None }
    }

    /// To be called about once a tick.
    pub fn poll(&mut self, monitor: &Monitor) -> PyResult<()> {
        self.py.check_signals()?;
        warn(self.py, monitor)?;
        let waited_s = self.started.elapsed().as_secs_f64();
        if waited_s >= QUIET_S {
            if self.display.is_none() {
                self.display =
                    Some(self.py.import("graphspool._base.progress")?.call_method0("Display")?);
            }
            let report = monitor.report().map_or(("working".into(), "", 0, 0, waited_s), |task| {
                (task.label, task.unit, task.done, task.total, task.seconds)
            });
            self.display.as_ref().expect("made above").call_method1("show", report)?;
        }
        Ok(())
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(display) = &self.display {
            let _ = display.call_method0("close");
        }
    }
}

pub fn warn(py: Python<'_>, monitor: &Monitor) -> PyResult<()> {
    for message in monitor.take_warnings() {
        py.import("graphspool._base.errors")?.call_method1("warn", (message,))?;
    }
    Ok(())
}

/// Runs small `work` on this thread, since starting another would take longer. If it turns out to
/// be slow, it is run again where it can show progress and be interrupted.
pub fn run_inline<T: Send>(
    py: Python<'_>,
    io: &Io,
    mut work: impl FnMut(&Io) -> Result<T> + Send,
) -> PyResult<T> {
    let brief = Io { monitor: io.monitor.until(Instant::now() + INLINE_TIME), ..io.clone() };
    match py.detach(|| Error::catch(|| work(&brief))) {
        Err(error) if error.kind == Kind::Cancelled => run(py, io, work),
        result => result.map_err(raise),
    }
}

/// Runs `work` on a thread of its own, which is cancelled if this one is interrupted.
pub fn run<T: Send>(
    py: Python<'_>,
    io: &Io,
    work: impl FnOnce(&Io) -> Result<T> + Send,
) -> PyResult<T> {
    let (io, (sender, receiver)) = (io.branch(), mpsc::sync_channel(1));
    let (receiver, mut waiting) = (Mutex::new(receiver), Waiting::new(py));
    let result = std::thread::scope(|scope| {
        let (io, caller) = (&io, caller());
        let spawned = graphspool::memory::spawn_scoped(scope, "gs-call", move || {
            work_for(caller);
            sender.send(Error::catch(|| work(io))).is_ok()
        });
        spawned.map_err(raise)?;
        loop {
            if let Ok(result) = py.detach(|| receiver.lock().recv_timeout(TICK)) {
                return result.map_err(raise);
            }
            if let Err(interrupt) = waiting.poll(&io.monitor) {
                io.monitor.cancel();
                py.detach(|| drop(receiver.lock().recv()));
                return Err(interrupt);
            }
        }
    })?;
    drop(waiting);
    warn(py, &io.monitor)?;
    Ok(result)
}
