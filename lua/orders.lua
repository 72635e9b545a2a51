-- Reads buyers' orders.
-- KEYS: shelf
-- ARGV: a field per buyer
-- Result: each buyer's orders, or nothing while the shelf is not open.
-- Safe to repeat: it writes nothing.
if not shelf.is_current() then
  return {}
end
return redis.call('HMGET', KEYS[1], unpack(ARGV))
