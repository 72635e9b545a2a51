-- After purchases got a 503, lowers their buyers' rate limits so that any gateway lets one retry through.
-- KEYS: the current table of limits.lua, the previous one
-- ARGV: microseconds until the retry, interval and window of the user and address limits (microseconds),
--       then per purchase a user key and an address key (empty for exempt)
-- Result: nothing.
-- Safe to repeat: it only lowers a time to a bound that depends on the clock alone.
local FIRST = 6
local time = redis.call('TIME')
local retry_at = time[1] * 1000000 + time[2] + ARGV[1]
local latest = { retry_at - ARGV[2] + ARGV[3], retry_at - ARGV[4] + ARGV[5] }

for _, key in ipairs(KEYS) do
  for at, due in ipairs(redis.call('HMGET', key, unpack(ARGV, FIRST))) do
    local bound = latest[2 - at % 2]
    if due and due + 0 > bound then
      redis.call('HSET', key, ARGV[FIRST + at - 1], string.format('%d', bound))
    end
  end
end
