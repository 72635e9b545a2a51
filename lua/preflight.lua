-- Runs every command that Dropgate uses, on a scratch key, since a server may deny or rename any of them.
-- KEYS: the scratch key
-- ARGV: none
-- Result: {the first command that failed, its error}, or nil.
-- Safe to repeat: it removes the key.
local key = KEYS[1]
local COMMANDS = {
  { 'TIME' },
  { 'INFO', 'replication' },
  { 'EXISTS', key },
  { 'SET', key, '1' },
  { 'SETRANGE', key, '0', '1' },
  { 'GET', key },
  { 'GETRANGE', key, '0', '0' },
  { 'STRLEN', key },
  { 'PERSIST', key },
  { 'UNLINK', key },
  { 'DEL', key },
  { 'HSET', key, 'field', '1' },
  { 'HGET', key, 'field' },
  { 'HEXISTS', key, 'field' },
  { 'HINCRBY', key, 'field', '1' },
  { 'HGETALL', key },
  { 'HLEN', key },
  { 'HKEYS', key },
  { 'HRANDFIELD', key },
  { 'HMGET', key, 'field' },
  { 'HSCAN', key, '0' },
  { 'RENAME', key, key },
  { 'HDEL', key, 'field' },
  { 'ZADD', key, '1', 'member' },
  { 'ZCARD', key },
  { 'ZRANGE', key, '0', '0' },
  { 'ZREM', key, 'other' },
  { 'PEXPIRE', key, '60000' },
  { 'ZREMRANGEBYSCORE', key, '-inf', '1' },
  { 'RPUSH', key, '1' },
  { 'LLEN', key },
  { 'LREM', key, '1', 'other' },
  { 'BLMPOP', '1', '1', key, 'LEFT' },
  { 'XADD', key, '1-1', 'field', '1' },
  { 'XLEN', key },
  { 'XRANGE', key, '-', '+' },
  { 'XGROUP', 'CREATE', key, 'group', '0' },
  { 'XREADGROUP', 'GROUP', 'group', 'consumer', 'STREAMS', key, '>' },
  { 'XAUTOCLAIM', key, 'group', 'consumer', '0', '0-0' },
  { 'XACK', key, 'group', '1-1' },
  { 'XDEL', key, '1-1' },
}

local failure
for _, command in ipairs(COMMANDS) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    failure = { command[1], reply.err }
    break
  end
end
redis.pcall('DEL', key)
return failure
