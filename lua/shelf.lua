-- Put in front of every script that works on a shelf: the hash KEYS[1], which holds one partition's
-- part of one sale. docs/storage.md lists its fields.
--
-- Reads are cached and writes are held back until `shelf.flush`, so a batch costs a few commands,
-- and a script that fails while deciding has written nothing.
local shelf = {}

local CHUNK = 2000 -- `unpack` fails at 8,000 values
local FEED_LENGTH = '10000'
local STOCK, STOCK_TEXT = '^(%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+)$', '%d %d %d %d %d %d %s'
-- Growing a table is dear, so there are few.
local values, stocks, writes, write_count = {}, {}, {}, 0
local now_ms, server_id

function shelf.now()
  if not now_ms then
    local time = redis.call('TIME')
    now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return now_ms
end

-- Changes at each restart and each promotion: whenever writes may have been lost.
function shelf.server()
  server_id = server_id or string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
  return server_id
end

function shelf.load(fields)
  for first = 1, #fields, CHUNK do
    local found = redis.call('HMGET', KEYS[1], unpack(fields, first, math.min(first + CHUNK - 1, #fields)))
    for at = 1, #found do
      values[fields[first + at - 1]] = found[at]
    end
  end
end

-- False for a field that is not there.
function shelf.get(field)
  if values[field] == nil then
    values[field] = redis.call('HGET', KEYS[1], field)
  end
  return values[field]
end

function shelf.number(field)
  return tonumber(shelf.get(field)) or 0
end

function shelf.set(field, value)
  writes[write_count + 1] = field
  writes[write_count + 2] = value
  write_count = write_count + 2
  values[field] = value
end

-- A worker has brought the shelf level with the ledger on this very server.
function shelf.is_current()
  return shelf.get('server') == shelf.server()
end

-- A product's field, in units. `net` is this bucket's share of the stock less its orders, `moved` is what
-- it received less what it gave, and their sum is what it can sell, though not before `hold`.
function shelf.stock(field)
  local stock = stocks[field]
  local text = not stock and shelf.get(field)
  if text then
    local net, queued, held, paid, moved, hold, buckets = string.match(text, STOCK)
    stock = {
      net = net + 0, queued = queued + 0, held = held + 0, paid = paid + 0, moved = moved + 0, hold = hold + 0,
      buckets = buckets, changed = false,
    }
    stocks[field] = stock
  end
  return stock
end

function shelf.change_stock(field)
  local stock = shelf.stock(field) or { net = 0, queued = 0, held = 0, paid = 0, moved = 0, hold = 0, buckets = '1' }
  stocks[field], stock.changed = stock, true
  return stock
end

function shelf.wait(stock)
  return stock.hold > 0 and math.max(stock.hold - shelf.now(), 0) or 0
end

-- With `buyers`, a list of their fields, also tells the gateways of them and of the new stock, through KEYS[2].
function shelf.flush(buyers)
  local before = write_count
  for field, s in pairs(stocks) do
    if s.changed then
      shelf.set(field, string.format(STOCK_TEXT, s.net, s.queued, s.held, s.paid, s.moved, s.hold, s.buckets))
    end
  end
  if buyers and write_count > before then
    local news, number = table.concat(writes, '\n', before + 1), string.format('%d', shelf.number('news') + 1)
    shelf.set('news', number)
    redis.call('XADD', KEYS[2], 'MAXLEN', '~', FEED_LENGTH, '0-' .. number, 'buyers', table.concat(buyers, '\n'),
      'stock', news)
  end
  for first = 1, write_count, CHUNK do
    redis.call('HSET', KEYS[1], unpack(writes, first, math.min(first + CHUNK - 1, write_count)))
  end
end
