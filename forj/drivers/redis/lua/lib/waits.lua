-- Finds the longest wait: see WAIT_SAMPLE in protocol/rules.py.
--include lib/records.lua

-- The earlier of `since`, and when the oldest of some ready jobs became so.
-- `read(count)` gives the ids of the first jobs, in the order of their dispatch.
local function earliest_ready(read, since)
  for _, count in ipairs({WAIT_SAMPLE, CHUNK_SIZE}) do
    local jobs = load(read(count))
    for _, job in ipairs(jobs) do since = math.min(since, job.changed_at) end
    if #jobs < count or tonumber(jobs[count].enqueued_at) >= since then break end
  end
  return since
end
