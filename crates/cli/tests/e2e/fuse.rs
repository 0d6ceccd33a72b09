//! State on a filesystem that may be another machine's. FUSE stands in for NFS, which takes a server.

use crate::as_root::Mounted;
use crate::yard::{Yard, assert_contains};

#[test]
#[ignore = "needs root and bindfs"]
fn a_database_on_a_network_filesystem_gets_a_warning_that_names_the_remedy() {
    let yard = Yard::without_gpus();
    let _mount = Mounted::on_state(&yard, "mkdir remote; bindfs remote");
    assert_contains(
        &yard.run(&["daemon", "start"]).stderr,
        "is on FUSE, where a database is slow and may be damaged; set [server] database",
    );
    yard.assert_finding("filesystem", "warning", "set [server] database");
    yard.ok(&["daemon", "stop"]);

    yard.configure(&format!("[server]\ndatabase = '{}/local/queue.db'", yard.work.display()));
    assert_eq!(yard.ok(&["run", "--", "echo", "fine"]), "fine\n");
    assert_eq!(yard.json(&["daemon", "status"])["warnings"], serde_json::json!([]));
}
