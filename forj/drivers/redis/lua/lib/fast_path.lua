-- Redis's fast path. It rewrites records without decoding them, which is most of the cost.
--
-- It takes a list of jobs only if none of them has had an attempt, or has a control other than a
-- continuation. So a new control never has to touch it. Otherwise it writes nothing and returns
-- false, and the general path takes over.
-- docs/architecture.md has the measurement that keeps it here.

-- What precedes the controls in the record of such a job: no attempts, losses, deferral or cancellation.
local PLAIN = ' 0 0 0 0 '
-- These capture: what never changes; within that, the tenant; changed_at; due_at; the controls; and
-- the token. The second begins after "running " and the rank.
local WAITING = '^waiting( %d+[@=]?(%S*) %d+ )(%d+)( %d+)' .. PLAIN .. '(%S*) \n$'
local RUNNING_REST, AFTER_RANK = '^([@=]?(%S*) %d+ )(%d+)( %d+)' .. PLAIN .. '(%S*) ([^\n]+)\n$', 24

-- What `reindex` in indexes.lua would do for these jobs. `tenants` has an item for each.
local function count_successes(tenants)
  local key, jobs_of = PREFIX .. 'tenants', {}
  for i = 1, #tenants do jobs_of[tenants[i]] = (jobs_of[tenants[i]] or 0) + 1 end
  for tenant, jobs in pairs(jobs_of) do
    local waiting = tenant .. ' waiting'
    redis.call('HINCRBY', key, tenant .. ' succeeded', jobs == 1 and '1' or jobs)
    if redis.call('HINCRBY', key, waiting, jobs == 1 and '-1' or -jobs) <= 0 then
      redis.call('HDEL', key, waiting)
    end
  end
end

-- `fields` holds each job's id and then its new record.
local function move(ids, fields, from, to, score, are_first)
  redis.call('HSET', JOBS, unpack(fields))
  if are_first then redis.call('ZREMRANGEBYRANK', PREFIX .. from, 0, #ids - 1)
  else redis.call('ZREM', PREFIX .. from, unpack(ids)) end
  -- Backwards, since a small set is searched from its start, and ids mostly rise.
  local count = #ids
  for i = 1, count do fields[2 * i - 1], fields[2 * i] = score, ids[count + 1 - i] end
  redis.call('ZADD', PREFIX .. to, unpack(fields))
end

-- Start waiting jobs. Returns how long each has been ready, and their bodies if it has read them.
local function start_plain(ids, token, lease_ends_at, are_first)
  if #ids == 0 then return {} end
  local records, fields = redis.call('HMGET', JOBS, unpack(ids)), list_of_length(2 * #ids)
  local waited, ending = list_of_length(#ids), ' ' .. token .. '\n'
  local bodies, new = nil, 0
  local shared_at, shared_rest, shared_wait -- of the jobs that were pushed together
  for i = 1, #ids do
    local record = records[i]
    if record then
      local fixed, _, changed_at, due_at, controls = string.match(record, WAITING)
      if controls ~= '' and controls ~= ONLY_CONTINUES then return false end
      record = 'running' .. fixed .. NOW .. due_at .. PLAIN .. controls .. ending
      waited[i] = math.max(now - changed_at, 0)
    else
      bodies = bodies or redis.call('HMGET', BODIES, unpack(ids))
      local rank, at = stamp_of(bodies[i])
      if not rank then return false end
      if at ~= shared_at then
        shared_at, shared_wait = at, math.max(now - at, 0)
        shared_rest = ' ' .. at .. ' ' .. NOW .. ' ' .. at .. PLAIN .. ending
      end
      record, waited[i], new = 'running ' .. rank .. shared_rest, shared_wait, new + 1
    end
    fields[2 * i - 1], fields[2 * i] = ids[i], record
  end
  move(ids, fields, 'waiting', 'running', lease_ends_at, are_first)
  if new > 0 then redis.call('HINCRBY', META, 'new', -new) end
  return waited, bodies
end

-- What `Continuation.add` in controls/continuation.lua would do for these jobs, which have succeeded.
local function continue_plain(ids, results)
  local bodies = redis.call('HMGET', BODIES, unpack(ids))
  local fields, entries = list_of_length(2 * #ids), list_of_length(2 * #ids)
  for i = 1, #ids do
    local name = 'succeeded ' .. ids[i]
    fields[2 * i - 1], fields[2 * i] = name, header_of(bodies[i]) .. '\n' .. results[i]
    entries[2 * i - 1], entries[2 * i] = NOW, name
  end
  redis.call('HSET', PREFIX .. 'relays', unpack(fields))
  redis.call('ZADD', PREFIX .. 'chores', 'NX', unpack(entries))
end

-- Settle jobs that have all succeeded. `settlement(i)` gives one's token, outcome, delay, result
-- and detail.
local function succeed_plain(ids, settlement)
  local records, fields = redis.call('HMGET', JOBS, unpack(ids)), list_of_length(2 * #ids)
  local results, seen, tenants, continued, their_results = {}, {}, {}, {}, {}
  local last_rest, last_detail, tenant, controls, holder, new_rest
  for i = 1, #ids do
    local id, token, outcome, _, result, detail = ids[i], settlement(i)
    local record = records[i] or ''
    local rest = string.sub(record, AFTER_RANK)
    if rest ~= last_rest or detail ~= last_detail then -- jobs that were pushed together share it
      local fixed, started_at, due_at
      fixed, tenant, started_at, due_at, controls, holder = string.match(rest, RUNNING_REST)
      if not fixed then return false end
      last_rest, last_detail = rest, detail
      new_rest = fixed .. NOW .. due_at .. ' 1 0 0 0 ' .. controls .. ' \n[1,"succeeded",'
        .. started_at .. ',' .. NOW .. ',"' .. holder .. '",' .. detail .. ']\n'
    end
    if outcome ~= 'succeeded' or token ~= holder or seen[id] or string.sub(record, 1, 8) ~= 'running ' then
      return false
    end
    seen[id] = true
    if controls == ONLY_CONTINUES then
      local n = #continued + 1
      continued[n], their_results[n] = id, result
    elseif controls ~= '' then
      return false
    end
    if result ~= '' then
      local n = #results
      results[n + 1], results[n + 2] = id, result
    end
    if tenant ~= '' then tenants[#tenants + 1] = tenant end
    fields[2 * i - 1], fields[2 * i] = id, 'succeeded ' .. string.sub(record, 9, AFTER_RANK - 1) .. new_rest
  end
  if #tenants > 0 then count_successes(tenants) end
  move(ids, fields, 'running', 'succeeded', NOW)
  if #results > 0 then redis.call('HSET', RESULTS, unpack(results)) end
  if #continued > 0 then continue_plain(continued, their_results) end
  return true
end
