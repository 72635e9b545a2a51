-- The fleet's rate limits (GCRA), for a batch of purchases that passed one gateway's own.
-- KEYS: the current table, the previous one
-- ARGV: how long a table is current, then interval and window of the global, user and address limits
--       (microseconds; 0 for off), global tokens that the gateway still has, how many to lease beyond need,
--       then per purchase a user key and an address key (empty for exempt)
-- Result: {global tokens leased, microseconds until the next, then per purchase 0, or the microseconds to
--         wait: positive for the user's limit and negative for the address's}
-- Safe to repeat: a repeat only spends the allowance twice.
local FIRST = 10
local span, in_hand, spare = ARGV[1] + 0, ARGV[8] + 0, ARGV[9] + 0
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- Two tables that take turns forget old keys without an expiry on each.
local since = tonumber(redis.call('HGET', KEYS[1], 'since'))
if since and now - since > span then
  redis.call('UNLINK', KEYS[2])
  redis.call('RENAME', KEYS[1], KEYS[2])
  since = nil
end

local keys, key_count, due = { 'global' }, 1, {}
for at = FIRST, #ARGV do
  if ARGV[at] ~= '' then
    key_count = key_count + 1
    keys[key_count] = ARGV[at]
  end
end
for table_number = 2, 1, -1 do
  if redis.call('EXISTS', KEYS[table_number]) == 1 then
    local stored = redis.call('HMGET', KEYS[table_number], unpack(keys))
    for at = 1, key_count do
      if stored[at] then
        due[keys[at]] = math.max(stored[at] + 0, now)
      end
    end
  end
end

-- Newcomers in a batch all get the same time, so it is turned into text once.
local writes, write_count, texts = { 'since', since or now }, 2, {}
local function write(key, due_at)
  texts[due_at] = texts[due_at] or string.format('%d', due_at)
  writes[write_count + 1] = key
  writes[write_count + 2] = texts[due_at]
  write_count = write_count + 2
end

local function charge(key, interval, window)
  if key == '' then
    return 0
  end
  local next_due = now + interval
  if due[key] then
    next_due = math.min(due[key], now + window) + interval
    -- The gateway passed this request by its own clock, a little earlier; allow for the way here.
    local wait = next_due - window - now - math.min(interval / 10, 100000)
    if wait > 0 then
      return math.ceil(wait)
    end
  end
  due[key] = next_due
  write(key, next_due)
  return 0
end

local waits, passed = {}, 0
local user_interval, user_window, address_interval, address_window = ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0, ARGV[7] + 0
for at = FIRST, #ARGV, 2 do
  local wait = -charge(ARGV[at + 1], address_interval, address_window)
  if wait == 0 then
    wait = charge(ARGV[at], user_interval, user_window)
  end
  waits[#waits + 1] = wait
  passed = passed + (wait == 0 and 1 or 0)
end

local interval, window, leased, next_token = ARGV[2] + 0, ARGV[3] + 0, 0, 0
if interval > 0 and passed > in_hand then
  local from = math.min(due.global or now, now + window)
  leased = math.max(math.min(passed - in_hand + spare, math.floor((now + window - from) / interval + 1e-6)), 0)
  next_token = math.ceil(from + (leased + 1) * interval - window - now)
  write('global', from + leased * interval)
end
redis.call('HSET', KEYS[1], unpack(writes))
redis.call('PEXPIRE', KEYS[1], math.ceil(span / 500))
return { leased, next_token, waits }
