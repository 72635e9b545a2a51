-- The fleet's rate limits (GCRA), for a batch of purchases that passed one gateway's own.
-- KEYS: the current table, the previous one
-- ARGV: how long a table is current, then interval and window of the global, user and address limits
--       (microseconds; 0 for off), global tokens that the gateway still has, how many to lease beyond need,
--       then per purchase a user key and an address key (empty for exempt)
-- Result: {global tokens leased, microseconds until the next, and for each purchase refused its number from 0
--         and the microseconds to wait: positive for the user's limit and negative for the address's}
-- Safe to repeat: a repeat only spends the allowance twice.
local FIRST, ARGV = 10, ARGV
local span, in_hand, spare = ARGV[1] + 0, ARGV[8] + 0, ARGV[9] + 0
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- The current table replaces the previous one at intervals, so old keys go without an expiry on each.
local since = tonumber(redis.call('HGET', KEYS[1], 'since'))
if since and now - since > span then
  redis.call('UNLINK', KEYS[2])
  redis.call('RENAME', KEYS[1], KEYS[2])
  since = nil
end

local due = {}
for table_number = 2, 1, -1 do
  if redis.call('EXISTS', KEYS[table_number]) == 1 then
    local stored = redis.call('HMGET', KEYS[table_number], 'global', unpack(ARGV, FIRST))
    for at = 1, #stored do
      if stored[at] then
        due[at == 1 and 'global' or ARGV[FIRST + at - 2]] = math.max(stored[at] + 0, now)
      end
    end
  end
end

local writes, write_count = { 'since', since or now }, 2
local function write(key, text)
  writes[write_count + 1] = key
  writes[write_count + 2] = text
  write_count = write_count + 2
end

local function meter(interval, window)
  -- Newcomers all get the same time, so it is turned into text once.
  local first_due = now + interval
  local first_text = string.format('%d', first_due)
  return function(key)
    local next_due, text = first_due, first_text
    if key == '' then
      return nil
    elseif due[key] then
      next_due = math.min(due[key], now + window) + interval
      -- The gateway passed this request by its own clock, a little earlier; allow for the way here.
      local wait = next_due - window - now - math.min(interval / 10, 100000)
      if wait > 0 then
        return math.ceil(wait)
      end
      text = string.format('%d', next_due)
    end
    due[key] = next_due
    write(key, text)
  end
end

local charge_user, charge_address, refused = meter(ARGV[4] + 0, ARGV[5] + 0), meter(ARGV[6] + 0, ARGV[7] + 0), {}
for at = FIRST, #ARGV, 2 do
  local wait = charge_address(ARGV[at + 1])
  wait = wait and -wait or charge_user(ARGV[at])
  if wait then
    refused[#refused + 1] = { (at - FIRST) / 2, wait }
  end
end
local passed = (#ARGV - FIRST + 1) / 2 - #refused

local interval, window, leased, next_token = ARGV[2] + 0, ARGV[3] + 0, 0, 0
if interval > 0 and passed > in_hand then
  local from = math.min(due.global or now, now + window)
  leased = math.max(math.min(passed - in_hand + spare, math.floor((now + window - from) / interval + 1e-6)), 0)
  next_token = math.ceil(from + (leased + 1) * interval - window - now)
  write('global', string.format('%d', from + leased * interval))
end
redis.call('HSET', KEYS[1], unpack(writes))
redis.call('PEXPIRE', KEYS[1], math.ceil(span / 500))
return { leased, next_token, refused }
