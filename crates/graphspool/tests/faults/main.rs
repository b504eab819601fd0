//! The engine on disks that fail: seeded faults in reads and writes, power cuts, and networks.

mod clusters;
mod crashes;
mod faulty;
mod jobs;
mod network;
mod power;
mod schedules;
