#!lua
-- If a key-value entry is as expected, store the same jobs in several queues with this hash tag.
--
-- ARGV: the entry's key and value; each queue's first key, between NULs; the unfinished jobs that
--       each may hold (0 for any number); then jobs as in lib/insert.lua
-- Returns: "stored", "changed" or "full"
--include lib/insert.lua

touch()
local metas, capacity, count, first_id = split(ARGV[3]), tonumber(ARGV[4]), ARGV[5], ARGV[6]
local refusal = get_entry(ARGV[1]) ~= ARGV[2] and 'changed'

for _, meta in ipairs(metas) do
  open_queue(meta) -- which checks its format, before any queue is written to
  if redis.call('HEXISTS', BODIES, first_id) == 1 then return 'stored' end -- this is a repeat
  if capacity > 0 then
    local unfinished = redis.call('HLEN', BODIES)
    for _, state in ipairs({'succeeded', 'failed', 'cancelled'}) do
      unfinished = unfinished - redis.call('ZCARD', PREFIX .. state)
    end
    if unfinished + count > capacity then refusal = refusal or 'full' end
  end
end
if refusal then return refusal end

for _, meta in ipairs(metas) do
  open_queue(meta)
  insert(4)
  wake_workers() -- even if others were waiting, since a consumer with a filter may have passed them
end
return 'stored'
