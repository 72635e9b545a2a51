-- Payment references, refunds in part, extensions, and erased users. `bought` is 0 in older rows.
ALTER TABLE orders ADD COLUMN bought BIGINT NOT NULL DEFAULT 0;
ALTER TABLE orders ADD COLUMN reference {name} NOT NULL DEFAULT '';
ALTER TABLE orders ADD COLUMN paid_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE entries ADD COLUMN entered_at BIGINT NOT NULL DEFAULT 0;

CREATE TABLE IF NOT EXISTS adjustments (
    order_id {name} NOT NULL,
    number BIGINT NOT NULL,
    at BIGINT NOT NULL,
    kind {name} NOT NULL,
    amount BIGINT NOT NULL,
    reference {name} NOT NULL,
    PRIMARY KEY (order_id, number)
){clustered};

CREATE TABLE IF NOT EXISTS erased (
    sale {name} NOT NULL,
    digest {name} NOT NULL,
    alias {name} NOT NULL,
    PRIMARY KEY (sale, digest, alias)
){clustered};
