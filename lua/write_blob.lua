-- Writes one piece of a long value. A new value expires unless something else makes it stay.
-- KEYS: the value
-- ARGV: the piece's offset, the piece, milliseconds after which a new value expires
-- Result: 1, or 0 if the pieces before this one are gone.
-- Safe to repeat: a name always stands for the same bytes.
local length = redis.call('STRLEN', KEYS[1])
if length < tonumber(ARGV[1]) then return 0 end
redis.call('SETRANGE', KEYS[1], ARGV[1], ARGV[2])
if length == 0 then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
return 1
