-- Copies changes to entries from the ledger.
-- KEYS: shelf, feed, queue, entries
-- ARGV: the revision after which they follow, the last revision that they cover, then fields and values
-- Result: the revision that the copy has reached.
-- Safe to repeat: it writes only where the copy so far ends.
local revision = tonumber(redis.call('HGET', KEYS[4], '#revision')) or 0
if revision ~= ARGV[1] + 0 then
  return revision
end
redis.call('HSET', KEYS[4], '#revision', unpack(ARGV, 2))
return ARGV[2] + 0
