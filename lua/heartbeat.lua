-- Notes that a gateway is serving, and counts those that are.
-- KEYS: the set of gateways
-- ARGV: the gateway's name, milliseconds after which a silent one is removed
-- Result: the number of gateways, this one included.
-- Safe to repeat: a name is in the set once.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return redis.call('ZCARD', KEYS[1])
