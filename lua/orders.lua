-- Reads buyers' orders.
-- KEYS: shelf
-- ARGV: per buyer their field, the product's field and its number of buckets
-- Result: each buyer's orders, or nil for one who would not be on this shelf. Empty while the shelf is not open.
-- Safe to repeat: it writes nothing.
local fields, results = { 'server' }, {}
for at = 1, #ARGV, 3 do
  fields[#fields + 1] = ARGV[at]
  if ARGV[at + 1] ~= ARGV[at - 2] then
    fields[#fields + 1] = ARGV[at + 1]
  end
end
shelf.load(fields)
if not shelf.is_current() then
  return {}
end
for at = 1, #ARGV, 3 do
  local stock = shelf.stock(ARGV[at + 1])
  results[#results + 1] = stock and stock.buckets == ARGV[at + 2] and (shelf.get(ARGV[at]) or '') or false
end
return results
