-- Most jobs have no controls, and succeed at their first attempt. For a batch of only such jobs,
-- these edit the stored text directly, to the same effect as `start` and `settle` in half the time.
-- Each returns false, having written nothing, if any job is of another kind.
--
-- A script tries them before it includes the rest, since it makes its functions anew at each run.

-- With no tenant, such a job's text has a fixed length, and these are the places of its times.
local CHANGED_AT, DUE_AT, FRESH = 39, 52, ' 0 0 0 0  '
local WAITING_LENGTH = DUE_AT + 13 + #FRESH + 1
local sub = string.sub

-- The job's tenant, or false; and how far that shifts the rest of its text.
local function tenant_in(text)
  local tenant = string.match(text, '^@(%S+)', 24)
  return tenant, tenant and #tenant + 1 or 0
end

local function move_all(ids, fields, entries, owned, from, to)
  if #owned > 0 then reindex(owned) end
  redis.call('HSET', JOBS, unpack(fields))
  redis.call('ZREM', PREFIX .. from, unpack(ids))
  redis.call('ZADD', PREFIX .. to, unpack(entries))
  return true
end

-- It also leaves in `waited` how long each has been ready.
local function start_fresh(ids, token, lease_ends_at, waited)
  local texts, owned = redis.call('HMGET', JOBS, unpack(ids)), {}
  local fields, entries = pair_lists(ids)
  local last_times, rest, wait -- jobs that were dispatched together have the same times
  for i = 1, #ids do
    local text, shift = texts[i], 0
    if #text ~= WAITING_LENGTH then
      local tenant
      tenant, shift = tenant_in(text)
      if #text ~= WAITING_LENGTH + shift then return false end
      owned[#owned + 1] = {tenant = tenant, stored_state = 'waiting', state = 'running'}
    end
    local times = sub(text, CHANGED_AT + shift, -2)
    if times ~= last_times then
      last_times, rest = times, NOW .. sub(times, 14) .. token .. '\n'
      wait = math.max(now - sub(times, 1, 13), 0)
    end
    local id = ids[i]
    fields[2 * i - 1], fields[2 * i] = id, 'running' .. sub(text, 8, CHANGED_AT + shift - 1) .. rest
    entries[2 * i - 1], entries[2 * i], waited[i] = lease_ends_at, id, wait
  end
  return move_all(ids, fields, entries, owned, 'waiting', 'running')
end

-- The rest of the first id's settlement is in ARGV at `from`, and each next one `stride` further.
local function succeed_fresh(ids, from, stride)
  local texts, owned, results, seen = redis.call('HMGET', JOBS, unpack(ids)), {}, {}, {}
  local fields, entries = pair_lists(ids)
  local last_state, rest
  for i = 1, #ids do
    local id, text, at, shift = ids[i], texts[i], from + stride * (i - 1), 0
    if not text or seen[id] then return false end
    seen[id] = true
    if string.byte(text, 24) == 64 then
      local tenant
      tenant, shift = tenant_in(text)
      owned[#owned + 1] = {tenant = tenant, stored_state = 'running', state = 'succeeded'}
    end
    local state = sub(text, CHANGED_AT + shift)
    if state ~= last_state or stride > 0 then
      local token, outcome, detail = ARGV[at], ARGV[at + 1], ARGV[at + 4]
      -- Only a running job has a token and no controls.
      if outcome ~= 'succeeded' or sub(state, 28) ~= FRESH .. token .. '\n' or token == '' then
        return false
      end
      last_state, rest = state, NOW .. sub(state, 14, 27) .. ' 1 0 0 0  \n[1,"succeeded",'
        .. sub(state, 1, 13) .. ',' .. NOW .. ',"' .. token .. '",' .. detail .. ']\n'
    end
    fields[2 * i - 1], fields[2 * i] = id, 'succeeded' .. sub(text, 8, CHANGED_AT + shift - 1) .. rest
    entries[2 * i - 1], entries[2 * i] = NOW, id
    local result = ARGV[at + 3]
    if result ~= '' then
      local n = #results
      results[n + 1], results[n + 2] = id, result
    end
  end
  if #results > 0 then redis.call('HSET', RESULTS, unpack(results)) end
  return move_all(ids, fields, entries, owned, 'running', 'succeeded')
end
