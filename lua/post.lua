-- Posts a process's message on a board, and reads those of the others.
-- KEYS: the board
-- ARGV: the process's name, its message, milliseconds after which a message is removed
-- Result: for each other process, its message's age in milliseconds and the message.
-- Safe to repeat: a process has one message.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local fields, others = redis.call('HGETALL', KEYS[1]), {}
for at = 1, #fields, 2 do
  local posted, message = string.match(fields[at + 1], '^(%d+) (.*)$')
  local age = now - (tonumber(posted) or 0)
  if age > tonumber(ARGV[3]) then
    redis.call('HDEL', KEYS[1], fields[at])
  elseif fields[at] ~= ARGV[1] then
    others[#others + 1] = {age, message}
  end
end
redis.call('HSET', KEYS[1], ARGV[1], string.format('%.0f %s', now, ARGV[2]))
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return others
