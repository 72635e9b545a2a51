-- Checkouts and guests. Lists of orders are their ids, separated by commas.
CREATE TABLE IF NOT EXISTS checkouts (
    reference {name} NOT NULL PRIMARY KEY,
    basket {name} NOT NULL,
    order_ids {text} NOT NULL
){clustered};

CREATE TABLE IF NOT EXISTS payers (
    sale {name} NOT NULL,
    digest {name} NOT NULL,
    order_id {name} NOT NULL,
    erased BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (sale, digest, order_id)
){clustered};

CREATE TABLE IF NOT EXISTS guest_holds (
    sale {name} NOT NULL,
    address {name} NOT NULL,
    order_ids {text} NOT NULL,
    PRIMARY KEY (sale, address)
){clustered};
