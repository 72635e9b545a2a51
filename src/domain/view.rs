//! What this gateway knows of one sale, kept current by a follower and read by the gate without locks.
//!
//! Buyers are recorded before the stock that they took, so whoever sees "sold out" also sees every holder.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU64};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};

use super::catalogue::{Catalogue, Product};
use super::entries::draw::Places;
use super::entries::line::Standing;
use super::ids::ProductId;
use super::layout::{Layout, PARTITIONS};
use super::pause::Pause;
use super::signal::Signal;
use super::terms::Terms;
use super::time::{self, Now};

/// "Sold out" is said from memory only this long after asking the store.
const TRUST: Duration = Duration::from_millis(500);
/// Stock that reappears is not sold for this long, until no gateway can still be saying "sold out" from memory.
pub const RESTOCK_DELAY: Duration = Duration::from_millis(550);

/// No product has this id.
const ANY_PRODUCT: &str = "";
const UNKNOWN: i32 = i32::MIN;

/// One bucket of one product.
struct Cell {
    left: AtomicI32,
    /// Like `left`, but also set by this gateway's own sales, ahead of the follower.
    shown: AtomicI32,
    unpaid: AtomicI32,
    /// When `left` last changed.
    changed_ns: AtomicU64,
    partition: u8,
}

pub struct View {
    /// Only ids and buckets are read, and they are the same in every configuration that shares this view.
    catalogue: Arc<Catalogue>,
    layout: Layout,
    cells: Box<[Cell]>,
    left: AtomicI64,
    unpaid: AtomicI64,
    /// When this gateway last sold a unit.
    sold_ns: AtomicU64,
    buyers: BuyerFilter,
    trusted_until_ns: [AtomicU64; PARTITIONS],
    pause: AtomicI64,
    paused_products: ArcSwap<BTreeSet<ProductId>>,
    has_paused_products: AtomicBool,
    line: ArcSwapOption<LineView>,
    /// For each product, its purchases in this second and the last.
    demand: Box<[AtomicU64]>,
    /// Wakes a partition's follower when a purchase shows that its stock has changed.
    pub changed: [Signal; PARTITIONS],
}

pub struct LineView {
    pub standing: Standing,
    pub places: Option<Arc<Places>>,
}

impl LineView {
    /// `None` until the draw. A sale that has no draw goes by the entries' numbers.
    pub fn place_of(&self, terms: &Terms, number: u64) -> Option<u64> {
        if terms.has_line() { self.places.as_ref().map(|places| places.of(number)) } else { Some(number) }
    }
}

#[derive(Clone, Copy)]
pub struct Level {
    pub left: i64,
    /// Some orders are not yet paid.
    pub unpaid: bool,
}

impl View {
    pub fn new(catalogue: &Arc<Catalogue>, layout: &Layout) -> View {
        let unknown = |product: &Product, bucket| Cell {
            left: UNKNOWN.into(),
            shown: UNKNOWN.into(),
            unpaid: 0.into(),
            changed_ns: 0.into(),
            partition: layout.partition(&product.id, bucket) as u8,
        };
        let products = catalogue.products().iter();
        View {
            catalogue: catalogue.clone(),
            layout: layout.clone(),
            cells: products
                .flat_map(|product| (0..product.buckets).map(move |bucket| unknown(product, bucket)))
                .collect(),
            left: 0.into(),
            unpaid: 0.into(),
            sold_ns: 0.into(),
            buyers: BuyerFilter::new(BuyerFilter::words_for(catalogue)),
            trusted_until_ns: Default::default(),
            pause: 0.into(),
            paused_products: ArcSwap::default(),
            has_paused_products: false.into(),
            line: ArcSwapOption::empty(),
            demand: (0..catalogue.cells).map(|_| 0.into()).collect(),
            changed: Default::default(),
        }
    }

    /// Whether a reloaded sale can go on with this view.
    pub fn fits(&self, catalogue: &Catalogue, layout: &Layout) -> bool {
        let same_products = self.catalogue.shape == catalogue.shape && self.layout == *layout;
        same_products && self.buyers.words.len() >= BuyerFilter::words_for(catalogue)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    fn cells_of(&self, product: &Product) -> &[Cell] {
        &self.cells[product.first_cell as usize..][..product.buckets.into()]
    }

    fn sum(&self, product: &Product, field: impl Fn(&Cell) -> &AtomicI32) -> Option<Level> {
        let mut level = Level { left: 0, unpaid: false };
        for cell in self.cells_of(product) {
            level.left += i64::from(Some(field(cell).load(Acquire)).filter(|left| *left != UNKNOWN)?);
            level.unpaid |= cell.unpaid.load(Relaxed) > 0;
        }
        Some(Level { left: level.left.max(0), ..level })
    }

    /// For display. It may be out of date.
    pub fn level(&self, product: &Product) -> Option<Level> {
        self.sum(product, |cell| &cell.shown)
    }

    /// Over all products, for display.
    pub fn total(&self) -> Option<Level> {
        let known = self.layout.partitions().all(|partition| self.trusted_until_ns[partition].load(Acquire) > 0);
        known.then(|| Level { left: self.left.load(Relaxed).max(0), unpaid: self.unpaid.load(Relaxed) > 0 })
    }

    /// `Some` only when it is certain that the product is sold out and that `user` has no order for it.
    pub fn sold_out_for(&self, product: &Product, user: &str, now: Now) -> Option<Level> {
        // Read first: what is read afterwards is then at least as new.
        let until = |cell: &Cell| self.trusted_until_ns[usize::from(cell.partition)].load(Acquire);
        let until = self.cells_of(product).iter().map(until).min().filter(|until| *until > now.steady_ns)?;
        let level = self.sum(product, |cell| &cell.left).filter(|level| level.left == 0)?;
        // Buckets are read at different moments, and can add up to a zero that never was. It is real once
        // all of them have been read again without a change.
        let read_again = |cell: &Cell| cell.changed_ns.load(Relaxed) + time::nanos(TRUST) <= until;
        let is_real = product.buckets == 1 || self.cells_of(product).iter().all(read_again);
        (is_real && !self.may_hold(&product.id, user)).then_some(level)
    }

    /// Starts loading what [`View::may_hold`] will read.
    pub fn prefetch(&self, product: &str, user: &str) {
        prefetch_index::prefetch_index(&self.buyers.words, self.buyers.place(product, user).1);
    }

    pub fn may_hold(&self, product: &str, user: &str) -> bool {
        self.buyers.bits(product, user).all(|(word, bits)| word.load(Acquire) & bits == bits)
    }

    /// For any product.
    pub fn may_hold_any(&self, user: &str) -> bool {
        self.may_hold(ANY_PRODUCT, user)
    }

    /// Whether any order may be unpaid. A sale of this gateway's counts at once, ahead of the follower.
    pub fn may_have_unpaid(&self) -> bool {
        let after_sale_ns = self.sold_ns.load(Relaxed) + time::nanos(TRUST);
        let has_read_sale = |partition: usize| self.trusted_until_ns[partition].load(Acquire) > after_sale_ns;
        !self.layout.partitions().all(has_read_sale) || self.unpaid.load(Relaxed) > 0
    }

    /// Whether every order that the store had a moment ago is known.
    pub fn is_current(&self, now: Now) -> bool {
        self.layout.partitions().all(|partition| self.trusted_until_ns[partition].load(Acquire) > now.steady_ns)
    }

    pub fn pause(&self) -> Pause {
        Pause(self.pause.load(Relaxed))
    }

    /// Whether an operator has paused this product by itself.
    pub fn is_paused(&self, product: &Product) -> bool {
        self.has_paused_products.load(Acquire) && self.paused_products.load().contains(&product.id)
    }

    pub fn paused_products(&self) -> Arc<BTreeSet<ProductId>> {
        self.paused_products.load_full()
    }

    /// So that a reload sells nothing that is paused before the follower has read the store.
    pub fn inherit_pauses(&self, before: &View) {
        self.merge_pause(before.pause());
        self.set_paused_products(before.paused_products());
    }

    fn set_paused_products(&self, products: Arc<BTreeSet<ProductId>>) {
        self.has_paused_products.store(!products.is_empty(), Release);
        self.paused_products.store(products);
    }

    pub fn line(&self) -> arc_swap::Guard<Option<Arc<LineView>>> {
        self.line.load()
    }

    pub fn demand(&self, product: &Product) -> &AtomicU64 {
        &self.demand[product.first_cell as usize]
    }

    pub fn add_buyer(&self, product: &str, user: &str) {
        let both = self.buyers.bits(product, user).chain(self.buyers.bits(ANY_PRODUCT, user));
        both.for_each(|(word, bits)| _ = word.fetch_or(bits, Release));
    }

    /// For a sale of this gateway's.
    pub fn add_sale(&self, product: &str, user: &str, now_ns: u64) {
        self.sold_ns.fetch_max(now_ns, Relaxed);
        self.add_buyer(product, user);
    }

    fn cell(&self, product: &str, bucket: u8) -> Option<&Cell> {
        self.cells_of(self.catalogue.find(product)?).get(usize::from(bucket))
    }

    /// `change` maps the bucket's units left and unpaid to their new values. Only the follower calls this.
    pub fn update(&self, product: &str, bucket: u8, now_ns: u64, change: impl FnOnce(i64, i64) -> (i64, i64)) {
        let Some(cell) = self.cell(product, bucket) else { return };
        let before = Some(cell.left.load(Relaxed)).filter(|left| *left != UNKNOWN).unwrap_or(0);
        let unpaid_before = cell.unpaid.load(Relaxed);
        let (left, unpaid) = change(before.into(), unpaid_before.into());
        if left != i64::from(before) {
            cell.changed_ns.store(now_ns, Relaxed);
        }
        cell.unpaid.store(unpaid as i32, Relaxed);
        cell.left.store(left as i32, Release);
        cell.shown.store(left as i32, Release);
        self.unpaid.fetch_add(unpaid - i64::from(unpaid_before), Relaxed);
        self.left.fetch_add(left - i64::from(before), Relaxed);
    }

    /// Shows a sale of this gateway's at once. `seen` is [`View::followed`] from before the sale: if the
    /// follower has written since, its figure is the one to keep.
    pub fn show(&self, product: &Product, bucket: u8, seen: i32, left: i64) {
        if let Some(cell) = self.cells_of(product).get(usize::from(bucket))
            && cell.left.load(Relaxed) == seen
        {
            cell.shown.fetch_min(left as i32, Relaxed);
        }
    }

    pub fn followed(&self, product: &Product, bucket: u8) -> i32 {
        self.cells_of(product).get(usize::from(bucket)).map_or(UNKNOWN, |cell| cell.left.load(Relaxed))
    }

    /// The follower has applied all that the store had at `asked_ns`.
    pub fn caught_up(&self, partition: usize, asked_ns: u64) {
        self.trusted_until_ns[partition].store(asked_ns + time::nanos(TRUST), Release);
    }

    pub fn merge_pause(&self, pause: Pause) {
        if pause > self.pause() {
            self.pause.fetch_max(pause.0, Relaxed);
        }
    }

    pub fn set_line(&self, line: LineView) {
        self.set_paused_products(Arc::new(line.standing.paused_products.clone()));
        self.line.store(Some(Arc::new(line)));
    }
}

/// A Bloom filter of everyone who has had an order. A false hit only costs a call to the store.
/// A buyer's bits lie in two neighbouring words, so a look-up waits for memory once.
struct BuyerFilter {
    words: Box<[AtomicU64]>,
    hasher: foldhash::quality::RandomState,
}

impl BuyerFilter {
    const BITS_PER_WORD: u32 = 7;

    /// 128 bits for each unit of stock, between 64 KiB and 16 MiB.
    fn words_for(catalogue: &Catalogue) -> usize {
        (2 * catalogue.total_stock as usize).clamp(1 << 13, 1 << 21).next_power_of_two()
    }

    fn new(words: usize) -> BuyerFilter {
        BuyerFilter { words: (0..words).map(|_| 0.into()).collect(), hasher: Default::default() }
    }

    /// A buyer's hash, and the first of their words.
    fn place(&self, product: &str, user: &str) -> (u64, usize) {
        let hash = self.hasher.hash_one((product, user));
        (hash, hash as usize & (self.words.len() - 2))
    }

    fn bits(&self, product: &str, user: &str) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let (hash, first) = self.place(product, user);
        (first..first + 2).map(move |word| {
            let spread = self.hasher.hash_one((hash, word));
            (&self.words[word], (0..Self::BITS_PER_WORD).fold(0, |bits, at| bits | 1 << (spread >> (6 * at) & 63)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_sale_counts_as_unpaid_until_the_follower_has_read_it() {
        let id = ProductId::new("phone").unwrap();
        let layout = Layout::new("launch", false, [(&id, 1)].into_iter());
        let product =
            Product { id, stock: 1, per_user: 1, price: 0, has_price: false, name: None, buckets: 1, first_cell: 0 };
        let view = View::new(&Arc::new(Catalogue::new(vec![product]).unwrap()), &layout);
        let read_store_at = |asked_ns| layout.partitions().for_each(|partition| view.caught_up(partition, asked_ns));
        read_store_at(10);
        assert!(!view.may_have_unpaid());
        view.add_sale("phone", "ann", 30);
        read_store_at(20);
        assert!(view.may_have_unpaid());
        read_store_at(40);
        assert!(!view.may_have_unpaid());
    }
}
