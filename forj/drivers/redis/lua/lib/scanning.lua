-- Walks over all of a queue's jobs, in no order. A job may come twice.
--include lib/stamps.lua

-- Adds a page of the new jobs to `ids`, and returns the next cursor. They go before the others,
-- since each gets a record when it moves, and so cannot slip between the two scans.
local function scan_new(cursor, ids, texts, limit)
  if tonumber(redis.call('HGET', META, 'new') or 0) == 0 then return '0' end
  local page = redis.call('ZSCAN', PREFIX .. 'waiting', cursor, 'COUNT', limit - #ids)
  local waiting, n = {}, #ids
  for i = 1, #page[2] / 2 do waiting[i] = page[2][2 * i - 1] end
  for first = 1, #waiting, CHUNK_SIZE do
    local last = math.min(first + CHUNK_SIZE - 1, #waiting)
    local records = redis.call('HMGET', JOBS, unpack(waiting, first, last))
    for i = first, last do
      if not records[i - first + 1] then
        n = n + 1
        ids[n], texts[n] = waiting[i], false
      end
    end
  end
  return page[1] == '0' and '0' or 'new ' .. page[1]
end

-- Takes a cursor, and ids to read first. The cursor is "new " and one of ZSCAN, then one of HSCAN,
-- and at last "end". A scan cannot be told to stop at a job, so what it has found beyond the page
-- is carried to the next.
--
-- Returns the ids, a function that says how to go on after the first n of them, and their records:
-- false for a new job, and nil for an id that was given.
local function scan_jobs(cursor, ids, limit)
  local texts = {}
  for _ = 1, 4 do
    if cursor == 'end' or #ids >= limit then break end
    if string.sub(cursor, 1, 4) == 'new ' then
      cursor = scan_new(string.sub(cursor, 5), ids, texts, limit)
    else
      local page = redis.call('HSCAN', JOBS, cursor, 'COUNT', limit - #ids)
      local found, n = page[2], #ids
      cursor = page[1] == '0' and 'end' or page[1]
      for i = 1, #found, 2 do
        n = n + 1
        ids[n], texts[n] = found[i], found[i + 1]
      end
    end
  end
  return ids, function(n)
    if cursor == 'end' and n == #ids then return {} end
    local rest = {cursor}
    for i = n + 1, #ids do rest[#rest + 1] = ids[i] end
    return rest
  end, texts
end
