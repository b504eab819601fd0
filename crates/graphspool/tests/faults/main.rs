//! The engine on disks that fail: seeded faults in reads and writes, and power cuts.

mod crashes;
mod faulty;
mod jobs;
mod power;
mod schedules;
