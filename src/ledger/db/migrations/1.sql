-- {name} is short text that compares byte for byte, and {text} is long text.
-- Times are Unix milliseconds, with 0 for none.
CREATE TABLE IF NOT EXISTS sales (
    id {name} NOT NULL PRIMARY KEY,
    active BIGINT NOT NULL,
    terms {text} NOT NULL,
    state {text} NOT NULL
);

CREATE TABLE IF NOT EXISTS products (
    sale {name} NOT NULL,
    id {name} NOT NULL,
    stock BIGINT NOT NULL,
    released BIGINT NOT NULL,
    held BIGINT NOT NULL,
    paid BIGINT NOT NULL,
    per_user BIGINT NOT NULL,
    price BIGINT NOT NULL,
    PRIMARY KEY (sale, id)
){clustered};

CREATE TABLE IF NOT EXISTS orders (
    id {name} NOT NULL PRIMARY KEY,
    sale {name} NOT NULL,
    product {name} NOT NULL,
    user_id {name} NOT NULL,
    quantity BIGINT NOT NULL,
    price BIGINT NOT NULL,
    status {name} NOT NULL,
    test BIGINT NOT NULL,
    place BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    pay_by BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);
CREATE INDEX orders_by_user ON orders (user_id, sale);
CREATE INDEX orders_by_deadline ON orders (status, pay_by){where_held};
CREATE INDEX orders_by_place ON orders (sale, place){where_placed};

CREATE TABLE IF NOT EXISTS stock_log (
    seq {row_number} NOT NULL PRIMARY KEY,
    at BIGINT NOT NULL,
    sale {name} NOT NULL,
    product {name} NOT NULL,
    reason {name} NOT NULL,
    delta BIGINT NOT NULL,
    order_id {name} NOT NULL DEFAULT '',
    user_id {name} NOT NULL DEFAULT '',
    quantity BIGINT NOT NULL DEFAULT 0,
    price BIGINT NOT NULL DEFAULT 0,
    pay_by BIGINT NOT NULL DEFAULT 0,
    claims {name} NOT NULL DEFAULT ''
);

CREATE TABLE IF NOT EXISTS claims (
    sale {name} NOT NULL,
    digest {name} NOT NULL,
    user_id {name} NOT NULL,
    PRIMARY KEY (sale, digest)
){clustered};

CREATE TABLE IF NOT EXISTS entries (
    sale {name} NOT NULL,
    number BIGINT NOT NULL,
    user_id {name} NOT NULL,
    PRIMARY KEY (sale, number),
    UNIQUE (user_id, sale)
){clustered};

CREATE TABLE IF NOT EXISTS sinks (
    name {name} NOT NULL PRIMARY KEY,
    seq BIGINT NOT NULL,
    owner BIGINT NOT NULL,
    lease_until BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS parked (
    sink {name} NOT NULL,
    order_id {name} NOT NULL,
    seq BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    due BIGINT NOT NULL,
    PRIMARY KEY (sink, order_id, seq)
);
CREATE INDEX parked_by_due ON parked (sink, due);

CREATE TABLE IF NOT EXISTS tallies (
    sale {name} NOT NULL,
    source {name} NOT NULL,
    body {text} NOT NULL,
    PRIMARY KEY (sale, source)
);
