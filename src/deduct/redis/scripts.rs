//! The Lua scripts, and the names of the keys that they work on.

use std::sync::LazyLock;

use crate::domain::layout::PARTITIONS;

/// Part of every key. A release that changes the layout raises it and rebuilds from the ledger.
const LAYOUT_VERSION: u32 = 1;

/// Hash tags, chosen so that their slots lie evenly around a cluster and neighbouring partitions are far apart.
const TAGS: [&str; PARTITIONS] = [
    "0ax", "1lr", "2zv", "3yz", "4lr", "5ax", "6yz", "7jr", "8uv", "9vz", "10dj", "11xc", "12wh", "13ka", "14hg",
    "15tn",
];

pub struct Script {
    pub source: String,
    pub sha: String,
    /// The script's first key is a shelf, and it is also given that partition's `changes` hash.
    pub is_on_shelf: bool,
}

macro_rules! scripts {
    ($($name:ident = $flags:literal $($file:literal)+;)+) => {$(
        pub static $name: LazyLock<Script> = LazyLock::new(|| {
            let source = concat!("#!lua", $flags, "\n", $(include_str!(concat!("../../../lua/", $file, ".lua"))),+);
            let is_on_shelf = [$($file),+][0] == "shelf";
            Script { source: source.into(), sha: redis::Script::new(source).get_hash().into(), is_on_shelf }
        });
    )+};
}

// When Redis is full it takes no new orders, but still lets the old ones drain and settle.
scripts! {
    BUY = "" "shelf" "buy";
    ENTER = "" "shelf" "enter";
    LIMITS = "" "limits";
    ACKNOWLEDGE = " flags=allow-oom" "acknowledge";
    ADD_FIELDS = " flags=allow-oom" "add_fields";
    ALLOW_RETRY = " flags=allow-oom" "allow_retry";
    APPEND = " flags=allow-oom" "append";
    APPLY = " flags=allow-oom" "shelf" "apply";
    ASK = " flags=allow-oom" "ask";
    DELIVER = " flags=allow-oom" "deliver";
    COPY_ENTRIES = " flags=allow-oom" "copy_entries";
    ENTRIES = " flags=allow-oom" "shelf" "entries";
    REVISE_ENTRIES = " flags=allow-oom" "revise_entries";
    ORDERS = " flags=allow-oom" "shelf" "orders";
    PAUSE = " flags=allow-oom" "shelf" "pause";
    PREFLIGHT = " flags=allow-oom" "preflight";
    PROBE = " flags=allow-oom" "shelf" "probe";
    POST = " flags=allow-oom" "post";
    PUBLISH = " flags=allow-oom" "shelf" "publish";
    PULL = " flags=allow-oom" "pull";
    RETIRE = " flags=allow-oom" "shelf" "retire";
    HEARTBEAT = " flags=allow-oom" "heartbeat";
    SET_REVISION = " flags=allow-oom" "set_revision";
    SERVER = " flags=allow-oom" "shelf" "server";
    SNAPSHOT = " flags=allow-oom" "shelf" "snapshot";
    TRANSFER = " flags=allow-oom" "shelf" "transfer";
    WATCH = " flags=allow-oom" "shelf" "watch";
    WRITE_BLOB = " flags=allow-oom" "write_blob";
}

pub struct KeyNames(String);

impl KeyNames {
    pub fn new(prefix: &str) -> KeyNames {
        KeyNames(format!("{prefix}:{LAYOUT_VERSION}"))
    }

    fn in_partition(&self, partition: usize, name: &str) -> String {
        format!("{}:{{{}}}:{name}", self.0, TAGS[partition])
    }

    pub fn queue(&self, partition: usize) -> String {
        self.in_partition(partition, "queue")
    }

    /// The key of the hash that counts the writes to each shelf of the partition.
    pub fn changes(&self, partition: usize) -> String {
        self.in_partition(partition, "changes")
    }

    /// The `changes` key of the partition that `key` is in.
    pub fn changes_beside(&self, key: &str) -> String {
        let end = key[self.0.len()..].find('}').map_or(0, |at| self.0.len() + at);
        format!("{}:changes", &key[..=end])
    }

    pub fn aside(&self, partition: usize) -> String {
        self.in_partition(partition, "aside")
    }

    /// A key that exists only while `preflight.lua` runs.
    pub fn scratch(&self, partition: usize) -> String {
        self.in_partition(partition, "scratch")
    }

    /// The keys of the shelf, its feed, the partition's queue and the sale's entries.
    pub fn shelf(&self, sale: &str, partition: usize) -> [String; 4] {
        let own = |kind: &str| format!("{}:{sale}", self.in_partition(partition, kind));
        [own("shelf"), own("feed"), self.queue(partition), own("entries")]
    }

    pub fn gateways(&self) -> String {
        format!("{}:{{limits}}:gateways", self.0)
    }

    pub fn fleet(&self, name: &str) -> String {
        format!("{}:{{fleet}}:{name}", self.0)
    }

    pub fn board(&self, name: &str) -> String {
        format!("{}:{{limits}}:board:{name}", self.0)
    }

    pub fn limits(&self) -> [String; 2] {
        ["current", "previous"].map(|table| format!("{}:{{limits}}:{table}", self.0))
    }
}
