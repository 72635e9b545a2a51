-- Dropgate's checks, in its order and with its token format, as one would write them for nginx.
-- luacheck: std ngx_lua
local base64 = require("ngx.base64")
local cjson = require("cjson.safe")
local crypto = require("crypto")
local lrucache = require("resty.lrucache")
local redis = require("nginx.redis")

local ngx, var, tonumber, type = ngx, ngx.var, tonumber, type
local find, sub = string.find, string.sub
local decode, encode = base64.decode_base64url, base64.encode_base64url
local addresses, users = ngx.shared.addresses, ngx.shared.users

local function read(name)
    local file = assert(io.open(ngx.config.prefix() .. name))
    local text = file:read("*a")
    file:close()
    return text
end

local settings = cjson.decode(read("settings.json"))
local PRODUCTS = "/drop/sales/" .. settings.sale .. "/products/"
local SIGNED = "token\n" .. settings.sale .. "\n"
local LOGIN_COOKIE = "cookie_" .. settings.login_cookie
local LIMIT_SECONDS = 900
local DENIED_USERS = { [settings.denied_user] = true }
local token_key = crypto.hmac_key(settings.secret)
local RS256 = settings.rs256 == 1
local login_key = RS256 and crypto.rsa_key(read("login.pem")) or crypto.hmac_key(settings.login_secret)
local verify_login = RS256 and crypto.rsa_verify or crypto.hmac_verify
-- RSA is slow enough that remembering verified logins pays; for HMAC it does not.
local verified = settings.remember == 1 and lrucache.new(250000)
local logins = settings.remember == 2 and ngx.shared.logins

-- In a Lua table, a large catalogue would be walked by every collection, and would slow each new string.
local left = ngx.shared.stock
for product, units in read("products.map"):gmatch("(%S+) (%d+)") do
    assert(left:safe_set(product, tonumber(units)))
end

local function reply(status, body)
    ngx.status = status
    ngx.header["Content-Length"] = #body
    return ngx.print(body)
end

-- A bearer token, or else the cookie of a request from the shop's own pages.
local function jwt()
    local header = var.http_authorization
    if header then
        return sub(header, 1, 7) == "Bearer " and sub(header, 8)
    end
    return var.http_sec_fetch_site == "same-origin" and var[LOGIN_COOKIE]
end

local function claims_of(text)
    local first = find(text, ".", 1, true)
    local second = first and find(text, ".", first + 1, true)
    local signature = second and decode(sub(text, second + 1))
    -- One algorithm is configured, so the JWT's header need not be read.
    if not signature or not verify_login(login_key, sub(text, 1, second - 1), signature) then
        return nil
    end
    local claims = cjson.decode(decode(sub(text, first + 1, second - 1)) or "")
    if type(claims) ~= "table" or type(claims.sub) ~= "string" or type(claims.exp) ~= "number" then
        return nil
    end
    if verified then
        verified:set(text, claims)
    end
    return claims
end

local function login(now)
    local text = jwt()
    -- A digest keeps the dictionary small, and its entry expires with the login.
    local key = logins and text and crypto.sha256(text)
    local user = key and logins:get(key)
    if user then
        return user
    end
    local claims = text and (verified and verified:get(text) or claims_of(text))
    user = claims and claims.exp > now and (tonumber(claims.nbf) or 0) <= now and claims.sub
    if key and user then
        logins:set(key, user, claims.exp - now)
    end
    return user
end

-- The order id of a good token.
local function spend(product, user, now)
    local token = var.http_x_drop_token
    local second = token and find(token, ".", 34, true)
    local third = second and find(token, ".", second + 1, true)
    local mac = third and decode(sub(token, third + 1))
    return mac
        and crypto.hmac_verify(token_key, SIGNED .. product .. "\n" .. user .. "\n" .. sub(token, 1, third - 1), mac)
        and tonumber(sub(token, 34, second - 1)) > now
        and sub(token, 1, 32)
end

local function issue(product, user, now)
    local expires = now + 7200
    local ticket = crypto.nonce() .. "." .. expires .. ".0"
    local mac = encode(crypto.hmac_sign(token_key, SIGNED .. product .. "\n" .. user .. "\n" .. ticket))
    return reply(200, '{"code":"ok","token":"' .. ticket .. "." .. mac .. '","expires":' .. expires .. "}")
end

local function state(units, now)
    local name = now < settings.opens and "upcoming" or now >= settings.closes and "closed"
        or units == 0 and "sold_out" or "open"
    return reply(200, '{"code":"ok","state":"' .. name .. '","left":' .. units .. ',"now":' .. now
        .. ',"opens":' .. settings.opens .. ',"closes":' .. settings.closes .. "}")
end

local SOLD_OUT = '{"code":"sold_out","may_return":true,"next_wave":null}'
local POOL = { pool_size = 512 }

local function deduct(product, user, order)
    local store = redis:new()
    store:set_timeout(1000)
    local result = store:connect("127.0.0.1", settings.redis_port, POOL)
        and store:evalsha(settings.script, 3, "stock", "buyers", "queue", product, user, order)
    if not result then
        return reply(503, '{"code":"unavailable"}')
    end
    store:set_keepalive(60000)
    if result == "ordered" then
        return reply(202, '{"code":"ordered","order":"' .. order .. '","status":"queued","quantity":1}')
    elseif result == "sold_out" then
        left:set(product, 0)
        return reply(409, SOLD_OUT)
    end
    return reply(409, '{"code":"limit_reached"}')
end

local function over_limit(counters, key)
    return (counters:incr(key, 1, 0, LIMIT_SECONDS) or 0) > settings.burst
end

local M = {}

function M.serve()
    local path, now = var.uri, ngx.time()
    local slash = find(path, "/", #PRODUCTS + 1, true)
    local product = sub(path, #PRODUCTS + 1, slash and slash - 1 or -1)
    local units = sub(path, 1, #PRODUCTS) == PRODUCTS and left:get(product)
    if not units then
        return reply(404, '{"code":"unknown_product"}')
    elseif not slash then
        return state(units, now)
    end
    local action = sub(path, slash)
    if (action ~= "/buy" and action ~= "/token") or ngx.req.get_method() ~= "POST" then
        return reply(404, '{"code":"not_found"}')
    elseif now < settings.opens or now >= settings.closes then
        return reply(409, '{"code":"closed"}')
    elseif over_limit(addresses, var.binary_remote_addr .. action) then
        return reply(429, '{"code":"rate_limited"}')
    end
    local user = login(now)
    if not user then
        return reply(401, '{"code":"unauthenticated"}')
    elseif DENIED_USERS[user] then
        return reply(403, '{"code":"denied"}')
    elseif over_limit(users, user .. action) then
        return reply(429, '{"code":"rate_limited"}')
    elseif action == "/token" then
        return issue(product, user, now)
    end
    local order = spend(product, user, now)
    if not order then
        return reply(403, '{"code":"bad_token"}')
    elseif units == 0 then
        return reply(409, SOLD_OUT)
    end
    return deduct(product, user, order)
end

return M
