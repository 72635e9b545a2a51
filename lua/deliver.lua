-- Puts a message in one process's inbox.
-- KEYS: the inbox, the unanswered requests
-- ARGV: the message, the most that may wait, milliseconds for which they are kept, the id of the request that this
--       message finishes or ''
-- Result: 1, or 0 if the inbox is full.
-- Safe to repeat: a second reply finds nobody waiting, and a question to one process changes nothing.
if ARGV[4] ~= '' then redis.call('ZREM', KEYS[2], ARGV[4]) end
local length = redis.call('LLEN', KEYS[1])
if length >= tonumber(ARGV[2]) then return 0 end
redis.call('RPUSH', KEYS[1], ARGV[1])
if length == 0 then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
return 1
