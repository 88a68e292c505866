-- ARGV: 2 the lease's lifetime in ms
if holds_lease() then redis.call('PEXPIRE', lease, ARGV[2]) end
return 0
