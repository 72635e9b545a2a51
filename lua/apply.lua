-- Applies a stretch of the ledger's stock log to a shelf. An order that the shelf has lost is put back.
-- KEYS: shelf, feed
-- ARGV: epoch, the stretch's start (exclusive) and end, '1' if limits span products, milliseconds to hold
--       stock that reappears, then a line per entry: seq, reason, units, order, pay_by, claims, buckets,
--       product, user
-- Result: the number of the last entry applied, or -1 if the shelf is not where the caller thinks.
-- Safe to repeat: entries up to the shelf's `applied` are skipped.
local FIRST = 6
local LIVE = { queued = true, held = true, paid = true }
local together, hold = ARGV[4] == '1', ARGV[5] + 0

shelf.load({ 'epoch', 'applied', 'queued', 'server', 'news' })
local applied = shelf.number('applied')
if shelf.get('epoch') ~= ARGV[1] or applied < ARGV[2] + 0 then
  return -1
end

local entries, fields, was_empty = {}, {}, {}
for at = FIRST, #ARGV do
  local entry = { string.match(ARGV[at], '^(%d*)\t(%a*)\t(%S*)\t(%x*)\t(%d*)\t([^\t]*)\t(%d*)\t(([^\t]*)\t(.*))') }
  if entry[1] + 0 > applied then
    entries[#entries + 1] = entry
    local product = 's:' .. entry[9]
    if was_empty[product] == nil then
      was_empty[product] = false
      fields[#fields + 1] = product
    end
    if entry[4] ~= '' then
      fields[#fields + 1] = 'b:' .. entry[8]
    end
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
    if together then
      shelf.set('u:' .. user, shelf.number('u:' .. user) + units)
    end
  end
end

local buyers, queued = {}, shelf.number('queued')
for _, entry in ipairs(entries) do
  local _, reason, units, id, pay_by, claims, buckets, buyer, product, user = unpack(entry)
  local stock = shelf.change_stock('s:' .. product)
  if id == '' then
    stock.net, stock.buckets = stock.net + units, buckets
  else
    local field = 'b:' .. buyer
    local orders, record = shelf.get(field) or '', id .. ',' .. reason .. ',' .. units .. ',' .. pay_by .. ';'
    local from = string.find(orders, id, 1, true)
    if from then
      local status, old_units, rest = string.match(orders, '^,(%a*),(%d*),%d*;(.*)', from + #id)
      count(stock, user, status, -old_units)
      queued = queued - (status == 'queued' and 1 or 0)
      shelf.set(field, string.sub(orders, 1, from - 1) .. record .. rest)
    else
      shelf.set(field, orders .. record)
      buyers[#buyers + 1] = field
    end
    count(stock, user, reason, units + 0)
    if claims ~= '' then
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
applied = math.max(applied, ARGV[3] + 0)
shelf.set('applied', applied)
shelf.set('queued', queued)
shelf.flush(shelf.get('server') and buyers)
return applied
