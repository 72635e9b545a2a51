-- Looks up entries, and queues those that are new for the ledger, which numbers them.
-- KEYS: shelf, feed, queue, entries
-- ARGV: sale, most queued messages, then per user '1' to queue or '0' only to look, followed by the user
-- Result: {entries copied so far, each user's number or 0}, or nil while the shelf is not open.
-- Safe to repeat: the ledger gives a user one number however often they are queued.
if not shelf.is_current() then
  return nil
end
local fields = { '#' }
for at = 3, #ARGV do
  fields[at - 1] = 'u' .. string.sub(ARGV[at], 2)
end
local found = redis.call('HMGET', KEYS[4], unpack(fields))
local numbers, newcomers = {}, {}
for at = 3, #ARGV do
  numbers[at - 2] = tonumber(found[at - 1]) or 0
  if numbers[at - 2] == 0 and string.sub(ARGV[at], 1, 1) == '1' then
    newcomers[#newcomers + 1] = string.sub(ARGV[at], 2)
  end
end
if #newcomers > 0 and redis.call('XLEN', KEYS[3]) < ARGV[2] + 0 then
  redis.call('XADD', KEYS[3], '*', 'kind', 'entries', 'sale', ARGV[1], 'body', table.concat(newcomers, '\n'))
end
return { tonumber(found[1]) or 0, numbers }
