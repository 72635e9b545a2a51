-- Reads one bucket of a product, after moving stock into or out of it. Both ends of a transfer keep
-- a running total of it, `o:` at the giver and `i:` at the taker.
-- KEYS: shelf
-- ARGV: product, number of buckets, then optionally an action, the other bucket and a running total.
--       `give` raises `o:` towards the total as far as there is stock; `owe` raises it regardless, where
--       the taker has what this bucket forgot giving; `take` raises `i:`.
-- Result: {net, moved, milliseconds on hold, unpaid units, totals given, totals taken}, or nil while the
--         shelf is not open.
-- Safe to repeat: a total is only ever raised to the value named.
local product, buckets, action = ARGV[1], ARGV[2] + 0, ARGV[3]
local function field(direction, bucket)
  return direction .. ':' .. product .. '\t' .. bucket
end

local fields = { 'server', 's:' .. product }
for bucket = 0, buckets - 1 do
  fields[#fields + 1] = field('o', bucket)
  fields[#fields + 1] = field('i', bucket)
end
shelf.load(fields)
local stock = shelf.is_current() and shelf.stock('s:' .. product)
if not stock then
  return nil
end

if action then
  local total = field(action == 'take' and 'i' or 'o', ARGV[4])
  local units = ARGV[5] - shelf.number(total)
  if action == 'give' then
    units = shelf.wait(stock.hold) > 0 and 0 or math.min(units, stock.net + stock.moved)
  end
  if units > 0 then
    shelf.change_stock('s:' .. product).moved = stock.moved + (action == 'take' and units or -units)
    shelf.set(total, shelf.number(total) + units)
    shelf.flush()
  end
end

local given, taken = {}, {}
for bucket = 0, buckets - 1 do
  given[bucket + 1], taken[bucket + 1] = shelf.number(field('o', bucket)), shelf.number(field('i', bucket))
end
return { stock.net, stock.moved, shelf.wait(stock.hold), stock.queued + stock.held, given, taken }
