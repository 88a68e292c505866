-- ARGV: 2 the lease's lifetime in ms
if holds_lease() then expire(lease, ARGV[2]) end
return 0
