#!lua flags=allow-oom
-- Run the next migration that a queue lacks. Each is atomic with its stamp.
--
-- Returns: the queue's format afterwards

-- By the format that each leads to. It returns the oldest format whose builds may then use the queue.
local migrations = {
  -- Nothing has to move. But format 1 would run a unique job beside its successor, take a batch's
  -- reminder for a relay, and give out ids that are still taken.
  [2] = function() return 2 end,
}

if not format then -- or an older build could still create it
  stamp_format()
  return FORMAT_VERSION
end
local following = format + 1
if following > FORMAT_VERSION then return tonumber(format) end
redis.call('HSET', META, 'format', migrations[following](), 'latest', following)
return following
