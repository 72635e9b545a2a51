//! A serving thread that stops for good, as a bug could make it.

use std::ffi::{c_int, c_long};
use std::sync::mpsc;

use super::*;

unsafe extern "C" {
    fn ptrace(request: c_int, ...) -> c_long;
}
const PTRACE_SEIZE: c_int = 0x4206;
const PTRACE_INTERRUPT: c_int = 0x4207;

/// Stops one serving thread, until the result is dropped. Signals can only stop a whole process.
fn stop_a_thread(node: &Node) -> mpsc::Sender<()> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().map(|entry| entry.unwrap());
    let mut serving = threads.filter(|thread| std::fs::read(thread.path().join("comm")).unwrap() == b"edge-0\n");
    let id: c_long = serving.next().unwrap().file_name().to_str().unwrap().parse().unwrap();
    let (release, released) = mpsc::channel();
    // The kernel lets the thread go when its tracer ends.
    std::thread::spawn(move || {
        for request in [PTRACE_SEIZE, PTRACE_INTERRUPT] {
            // SAFETY: neither request reads or writes memory.
            assert_eq!(unsafe { ptrace(request, id, 0_usize, 0_usize) }, 0, "this test needs ptrace");
        }
        let _ = released.recv();
    });
    release
}

#[tokio::test]
async fn stuck_thread_fails_both_probes_and_does_not_hold_up_sigterm() {
    let mut node = Node::start(config(json!({"threads": 2, "timeouts": {"drain": "1s"}}))).await;
    let probes = async || (node.admin_get("/healthz").await.status, node.admin_get("/readyz").await.status);
    let stopped = stop_a_thread(&node);
    eventually_eq("the probes' statuses", (503, 503), probes).await;
    assert!(node.admin_get("/readyz").await.text.contains("serving threads: one is stuck"));
    drop(stopped);
    eventually_eq("the probes' statuses", (200, 200), probes).await;

    let stopped = stop_a_thread(&node);
    eventually_eq("the probes' statuses", (503, 503), probes).await;
    node.signal(Signal::TERM);
    node.await_log("stopped").await;
    drop(stopped);
    assert!(node.exited().await.success());
}
