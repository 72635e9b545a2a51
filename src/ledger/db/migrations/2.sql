-- `alive_at` is when the ledger last took a write. The stock log gains the reason `extended`.
DELETE FROM meta WHERE name = 'alive_at';
INSERT INTO meta (name, value) VALUES ('alive_at', 0);
