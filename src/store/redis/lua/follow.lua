-- Sets or deletes a value, unless the key's last write came later in the log. It voids the lease.
--
-- KEYS: 3 the order of the last write, 4 the marks (not on a cluster)
-- ARGV: 1 the value or '', 2 its order, 3 an order to disregard, 4 how long to keep it in ms, 5 the epoch
-- Reply: one of the outcomes below, then the later order
local DONE, VACANT, SAME, BEHIND, OTHER_EPOCH = 0, 1, 2, 3, 4
local bytes, order, REVISION_LEN = ARGV[1], ARGV[2], 10

if KEYS[4] and tonumber(redis.pcall('ZMSCORE', KEYS[4], 'epoch')[1]) ~= -ARGV[5] then return { OTHER_EPOCH } end

local revision = read(value, REVISION_LEN)
if bytes ~= '' and revision == string.sub(bytes, 1, REVISION_LEN) then return { SAME } end

local last = read(KEYS[3])
if last == order and bytes == '' and revision == '' then return { SAME } end
if #last == #order and last ~= ARGV[3] then
  local lane, offset, time = struct.unpack('>ddd', order)
  local last_lane, last_offset, last_time = struct.unpack('>ddd', last)
  local is_before = time < last_time or (time == last_time and lane < last_lane)
  if lane == last_lane then is_before = offset < last_offset end
  if is_before then return { BEHIND, last } end
end

-- Redis checks for a full memory only until a script's first write, so a delete always works.
if bytes == '' then
  remove(value)
else
  local refusal = write(value, bytes, '')
  if refusal then return refusal end
end
remove(lease)
write(KEYS[3], order, ARGV[4])
return { revision == '' and VACANT or DONE }
