-- Checkouts and guests. Lists of orders are their ids, separated by commas.
-- No key here starts with a column `sale`: without statistics, PostgreSQL would read all of a sale's rows for each batch.
CREATE TABLE IF NOT EXISTS checkouts (
    reference {name} NOT NULL PRIMARY KEY,
    basket {name} NOT NULL,
    order_ids {text} NOT NULL
){clustered};

CREATE TABLE IF NOT EXISTS payers (
    payer {name} NOT NULL,
    order_id {name} NOT NULL,
    erased BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (payer, order_id)
){clustered};

CREATE TABLE IF NOT EXISTS guest_holds (
    address {name} NOT NULL PRIMARY KEY,
    sale {name} NOT NULL,
    order_ids {text} NOT NULL
){clustered};

-- Orders from before schema 5 have no `bought`. None of them could be refunded in part before then.
UPDATE orders SET bought = quantity WHERE bought < quantity;
