//! The configuration: its files, reloading it, and the commands that read it.

mod certificates;
mod commands;
mod exports;
mod files;
mod mistakes;
mod reload;
mod roles;

use crate::harness::*;

/// Everything but the sales, as a person would write it.
fn head(node: &Node) -> String {
    let (public, admin) = (node.address, node.admin_address);
    format!(
        "listen:\n  http: {public}\nadmin:\n  listen: {admin}\n  token: {ADMIN_TOKEN}\nthreads: 1\n\
         secret: {TOKEN_SECRET}\nauth:\n  secret: {JWT_SECRET}\n"
    )
}

/// Text as Windows saves "Unicode".
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
fn assert_names(message: &str, words: &[&str]) {
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} should name {words:?}");
}

impl Node {
    /// Asserts that `check` refuses the file on disk with a message that holds every word.
    async fn assert_check_names(&self, words: &[&str]) {
        let output = self.cli(&["check"]).await;
        assert_eq!(output.code, 1, "{words:?}: {output:?}");
        assert_names(&output.stderr, words);
    }

    async fn config_hash(&self) -> String {
        self.admin_get("/status").await.string("config_hash")
    }
}
