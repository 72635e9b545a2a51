-- Put in front of every script that works on a shelf: the hash KEYS[1], which holds one partition's
-- part of one sale. docs/storage.md lists its fields.
--
-- Reads are cached and writes are held back until `shelf.flush`, so a batch costs a few commands,
-- and a script that fails while deciding has written nothing.
local shelf = {}

local CHUNK = 2000 -- `unpack` fails at 8,000 values
local FEED_LENGTH = 10000
local STOCK = '^(%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+)$'
local values, written, writes, write_count = {}, {}, {}, 0
local stocks, changed = {}, {}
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
  if not written[field] then
    written[field] = true
    write_count = write_count + 1
    writes[write_count] = field
  end
  values[field] = value
end

-- A worker has brought the shelf level with the ledger on this very server.
function shelf.is_current()
  return shelf.get('server') == shelf.server()
end

-- In units. `net` is this bucket's share of the stock less its orders, `moved` is what it received
-- less what it gave, and their sum is what it can sell, though not before `hold`.
function shelf.stock(product)
  local stock = stocks[product]
  local text = not stock and shelf.get('s:' .. product)
  if text then
    local net, queued, held, paid, moved, hold, buckets = string.match(text, STOCK)
    stock = {
      net = net + 0, queued = queued + 0, held = held + 0, paid = paid + 0, moved = moved + 0, hold = hold + 0,
      buckets = buckets,
    }
    stocks[product] = stock
  end
  return stock
end

function shelf.change_stock(product)
  stocks[product] = stocks[product] or shelf.stock(product)
    or { net = 0, queued = 0, held = 0, paid = 0, moved = 0, hold = 0, buckets = '1' }
  changed[product] = stocks[product]
  return stocks[product]
end

function shelf.wait(stock)
  return stock.hold > 0 and math.max(stock.hold - shelf.now(), 0) or 0
end

-- With `buyers`, a list of their fields, also tells the gateways, through the stream KEYS[2], of them and of the new stock.
function shelf.flush(buyers)
  local news = {}
  for product, s in pairs(changed) do
    local text = string.format('%d %d %d %d %d %d %s', s.net, s.queued, s.held, s.paid, s.moved, s.hold, s.buckets)
    shelf.set('s:' .. product, text)
    news[#news + 1] = product .. '\t' .. text
  end
  if buyers and #news > 0 then
    local number = shelf.number('news') + 1
    shelf.set('news', number)
    redis.call('XADD', KEYS[2], 'MAXLEN', '~', FEED_LENGTH, string.format('0-%d', number),
      'buyers', table.concat(buyers, '\n'), 'stock', table.concat(news, '\n'))
  end
  for first = 1, #writes, CHUNK do
    local pairs_of, count = {}, 0
    for at = first, math.min(first + CHUNK - 1, #writes) do
      local field = writes[at]
      pairs_of[count + 1] = field
      pairs_of[count + 2] = values[field]
      count = count + 2
    end
    redis.call('HSET', KEYS[1], unpack(pairs_of))
  end
end
