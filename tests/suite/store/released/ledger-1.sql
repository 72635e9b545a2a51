-- What Dropgate 0.1.0 stored. Never edit it: add a file for each new schema.
BEGIN TRANSACTION;
CREATE TABLE claims (
    sale TEXT NOT NULL,
    digest TEXT NOT NULL,
    user_id TEXT NOT NULL,
    PRIMARY KEY (sale, digest)
) WITHOUT ROWID;
CREATE TABLE entries (
    sale TEXT NOT NULL,
    number BIGINT NOT NULL,
    user_id TEXT NOT NULL,
    PRIMARY KEY (sale, number),
    UNIQUE (user_id, sale)
) WITHOUT ROWID;
INSERT INTO "entries" VALUES('raffle',1,'ann');
INSERT INTO "entries" VALUES('raffle',2,'bob');
CREATE TABLE meta (name TEXT NOT NULL PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO "meta" VALUES('seq',9);
INSERT INTO "meta" VALUES('id',1537014668515021184);
INSERT INTO "meta" VALUES('version',1);
CREATE TABLE orders (
    id TEXT NOT NULL PRIMARY KEY,
    sale TEXT NOT NULL,
    product TEXT NOT NULL,
    user_id TEXT NOT NULL,
    quantity BIGINT NOT NULL,
    price BIGINT NOT NULL,
    status TEXT NOT NULL,
    test BIGINT NOT NULL,
    place BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    pay_by BIGINT NOT NULL,
    updated_at BIGINT NOT NULL
);
INSERT INTO "orders" VALUES('01a2d617dd7784d03d89ee661f77d588','launch','phone','ann',1,500,'paid',0,0,1798888218062,2114248218062,1798888219067);
INSERT INTO "orders" VALUES('01a2d617dd94f7ec802c39952fe07d1b','launch','phone','bob',1,500,'cancelled',0,0,1798888218062,2114248218062,1798888219083);
INSERT INTO "orders" VALUES('01a2d617ddad0502f701169feed50f24','launch','phone','cy',1,500,'held',0,0,1798888218062,2114248218062,1798888218062);
CREATE TABLE parked (
    sink TEXT NOT NULL,
    order_id TEXT NOT NULL,
    seq BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    due BIGINT NOT NULL,
    PRIMARY KEY (sink, order_id, seq)
);
CREATE TABLE products (
    sale TEXT NOT NULL,
    id TEXT NOT NULL,
    stock BIGINT NOT NULL,
    released BIGINT NOT NULL,
    held BIGINT NOT NULL,
    paid BIGINT NOT NULL,
    per_user BIGINT NOT NULL,
    price BIGINT NOT NULL,
    PRIMARY KEY (sale, id)
) WITHOUT ROWID;
INSERT INTO "products" VALUES('launch','phone',10,10,1,1,1,500);
INSERT INTO "products" VALUES('launch~test','phone',10,10,0,0,1,500);
INSERT INTO "products" VALUES('raffle','phone',1,1,0,0,1,0);
INSERT INTO "products" VALUES('raffle~test','phone',1,1,0,0,1,0);
CREATE TABLE sales (
    id TEXT NOT NULL PRIMARY KEY,
    active BIGINT NOT NULL,
    terms TEXT NOT NULL,
    state TEXT NOT NULL
);
INSERT INTO "sales" VALUES('launch',1,'{"opens":0,"closes":9223372036854775807,"pay_within":315360000000,"mode":"first_come","admit_per_second":500.0,"turn":120000,"units_per_turn":2,"public_source":null,"per_user":2,"waves":null,"currency":null,"layout":{"home":4,"together":true,"split":{},"used":16}}','{"version":4,"epoch":1,"start_seq":0,"last_seq":9,"pause":0,"released_parts":1000000,"available":8,"orders":{"held":1,"paid":1,"expired":0,"cancelled":1,"refunded":0,"rejected":0},"first_order_at":1798888218062,"sold_out_at":null,"line":{"seed":"e60893aad1ebb3b20f836dc1860a4722ce7fcf4085e7b9ecc7a7ed88f1db130c","entries":0,"drawn":null,"public_value":null,"frontier":0,"lapsed":0,"second_round":false,"clock":0,"stepped_at":0,"credit":1.0,"turns":[]}}');
INSERT INTO "sales" VALUES('raffle',1,'{"opens":4070908800000,"closes":9223372036854775807,"pay_within":900000,"mode":"lottery","admit_per_second":500.0,"turn":120000,"units_per_turn":1,"public_source":null,"per_user":1,"waves":null,"currency":null,"layout":{"home":5,"together":true,"split":{},"used":32}}','{"version":3,"epoch":1,"start_seq":1,"last_seq":2,"pause":0,"released_parts":1000000,"available":1,"orders":{"held":0,"paid":0,"expired":0,"cancelled":0,"refunded":0,"rejected":0},"first_order_at":null,"sold_out_at":null,"line":{"seed":"fe4840a5f967ad843cee4b170b6402e85cd0648137a2b478600cf3cf17861955","entries":2,"drawn":null,"public_value":null,"frontier":0,"lapsed":0,"second_round":false,"clock":0,"stepped_at":0,"credit":1.0,"turns":[]}}');
INSERT INTO "sales" VALUES('launch~test',1,'{"opens":0,"closes":9223372036854775807,"pay_within":315360000000,"mode":"first_come","admit_per_second":500.0,"turn":120000,"units_per_turn":2,"public_source":null,"per_user":2,"waves":null,"currency":null,"layout":{"home":10,"together":true,"split":{},"used":1024}}','{"version":1,"epoch":1,"start_seq":2,"last_seq":3,"pause":0,"released_parts":1000000,"available":10,"orders":{"held":0,"paid":0,"expired":0,"cancelled":0,"refunded":0,"rejected":0},"first_order_at":null,"sold_out_at":null,"line":{"seed":"ad29bd381f7859f9e4081ffa0621d1d06f4f156b9650a7dd8e9297fde8aad023","entries":0,"drawn":null,"public_value":null,"frontier":0,"lapsed":0,"second_round":false,"clock":0,"stepped_at":0,"credit":1.0,"turns":[]}}');
INSERT INTO "sales" VALUES('raffle~test',1,'{"opens":0,"closes":9223372036854775807,"pay_within":900000,"mode":"first_come","admit_per_second":500.0,"turn":120000,"units_per_turn":1,"public_source":null,"per_user":1,"waves":null,"currency":null,"layout":{"home":3,"together":true,"split":{},"used":8}}','{"version":1,"epoch":1,"start_seq":3,"last_seq":4,"pause":0,"released_parts":1000000,"available":1,"orders":{"held":0,"paid":0,"expired":0,"cancelled":0,"refunded":0,"rejected":0},"first_order_at":null,"sold_out_at":null,"line":{"seed":"089856c645f485a3f826cc5b526a24d25e22b9b45d7a683794cefa81567ba0fd","entries":0,"drawn":null,"public_value":null,"frontier":0,"lapsed":0,"second_round":false,"clock":0,"stepped_at":0,"credit":1.0,"turns":[]}}');
CREATE TABLE sinks (
    name TEXT NOT NULL PRIMARY KEY,
    seq BIGINT NOT NULL,
    owner BIGINT NOT NULL,
    lease_until BIGINT NOT NULL
);
CREATE TABLE stock_log (
    seq INTEGER NOT NULL PRIMARY KEY,
    at BIGINT NOT NULL,
    sale TEXT NOT NULL,
    product TEXT NOT NULL,
    reason TEXT NOT NULL,
    delta BIGINT NOT NULL,
    order_id TEXT NOT NULL DEFAULT '',
    user_id TEXT NOT NULL DEFAULT '',
    quantity BIGINT NOT NULL DEFAULT 0,
    price BIGINT NOT NULL DEFAULT 0,
    pay_by BIGINT NOT NULL DEFAULT 0,
    claims TEXT NOT NULL DEFAULT ''
);
INSERT INTO "stock_log" VALUES(1,1798888213994,'launch','phone','stock',10,'','',0,0,0,'');
INSERT INTO "stock_log" VALUES(2,1798888213994,'raffle','phone','stock',1,'','',0,0,0,'');
INSERT INTO "stock_log" VALUES(3,1798888213994,'launch~test','phone','stock',10,'','',0,0,0,'');
INSERT INTO "stock_log" VALUES(4,1798888213994,'raffle~test','phone','stock',1,'','',0,0,0,'');
INSERT INTO "stock_log" VALUES(5,1798888218062,'launch','phone','held',-1,'01a2d617dd7784d03d89ee661f77d588','ann',1,500,2114248218062,'');
INSERT INTO "stock_log" VALUES(6,1798888218062,'launch','phone','held',-1,'01a2d617dd94f7ec802c39952fe07d1b','bob',1,500,2114248218062,'');
INSERT INTO "stock_log" VALUES(7,1798888218062,'launch','phone','held',-1,'01a2d617ddad0502f701169feed50f24','cy',1,500,2114248218062,'');
INSERT INTO "stock_log" VALUES(8,1798888219067,'launch','phone','paid',0,'01a2d617dd7784d03d89ee661f77d588','ann',1,500,2114248218062,'');
INSERT INTO "stock_log" VALUES(9,1798888219083,'launch','phone','cancelled',1,'01a2d617dd94f7ec802c39952fe07d1b','bob',1,500,2114248218062,'');
CREATE TABLE tallies (
    sale TEXT NOT NULL,
    source TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (sale, source)
);
CREATE INDEX orders_by_user ON orders (user_id, sale);
CREATE INDEX orders_by_deadline ON orders (status, pay_by) WHERE status = 'held';
CREATE INDEX orders_by_place ON orders (sale, place) WHERE place > 0;
CREATE INDEX parked_by_due ON parked (sink, due);
COMMIT;
