-- Copies entries from the ledger.
-- KEYS: shelf, feed, queue, entries
-- ARGV: the number after which they follow, their count, the users in order, then each entry's choices if the sale
--       has any
-- Result: how many entries have been copied in all.
-- Safe to repeat: it writes only where the copy so far ends.
local copied = tonumber(redis.call('HGET', KEYS[4], '#')) or 0
if copied ~= ARGV[1] + 0 then
  return copied
end
local count = ARGV[2] + 0
local fields = { '#', copied + count }
for at = 1, count do
  fields[2 * at + 1], fields[2 * at + 2] = 'u' .. ARGV[2 + at], copied + at
end
for at = 1, #ARGV - 2 - count do
  fields[2 * (count + at) + 1], fields[2 * (count + at) + 2] = 'n' .. (copied + at), ARGV[2 + count + at]
end
redis.call('HSET', KEYS[4], unpack(fields))
return fields[2]
