-- A change that the application makes in place. It voids the lease.
--
-- ARGV: 2 the action, 3 a lifetime in ms or '', 4 a revision that the caller has judged,
--       5 what this key's counter starts with
--       set: 6 the value, 7 the condition
--       add: 6 the amount, 7 the number that the judged revision holds, if any; 8 bytes each
-- Reply: one of the outcomes below, then a count, or a value and its time left
local DONE, STARTED, COUNTED, OVERFLOW, EMPTY, FOUND = 0, 1, 2, 3, 4, 5
local action, ms, judged, counter = ARGV[2], ARGV[3], ARGV[4], ARGV[5]
-- In an envelope, this byte is 0 if there is no stamp.
local STAMP_AT = 43

local function store(bytes, lifetime, reply)
  local refusal = write(value, bytes, lifetime)
  if refusal then return refusal end
  remove(lease)
  return reply
end

local function unchanged()
  local bytes = read(value)
  return revision_of(bytes) and { FOUND, bytes, time_left(value) } or { EMPTY }
end

-- In halves, because a Lua number holds only 53 bits. `nil` on overflow.
local function sum(a, b)
  local a_high, a_low = struct.unpack('>i4I4', a)
  local b_high, b_low = struct.unpack('>i4I4', b)
  local low = a_low + b_low
  local high = a_high + b_high + math.floor(low / 2 ^ 32)
  if high < -2 ^ 31 or high >= 2 ^ 31 then return nil end
  return struct.pack('>I4I4', high % 2 ^ 32, low % 2 ^ 32)
end

if action == 'inspect' then return unchanged() end
if action == 'set' and ARGV[7] == 'always' then return store(ARGV[6], ms, { DONE }) end
if action == 'delete' then
  remove(value)
  remove(lease)
  return { DONE }
end

local head = read(value, STAMP_AT)
local revision = revision_of(head)
local is_counter = revision == counter and #head == REVISION_LEN + 8

if action == 'set' then
  local is_unstamped = is_counter or string.byte(head, STAMP_AT) == 0
  local applies = revision == judged or (ARGV[7] == 'vacant' and not revision) or (ARGV[7] == 'occupied' and is_unstamped)
  if applies then return store(ARGV[6], ms, { DONE }) end
elseif action == 'expire' and is_counter then
  expire(value, ms)
  return { DONE }
elseif action == 'add' and (is_counter or not revision or revision == judged) then
  local base = is_counter and string.sub(head, -8) or revision and ARGV[7] or ''
  if base == '' then return store(counter .. ARGV[6], ms, { STARTED, ARGV[6] }) end
  local count = sum(base, ARGV[6])
  if not count then return { OVERFLOW } end
  return store(counter .. count, 'keep', { is_counter and COUNTED or STARTED, count })
end
return unchanged()
