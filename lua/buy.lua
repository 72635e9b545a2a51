-- Admits a batch of purchases: repeat check, limits, stock check, deduction and queueing in one step.
-- KEYS: shelf, feed, queue
-- ARGV: sale, most queued orders, most orders per buyer, sale-wide cap or 0, '1' if limits span products,
--       then per purchase: the buyer's field, the product's field, the order's record, its line for the queue, and
--       its terms (quantity, per-user limit, buckets, claims). They come ready-made, as text is dear in Lua.
-- Result: per purchase the bucket's net stock if admitted, else {why, buyer's orders, number, may return}.
--         Empty while the shelf is not open.
-- Safe to repeat: an id that the buyer already has changes nothing.
local FIRST, EACH = 6, 5
local sale, backlog, most_orders, cap, together = ARGV[1], ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] == '1'

local fields = { 'server', 'pause', 'queued', 'news' }
for at = FIRST, #ARGV, EACH do
  fields[#fields + 1] = ARGV[at]
  if ARGV[at + 1] ~= ARGV[at + 1 - EACH] then
    fields[#fields + 1] = ARGV[at + 1]
  end
end
shelf.load(fields)
if not shelf.get('server') then
  return {}
end

local function over_own_limit(orders, quantity, most_units)
  local count = 0
  for status, units in string.gmatch(orders, ',(%a+),(%d+),') do
    count = count + 1
    if status == 'queued' or status == 'held' or status == 'paid' then
      quantity = quantity + units
    end
  end
  return quantity > most_units or count >= most_orders
end

local function over_sale_limit(user, quantity, claims)
  for digest in string.gmatch(claims, '%x+') do
    local owner = shelf.get('c:' .. digest)
    if owner and owner ~= user and shelf.number('u:' .. owner) > 0 then
      return true
    end
  end
  return cap > 0 and shelf.number('u:' .. user) + quantity > cap
end

local paused, queued = shelf.number('pause') % 2 == 1, shelf.number('queued')
local results, admitted, buyers, asked, count = {}, {}, {}, 0, 0
local terms, units, limit, buckets, claims
for at = FIRST, #ARGV, EACH do
  local field, product, record = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  if terms ~= ARGV[at + 4] then
    terms = ARGV[at + 4]
    units, limit, buckets, claims = string.match(terms, '^(%d*)\t(%d*)\t(%d*)\t(.*)')
    units, limit = units + 0, limit + 0
  end
  local orders, stock = shelf.get(field) or '', shelf.stock(product)
  local id = orders ~= '' and string.sub(record, 1, 32)
  local user = together and string.sub(field, #product + 2)
  asked = asked + 1
  local why, number
  if orders ~= '' and string.find(orders, id, 1, true) then
    why = 'repeat'
  elseif not stock or stock.buckets ~= buckets then
    -- With another bucket count than the ledger's, a gateway would look for the buyer's orders on the wrong shelf.
    why = 'unavailable'
  elseif paused then
    why = 'paused'
  elseif units > limit or (orders ~= '' and over_own_limit(orders, units, limit))
    or (user and over_sale_limit(user, units, claims)) then
    why = 'limit'
  elseif stock.net + stock.moved < units then
    why, number = 'empty', stock.net + stock.moved
  elseif stock.hold > 0 and shelf.wait(stock) > 0 then
    why, number = 'wait', shelf.wait(stock)
  elseif queued + count >= backlog then
    why = 'unavailable'
  end

  if not why then
    stock.net, stock.queued, stock.hold, stock.changed = stock.net - units, stock.queued + units, 0, true
    shelf.set(field, orders .. record)
    if user then
      shelf.set('u:' .. user, shelf.number('u:' .. user) + units)
      for digest in string.gmatch(claims, '%x+') do
        shelf.set('c:' .. digest, user)
      end
    end
    count = count + 1
    admitted[count], buyers[count] = ARGV[at + 3], field
    results[asked] = stock.net
  elseif shelf.is_current() then
    results[asked] = { why, orders, number or 0, stock and stock.queued + stock.held or 0 }
  else
    -- After a failover the buyer may hold an order that this server has not heard of.
    results[asked] = { 'unavailable', '', 0, 0 }
  end
end

if count > 0 then
  redis.call('XADD', KEYS[3], '*', 'kind', 'orders', 'sale', sale, 'body', table.concat(admitted, '\n'))
  shelf.set('queued', queued + count)
  shelf.flush(buyers)
end
return results
