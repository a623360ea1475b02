#!lua flags=allow-oom
-- Remove up to CHUNK_SIZE finished jobs that are past their retention, as many ids that have
-- stayed taken for it, and as many expired key-value entries.
--
-- ARGV: age, limit, spared_age, failed_age (-1 to keep failed jobs)
-- Returns: the greatest of the three counts
--include lib/integrity.lua
--include lib/retire.lua

require_whole()

local function count(state, up_to)
  return redis.call('ZCOUNT', PREFIX .. state, '-inf', up_to and digits(up_to) or '+inf')
end

local function score_at(state, index)
  return tonumber(redis.call('ZRANGE', PREFIX .. state, index, index, 'WITHSCORES')[2]) or math.huge
end

local function remove_oldest(state, how_many, age)
  local expired = first(state, how_many, digits(now - age))
  if #expired > 0 then remove(state, expired) end
  retire(state, first(state, how_many - #expired))
end

local function count_ended(up_to)
  return count('succeeded', up_to) + count('cancelled', up_to)
end

local excess = math.min(count_ended() - ARGV[2], count_ended(now - ARGV[3]))
local doomed = math.min(math.max(excess, count_ended(now - ARGV[1])), CHUNK_SIZE)

-- The oldest of the two sets together: a cancelled job goes where it is older than the
-- succeeded job that would go in its place.
local cancelled = 0
while cancelled < doomed
  and score_at('cancelled', cancelled) < score_at('succeeded', doomed - cancelled - 1) do
  cancelled = cancelled + 1
end
remove_oldest('cancelled', cancelled, ARGV[1])
remove_oldest('succeeded', doomed - cancelled, ARGV[1])

local failed = ARGV[4] == '-1' and 0 or math.min(count('failed', now - ARGV[4]), CHUNK_SIZE - doomed)
if failed > 0 then
--include lib/controls.lua
  forget(load(first('failed', failed)))
  remove_oldest('failed', failed, ARGV[4])
end

local freed = first('taken_at', CHUNK_SIZE, digits(now - ARGV[1]))
if #freed > 0 then
  redis.call('HDEL', TAKEN, unpack(freed))
  redis.call('ZREM', PREFIX .. 'taken_at', unpack(freed))
end

local expired = first('expiries', CHUNK_SIZE, NOW)
if #expired > 0 then
  redis.call('HDEL', ENTRIES, unpack(expired))
  redis.call('ZREM', PREFIX .. 'expiries', unpack(expired))
end
-- A message queue that has been deleted leaves no key behind.
if string.find(META, '^forj:{mq:') and redis.call('EXISTS', BODIES, ENTRIES) == 0 then
  redis.call('DEL', META)
end
return math.max(doomed + failed, #freed, #expired)
