-- Adds a message to a stream. A plain XADD would be refused while Redis is full.
-- KEYS: the stream
-- ARGV: the arguments of XADD after the key
-- Result: nothing.
-- Safe to repeat: a second pause, confirmation, release or withdrawal changes nothing, and a second copy of an
-- unreadable message is only a copy.
redis.call('XADD', KEYS[1], unpack(ARGV))
