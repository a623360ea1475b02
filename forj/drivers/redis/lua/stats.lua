#!lua flags=no-writes
-- Count a queue's jobs.
--
-- ARGV: states
-- Returns: the count of each, how many have fallen due, the wait for the next retry (-1 for none),
--          whether it is paused, how many relays are pending, the longest wait (-1 for none)
--include wholeness.lua

require_whole()
local counts = {}
for i, state in ipairs(ARGV) do counts[i] = redis.call('ZCARD', PREFIX .. state) end
local due = redis.call('ZCOUNT', PREFIX .. 'delayed', '-inf', NOW)
  + redis.call('ZCOUNT', PREFIX .. 'retrying', '-inf', NOW)

local ready_since = math.min(head('delayed') or math.huge, head('retrying') or math.huge)
for _, state in ipairs({'waiting', 'suspect', 'parked'}) do
  local from = 0
  repeat
    local ids = redis.call('ZRANGE', PREFIX .. state, digits(from), '+inf', 'BYSCORE', 'LIMIT', 0, WAIT_SAMPLE)
    for _, job in ipairs(load(ids)) do
      ready_since = math.min(ready_since, job.changed_at)
      from = (string.sub(job.rank, 1, 2) + 1) * 1e13 -- the next priority
    end
  until #ids < WAIT_SAMPLE
end
local longest_wait = ready_since <= now and now - ready_since or -1

local relays = redis.call('HLEN', PREFIX .. 'relays')
return {counts, due, wait_for(head('retrying')), note(PAUSED) and 1 or 0, relays, longest_wait}
