-- Leaves a request for whichever worker takes it first, and notes since when it has been waiting.
-- KEYS: the workers' list, the unanswered requests, this request's mark
-- ARGV: the request, the most that may wait, milliseconds for which it is kept, its id, when it reached the gateway
-- Result: 1, or 0 if the list is full.
-- Safe to repeat: the mark stops a second copy, as a second rollback would undo the first.
if redis.call('LLEN', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
if redis.call('SET', KEYS[3], 1, 'NX', 'PX', ARGV[3]) then
  redis.call('RPUSH', KEYS[1], ARGV[1])
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', string.format('%.0f', ARGV[5] - ARGV[3]))
  redis.call('ZADD', KEYS[2], ARGV[5], ARGV[4])
  redis.call('PEXPIRE', KEYS[2], ARGV[3])
end
return 1
