-- Applies a stretch of the ledger's stock log to a shelf. An order that the shelf has lost is put back.
-- KEYS: shelf, feed
-- ARGV: epoch, the stretch's start (exclusive) and end, '1' if limits span products, milliseconds to hold
--       stock that reappears, then per entry: the product's field, the buyer's field and the order's record
--       (both empty for a change of stock), and its terms (reason, units, buckets, claims)
-- Result: the number of the last entry applied, or -1 if the shelf is not as far as the caller thinks.
-- Safe to repeat: a stretch is applied only to a shelf that stands at its start.
local FIRST, EACH, ID_LENGTH, ARGV = 6, 4, 32, ARGV
local LIVE = { queued = true, held = true, paid = true }
local together, hold = ARGV[4] == '1', ARGV[5] + 0

shelf.load({ 'epoch', 'applied', 'queued', 'server', 'news' })
local applied = shelf.number('applied')
if shelf.get('epoch') ~= ARGV[1] or applied < ARGV[2] + 0 then
  return -1
elseif applied > ARGV[2] + 0 then
  return applied
end

local fields, field_count, was_empty = {}, 0, {}
for at = FIRST, #ARGV, EACH do
  if was_empty[ARGV[at]] == nil then
    was_empty[ARGV[at]], field_count = false, field_count + 1
    fields[field_count] = ARGV[at]
  end
  if ARGV[at + 1] ~= '' then
    field_count = field_count + 1
    fields[field_count] = ARGV[at + 1]
  end
end
shelf.load(fields)
for product in pairs(was_empty) do
  local stock = shelf.stock(product)
  was_empty[product] = stock and stock.net + stock.moved <= 0 or false
end

local function count(stock, user, status, units)
  if LIVE[status] then
    stock[status], stock.net = stock[status] + units, stock.net - units
    if user then
      shelf.set('u:' .. user, shelf.number('u:' .. user) + units)
    end
  end
end

local buyers, queued = {}, shelf.number('queued')
local terms, reason, units, buckets, claims
for at = FIRST, #ARGV, EACH do
  local product, field, record = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  if terms ~= ARGV[at + 3] then
    terms = ARGV[at + 3]
    reason, units, buckets, claims = string.match(terms, '^(%a*)\t(%S*)\t(%d*)\t(.*)')
    units = units + 0
  end
  local stock = shelf.change_stock(product)
  if field == '' then
    stock.net, stock.buckets = stock.net + units, buckets
  else
    local orders, user = shelf.get(field) or '', together and string.sub(field, #product + 2)
    local from = string.find(orders, string.sub(record, 1, ID_LENGTH), 1, true)
    if from then
      local status, old_units, rest = string.match(orders, '^,(%a*),(%d*),%d*;(.*)', from + ID_LENGTH)
      count(stock, user, status, -old_units)
      queued = queued - (status == 'queued' and 1 or 0)
      shelf.set(field, (from > 1 and string.sub(orders, 1, from - 1) or '') .. record .. rest)
    else
      shelf.set(field, orders .. record)
      buyers[#buyers + 1] = field
    end
    count(stock, user, reason, units)
    if user then
      for digest in string.gmatch(claims, '%x+') do
        shelf.set('c:' .. digest, user)
      end
    end
  end
end

-- Gateways answer "sold out" from memory. Nobody may win this stock until they all know of it.
for product, empty in pairs(was_empty) do
  local stock = shelf.stock(product)
  if empty and stock.net + stock.moved > 0 then
    stock.hold = shelf.now() + hold
  end
end
shelf.set('applied', ARGV[3])
shelf.set('queued', queued)
shelf.flush(shelf.get('server') and table.concat(buyers, '\n'))
return ARGV[3] + 0
