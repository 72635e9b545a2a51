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
INSERT INTO "entries" VALUES('later',1,'user0');
INSERT INTO "entries" VALUES('later',2,'user1');
INSERT INTO "entries" VALUES('later',3,'user2');
INSERT INTO "entries" VALUES('launch',1,'user0');
INSERT INTO "entries" VALUES('launch',2,'user1');
INSERT INTO "entries" VALUES('launch',3,'user2');
INSERT INTO "entries" VALUES('launch',4,'user3');
INSERT INTO "entries" VALUES('launch',5,'user4');
INSERT INTO "entries" VALUES('launch',6,'user5');
INSERT INTO "entries" VALUES('launch',7,'user6');
CREATE TABLE meta (name TEXT NOT NULL PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO "meta" VALUES('seq',5);
INSERT INTO "meta" VALUES('id',1568546294338372913);
INSERT INTO "meta" VALUES('version',1);
INSERT INTO "meta" VALUES('sales',473045793608193574);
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
INSERT INTO "orders" VALUES('01a2d7439d211d52a8ba14d8f6f1e5c1','launch','phone','user6',1,0,'held',0,3,1798907862306,2114267862306,1798907862306);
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
INSERT INTO "products" VALUES('later','phone',2,2,0,0,1,0);
INSERT INTO "products" VALUES('later~test','phone',2,2,0,0,1,0);
INSERT INTO "products" VALUES('launch','phone',2,2,1,0,1,0);
INSERT INTO "products" VALUES('launch~test','phone',2,2,0,0,1,0);
CREATE TABLE sales (
    id TEXT NOT NULL PRIMARY KEY,
    active BIGINT NOT NULL,
    terms TEXT NOT NULL,
    state TEXT NOT NULL
);
INSERT INTO "sales" VALUES('launch',1,'{"opens":1798761600000,"closes":9223372036854775807,"pay_within":315360000000,"mode":"lottery","admit_per_second":10.0,"turn":3000,"units_per_turn":1,"public_source":null,"per_user":null,"waves":null,"currency":null,"layout":{"home":4,"together":false,"split":{},"used":8208}}','{"version":27,"epoch":1,"start_seq":0,"last_seq":5,"pause":0,"released_parts":1000000,"available":1,"orders":{"held":1,"paid":0,"expired":0,"cancelled":0,"refunded":0,"rejected":0},"first_order_at":1798907862306,"sold_out_at":null,"line":{"seed":"deae0fdd946bfd89f5b05c64985310c0b909e8bb8cb34d426768ad455aeef183","entries":7,"drawn":7,"public_value":null,"frontier":4,"lapsed":2,"second_round":false,"clock":3339,"stepped_at":1798907862281,"credit":1.0,"turns":[[3369,4]]}}');
INSERT INTO "sales" VALUES('later',1,'{"opens":4070908800000,"closes":9223372036854775807,"pay_within":315360000000,"mode":"lottery","admit_per_second":10.0,"turn":3600000,"units_per_turn":1,"public_source":null,"per_user":null,"waves":null,"currency":null,"layout":{"home":15,"together":false,"split":{},"used":33024}}','{"version":4,"epoch":1,"start_seq":1,"last_seq":2,"pause":0,"released_parts":1000000,"available":2,"orders":{"held":0,"paid":0,"expired":0,"cancelled":0,"refunded":0,"rejected":0},"first_order_at":null,"sold_out_at":null,"line":{"seed":"9a02026879085376d965525c6d83c29bc7680476b732b8bb1ef8b164ab329813","entries":3,"drawn":null,"public_value":null,"frontier":0,"lapsed":0,"second_round":false,"clock":0,"stepped_at":0,"credit":1.0,"turns":[]}}');
INSERT INTO "sales" VALUES('launch~test',1,'{"opens":0,"closes":9223372036854775807,"pay_within":315360000000,"mode":"first_come","admit_per_second":10.0,"turn":3000,"units_per_turn":1,"public_source":null,"per_user":null,"waves":null,"currency":null,"layout":{"home":10,"together":false,"split":{},"used":1032}}','{"version":1,"epoch":1,"start_seq":2,"last_seq":3,"pause":0,"released_parts":1000000,"available":2,"orders":{"held":0,"paid":0,"expired":0,"cancelled":0,"refunded":0,"rejected":0},"first_order_at":null,"sold_out_at":null,"line":{"seed":"efd9884d8639a92d5769aa4d27920484db258ec60c9073931afe281815b288a0","entries":0,"drawn":null,"public_value":null,"frontier":0,"lapsed":0,"second_round":false,"clock":0,"stepped_at":0,"credit":1.0,"turns":[]}}');
INSERT INTO "sales" VALUES('later~test',1,'{"opens":0,"closes":9223372036854775807,"pay_within":315360000000,"mode":"first_come","admit_per_second":10.0,"turn":3600000,"units_per_turn":1,"public_source":null,"per_user":null,"waves":null,"currency":null,"layout":{"home":9,"together":false,"split":{},"used":516}}','{"version":1,"epoch":1,"start_seq":3,"last_seq":4,"pause":0,"released_parts":1000000,"available":2,"orders":{"held":0,"paid":0,"expired":0,"cancelled":0,"refunded":0,"rejected":0},"first_order_at":null,"sold_out_at":null,"line":{"seed":"76bd798d0ddf4a49fa498ab7746b3d902732755896315ddf3d0cc4a1adceb390","entries":0,"drawn":null,"public_value":null,"frontier":0,"lapsed":0,"second_round":false,"clock":0,"stepped_at":0,"credit":1.0,"turns":[]}}');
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
INSERT INTO "stock_log" VALUES(1,1798907856696,'launch','phone','stock',2,'','',0,0,0,'');
INSERT INTO "stock_log" VALUES(2,1798907856696,'later','phone','stock',2,'','',0,0,0,'');
INSERT INTO "stock_log" VALUES(3,1798907856696,'launch~test','phone','stock',2,'','',0,0,0,'');
INSERT INTO "stock_log" VALUES(4,1798907856696,'later~test','phone','stock',2,'','',0,0,0,'');
INSERT INTO "stock_log" VALUES(5,1798907862306,'launch','phone','held',-1,'01a2d7439d211d52a8ba14d8f6f1e5c1','user6',1,0,2114267862306,'');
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
