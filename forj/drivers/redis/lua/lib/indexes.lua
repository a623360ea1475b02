-- What a queue keeps for jobs with a tenant or metadata, and for no others. Tenants are
-- percent-encoded, and a sorted set here is sorted by text:
--   tenants   hash: tenant, space, state -> its jobs, while it has any. Those that run count
--             among those that wait: see `tenant_state` in protocol/inspection.py
--   turns     sorted: the `lane_entry` of each waiting job that takes turns; see turns.lua
--   newest    sorted: tenant, space, the enqueue time counted backwards, 0xFF, id
--   due       sorted: tenant, space, due time, 0xFF, id, of each delayed or retrying job
--   labels    sorted: label (see `drivers/labels.py`), 0xFF, id
--   labelled  hash: id -> its labels, each followed by 0xFF

-- A command with any number of values, which `unpack` could not take at once.
local function call_with(command, key, values)
  for i = 1, #values, 4000 do
    redis.call(command, key, unpack(values, i, math.min(i + 3999, #values)))
  end
end

local function add_entries(name, entries)
  local scored = {}
  for i = 1, #entries do scored[2 * i - 1], scored[2 * i] = '0', entries[i] end
  call_with('ZADD', PREFIX .. name, scored)
end

local function timed_entry(tenant, time, id)
  return string.format('%s %016d\255', tenant, time) .. id
end

local function newest_entry(job)
  return timed_entry(job.tenant, 1e15 - job.enqueued_at, job.id)
end

-- Priority, tenant, space, dispatch order, space, id.
local function lane_entry(job)
  local tenant = job.has_lane and job.tenant or ''
  return string.sub(job.rank, 1, 2) .. tenant .. ' ' .. string.sub(job.rank, 3) .. ' ' .. job.id
end

local function list_labels(entries, id, labels)
  for label in string.gmatch(labels, '[^\255]*\255') do entries[#entries + 1] = label .. id end
end

-- Count and index tenants' jobs anew. Each goes from `stored_state`, if any, to `state`, if any.
local function reindex(jobs)
  local fields, changes = {}, {}
  local function count(job, state, change, due, due_at)
    local field = job.tenant .. ' ' .. (state == 'running' and 'waiting' or state)
    if not changes[field] then fields[#fields + 1] = field end
    changes[field] = (changes[field] or 0) + change
    if state == 'delayed' or state == 'retrying' then
      due[#due + 1] = timed_entry(job.tenant, due_at or job.due_at, job.id)
    end
  end
  local new, gone, now_due, no_longer_due, in_lane, out_of_lane = {}, {}, {}, {}, {}, {}
  for _, job in ipairs(jobs) do
    local from, to = job.stored_state, job.state
    if from then count(job, from, -1, no_longer_due, job.stored_due_at)
    else new[#new + 1] = newest_entry(job) end
    if to then count(job, to, 1, now_due) else gone[#gone + 1] = newest_entry(job) end
    if job.has_lane and from == 'waiting' then out_of_lane[#out_of_lane + 1] = lane_entry(job) end
    if job.has_lane and to == 'waiting' then in_lane[#in_lane + 1] = lane_entry(job) end
  end
  call_with('ZREM', PREFIX .. 'turns', out_of_lane)
  add_entries('turns', in_lane)
  call_with('ZREM', PREFIX .. 'newest', gone)
  call_with('ZREM', PREFIX .. 'due', no_longer_due)
  add_entries('newest', new)
  add_entries('due', now_due)

  local kept, spent = {}, {}
  for i, stored in ipairs(redis.call('HMGET', PREFIX .. 'tenants', unpack(fields))) do
    local total, n = (stored or 0) + changes[fields[i]], #kept
    if total > 0 then kept[n + 1], kept[n + 2] = fields[i], digits(total)
    else spent[#spent + 1] = fields[i] end
  end
  call_with('HSET', PREFIX .. 'tenants', kept)
  call_with('HDEL', PREFIX .. 'tenants', spent)
end

-- `fields` holds each job's id and then its labels.
local function add_labels(fields)
  local entries = {}
  for i = 1, #fields, 2 do list_labels(entries, fields[i], fields[i + 1]) end
  call_with('HSET', PREFIX .. 'labelled', fields)
  add_entries('labels', entries)
end

local function remove_labels(ids)
  local entries = {}
  for i, labels in ipairs(redis.call('HMGET', PREFIX .. 'labelled', unpack(ids))) do
    if labels then list_labels(entries, ids[i], labels) end
  end
  call_with('ZREM', PREFIX .. 'labels', entries)
  if #entries > 0 then redis.call('HDEL', PREFIX .. 'labelled', unpack(ids)) end
end
