-- The start of every script that works on one entry.
--
-- KEYS: value, lease
-- ARGV: 1 the caller's lease
local value, lease, mine = KEYS[1], KEYS[2], ARGV[1]
local REVISION_LEN = 10

-- Whether the entry has a value other than the revision `seen`. Foreign types count as none.
local function has_other_than(seen)
  local revision = redis.pcall('GETRANGE', value, 0, REVISION_LEN - 1)
  return type(revision) == 'string' and #revision == REVISION_LEN and revision ~= seen
end

local function holds_lease()
  return redis.pcall('GET', lease) == mine
end

