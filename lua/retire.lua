-- Removes a finished sale's keys from one partition, unless orders of it may still be in the queue.
-- KEYS: shelf, feed, queue, entries
-- ARGV: ledger id
-- Result: 1 if nothing of this ledger's is left.
-- Safe to repeat: removing what is gone changes nothing.
if shelf.get('ledger') and shelf.get('ledger') ~= ARGV[1] then
  return 1
end
if shelf.number('queued') > 0 and redis.call('XLEN', KEYS[3]) > 0 then
  return 0
end
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[4])
redis.call('HDEL', KEYS[#KEYS], KEYS[1])
return 1
