-- Reads the choices of a range of entries.
-- KEYS: shelf, feed, queue, entries
-- ARGV: the first and the last number
-- Result: each entry's choices, or nil while the shelf is not open or does not have those entries yet.
-- Safe to repeat: it writes nothing.
if not shelf.is_current() or (tonumber(redis.call('HGET', KEYS[4], '#')) or 0) < ARGV[2] + 0 then
  return nil
end
local fields = {}
for number = ARGV[1] + 0, ARGV[2] + 0 do
  fields[#fields + 1] = 'n' .. number
end
return redis.call('HMGET', KEYS[4], unpack(fields))
