//! The `dropgate` binary.

use std::os::unix::process::CommandExt;

use rustix::process::{Resource, getrlimit};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Left alone, mimalloc reserves 1 GiB at a time and glibc 64 MiB for each thread. Both read these before `main`.
const SMALL_RESERVES: [(&str, &str); 2] = [("MIMALLOC_ARENA_RESERVE", "32MiB"), ("MALLOC_ARENA_MAX", "1")];

fn main() -> std::process::ExitCode {
    // Under a limit on address space, large reserves would use it up and hide how near its end is.
    if getrlimit(Resource::As).current.is_some()
        && std::env::var_os(SMALL_RESERVES[0].0).is_none()
        && let Ok(program) = std::env::current_exe()
    {
        let _ = std::process::Command::new(program).args(std::env::args_os().skip(1)).envs(SMALL_RESERVES).exec();
    }
    dropgate::cli::main()
}
