-- Entries have choices, and the ledger makes offers to them.
ALTER TABLE entries ADD COLUMN choices {choices} NOT NULL DEFAULT '';
ALTER TABLE entries ADD COLUMN quantity BIGINT NOT NULL DEFAULT 1;
ALTER TABLE entries ADD COLUMN claims {name} NOT NULL DEFAULT '';
ALTER TABLE entries ADD COLUMN passed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE entries ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
CREATE INDEX entries_by_revision ON entries (sale, revision){where_revised};

ALTER TABLE orders ADD COLUMN offer BIGINT NOT NULL DEFAULT 0;
ALTER TABLE stock_log ADD COLUMN offer BIGINT NOT NULL DEFAULT 0;

CREATE TABLE IF NOT EXISTS waiting (
    sale {name} NOT NULL,
    product {name} NOT NULL,
    up_to BIGINT NOT NULL,
    places {text} NOT NULL,
    PRIMARY KEY (sale, product, up_to)
);
