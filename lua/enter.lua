-- Looks up entries, and queues those that are new or changed for the ledger, which numbers them.
-- KEYS: shelf, feed, queue, entries
-- ARGV: sale, most queued messages, '1' if entries have choices, then per user '1' to queue or '0' only to look,
--       followed by their line for the queue: the user, and optionally claims and choices, each after a tab
-- Result: {entries copied so far, each user's number or 0, each entry's choices if entries have any}, or nil while
--         the shelf is not open.
-- Safe to repeat: the ledger gives a user one number however often they are queued.
local FIRST = 4
if not shelf.is_current() then
  return nil
end
local fields = { '#' }
for at = FIRST, #ARGV do
  fields[at - FIRST + 2] = 'u' .. string.match(ARGV[at], '^.([^\t]*)')
end
local found = redis.call('HMGET', KEYS[4], unpack(fields))
local numbers, choices = {}, {}
for at = 2, #found do
  numbers[at - 1] = tonumber(found[at]) or 0
end
if ARGV[3] == '1' then
  for at, number in ipairs(numbers) do
    choices[at] = 'n' .. number
  end
  choices = redis.call('HMGET', KEYS[4], unpack(choices))
end

local lines = {}
for at, number in ipairs(numbers) do
  local ask = ARGV[FIRST + at - 1]
  if string.sub(ask, 1, 1) == '1' then
    local wanted = number > 0 and string.match(ask, '^[^\t]*\t[^\t]*\t(.+)')
    local is_withdrawn = string.sub(choices[at] or '', 1, 2) == '!!'
    if number == 0 or is_withdrawn or (wanted and wanted ~= choices[at]) then
      lines[#lines + 1] = string.sub(ask, 2)
    end
  end
end
if #lines > 0 and redis.call('XLEN', KEYS[3]) < ARGV[2] + 0 then
  redis.call('XADD', KEYS[3], '*', 'kind', 'entries', 'sale', ARGV[1], 'body', table.concat(lines, '\n'))
end
return { tonumber(found[1]) or 0, numbers, choices }
