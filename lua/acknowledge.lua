-- Removes messages that the ledger has committed, and the queue itself once it is empty.
-- KEYS: queue
-- ARGV: message ids
-- Result: nothing.
-- Safe to repeat: removing what is gone changes nothing.
redis.call('XACK', KEYS[1], 'ledger', unpack(ARGV))
redis.call('XDEL', KEYS[1], unpack(ARGV))
if redis.call('XLEN', KEYS[1]) == 0 then
  redis.call('DEL', KEYS[1])
end
