//! Reads through io_uring.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode};
use rustix::io::Errno;

use super::{Completion, Queue, ReadOp};

/// Enough to keep a disk busy while the reading thread waits for a core.
const DEPTH: u32 = 256;

pub struct Uring(IoUring);

impl Uring {
    pub fn new() -> io::Result<Self> {
        // Cooperative task running saves an interrupt for each read, from Linux 5.19.
        let ring = IoUring::builder().dontfork().setup_coop_taskrun().build(DEPTH);
        let ring = ring.or_else(|_| IoUring::builder().dontfork().build(DEPTH))?;
        if !ring.params().is_feature_ext_arg() {
            return Err(io::Error::other("waits with a timeout need Linux 5.11"));
        }
        // A sandbox may allow a ring to be made and still refuse to run it.
        ring.submit()?;
        Ok(Self(ring))
    }
}

impl AsRawFd for Uring {
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        self.0.as_raw_fd()
    }
}

impl Queue for Uring {
    fn depth(&self) -> usize {
        DEPTH as usize
    }

    unsafe fn submit(&mut self, op: ReadOp) {
        let bytes = op.bytes.min(1 << 30) as u32;
        let read = opcode::Read::new(Fd(op.file.handle().as_raw_fd()), op.into, bytes);
        let entry = read.offset(op.offset).build().user_data(op.tag);
        // SAFETY: the caller keeps the memory valid until the completion is reaped.
        unsafe { self.0.submission().push(&entry) }.expect("callers keep within `depth`");
    }

    fn wait(
        &mut self,
        wanted: usize,
        timeout: Duration,
        out: &mut Vec<Completion>,
    ) -> io::Result<()> {
        let timeout = Timespec::from(timeout);
        let args = SubmitArgs::new().timespec(&timeout);
        if let Err(error) = self.0.submitter().submit_with_args(wanted, &args) {
            let passing = [Errno::TIME, Errno::INTR, Errno::AGAIN, Errno::BUSY];
            if !Errno::from_io_error(&error).is_some_and(|errno| passing.contains(&errno)) {
                return Err(error);
            }
        }
        out.extend(self.0.completion().map(|entry| {
            Completion {
                tag: entry.user_data(),
                result: usize::try_from(entry.result())
                    .map_err(|_| io::Error::from_raw_os_error(-entry.result())),
            }
        }));
        Ok(())
    }

    fn name(&self) -> &'static str {
        "io_uring"
    }
}
