#!lua flags=no-writes
-- Count a queue's jobs.
--
-- ARGV: states
-- Returns: the count of each, how many have fallen due, the wait for the next retry (-1 for none),
--          whether it is paused, how many continuations are pending, the longest wait (-1 for none),
--          the entry PAUSED_TENANTS
--include lib/integrity.lua
--include lib/waits.lua

require_whole()
local counts = {}
for i, state in ipairs(ARGV) do counts[i] = redis.call('ZCARD', PREFIX .. state) end
local due = redis.call('ZCOUNT', PREFIX .. 'delayed', '-inf', NOW)
  + redis.call('ZCOUNT', PREFIX .. 'retrying', '-inf', NOW)

local ready_since = math.min(head('delayed') or math.huge, head('retrying') or math.huge)
for _, state in ipairs({'waiting', 'suspect', 'parked'}) do
  local key, from = PREFIX .. state, '0'
  repeat
    local score = redis.call('ZRANGE', key, from, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
    if score then
      from = digits((math.floor(score / 1e13) + 1) * 1e13) -- the next priority
      ready_since = earliest_ready(function(count)
        return redis.call('ZRANGE', key, score, '(' .. from, 'BYSCORE', 'LIMIT', 0, count)
      end, ready_since)
    end
  until not score
end
local longest_wait = ready_since <= now and now - ready_since or -1

local continuations = redis.call('HLEN', PREFIX .. 'relays')
return {
  counts, due, wait_for(head('retrying')), get_entry(PAUSED) and 1 or 0, continuations, longest_wait,
  get_entry(PAUSED_TENANTS) or '',
}
