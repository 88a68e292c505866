-- ARGV: 2 a notice for waiting nodes, if any, 3 its lifetime in ms, 4 '1' to drop the value too
if not holds_lease() then return 0 end
redis.call('DEL', lease)
if ARGV[4] == '1' then redis.call('UNLINK', value) end
if ARGV[2] ~= '' then redis.call('SET', lease, ARGV[2], 'PX', ARGV[3]) end
return 0
