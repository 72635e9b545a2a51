-- 1 once a hold has had its one allowance after an outage.
ALTER TABLE orders ADD COLUMN had_allowance BIGINT NOT NULL DEFAULT 0;
