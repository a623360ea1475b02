--include undo.lua

-- As shortcuts.lua does, for insert.lua: jobs that are new, ready, and have nothing but a priority.
local function insert_fresh(offset)
  local count = tonumber(ARGV[offset + 1])
  local bodies_at, from = offset + 1 + count, offset + 2 + 2 * count
  local priority = #ARGV == from + 3 and ARGV[from]
  if not priority or #priority > 2 or table.concat(ARGV, '', from + 1) ~= '00' then return false end
  local ids, seen = {unpack(ARGV, offset + 2, bodies_at)}, {}
  for i, stored in ipairs(redis.call('HMGET', JOBS, unpack(ids))) do
    if stored or seen[ids[i]] then return false end
    seen[ids[i]] = true
  end

  if redis.call('EXISTS', TAKEN) == 1 then
    for _, header in ipairs(redis.call('HMGET', TAKEN, unpack(ids))) do
      if header then return false end
    end
  end

  local sequence = redis.call('HINCRBY', META, 'sequence', count) - count
  local fields, entries = pair_lists(ids)
  local bodies = pair_lists(ids)
  local rest = ' ' .. NOW .. ' ' .. NOW .. ' ' .. NOW .. ' 0 0 0 0  \n'
  for i = 1, count do
    local id, rank = ids[i], string.format('%s%013d', priority, sequence + i)
    fields[2 * i - 1], fields[2 * i] = id, 'waiting ' .. rank .. rest
    entries[2 * i - 1], entries[2 * i] = rank, id
    bodies[2 * i - 1], bodies[2 * i] = id, ARGV[bodies_at + i]
  end
  stamp_format()
  local is_stored, problem = pcall(function()
    redis.call('HSET', BODIES, unpack(bodies))
    redis.call('HSET', JOBS, unpack(fields))
    if needs_waking('waiting') then wake_workers() end
    redis.call('ZADD', PREFIX .. 'waiting', unpack(entries))
  end)
  if not is_stored then undo_insert(ids, problem) end
  return true
end
