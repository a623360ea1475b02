-- Most jobs have no controls, and succeed at their first attempt. For a batch of only such jobs,
-- these edit the stored text directly, to the same effect as `start` and `settle` in half the time.
-- Each returns false, having written nothing, if any job is of another kind.

local function move_all(ids, fields, entries, tenants, from, to)
  local owned = {}
  for i = 1, next(tenants) and #ids or 0 do
    owned[#owned + 1] = tenants[i] and {tenant = tenants[i], stored_state = from, state = to}
  end
  if #owned > 0 then reindex(owned) end
  redis.call('HSET', JOBS, unpack(fields))
  redis.call('ZREM', PREFIX .. from, unpack(ids))
  redis.call('ZADD', PREFIX .. to, unpack(entries))
  return true
end

-- It also leaves in `waited` how long each has been ready.
local function start_fresh(ids, token, lease_ends_at, waited)
  local texts, fields, entries, ending = redis.call('HMGET', JOBS, unpack(ids)), {}, {}, token .. '\n'
  local tenants = {}
  for i = 1, #ids do
    local before, tenant, ready_at, after = string.match(
      texts[i], '^waiting( %d+@?(%S*) %d+ )(%d+)( %d+ 0 0 0 0  )\n$')
    if not before then return false end
    if tenant ~= '' then tenants[i] = tenant end
    waited[i] = math.max(now - ready_at, 0)
    fields[2 * i - 1], fields[2 * i] = ids[i], 'running' .. before .. NOW .. after .. ending
    entries[2 * i - 1], entries[2 * i] = lease_ends_at, ids[i]
  end
  return move_all(ids, fields, entries, tenants, 'waiting', 'running')
end

-- The settlement of ids[i] is in ARGV from 6 * i on, as exchange.lua has it.
local function succeed_fresh(ids)
  local texts, fields, entries, results, seen = redis.call('HMGET', JOBS, unpack(ids)), {}, {}, {}, {}
  local tenants = {}
  for i = 1, #ids do
    local id, held_by, outcome, _, result, detail = unpack(ARGV, 6 * i, 6 * i + 5)
    local before, tenant, started_at, after, token = string.match(
      texts[i] or '', '^running( %d+@?(%S*) %d+ )(%d+)( %d+) 0 0 0 0  ([^\n]*)\n$')
    if outcome ~= 'succeeded' or token ~= held_by or seen[id] then return false end
    seen[id] = true
    if tenant ~= '' then tenants[i] = tenant end
    fields[2 * i - 1], fields[2 * i] = id, 'succeeded' .. before .. NOW .. after
      .. ' 1 0 0 0  \n[1,"succeeded",' .. started_at .. ',' .. NOW .. ',"' .. token .. '",' .. detail .. ']\n'
    entries[2 * i - 1], entries[2 * i] = NOW, id
    if result ~= '' then
      local n = #results
      results[n + 1], results[n + 2] = id, result
    end
  end
  if #results > 0 then redis.call('HSET', RESULTS, unpack(results)) end
  return move_all(ids, fields, entries, tenants, 'running', 'succeeded')
end
