-- Reads the choices of some entries.
-- KEYS: shelf, feed, queue, entries
-- ARGV: the entries' numbers, in ascending order
-- Result: each entry's choices, or nil while the shelf is not open or does not have those entries yet.
-- Safe to repeat: it writes nothing.
if not shelf.is_current() or (tonumber(redis.call('HGET', KEYS[4], '#')) or 0) < ARGV[#ARGV] + 0 then
  return nil
end
local fields = {}
for at, number in ipairs(ARGV) do
  fields[at] = 'n' .. number
end
return redis.call('HMGET', KEYS[4], unpack(fields))
