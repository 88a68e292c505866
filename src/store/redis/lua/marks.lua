-- KEYS: marks
-- ARGV: tags
-- Reply: epoch, head, floor, and the mark of each tag; 0 for what is missing
local scores = redis.call('ZMSCORE', KEYS[1], 'epoch', 'head', 'floor', unpack(ARGV))
if not (scores[2] and scores[3]) then scores[1] = false end
for at = 1, #scores do scores[at] = math.abs(scores[at] or 0) end
return scores
