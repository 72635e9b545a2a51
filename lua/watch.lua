-- Tells a gateway what changed on a shelf.
-- KEYS: shelf, feed
-- ARGV: the generation and the number of the last feed item that the gateway has
-- Result: {generation, number of the latest item, pause, line, the items after the gateway's}, or nil while the
--         shelf is not open.
-- Safe to repeat: it writes nothing.
local MOST_NEWS = 256
shelf.load({ 'server', 'generation', 'news', 'pause', 'line' })
if not shelf.is_current() then
  return nil
end
local news = {}
if shelf.get('generation') == ARGV[1] and shelf.number('news') > ARGV[2] + 0 then
  for at, entry in ipairs(redis.call('XRANGE', KEYS[2], '(0-' .. ARGV[2], '+', 'COUNT', MOST_NEWS)) do
    news[at] = { string.sub(entry[1], 3) + 0, entry[2][2], entry[2][4] }
  end
end
return { shelf.get('generation'), shelf.number('news'), shelf.number('pause'), shelf.get('line'), news }
