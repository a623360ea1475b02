#!lua
-- If a note is as expected, store the same jobs in several queues that have this one's hash tag.
--
-- ARGV: the note's name and text; each queue's first key, between NULs; the unfinished jobs that
--       each may hold (0 for any number); then jobs as in insert.lua
-- Returns: "stored", "changed" or "full"

local function store_in(KEYS)
--include layout.lua
--include insert_fresh.lua
  if not insert_fresh(4) then
--include transitions.lua
--include controls.lua
--include insert.lua
    insert(4)
  end
  wake_workers() -- also where others wait, since a consumer with a filter may have passed them
end

touch()
local metas, capacity, refusal = split(ARGV[3]), tonumber(ARGV[4]), false
for _, meta in ipairs(metas) do
  known_format(meta) -- before any of them is written to
  local prefix = string.sub(meta, 1, -5)
  if redis.call('HEXISTS', prefix .. 'jobs', ARGV[6]) == 1 then return 'stored' end
  if capacity > 0 then
    local held = redis.call('HLEN', prefix .. 'jobs')
    for _, state in ipairs({'succeeded', 'failed', 'cancelled'}) do
      held = held - redis.call('ZCARD', prefix .. state)
    end
    if held + ARGV[5] > capacity then refusal = 'full' end
  end
end
if note(ARGV[1]) ~= ARGV[2] then return 'changed' end
if refusal then return refusal end
for _, meta in ipairs(metas) do store_in({meta}) end
return 'stored'
