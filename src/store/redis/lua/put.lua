-- ARGV: 2 the value, 3 its lifetime in ms, 4 the revision that may be replaced without the lease
local held = holds_lease()
if not held and has_other_than(ARGV[4]) then return 0 end
-- The value goes first: after any other write, Redis would accept it beyond `maxmemory`.
local reply = redis.pcall('SET', value, ARGV[2], 'PX', ARGV[3])
if held then redis.call('DEL', lease) end
return reply
