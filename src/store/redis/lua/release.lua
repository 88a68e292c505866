-- ARGV: 2 a notice for waiting nodes, if any, 3 its lifetime in ms, 4 '1' to drop the value too
if not holds_lease() then return 0 end
remove(lease)
if ARGV[4] == '1' then remove(value) end
if ARGV[2] ~= '' then write(lease, ARGV[2], ARGV[3]) end
return 0
