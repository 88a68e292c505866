-- ARGV: 2 the lease's lifetime in ms, 3 the revision seen, 4 a prefix of the holders to displace
-- Reply: {0} granted, {1, value}, or {2, holder}. The number comes first because the client
-- takes some replies that start with text for pub/sub messages.
if has_other_than(ARGV[3]) then return { 1, read(value) } end

local holder = read(lease)
if holder ~= '' then
  local left = time_left(lease)
  local foreign = left < 0 or left > tonumber(ARGV[2])
  local displaced = ARGV[4] ~= '' and string.sub(holder, 1, #ARGV[4]) == ARGV[4]
  if not (foreign or displaced) then return { 2, holder } end
end
return write(lease, mine, ARGV[2]) or { 0 }
