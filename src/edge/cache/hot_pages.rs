//! Each thread's references to the pages that it has just served, so that a hot page takes no lock.

use std::cell::RefCell;
use std::sync::Arc;

use super::Slot;
use super::page::Page;
use crate::domain::time::Now;

const SLOTS: usize = 64;
/// The shared cache is then asked again, which also tells it that the page is in use.
const KEPT_NS: u64 = 100_000_000;
/// Bounds what an idle thread keeps in memory.
const LARGEST_BODY: usize = 256 << 10;

struct HotPage {
    slot: Slot,
    page: Arc<Page>,
    removals: u64,
    until_ns: u64,
}

thread_local!(static ENTRIES: RefCell<[Option<HotPage>; SLOTS]> = const { RefCell::new([const { None }; SLOTS]) });

/// `removals` counts the times that fresh pages were taken out of the shared cache, which `load` reads.
pub fn get(slot: Slot, removals: u64, now: Now, load: impl FnOnce() -> Option<Arc<Page>>) -> Option<Arc<Page>> {
    ENTRIES.with_borrow_mut(|entries| {
        let entry =
            &mut entries[usize::from(slot.0[2] ^ slot.0[15] ^ slot.1.map_or(0, |variance| variance[0])) % SLOTS];
        let is_valid = |entry: &&HotPage| {
            entry.slot == slot
                && entry.removals == removals
                && now.steady_ns < entry.until_ns
                && entry.page.is_fresh(now)
        };
        if let Some(entry) = entry.as_ref().filter(is_valid) {
            return Some(entry.page.clone());
        }
        let page = load()?;
        if page.body.len() <= LARGEST_BODY {
            *entry = Some(HotPage { slot, page: page.clone(), removals, until_ns: now.steady_ns + KEPT_NS });
        }
        Some(page)
    })
}
