-- Reports a shelf's state to a worker. A shelf that is missing or of an older epoch is emptied, ready for
-- the log, and one that may have lost writes is closed.
-- KEYS: shelf, feed, queue, entries
-- ARGV: ledger id, epoch, the log entry after which the sale starts
-- Result: names and values, as at the end. `server` is empty while the shelf must stay closed, `messages` and `age`
--         (in ms, of the oldest) describe the queue, and `entries` and `revision` say how far entries are copied.
-- Safe to repeat: a shelf of this epoch is never emptied.
local LONGEST_DRAIN = 10000
shelf.load({ 'ledger', 'epoch', 'applied', 'server', 'queued', 'pause', 'line', 'emptied' })
local emptied = not shelf.get('ledger') or (shelf.get('ledger') == ARGV[1] and shelf.number('epoch') < ARGV[2] + 0)
if emptied then
  redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[4])
  local pause = shelf.number('pause')
  local fresh = { ledger = ARGV[1], epoch = ARGV[2], applied = ARGV[3], queued = 0, line = '', pause = pause }
  fresh.emptied = shelf.now()
  for field, value in pairs(fresh) do
    shelf.set(field, value)
  end
  shelf.flush()
end
local open = not emptied and shelf.is_current()
if not open and shelf.get('ledger') == ARGV[1] and (redis.call('HDEL', KEYS[1], 'server') == 1 or emptied) then
  redis.call('HSET', KEYS[1], 'closed', shelf.now())
  shelf.note_change(shelf.now())
end
-- A shelf with a counter is missed when Redis loses both.
shelf.note_change(0)

local length, age = redis.call('XLEN', KEYS[3]), 0
if length > 0 then
  age = shelf.now() - string.match(redis.call('XRANGE', KEYS[3], '-', '+', 'COUNT', 1)[1][1], '%d+')
end
-- An emptied shelf has forgotten the orders that are still in the queue, and would sell their units again.
local since_emptied = shelf.now() - shelf.number('emptied')
local draining = length > 0 and age >= since_emptied and since_emptied < LONGEST_DRAIN
return {
  'ledger', shelf.get('ledger'), 'epoch', shelf.number('epoch'), 'applied', shelf.number('applied'),
  'server', draining and '' or shelf.server(), 'open', open and 1 or 0, 'emptied', emptied and 1 or 0,
  'queued', shelf.number('queued'), 'messages', length, 'age', age, 'pause', shelf.number('pause'),
  'line', shelf.get('line') or '', 'entries', tonumber(redis.call('HGET', KEYS[4], '#')) or 0,
  'revision', tonumber(redis.call('HGET', KEYS[4], '#revision')) or 0,
}
