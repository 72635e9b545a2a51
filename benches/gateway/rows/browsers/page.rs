//! A shop's page of 21 kB. Its markup repeats and its words and file names do not, so it compresses as real pages do.

const BYTES: usize = 21_000;
const WORDS: &str = "the a of and with for in on to our your every each new limited classic light soft warm dry quick \
    runner trainer jacket hoodie shirt sock cap bag bottle lace sole heel upper mesh suede leather canvas cotton wool \
    rubber foam knit stitched woven recycled padded lined waterproof breathable durable cushioned reflective black \
    white navy olive sand coral slate cream forest burgundy made built designed tested inspired finished cut shaped \
    keeps gives brings feels fits lasts dries grips city trail track street morning winter summer weekend studio \
    archive edition colour comfort support shape weight detail pocket collar panel logo size guide delivery returns \
    free within days order members early access stores collection original season pair from over under without";

pub fn sale_page() -> String {
    let (words, mut random) = (WORDS.split(' ').collect::<Vec<_>>(), fastrand::Rng::with_seed(1));
    let mut page = String::from(
        r#"<!doctype html><html lang="en"><head><meta charset="utf-8"><title>Shop</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><script src="/drop/dropgate.js" defer></script>
</head><body><main id="content"><drop-gate sale="launch" product="sku-000000"></drop-gate><ul class="product-grid">
"#,
    );
    while page.len() < BYTES {
        let mut text = |count| (0..count).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(" ");
        let (name, description) = (text(3), text(44));
        let (slug, id, price) = (name.replace(' ', "-"), random.u64(..), random.u32(20..300));
        let image = format!("{:032x}", random.u128(..));
        page += &format!(
            r#"<li class="product-card" data-product-id="{id}"><a class="product-card__link" href="/products/{slug}">
<img src="/media/{image}.webp" alt="{name}" width="480" height="600" loading="lazy"><h3>{name}</h3></a>
<p class="product-card__text">{description}.</p><span class="price">&euro;{price}.00</span></li>
"#
        );
    }
    page + "</ul></main></body></html>\n"
}
