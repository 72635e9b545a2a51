-- Put in front of every script that works on a shelf: the hash KEYS[1], which holds one partition's
-- part of one sale. docs/storage.md lists its fields. The last of KEYS is the partition's `changes` hash.
--
-- Reads are cached and writes are held back until `shelf.flush`, so a batch costs a few commands,
-- and a script that fails while deciding has written nothing.
local shelf = {}

local CHUNK = 2000 -- `unpack` fails at 8,000 values
local FEED_LENGTH = '10000'
local STOCK, STOCK_TEXT = '^(%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+)$', '%d %d %d %d %d %d %s'
-- Growing a Lua table is slow, so the script uses only a few.
local values, stocks, writes, write_count, restocks, restock_count = {}, {}, {}, 0, {}, 0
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

-- For a field that the script has read by itself.
function shelf.know(field, value)
  values[field] = value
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

-- For a field that will not be read again.
function shelf.write(field, value)
  writes[write_count + 1] = field
  writes[write_count + 2] = value
  write_count = write_count + 2
end

function shelf.set(field, value)
  shelf.write(field, value)
  values[field] = value
end

-- True if a worker has brought the shelf up to date with the ledger since this server last started or took over.
function shelf.is_current()
  return shelf.get('server') == shelf.server()
end

-- A product's field, in units. `net` is this bucket's share of the stock less its orders, `moved` is what
-- it received less what it gave, and their sum is what it can sell, though not before `hold`.
function shelf.parse_stock(text)
  if text then
    local net, queued, held, paid, moved, hold, buckets = string.match(text, STOCK)
    return net + 0, queued + 0, held + 0, paid + 0, moved + 0, hold + 0, buckets
  end
end

-- Takes what `shelf.parse_stock` gives.
function shelf.write_stock(field, net, queued, held, paid, moved, hold, buckets)
  restocks[restock_count + 1] = field
  restocks[restock_count + 2] = string.format(STOCK_TEXT, net, queued, held, paid, moved, hold, buckets)
  restock_count = restock_count + 2
end

function shelf.stock(field)
  if not stocks[field] and shelf.get(field) then
    local net, queued, held, paid, moved, hold, buckets = shelf.parse_stock(shelf.get(field))
    stocks[field] = {
      net = net, queued = queued, held = held, paid = paid, moved = moved, hold = hold, buckets = buckets,
      changed = false,
    }
  end
  return stocks[field]
end

function shelf.change_stock(field)
  local stock = shelf.stock(field) or { net = 0, queued = 0, held = 0, paid = 0, moved = 0, hold = 0, buckets = '1' }
  stocks[field], stock.changed = stock, true
  return stock
end

function shelf.wait(hold)
  return hold > 0 and math.max(hold - shelf.now(), 0) or 0
end

-- Wakes those who watch an idle sale. A `step` that is the time keeps a count that was partly lost from repeating.
function shelf.note_change(step)
  redis.call('HINCRBY', KEYS[#KEYS], KEYS[1], string.format('%d', step))
end

local function store(pairs_of, count)
  for first = 1, count, CHUNK do
    redis.call('HSET', KEYS[1], unpack(pairs_of, first, math.min(first + CHUNK - 1, count)))
  end
end

-- With `buyers`, their fields on a line each, also tells the gateways of them and of the new stock, through
-- KEYS[2], and returns that stock.
function shelf.flush(buyers)
  for field, s in pairs(stocks) do
    if s.changed then
      shelf.write_stock(field, s.net, s.queued, s.held, s.paid, s.moved, s.hold, s.buckets)
    end
  end
  local news = buyers and restock_count > 0 and table.concat(restocks, '\n')
  if news then
    local number = string.format('%d', shelf.number('news') + 1)
    shelf.write('news', number)
    redis.call('XADD', KEYS[2], 'MAXLEN', '~', FEED_LENGTH, '0-' .. number, 'buyers', buyers, 'stock', news)
  end
  if restock_count + write_count > 0 then
    shelf.note_change(1)
  end
  store(restocks, restock_count)
  store(writes, write_count)
  return news
end
