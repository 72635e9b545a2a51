-- Admits a batch of purchases: repeat check, limits, stock check, deduction and queueing in one step.
-- KEYS: shelf, feed, queue
-- ARGV: sale, most queued orders, most orders per buyer, sale-wide cap or 0, '1' if limits span products,
--       most unpaid orders of one address's guests or 0, every purchase's line for the queue, the number of
--       purchases and of runs; then each buyer's field, each run's product field, each order's record, and each
--       run's terms.
--       A run is purchases in a row with the same product and terms: their count, quantity, per-user limit,
--       buckets, the number of an earlier purchase by the same buyer or 0, and claims. A product's runs are
--       neighbours. This layout saves Lua strings and tables, which are most of a script's cost.
-- Result: {the stock that changed, and per refusal {number from 1, why, buyer's orders, figure, may return}},
--         or nil while the shelf is not open.
-- Safe to repeat: an id that the buyer already has changes nothing.
local ARGV, OWN_FIELDS = ARGV, 4
local backlog, most_orders, cap, together = ARGV[2] + 0, ARGV[3] + 0, ARGV[4] + 0, ARGV[5] == '1'
local most_guest_holds, purchases, runs = ARGV[6] + 0, ARGV[8] + 0, ARGV[9] + 0
-- ARGV holds four lists. Each starts just after the index named here.
local BUYERS = 9
local PRODUCTS = BUYERS + purchases
local RECORDS = PRODUCTS + runs
local TERMS = RECORDS + purchases

local found = redis.call('HMGET', KEYS[1], 'server', 'news', 'pause', 'queued', unpack(ARGV, BUYERS + 1, RECORDS))
if not found[1] then
  -- If the key was deleted, this has a worker rebuild it.
  if redis.call('HEXISTS', KEYS[#KEYS], KEYS[1]) == 1 then
    shelf.note_change(1)
  end
  return nil
end
shelf.know('server', found[1])
shelf.know('news', found[2])
local paused, queued = (found[3] or 0) % 2 == 1, (found[4] or 0) + 0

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

-- An address's field has a line for each order of its guests on this shelf: the id, then the buyer's field. Those that
-- are no longer unpaid are dropped here, so nothing else writes it. The ledger counts over all shelves.
local function over_guest_limit(address)
  local listed = shelf.get(address) or ''
  if select(2, string.gsub(listed, '\n', '')) < most_guest_holds then
    return false
  end
  local unpaid = {}
  for line in string.gmatch(listed, '[^\n]+') do
    local status = string.match(shelf.get(string.sub(line, 33)) or '', string.sub(line, 1, 32) .. ',(%a+),')
    if status == 'queued' or status == 'held' then
      unpaid[#unpaid + 1] = line .. '\n'
    end
  end
  shelf.know(address, table.concat(unpaid))
  return #unpaid >= most_guest_holds
end

local refusals, number, admitted = {}, 0, 0
local terms, count, units, limit, buckets, earlier, claims, address
local product, changed, net, units_queued, held, paid, moved, hold, own_buckets
for run = 1, runs do
  if terms ~= ARGV[TERMS + run] then
    terms = ARGV[TERMS + run]
    count, units, limit, buckets, earlier, claims = string.match(terms, '^(%d*)\t(%d*)\t(%d*)\t(%d*)\t(%d*)\t(.*)')
    count, units, limit, earlier = count + 0, units + 0, limit + 0, earlier + 0
    address = false
    if string.sub(claims, 1, 1) == '@' then
      address, claims = most_guest_holds > 0 and 'g:' .. string.sub(claims, 2), ''
    end
  end
  if product ~= ARGV[PRODUCTS + run] then
    product, changed = ARGV[PRODUCTS + run], false
    net, units_queued, held, paid, moved, hold, own_buckets = shelf.parse_stock(found[OWN_FIELDS + purchases + run])
  end

  for _ = 1, count do
    number = number + 1
    local field, record = ARGV[BUYERS + number], ARGV[RECORDS + number]
    local slot = OWN_FIELDS + (earlier > 0 and earlier or number)
    local orders = found[slot] or ''
    local id = orders ~= '' and string.sub(record, 1, 32)
    local user = together and string.sub(field, #product + 2)
    local why, figure
    if orders ~= '' and string.find(orders, id, 1, true) then
      why = 'repeat'
    elseif own_buckets ~= buckets then
      -- With another bucket count than the ledger's, a gateway would look for the buyer's orders on the wrong shelf.
      why = 'unavailable'
    elseif paused then
      why = 'paused'
    elseif units > limit or (orders ~= '' and over_own_limit(orders, units, limit))
      or (user and over_sale_limit(user, units, claims)) then
      why = 'limit'
    elseif net + moved < units then
      why, figure = 'empty', net + moved
    elseif address and over_guest_limit(address) then
      why = 'guests'
    elseif hold > 0 and shelf.wait(hold) > 0 then
      why, figure = 'wait', shelf.wait(hold)
    elseif queued + admitted >= backlog then
      why = 'full'
    end

    if not why then
      net, units_queued, hold, changed, admitted = net - units, units_queued + units, 0, true, admitted + 1
      found[slot] = orders .. record
      shelf.write(field, found[slot])
      if address then
        shelf.know(field, found[slot])
        shelf.set(address, (shelf.get(address) or '') .. string.sub(record, 1, 32) .. field .. '\n')
      end
      if user then
        shelf.set('u:' .. user, shelf.number('u:' .. user) + units)
        for digest in string.gmatch(claims, '%x+') do
          shelf.set('c:' .. digest, user)
        end
      end
    elseif shelf.is_current() then
      refusals[#refusals + 1] = { number, why, orders, figure or 0, net and units_queued + held or 0 }
    else
      -- After a failover the buyer may hold an order that this server has not heard of.
      refusals[#refusals + 1] = { number, 'unavailable', '', 0, 0 }
    end
  end
  if changed and (run == runs or product ~= ARGV[PRODUCTS + run + 1]) then
    shelf.write_stock(product, net, units_queued, held, paid, moved, hold, own_buckets)
  end
end
if admitted == 0 then
  return { '', refusals }
end

-- `text` has a line for each purchase.
local function of_admitted(text)
  if admitted == purchases then
    return text
  end
  local kept, at, next_refusal = {}, 0, 1
  for line in string.gmatch(text, '[^\n]+') do
    at = at + 1
    if refusals[next_refusal] and refusals[next_refusal][1] == at then
      next_refusal = next_refusal + 1
    else
      kept[#kept + 1] = line
    end
  end
  return table.concat(kept, '\n')
end

redis.call('XADD', KEYS[3], '*', 'kind', 'orders', 'sale', ARGV[1], 'body', of_admitted(ARGV[7]))
shelf.write('queued', string.format('%d', queued + admitted))
return { shelf.flush(of_admitted(table.concat(ARGV, '\n', BUYERS + 1, PRODUCTS))), refusals }
