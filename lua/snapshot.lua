-- Reads a page of a shelf's stock, together with how far the shelf has followed the ledger.
-- KEYS: shelf
-- ARGV: the cursor of HSCAN
-- Result: {epoch, applied, next cursor, fields and values}, or nil while the shelf is not open.
-- Safe to repeat: it writes nothing.
if not shelf.is_current() then
  return nil
end
local page = redis.call('HSCAN', KEYS[1], ARGV[1], 'MATCH', 's:*', 'COUNT', 2000)
return { shelf.number('epoch'), shelf.number('applied'), page[1], page[2] }
