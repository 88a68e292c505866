-- The start of every script that works on one entry. It follows `keys.lua` or `fields.lua`.
--
-- ARGV: 1 the caller's lease
local mine = ARGV[1]
local REVISION_LEN = 10

-- `nil` if there is no value. A foreign type, or too few bytes, count as none.
local function revision_of(bytes)
  return #bytes >= REVISION_LEN and string.sub(bytes, 1, REVISION_LEN) or nil
end

-- Whether the entry has a value other than the revision `seen`.
local function has_other_than(seen)
  local revision = revision_of(read(value, REVISION_LEN))
  return revision and revision ~= seen
end

local function holds_lease()
  return read(lease) == mine
end

