-- Leaves messages for the workers in a hash of bounded size.
-- KEYS: the hash
-- ARGV: the most fields that it may hold, then each message's id and text
-- Result: 1, or 0 if the hash is full.
-- Safe to repeat: a message has one id.
if redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
return 1
