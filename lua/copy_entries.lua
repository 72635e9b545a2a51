-- Copies entries from the ledger.
-- KEYS: shelf, feed, queue, entries
-- ARGV: the number after which they follow, then the users in order
-- Result: how many entries have been copied in all.
-- Safe to repeat: it writes only where the copy so far ends.
local copied = tonumber(redis.call('HGET', KEYS[4], '#')) or 0
if copied ~= ARGV[1] + 0 then
  return copied
end
local fields = { '#', copied + #ARGV - 1 }
for at = 2, #ARGV do
  fields[2 * at - 1], fields[2 * at] = 'u' .. ARGV[at], copied + at - 1
end
redis.call('HSET', KEYS[4], unpack(fields))
return fields[2]
