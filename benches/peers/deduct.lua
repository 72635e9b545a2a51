-- The peer's purchase, one call for each order.
-- Keys: stock by product, orders by product and user, the queue. Arguments: product, user, order.
-- Returns ordered, limit_reached or sold_out. A repeat finds its own order id and changes nothing.
-- luacheck: read globals redis KEYS ARGV
local product, user, order = ARGV[1], ARGV[2], ARGV[3]
local buyer = product .. "\n" .. user

local held = redis.call("HGET", KEYS[2], buyer)
if held then
    return held == order and "ordered" or "limit_reached"
end
if redis.call("HINCRBY", KEYS[1], product, "-1") < 0 then
    redis.call("HINCRBY", KEYS[1], product, "1")
    return "sold_out"
end
redis.call("HSET", KEYS[2], buyer, order)
redis.call("XADD", KEYS[3], "*", "order", order, "product", product, "user", user)
return "ordered"
