//! The HTML report in Chromium. The tests are in `report.test.ts`, and need `npm ci --prefix tests`.

use std::process::Command;

#[test]
fn the_browser_tests_pass() {
    let status = Command::new("node")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/report/report.test.ts"))
        .env("RCOPT", env!("CARGO_BIN_EXE_rcopt"))
        .status()
        .expect("`node` is on PATH");
    assert!(status.success(), "report.test.ts ended with {status}");
}
