-- Names the revision in force, unless another worker has done so since the caller looked.
-- KEYS: the revision, its body, the body of the one that it replaces
-- ARGV: what the caller saw, the new revision, milliseconds for which the old body stays
-- Result: 1 if it was set.
-- Safe to repeat: the second call no longer finds what the caller saw.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
redis.call('PEXPIRE', KEYS[3], ARGV[3])
redis.call('PERSIST', KEYS[2])
return 1
