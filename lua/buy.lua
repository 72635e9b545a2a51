-- Admits a batch of purchases: repeat check, limits, stock check, deduction and queueing in one step.
-- KEYS: shelf, feed, queue
-- ARGV: sale, most queued orders, most orders per buyer, sale-wide cap or 0, '1' if limits span products,
--       then a line per purchase: id, quantity, per-user limit, buckets, place, claims, product, user
-- Result: per purchase the bucket's net stock if admitted, else {why, buyer's orders, number, may return}.
--         Empty while the shelf is not open.
-- Safe to repeat: an id that the buyer already has changes nothing.
local FIRST = 6
local sale, backlog, most_orders, cap, together = ARGV[1], ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] == '1'

local asks, fields, wanted = {}, { 'server', 'pause', 'queued', 'news' }, {}
for at = FIRST, #ARGV do
  local id, quantity, limit, buckets, claims, buyer =
    string.match(ARGV[at], '^(%x*)\t(%d*)\t(%d*)\t(%d*)\t%d*\t([^\t]*)\t(.*)')
  local product = string.match(buyer, '^[^\t]*')
  asks[#asks + 1] = { id, quantity, limit, claims, buyer, product, 'b:' .. buyer, buckets }
  fields[#fields + 1] = asks[#asks][7]
  if not wanted[product] then
    wanted[product] = true
    fields[#fields + 1] = 's:' .. product
  end
end
shelf.load(fields)
if not shelf.get('server') then
  return {}
end

local function over_own_limit(orders, quantity, limit)
  local count = 0
  for status, units in string.gmatch(orders, ',(%a+),(%d+),') do
    count = count + 1
    if status == 'queued' or status == 'held' or status == 'paid' then
      quantity = quantity + units
    end
  end
  return quantity > limit or count >= most_orders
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
local results, admitted, buyers = {}, {}, {}
for at, ask in ipairs(asks) do
  local id, quantity, limit, claims, buyer, product, field, buckets = unpack(ask)
  local orders, stock, units = shelf.get(field) or '', shelf.stock(product), quantity + 0
  local user = together and string.sub(buyer, #product + 2)
  local why, number
  if orders ~= '' and string.find(orders, id, 1, true) then
    why = 'repeat'
  elseif not stock or stock.buckets ~= buckets then
    -- With another bucket count than the ledger's, a gateway would look for the buyer's orders on the wrong shelf.
    why = 'unavailable'
  elseif paused then
    why = 'paused'
  elseif (orders ~= '' and over_own_limit(orders, units, limit + 0))
    or (user and over_sale_limit(user, units, claims)) then
    why = 'limit'
  elseif stock.net + stock.moved < units then
    why, number = 'empty', stock.net + stock.moved
  elseif shelf.wait(stock) > 0 then
    why, number = 'wait', shelf.wait(stock)
  elseif queued + #admitted >= backlog then
    why = 'unavailable'
  end

  if not why then
    shelf.change_stock(product)
    stock.net, stock.queued, stock.hold = stock.net - units, stock.queued + units, 0
    shelf.set(field, orders .. id .. ',queued,' .. quantity .. ',0;')
    if user then
      shelf.set('u:' .. user, shelf.number('u:' .. user) + units)
      for digest in string.gmatch(claims, '%x+') do
        shelf.set('c:' .. digest, user)
      end
    end
    admitted[#admitted + 1], buyers[#buyers + 1] = ARGV[FIRST + at - 1], buyer
    results[at] = stock.net
  elseif shelf.is_current() then
    results[at] = { why, orders, number or 0, stock and stock.queued + stock.held or 0 }
  else
    -- After a failover the buyer may hold an order that this server has not heard of.
    results[at] = { 'unavailable', '', 0, 0 }
  end
end

if #admitted > 0 then
  redis.call('XADD', KEYS[3], '*', 'kind', 'orders', 'sale', sale, 'body', table.concat(admitted, '\n'))
  shelf.set('queued', queued + #admitted)
  shelf.flush(buyers)
end
return results
