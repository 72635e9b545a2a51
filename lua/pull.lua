-- Hands a worker the next messages of a queue, starting with any that another worker left unfinished.
-- KEYS: queue
-- ARGV: milliseconds after which a message counts as left, most bytes to return
-- Result: a list of {id, fields}.
-- Safe to repeat: messages stay in the queue until they are acknowledged.
local MOST_MESSAGES, STEP = 2000, 16
if redis.call('XLEN', KEYS[1]) == 0 then
  return {}
end
redis.pcall('XGROUP', 'CREATE', KEYS[1], 'ledger', '0')

local messages, bytes = {}, 0
local function gather(found)
  for _, message in ipairs(found) do
    messages[#messages + 1] = message
    bytes = bytes + #message[2][#message[2]]
  end
  return bytes < ARGV[2] + 0 and #messages < MOST_MESSAGES
end

-- Workers share one consumer name, so none is left behind when a worker dies.
local cursor, has_room = '0-0'
repeat
  local claimed = redis.call('XAUTOCLAIM', KEYS[1], 'ledger', 'worker', ARGV[1], cursor, 'COUNT', STEP)
  cursor, has_room = claimed[1], gather(claimed[2])
until cursor == '0-0' or not has_room
while has_room do
  local read = redis.call('XREADGROUP', 'GROUP', 'ledger', 'worker', 'COUNT', STEP, 'STREAMS', KEYS[1], '>')
  has_room = read and gather(read[1][2])
end
return messages
